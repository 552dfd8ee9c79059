//! Every command, run by an administrator who is 25 ms from both clusters. The hub is as far from its workspace.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::harness::prelude::*;
use crate::harness::{Operator, operator_binary, scratch_dir};
use crate::timing::{self, Timing, seconds};
use crate::{bare, far, probe, report};

/// Each way.
pub const DELAY: Duration = Duration::from_millis(25);
/// The size for which the targets are set.
const JUDGED_AT: usize = 2000;
const POLL: Duration = Duration::from_millis(100);

/// A hub, and the slow links to its control plane and its workspace.
struct Site {
    t: Scenario,
    links: [Relay; 2],
    objects: usize,
    folder: PathBuf,
}

/// One run of a command.
struct CommandRun {
    timing: Timing,
    /// For the synced kind, the operator's included.
    requests: f64,
}

impl Site {
    async fn new(pair: &Pair, objects: usize) -> Result<Self> {
        let t = crate::scenario(pair, &format!("site-{:08x}", fastrand::u32(..)), Layout::Hub).await?;
        t.home().install_all_crds().await?;
        let links = [Relay::start(&t.control_plane).await?, t.relay_remote().await?];
        links.iter().for_each(|link| link.set_delay(DELAY));
        Ok(Self { t, links, objects, folder: scratch_dir("commands")? })
    }

    /// The objects in the control plane and in the workspace, over the slow links.
    fn far_sides(&self) -> [Objects; 2] {
        self.links.each_ref().map(|link| link.cluster.objects(WIDGET, &self.t.name))
    }

    async fn start(&self, kind: Value) -> Result<Operator> {
        self.t.apply_policy(json!({"kinds": [kind]})).await?;
        let operator = self.t.launch()?.quiet().start()?;
        probe::passed(&operator, self.objects, POLL).await?;
        self.t.wait_ready().await?;
        Ok(operator)
    }

    /// Runs `syncer` with the words of `line`, in which `NAME` is the policy's name and that of its namespace.
    async fn run(&self, job: &'static str, line: &str, prints: &str) -> Result<CommandRun> {
        self.run_until(job, line, prints, async { Ok(()) }).await
    }

    /// The same, for a job that is done only when `done` is.
    async fn run_until(
        &self,
        job: &'static str,
        line: &str,
        prints: &str,
        done: impl Future<Output = Result<()>>,
    ) -> Result<CommandRun> {
        let mut command = self.links[0].cluster.command(operator_binary())?;
        let kubeconfigs =
            [self.links[0].cluster.kubeconfig_file()?, self.links[1].cluster.kubeconfig_file()?];
        command.args(line.replace("NAME", &self.t.name).split(' ')).current_dir(&self.folder);
        command.env("KUBECONFIG", std::env::join_paths(kubeconfigs)?).env("TMPDIR", &self.folder);
        command.env("SYNCER_OPERATOR_NAMESPACE", &self.t.operator_namespace);
        let requests =
            async || probe::requests(&[&self.t.control_plane, &self.t.workspace], WIDGET, &["WATCH"]).await;
        let before = requests().await?;
        let (seconds, peak_mib, printed) = timing::run_program(command).await?;
        mentions(printed, &[prints])?;
        let seconds = seconds + timing::seconds(done).await?;
        let timing = Timing { job, objects: self.objects, seconds, peak_mib };
        Ok(CommandRun { timing, requests: requests().await? - before })
    }

    /// The bare client's seconds to list the sides, and then to patch each object on the `written` ones in turn.
    async fn by_bare_client(&self, listed: &[usize], written: &[usize]) -> Result<f64> {
        let sides = self.far_sides();
        let lists = futures::future::try_join_all(listed.iter().map(|side| bare::list(&sides[*side])));
        let write = async |index| {
            for side in written {
                bare::touch(&sides[*side], index).await?;
            }
            Ok(())
        };
        Ok(seconds(lists).await? + bare::each(self.objects, far::CONCURRENCY, write).await?)
    }
}

const CONTROL_PLANE: usize = 0;
const WORKSPACE: usize = 1;
const BOTH: &[usize] = &[CONTROL_PLANE, WORKSPACE];

impl CommandRun {
    fn result(&self, bare_seconds: f64) -> String {
        format!("{}; {} requests", self.timing.beside(bare_seconds), self.requests)
    }

    fn note(self, bare_seconds: f64) -> Timing {
        report::note(&self.timing.measure(), &self.result(bare_seconds));
        self.timing
    }

    fn judge(self, bare_seconds: f64, target: &str, is_met: impl Fn(&Self) -> bool) -> Timing {
        if self.timing.objects < JUDGED_AT {
            return self.note(bare_seconds);
        }
        report::row(&self.timing.measure(), &self.result(bare_seconds), target, is_met(&self));
        self.timing
    }
}

pub async fn measure(pair: &Pair, objects: usize) -> Result<Vec<Timing>> {
    let bare = Site::new(pair, objects).await?;
    let (control_plane, workspace) = bare.t.sides(WIDGET);
    tokio::try_join!(bare::seed(&control_plane, objects), bare::seed(&workspace, objects))?;
    let mut timings = from_plan_to_release(&Site::new(pair, objects).await?, &bare).await?;
    timings.extend(from_resume_to_join(&Site::new(pair, objects).await?, &bare).await?);
    timings.extend(held_deletions(pair, objects).await?);
    Ok(timings)
}

/// Workspace objects are mirrored, adopted, handed back, orphaned and released.
async fn from_plan_to_release(site: &Site, bare: &Site) -> Result<Vec<Timing>> {
    let (t, count, mut timings) = (&site.t, site.objects, Vec::new());
    let ([far_control_plane, far_workspace], first) = (bare.far_sides(), bare::name(0));
    bare::seed(&t.sides(WIDGET).1, count).await?;
    let policy = t.policies().manifest(&t.name, t.policy(json!({"kinds": [WIDGET.entry()]})));
    fs::write(site.folder.join("policy.json"), policy.to_string())?;
    let run = site.run("`plan`", "plan -f policy.json", &first).await?;
    let dry_runs = bare::each(count, far::CONCURRENCY, async |index| {
        bare::try_create(&far_control_plane, count + index).await
    });
    timings.push(run.note(bare.by_bare_client(BOTH, &[]).await? + dry_runs.await?));

    let mut operator = site.start(WIDGET.entry()).await?;
    let run = site.run("`get`", "get -n NAME", &bare::name(count - 1)).await?;
    timings.push(run.note(bare.by_bare_client(&[CONTROL_PLANE], &[]).await?));
    let run = site.run("`status`", "status NAME", "Synced").await?;
    timings.push(run.note(seconds(bare.links[0].cluster.objects(SYNC_POLICY, "").get(&t.name)).await?));
    let read_pair = async || tokio::try_join!(far_control_plane.get(&first), far_workspace.get(&first));
    let run = site.run("`explain`", &format!("explain widget/{first} -n NAME"), "observed").await?;
    timings.push(run.note(seconds(read_pair()).await?));

    let run = site.run("`adopt` of one", &format!("adopt widget/{first} -n NAME --yes"), "adopted").await?;
    let sides = bare.far_sides();
    let by_hand = seconds(read_pair()).await? + seconds(bare::adopt(&sides, 0, false)).await?;
    timings.push(run.judge(by_hand, "0.6 s", |run| run.timing.seconds <= 0.6));
    let run = site.run("`adopt --all`", "adopt widgets --all -n NAME --yes --timeout 10m", "adopted").await?;
    let adopt_all = async |is_dry_run| {
        bare::each(count, far::CONCURRENCY, async |index| bare::adopt(&sides, index, is_dry_run).await).await
    };
    let dry_runs = adopt_all(true).await?;
    let by_hand = bare.by_bare_client(BOTH, &[]).await? + adopt_all(false).await?;
    let (ours, each) = (run.timing.seconds, run.requests / count as f64);
    timings.push(run.judge(by_hand, "1.5× bare", |_| ours <= 1.5 * by_hand));
    let with_dry_runs = by_hand + dry_runs;
    report::note(
        "The same, if the bare client makes the dry runs too",
        &format!("bare {with_dry_runs:.2} s: {:.2}×", ours / with_dry_runs),
    );
    // The pages of the lists come to less than a twentieth of a request for each object.
    report::row("The same, requests for each object", &format!("{each:.1}"), "6", each < 6.05);
    let run = site
        .run("`observe --all`", "observe widgets --all -n NAME --yes --timeout 10m", "handed back")
        .await?;
    timings.push(run.note(bare.by_bare_client(BOTH, &[WORKSPACE, CONTROL_PLANE]).await?));

    bare::delete(&t.sides(WIDGET).1, count).await?;
    probe::reaches(&operator, "syncer_objects{", "orphaned", count, POLL).await?;
    let run = site.run("`orphans`", "orphans NAME", &bare::name(count - 1)).await?;
    timings.push(run.note(bare.by_bare_client(&[CONTROL_PLANE], &[]).await?));
    operator.kill();
    t.policies().delete(&t.name).await?;
    let run = site.run("`release`", "release NAME --yes", "released").await?;
    timings.push(run.note(bare.by_bare_client(&[CONTROL_PLANE], &[CONTROL_PLANE]).await?));
    Ok(timings)
}

/// A policy with full pairs is resumed and left. A set then joins the workspace.
async fn from_resume_to_join(site: &Site, bare: &Site) -> Result<Vec<Timing>> {
    let (t, mut timings) = (&site.t, Vec::new());
    bare::seed(&t.sides(WIDGET).0, site.objects).await?;
    let mut operator = site.start(WIDGET.entry()).await?;
    operator.kill();
    let pause = json!({"restored": {"since": "2020-01-01T00:00:00Z", "token": "0123abcd"}});
    t.policies().patch_status(&t.name, pause).await?;
    let run = site.run("`resume`", "resume NAME --yes", "resumed").await?;
    timings.push(run.note(bare.by_bare_client(BOTH, &[]).await?));

    operator.restart()?;
    probe::passed(&operator, site.objects, POLL).await?;
    let run = site.run("`leave`", "leave NAME --yes", "is gone").await?;
    let by_hand = bare.by_bare_client(BOTH, BOTH).await?;
    timings.push(run.judge(by_hand, "1.5× bare", |run| run.timing.seconds <= 1.5 * by_hand));

    let namespaces = json!({"include": [t.name], "controlPlanePrefix": "{workspace}-"});
    let spec = json!({"spec": {"template": {"kinds": [WIDGET.entry()], "namespaces": namespaces}}});
    let sets = t.home().objects(SYNC_POLICY_SET, "");
    let set = sets.manifest(&t.name, merged(spec, labels(json!({TEST_LABEL: t.name}))));
    fs::write(site.folder.join("set.json"), set.to_string())?;
    let join = format!("-f set.json --user {} --yes --timeout 10m", t.user);
    site.run("`join`", &format!("join far {join} --workspace-context workspace"), "is Ready").await?;
    let run = site.run("`join --all`", &format!("join --all {join}"), "far").await?;
    timings.push(run.note(bare.by_bare_client(BOTH, &[]).await?));
    Ok(timings)
}

/// Lists so many held deletions, and then approves them and waits until they are carried out.
pub async fn held_deletions(pair: &Pair, count: usize) -> Result<Vec<Timing>> {
    let bare = Site::new(pair, count).await?;
    let (control_plane, workspace) = bare.t.sides(WIDGET);
    tokio::try_join!(bare::seed_held(&control_plane, count), bare::seed(&workspace, count))?;
    bare::delete(&control_plane, count).await?;

    let site = Site::new(pair, count).await?;
    bare::seed(&site.t.sides(WIDGET).0, count).await?;
    let operator = site.start(WIDGET.with(json!({"holdDeletions": "always"}))).await?;
    bare::delete(&site.t.sides(WIDGET).0, count).await?;
    probe::reaches(&operator, "syncer_held_deletions{", "", count, POLL).await?;
    let run = site.run("`deletions`", "deletions NAME", &bare::name(count - 1)).await?;
    let listing = bare.by_bare_client(&[CONTROL_PLANE], &[]).await?;
    let listed = run.note(listing);

    let job = "`deletions --approve`, until the copies are gone";
    let all_gone = probe::passed(&operator, 0, POLL);
    let run = site.run_until(job, "deletions NAME --approve --yes", "approved", all_gone).await?;
    ensure!(bare::list(&site.t.sides(WIDGET).1).await? == 0, "copies are left");
    let mut t = bare.t;
    t.workspace = bare.links[WORKSPACE].cluster.clone();
    Ok(vec![listed, run.note(listing + bare::finish_deletions(&t, count, far::CONCURRENCY).await?)])
}

//! Five templates in 200 workspaces: how soon an edit arrives everywhere, and what the fan-out costs.

use std::time::Duration;

use crate::harness::eventually_within;
use crate::harness::prelude::*;
use crate::watch::Watch;
use crate::{bare, hub, probe, report, timing};

const WORKSPACES: usize = 200;
/// As many writes as the fan-out has in flight.
const CONCURRENCY: usize = 64;
const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(250);

/// The namespace of workspace `index`, as the control plane and the workspace call it.
fn namespaces(index: usize) -> (String, String) {
    (format!("w{index:03}-team-{index:03}"), format!("team-{index:03}"))
}

pub async fn measure(pair: &Pair, runs: u8, shrink: usize) -> Result<()> {
    let t = crate::scenario(pair, "fan-out", Layout::Hub).await?;
    let workspaces = WORKSPACES.div_ceil(shrink);
    let others = hub::install_kinds(&t, 1).await?[0];
    t.home().install_all_crds().await?;
    bare::each(workspaces, 8, async |index| add_workspace(&t, index, &[WIDGET, others]).await).await?;
    // The first round of each is a warm-up.
    let bare_seconds = report::median(&bare_edits(&t, workspaces, runs + 1).await?[1..]);

    let scope = json!({"include": ["team-*"], "controlPlanePrefix": "{workspace}-"});
    let template = json!({"kinds": hub::entries(&[WIDGET, others]), "namespaces": scope});
    let of_this_run = |spec: Value| merged(json!({"spec": spec}), labels(json!({TEST_LABEL: t.name})));
    t.home().objects(SYNC_POLICY_SET, "").create("fleet", of_this_run(json!({"template": template}))).await?;
    let templates = t.control_plane.objects(WIDGET, &t.name);
    bare::seed(&templates, 2).await?;
    bare::seed(&t.control_plane.objects(others, &t.name), 3).await?;
    let operator = t.launch()?.quiet().start()?;
    probe::reaches(&operator, "syncer_policy_ready{", "", workspaces, POLL).await?;
    let memory_before = probe::memory(&operator)?;

    let fan_outs = t.home().objects(SYNC_FAN_OUT, "");
    let spec = json!({"from": {"namespace": t.name}, "to": {"set": "fleet", "namespaces": ["team-*"]}});
    fan_outs.create("baseline", of_this_run(spec)).await?;
    let settle = async || {
        let is_current = json!({"status": {"summary": {"current": 5 * workspaces}}});
        eventually_within(PATIENCE, "every target is current", async || {
            fan_outs.assert("baseline", is_current.clone()).await
        })
        .await?;
        probe::reaches(&operator, "syncer_pending_work{", "", 0, POLL).await
    };
    settle().await?;

    // The operator's lists check its watches, whether or not anything is edited.
    let requests = async || {
        let count =
            async |kind| probe::requests(&[&t.control_plane, &t.workspace], kind, &["WATCH", "LIST"]).await;
        anyhow::Ok(count(WIDGET).await? + count(others).await?)
    };
    let (requests_before, mut seconds) = (requests().await?, Vec::new());
    for round in 1..=usize::from(runs) + 1 {
        seconds.push(
            until_everywhere(&t, workspaces, round, bare::edit(&templates, 0, bare::spec(round))).await?,
        );
        settle().await?;
    }
    let seconds_per_edit = report::median(&seconds[1..]);
    // An edit is one write to the template, and one to each of its sources and copies.
    let spare = requests().await? - requests_before - (seconds.len() * (1 + 2 * workspaces)) as f64;
    let added = probe::peak_memory(&operator)? - memory_before;

    let (fan_out, ratio) =
        (format!("5 templates to {workspaces} workspaces"), seconds_per_edit / bare_seconds);
    let result = format!("{seconds_per_edit:.2} s; bare {bare_seconds:.2} s: {ratio:.2}×");
    report::row(&format!("One edit, {fan_out}"), &result, "1.3×", ratio <= 1.3);
    report::row("Requests beyond the edited template's writes", &spare.to_string(), "0", spare == 0.0);
    report::row(
        &format!("RSS added by {fan_out}, with their pairs"),
        &format!("{added:.1} MiB"),
        "20 MiB",
        added < 20.0,
    );
    Ok(())
}

/// One API server plays every workspace, so each needs a namespace of its own there. A set's template cannot
/// say that, so its policies are made here. Each has its own credential, and shares no watch with another.
async fn add_workspace(t: &Scenario, index: usize, kinds: &[Kind]) -> Result<()> {
    let (name, (in_control_plane, in_workspace)) = (format!("w{index:03}"), namespaces(index));
    t.control_plane.create_namespace(&in_control_plane).await?;
    t.workspace.create_namespace(&in_workspace).await?;
    let scope = json!({"include": [in_workspace], "controlPlanePrefix": format!("{name}-")});
    let connection = t.connection(&name, &t.workspace.as_admin(&name)?).await?;
    let policy = t.policy(merged(connection, json!({"kinds": hub::entries(kinds), "namespaces": scope})));
    t.policies().apply(&name, merged(policy, labels(json!({"sync.entigo.com/set": "fleet"})))).await.map(drop)
}

/// The seconds from the start of `edit` until every workspace's copy has the spec of this round.
async fn until_everywhere(
    t: &Scenario,
    workspaces: usize,
    round: usize,
    edit: impl Future<Output = Result<()>>,
) -> Result<f64> {
    let mut copies = Watch::start(&t.workspace.objects(WIDGET, ""), "").await?;
    let arrivals = async {
        let edited = json!({"spec": bare::spec(round)});
        for _ in 0..workspaces {
            copies.until(&edited).await?;
        }
        Ok(())
    };
    timing::seconds(async { tokio::try_join!(edit, arrivals) }).await
}

/// Edits a source and its copy in each workspace, and leaves nothing behind. Returns each round's seconds.
async fn bare_edits(t: &Scenario, workspaces: usize, rounds: u8) -> Result<Vec<f64>> {
    let create = async |sources: &Objects, copies: &Objects| {
        bare::seed(sources, 1).await?;
        bare::apply(copies, 0, bare::spec(0)).await
    };
    in_each_workspace(t, workspaces, create).await?;
    let mut seconds = Vec::new();
    for round in 1..=usize::from(rounds) {
        let spec = bare::spec(round);
        let edit = async |sources: &Objects, copies: &Objects| {
            bare::edit(sources, 0, spec.clone()).await?;
            bare::apply(copies, 0, spec.clone()).await
        };
        seconds.push(until_everywhere(t, workspaces, round, in_each_workspace(t, workspaces, edit)).await?);
    }
    let delete = async |sources: &Objects, copies: &Objects| {
        bare::delete(sources, 1).await?;
        bare::delete(copies, 1).await
    };
    in_each_workspace(t, workspaces, delete).await?;
    Ok(seconds)
}

async fn in_each_workspace(
    t: &Scenario,
    workspaces: usize,
    job: impl AsyncFn(&Objects, &Objects) -> Result<()>,
) -> Result<()> {
    let run = async |index| {
        let (in_control_plane, in_workspace) = namespaces(index);
        job(&t.control_plane.objects(WIDGET, &in_control_plane), &t.workspace.objects(WIDGET, &in_workspace))
            .await
    };
    bare::each(workspaces, CONCURRENCY, run).await.map(drop)
}

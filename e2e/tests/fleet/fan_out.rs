//! A SyncFanOut on a hub with two workspaces, under the rights and rules that the chart and `join` give.

use crate::harness::{Cluster, Gate, Launch, Operator, Output, prelude::*};

const NAMES: [&str; 2] = ["staging", "prod"];
const TEAM: &str = "fan-a";
const SECRET_VALUE: &str = "aHVudGVyMg==";

struct Hub {
    t: Scenario,
    workspaces: [Cluster; 2],
    operator: Operator,
    /// Between the operator and the control plane.
    gate: Gate,
}

fn set() -> Value {
    let kinds = [
        WIDGET.with(json!({"holdDeletions": "always", "protectCopies": false})),
        CONFIG_MAP.entry(),
        SECRET.entry(),
    ];
    let namespaces = json!({"include": ["fan-?", "many-*"], "controlPlanePrefix": "{workspace}-"});
    SYNC_POLICY_SET.with(json!({"metadata": {"name": "fan"}, "spec": {"template": {"kinds": kinds, "namespaces": namespaces}}}))
}

fn fan_out(name: &str, spec: Value) -> Value {
    let patch = json!([{"op": "replace", "path": "/data/endpoint", "value": "prod.example.com"}]);
    let usual = json!({
        "from": {"namespace": "baseline"},
        "to": {"set": "fan", "namespaces": ["fan-*"]},
        "overrides": [{"workspaces": {"matchLabels": {"env": "prod"}}, "target": {"kind": "ConfigMap"}, "patch": patch}],
        "waves": [{"matchLabels": {"env": "staging"}}],
    });
    SYNC_FAN_OUT.with(json!({"metadata": {"name": name}, "spec": merged(usual, spec)}))
}

fn endpoint(value: &str) -> Value {
    json!({"data": {"endpoint": value}})
}

impl Hub {
    async fn start() -> Result<Self> {
        let pair = Pair::with_own_control_plane().await?;
        let workspaces = [pair.workspace.clone(), Pair::with_second_workspace().await?.workspace];
        let t = Scenario::on(&pair, "fanning", Layout::Hub).await?;
        let (home, namespace) = (t.home(), &t.operator_namespace);
        home.install_all_crds().await?;
        home.helm(&[
            "install",
            "syncer",
            "config/chart",
            "-n",
            namespace,
            "--set=layout=hub,crd.install=false",
        ])
        .await?;
        home.create_namespace("baseline").await?;
        for workspace in &workspaces {
            workspace.create_namespace(TEAM).await?;
        }
        let account = home.as_service_account(namespace, "syncer").await?;
        let gate = Gate::start(&account).await?;
        let operator =
            Launch::new(gate.cluster.clone()).args(&["--namespace", namespace]).echo_log().start()?;
        Ok(Self { t, workspaces, operator, gate })
    }

    async fn syncer(&self, line: &str, input: &Value) -> Result<Output> {
        super::syncer(&self.t, NAMES.into_iter().zip(&self.workspaces), line, input).await
    }

    async fn join(&self, name: &str) -> Result<String> {
        let line = format!("join {name} -f - --workspace-context {name} --label env={name} --yes");
        self.syncer(&line, &set()).await?.success()
    }

    fn fan_outs(&self) -> Objects {
        self.t.home().objects(SYNC_FAN_OUT, "")
    }

    async fn apply(&self, name: &str, spec: Value) -> Result<Value> {
        self.fan_outs().apply(name, fan_out(name, spec)).await
    }

    fn templates(&self, kind: Kind) -> Objects {
        self.t.control_plane.objects(kind, "baseline")
    }

    /// A kind in a workspace's namespace: its sources and its copies.
    fn sides(&self, index: usize, kind: Kind, namespace: &str) -> (Objects, Objects) {
        let sources = self.t.control_plane.objects(kind, &format!("{}-{namespace}", NAMES[index]));
        (sources, self.workspaces[index].objects(kind, namespace))
    }

    async fn wait_summary(&self, summary: Value) -> Result<Value> {
        self.fan_outs().wait_for("baseline", json!({"status": {"summary": summary}})).await
    }

    async fn wait_says(&self, name: &str, words: &[&str]) -> Result<Value> {
        self.fan_outs().wait_until(name, |fan_out| mentions(&fan_out["status"]["conditions"], words)).await
    }

    async fn restart(&mut self) -> Result<()> {
        self.operator.kill();
        self.operator.restart()
    }
}

#[tokio::test]
async fn a_baseline_reaches_every_workspace_in_waves_and_is_released_whole() -> Result<()> {
    let mut hub = Hub::start().await?;
    templates_reach_each_workspace_and_namespace(&hub).await.context("the first rollout")?;
    an_unhealthy_wave_stops_the_next(&mut hub).await.context("waves")?;
    sources_are_the_fan_outs_alone(&mut hub).await.context("ownership")?;
    too_many_targets_are_refused(&hub).await.context("the limit")?;
    unwanted_sources_stay_until_pruned(&hub).await.context("pruning")?;
    a_template_that_is_back_is_not_pruned_while_its_watch_lags(&hub).await.context("a slow link")?;
    deleting_what_it_rests_on_only_releases(&hub).await.context("releasing")?;
    ensure!(!hub.operator.log().contains(SECRET_VALUE) && !hub.operator.log().contains("hunter2"));
    Ok(())
}

async fn templates_reach_each_workspace_and_namespace(hub: &Hub) -> Result<()> {
    let malformed =
        json!({"overrides": [{"target": {"kind": "Secret"}, "patch": [{"op": "move", "path": "/data/a"}]}]});
    mentions(format!("{:#}", hub.apply("bad", malformed).await.unwrap_err()), &["from must be given"])?;
    hub.apply("baseline", json!({})).await?;
    hub.wait_says("baseline", &["InvalidSpec", "there is no SyncPolicySet fan"]).await?;
    hub.apply("baseline", json!({"suspend": true})).await?;
    hub.join("staging").await?;

    hub.templates(WIDGET).create("db", size(1)).await?;
    hub.templates(CONFIG_MAP).create("settings", endpoint("example.com")).await?;
    let pull = merged(json!({"metadata": {"namespace": "baseline"}}), json!({"data": {"key": SECRET_VALUE}}));
    let files = [fan_out("baseline", json!({})), hub.templates(SECRET).manifest("pull", pull.clone())];
    let plan = hub
        .syncer("plan -f - --diff", &json!({"apiVersion": "v1", "kind": "List", "items": files}))
        .await?
        .success()?;
    mentions(&plan, &["SyncFanOut baseline, wave 1", "staging-fan-a/pull", "3 sources would change"])?;
    ensure!(!plan.contains(SECRET_VALUE), "{plan}");
    hub.templates(SECRET).create("pull", pull).await?;
    hub.wait_summary(json!({"targets": 3, "waiting": 3})).await?;

    hub.apply("baseline", json!({})).await?;
    hub.wait_summary(json!({"templates": 3, "targets": 3, "current": 3})).await?;
    hub.wait_says("baseline", &["OverrideUnused", "matches no workspace"]).await?;
    hub.sides(0, CONFIG_MAP, TEAM).1.assert("settings", endpoint("example.com")).await?;
    hub.sides(0, SECRET, TEAM).1.assert("pull", json!({"data": {"key": SECRET_VALUE}})).await?;

    // The workspace that joins has a tenant's Secret of a template's name.
    let tenants = hub.sides(1, SECRET, TEAM).1;
    let theirs = tenants.create("pull", json!({"stringData": {"key": "theirs"}})).await?;
    hub.join("prod").await?;
    hub.workspaces[1].create_namespace("fan-b").await?;
    let status = hub.wait_summary(json!({"targets": 9, "current": 8, "problems": 1})).await?["status"].take();
    check(
        &status,
        &json!({"wave": 2, "problems": [{"namespace": "prod-fan-a", "name": "pull", "reason": "Shadowed"}]}),
    )?;
    tenants.assert_untouched(&theirs).await?;
    hub.sides(1, CONFIG_MAP, "fan-b").1.assert("settings", endpoint("prod.example.com")).await?;
    tenants.delete("pull").await?;
    hub.wait_summary(json!({"current": 9})).await.map(drop)
}

async fn an_unhealthy_wave_stops_the_next(hub: &mut Hub) -> Result<()> {
    let ([_, staging], [source, prod]) =
        (hub.sides(0, WIDGET, TEAM).into(), hub.sides(1, WIDGET, TEAM).into());
    let report = async |generation: i64, ready: &str| {
        let conditions = json!([{"type": "Ready", "status": ready, "reason": "DiskSize"}]);
        staging.patch_status("db", json!({"observedGeneration": generation, "conditions": conditions})).await
    };
    report(1, "True").await?;
    hub.templates(WIDGET).patch("db", size(2)).await?;
    staging.wait_for("db", size(2)).await?;
    report(2, "False").await?;
    hub.wait_says("baseline", &["RollingOut", "Widget staging-fan-a/db", "DiskSize"]).await?;
    mentions(hub.syncer("status baseline", &Value::Null).await?.success()?, &["wave 1 waits", "DiskSize"])?;

    // The new operator has caught up once it reports an object that it has seen change.
    hub.restart().await?;
    staging
        .patch_status("db", json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Still"}]}))
        .await?;
    hub.wait_says("baseline", &["Still"]).await?;
    tokio::try_join!(source.assert("db", size(1)), prod.assert("db", size(1)))?;

    hub.templates(WIDGET).patch("db", size(3)).await?;
    staging.wait_for("db", size(3)).await?;
    report(3, "True").await?;
    prod.wait_for("db", size(3)).await?;
    hub.wait_summary(json!({"current": 9})).await.map(drop)
}

async fn sources_are_the_fan_outs_alone(hub: &mut Hub) -> Result<()> {
    let (sources, copies) = hub.sides(1, CONFIG_MAP, TEAM);
    for refusal in [sources.patch("settings", endpoint("mine")).await, sources.delete("settings").await] {
        mentions(format!("{:#}", refusal.unwrap_err()), &["SyncFanOut baseline writes this object"])?;
    }
    let explained = hub.syncer("explain configmap/settings -n prod-fan-a", &Value::Null).await?.success()?;
    mentions(explained, &["Fan-out:", "SyncFanOut baseline writes the source"])?;

    hub.apply("second", json!({})).await?;
    hub.wait_says("second", &["9 problems", "SyncFanOut baseline has it"]).await?;
    hub.fan_outs().delete("second").await?;
    hub.fan_outs().wait_gone("second").await?;

    // Nothing is written while it is idle or starts again: the first writes are those of the next edit.
    hub.t.home().kubectl(&["delete", "validatingadmissionpolicybinding", "syncer-ownership"]).await?;
    let account = format!("system:serviceaccount:{}:syncer", hub.t.operator_namespace);
    let audit = hub.t.control_plane.audit().await?.by(&account);
    hub.restart().await?;
    hub.operator.wait_metric("syncer_fan_out_targets", &[("state", "current")], 9.0).await?;
    eventually("the rules are off", async || sources.patch("settings", endpoint("mine")).await).await?;
    sources.wait_for("settings", endpoint("prod.example.com")).await?;
    let mut writes = audit.writes().await?;
    writes.retain(|write| {
        (&*write.namespace, &*write.name) != ("prod-fan-a", "settings") && write.subresource != "status"
    });
    ensure!(writes.is_empty(), "{writes:#?}");

    let deleted = sources.get("settings").await?;
    sources.delete("settings").await?;
    let is_new = |source: &Value| {
        ensure!(source["metadata"]["uid"] != deleted["metadata"]["uid"]);
        Ok(())
    };
    sources.wait_until("settings", is_new).await?;
    copies.wait_for("settings", endpoint("prod.example.com")).await.map(drop)
}

/// 200 templates, in 256 namespaces of two workspaces.
async fn too_many_targets_are_refused(hub: &Hub) -> Result<()> {
    hub.t.home().create_namespace("many").await?;
    let templates = hub.t.control_plane.objects(CONFIG_MAP, "many");
    for index in 0..200 {
        templates.create(&format!("n{index}"), json!({})).await?;
    }
    let namespaces = Vec::from_iter((0..256).map(|index| format!("many-{index}")));
    let spec = json!({"from": {"namespace": "many"}, "to": {"namespaces": namespaces}, "suspend": true});
    hub.apply("many", spec).await?;
    hub.wait_says("many", &["InvalidSpec", "100,000"]).await?;
    hub.fan_outs().delete("many").await.map(drop)
}

async fn unwanted_sources_stay_until_pruned(hub: &Hub) -> Result<()> {
    let only_staging = json!({"to": {"workspaces": {"matchLabels": {"env": "staging"}}}});
    hub.apply("baseline", only_staging).await?;
    hub.wait_summary(json!({"targets": 3, "unwanted": 6})).await?;
    hub.apply("baseline", json!({})).await?;
    hub.templates(WIDGET).delete("db").await?;
    hub.wait_summary(json!({"targets": 6, "current": 6, "unwanted": 3})).await?;
    hub.wait_says("baseline", &["OrphansFound", "spec.prune"]).await?;

    // A namespace that only a glob matched is not made again.
    let namespaces = hub.workspaces[1].objects(NAMESPACE, "");
    namespaces.delete("fan-b").await?;
    namespaces.wait_gone("fan-b").await?;

    hub.apply("baseline", json!({"prune": true})).await?;
    let held = json!({"status": {"heldDeletions": {"count": 1}}});
    hub.t.policies().wait_for("fan-staging", held.clone()).await?;
    hub.sides(0, WIDGET, TEAM).1.assert("db", size(3)).await?;
    hub.sides(1, WIDGET, TEAM).0.assert("db", json!({"metadata": {"deletionTimestamp": null}})).await?;
    for (index, policy) in ["fan-staging", "fan-prod"].into_iter().enumerate() {
        let status = hub.t.policies().wait_for(policy, held.clone()).await?["status"].take();
        hub.t
            .policies()
            .annotate(policy, APPROVE_DELETIONS, status["heldDeletions"]["token"].clone())
            .await?;
        hub.sides(index, WIDGET, TEAM).1.wait_gone("db").await?;
    }
    hub.wait_summary(json!({"targets": 4, "current": 4, "unwanted": 0})).await?;
    namespaces.assert_absent("fan-b").await
}

async fn a_template_that_is_back_is_not_pruned_while_its_watch_lags(hub: &Hub) -> Result<()> {
    let sources = hub.sides(0, SECRET, TEAM).0;
    let source = sources.get("pull").await?;
    hub.apply("baseline", json!({"prune": true, "suspend": true})).await?;
    hub.wait_says("baseline", &["Suspended"]).await?;
    hub.templates(SECRET).delete("pull").await?;
    hub.wait_summary(json!({"unwanted": 2})).await?;
    let lag = hub.gate.hold_events(SECRET);
    hub.templates(SECRET).create("pull", json!({"data": {"key": SECRET_VALUE}})).await?;
    let check = hub.gate.count(|call| call.path.ends_with("/baseline/secrets/pull"));
    hub.apply("baseline", json!({"prune": true})).await?;
    check.caught().await?;
    drop(lag);
    hub.wait_summary(json!({"current": 4, "unwanted": 0})).await?;
    sources.assert("pull", same_uid(&source)).await.map(drop)
}

async fn deleting_what_it_rests_on_only_releases(hub: &Hub) -> Result<()> {
    let (sources, copies) = hub.sides(1, CONFIG_MAP, TEAM);
    let copy = copies.get("settings").await?;
    let wait_label = async |value: Value| {
        sources.wait_for("settings", labels(json!({"sync.entigo.com/fan-out": value}))).await
    };
    let audit = hub.t.control_plane.audit().await?.verb("delete").in_namespace("prod-fan-a");

    // As `kubectl delete -f` does, the templates go just before the fan-out.
    hub.templates(CONFIG_MAP).delete("settings").await?;
    hub.wait_summary(json!({"unwanted": 2})).await?;
    hub.fan_outs().delete("baseline").await?;
    hub.fan_outs().wait_gone("baseline").await?;
    wait_label(Value::Null).await?;

    let namespaces = hub.t.control_plane.objects(NAMESPACE, "");
    hub.templates(CONFIG_MAP).create("settings", endpoint("example.com")).await?;
    hub.apply("baseline", json!({"prune": true})).await?;
    wait_label("baseline".into()).await?;
    namespaces.delete("baseline").await?;
    hub.wait_says("baseline", &["no namespace baseline"]).await?;
    wait_label(Value::Null).await?;

    hub.t.home().create_namespace("moved").await?;
    hub.t.control_plane.objects(CONFIG_MAP, "moved").create("settings", endpoint("example.com")).await?;
    hub.apply("baseline", json!({"prune": true, "from": {"namespace": "moved"}})).await?;
    wait_label("baseline".into()).await?;
    let sets = hub.t.home().objects(SYNC_POLICY_SET, "");
    sets.delete("fan").await?;
    sets.wait_gone("fan").await?;
    wait_label(Value::Null).await?;

    audit.assert_no_writes().await?;
    hub.sides(0, SECRET, TEAM).1.get("pull").await?;
    copies.assert_untouched(&copy).await
}

//! One SyncPolicySet on a hub with three workspaces, joined and run with the least rights.

use crate::harness::{Cluster, Kind, Launch, Output, prelude::*};

const DATABASE: Kind = Kind::namespaced("fleet.example.com/v1", "Database", "databases");
const MACHINE: Kind = Kind::cluster_scoped("fleet.example.com/v1", "Machine", "machines");
const NAMES: [&str; 3] = ["prod", "prod-eu", "edge"];
const TEAM: &str = "fleet-team";

struct Fleet {
    t: Scenario,
    workspaces: [Cluster; 3],
}

impl Fleet {
    async fn syncer(&self, line: &str, input: &Value) -> Result<Output> {
        super::syncer(&self.t, NAMES.into_iter().zip(&self.workspaces), line, input).await
    }

    async fn join(&self, name: &str, set: &Value) -> Result<Output> {
        let flags = format!("--workspace-context {name} --label env=prod --user {} --yes", self.t.user);
        self.syncer(&format!("join {name} -f - {flags}"), set).await
    }

    fn sets(&self) -> Objects {
        self.t.home().objects(SYNC_POLICY_SET, "")
    }

    fn secrets(&self) -> Objects {
        self.t.home().objects(SECRET, &self.t.operator_namespace)
    }

    /// A workspace's databases: in the control plane, and in the workspace.
    fn databases(&self, index: usize) -> (Objects, Objects) {
        (
            self.t.control_plane.objects(DATABASE, &format!("{}-{TEAM}", NAMES[index])),
            self.workspaces[index].objects(DATABASE, TEAM),
        )
    }

    async fn wait_summary(&self, summary: Value) -> Result<Value> {
        self.sets().wait_for("db", json!({"status": {"summary": summary}})).await
    }
}

fn set(kinds: &[Value]) -> Value {
    let template =
        json!({"kinds": kinds, "namespaces": {"include": ["fleet-*"], "controlPlanePrefix": "{workspace}-"}});
    SYNC_POLICY_SET.with(json!({
        "metadata": {"name": "db", "labels": {"tier": "gold", "app.kubernetes.io/instance": "fleet"}},
        "spec": {"workspaces": {"selector": {"matchLabels": {"env": "prod"}}}, "template": template},
    }))
}

#[tokio::test]
async fn three_workspaces_join_follow_the_template_and_leave_with_their_objects() -> Result<()> {
    let pair = Pair::with_own_control_plane().await?;
    let workspaces = [
        pair.workspace.clone(),
        Pair::with_second_workspace().await?.workspace,
        pair.another_workspace().await?,
    ];
    let fleet = Fleet { t: Scenario::on(&pair, "fleet", Layout::Hub).await?, workspaces };
    let t = &fleet.t;
    t.home().install_all_crds().await?;
    t.control_plane.install_crds(&[MACHINE.crd()]).await?;
    for workspace in &fleet.workspaces {
        workspace.install_crds(&[DATABASE.crd(), MACHINE.crd()]).await?;
        workspace.create_namespace(TEAM).await?;
        workspace.objects(DATABASE, TEAM).create("existing", size(1)).await?;
        workspace.objects(MACHINE, "").create("node", size(1)).await?;
    }
    let mut operator = Launch::new(t.home().as_user(&t.user)?)
        .args(&["--namespace", &t.operator_namespace])
        .echo_log()
        .start()?;

    let database = DATABASE.with(json!({"publishCRD": true}));
    let first = set(std::slice::from_ref(&database));
    let unlabelled =
        fleet.syncer("join prod -f - --workspace-context prod --yes", &first).await?.failure()?;
    mentions(unlabelled, &["env=prod", "--label"])?;
    for name in NAMES {
        mentions(fleet.join(name, &first).await?.success()?, &[&format!("SyncPolicy db-{name} is Ready")])?;
    }
    let wrong_context = format!("join prod -f - --workspace-context edge --user {} --yes", t.user);
    mentions(fleet.syncer(&wrong_context, &first).await?.failure()?, &["is cluster"])?;
    let second_name = "join other -f - --workspace-context edge --label env=prod --yes";
    mentions(fleet.syncer(second_name, &first).await?.failure()?, &["already joined as SyncPolicy db-edge"])?;
    fleet.wait_summary(json!({"workspaces": 3, "ready": 3, "observed": 3})).await?;
    t.policies()
        .assert("db-prod", labels(json!({"tier": "gold", "env": "prod", "app.kubernetes.io/instance": null})))
        .await?;
    let mut copies = Vec::new();
    for index in 0..3 {
        let (cp, ws) = fleet.databases(index);
        cp.create("pushed", size(index as u32)).await?;
        copies.push(ws.wait_for("pushed", size(index as u32)).await?);
    }

    // A kind that is added reaches all. Each workspace's credential needs its rights first.
    let second = set(&[database, MACHINE.with(json!({"modes": ["observed"], "prefixNames": true}))]);
    fleet.syncer("join -f - --all --yes", &second).await?.success()?;
    fleet.wait_summary(json!({"ready": 3, "full": 3, "observed": 6, "orphaned": 0, "problems": 0})).await?;
    assert_eq!(
        t.control_plane.objects(MACHINE, "").names().await?,
        ["edge-node", "prod-eu-node", "prod-node"]
    );
    mentions(fleet.syncer("plan -f -", &second).await?.success()?, &["Nothing would change"])?;
    mentions(
        fleet.syncer("rbac -f - --side control-plane", &second).await?.success()?,
        &["syncpolicysets/status"],
    )?;

    a_secret_that_is_made_again_changes_nothing(&fleet).await?;
    operator.restart()?;
    the_publisher_leaves(&fleet).await?;

    fleet.workspaces[2].stop_api_server();
    let (cp, ws) = fleet.databases(1);
    cp.patch("pushed", size(9)).await?;
    ws.wait_for("pushed", size(9)).await?;
    let status = fleet.wait_summary(json!({"workspaces": 2, "ready": 1})).await?;
    mentions(&status["status"]["conditions"][0], &["ClusterUnreachable", "workspace edge"])?;
    mentions(
        fleet.syncer("status db", &Value::Null).await?.success()?,
        &["db-edge", "ClusterUnreachable", "db-prod-eu"],
    )?;
    let update = fleet.syncer("join -f - --all --yes", &second).await?;
    mentions(&update.stdout, &["SyncPolicy db-prod-eu is Ready"])?;
    mentions(update.failure()?, &["1 workspace not up to date", "edge: "])?;
    fleet.workspaces[2].start_api_server().await?;

    fleet.secrets().label("workspace-edge", "env", "test").await?;
    t.policies().wait_gone("db-edge").await?;
    fleet.sets().delete("db").await?;
    fleet.sets().wait_gone("db").await?;
    assert_eq!(t.policies().names().await?, [""; 0]);
    for (index, copy) in copies.iter().enumerate() {
        let (cp, ws) = fleet.databases(index);
        tokio::try_join!(cp.assert("pushed", released()), ws.assert("pushed", same_uid(copy)))?;
    }
    t.control_plane.objects(MACHINE, "").assert("prod-eu-node", released()).await?;

    for name in ["db-prod-eu", "db-edge"] {
        fleet
            .syncer(&format!("leave {name} -f - --workspace-context {} --yes", &name[3..]), &second)
            .await?
            .success()?;
    }
    for kind in [SECRET, CLUSTER_ROLE] {
        assert_eq!(t.home().objects(kind, "").select("sync.entigo.com/joined").await?, [Value::Null; 0]);
    }
    Ok(())
}

async fn a_secret_that_is_made_again_changes_nothing(fleet: &Fleet) -> Result<()> {
    let (policies, secrets) = (fleet.t.policies(), fleet.secrets());
    let suspended = policies.patch("db-edge", json!({"spec": {"suspend": true}})).await?;
    let secret = secrets.get("workspace-edge").await?;
    secrets.delete("workspace-edge").await?;
    let missing = |set: &Value| mentions(&set["status"]["conditions"], &["KubeconfigMissing"]);
    fleet.sets().wait_until("db", missing).await?;
    // As with kubectl, its labels come in a second step.
    secrets.create("workspace-edge", json!({"data": secret["data"]})).await?;
    fleet.wait_summary(json!({"workspaces": 3, "ready": 3})).await?;
    let again = secrets.patch("workspace-edge", labels(secret["metadata"]["labels"].clone())).await?;
    policies
        .wait_for("db-edge", annotations(json!({"sync.entigo.com/workspace-uid": again["metadata"]["uid"]})))
        .await?;
    policies.assert("db-edge", merged(same_uid(&suspended), json!({"spec": suspended["spec"]}))).await?;
    policies.patch("db-edge", json!({"spec": {"suspend": false}})).await.map(drop)
}

/// `prod` joined first, so it publishes the CRD.
async fn the_publisher_leaves(fleet: &Fleet) -> Result<()> {
    let (t, crd) = (&fleet.t, DATABASE.crd_name());
    let description = "/spec/versions/0/schema/openAPIV3Schema/description";
    for workspace in &fleet.workspaces[1..] {
        workspace
            .objects(CRD, "")
            .patch(&crd, json!([{"op": "add", "path": description, "value": "newer"}]))
            .await?;
    }
    let differs = |policy: &Value| mentions(&policy["status"]["kinds"][0], &["schema differs", "db-prod"]);
    t.policies().wait_until("db-prod-eu", differs).await?;

    fleet.syncer("leave db-prod --yes", &Value::Null).await?.success()?;
    fleet.secrets().assert_absent("workspace-prod").await?;
    assert_eq!(
        fleet.workspaces[0]
            .objects(SERVICE_ACCOUNT, &t.operator_namespace)
            .select("sync.entigo.com/joined")
            .await?
            .len(),
        0
    );
    t.control_plane
        .objects(CRD, "")
        .wait_until(&crd, |published| mentions(&published["spec"], &["newer"]))
        .await?;
    fleet.wait_summary(json!({"workspaces": 2, "ready": 2})).await.map(drop)
}

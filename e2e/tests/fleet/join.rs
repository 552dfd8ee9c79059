//! `syncer join`: the tutorial on a hub, and an agent that reports to its control plane.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::harness::{Launch, Port, SYNCER, prelude::*, run, scratch_dir};

/// The page's `sh` blocks, but for those that need a cluster with nodes, which follow a comment that says so.
fn commands_of(page: &str) -> String {
    let blocks = page.split("```sh\n").collect::<Vec<_>>();
    let tested = blocks.windows(2).filter(|pair| !pair[0].trim_end().ends_with("<!-- needs nodes -->"));
    tested.filter_map(|pair| pair[1].split("```").next()).collect()
}

#[tokio::test]
async fn the_tutorial_goes_from_two_empty_clusters_back_to_nothing() -> Result<()> {
    let pair = Pair::with_own_control_plane().await?;
    let (control_plane, workspace) = (&pair.control_plane, &pair.workspace);
    // This stands in for the chart, whose operator starts with no right to any kind.
    control_plane.install_all_crds().await?;
    control_plane.create_namespace("syncer-system").await?;
    let account = control_plane.as_service_account("syncer-system", "syncer").await?;
    let operator = Launch::new(account).args(&["--namespace", "syncer-system"]).echo_log().start()?;

    let mut shell = control_plane.command("/bin/sh")?;
    let programs = [Tool::Kubectl.path()?, SYNCER.into()];
    let folders =
        programs.iter().filter_map(|program| program.parent()).chain(["/bin".as_ref(), "/usr/bin".as_ref()]);
    let folder = scratch_dir("tutorial")?;
    shell
        .args(["-e", "-x"])
        .current_dir(&folder)
        .env("PATH", std::env::join_paths(folders)?)
        .env("TMPDIR", &folder);
    shell.env(
        "KUBECONFIG",
        std::env::join_paths([control_plane.kubeconfig_file()?, workspace.kubeconfig_file()?])?,
    );
    let script = commands_of(&fs::read_to_string("docs/getting-started.md")?);
    mentions(&script, &["syncer join", "syncer adopt", "syncer leave"])?;
    let printed = run(shell, &script).await?.success()?;
    mentions(
        &printed,
        &["SyncPolicy demo is Ready", "ConfigMap demo/legacy adopted", "SyncPolicy demo is gone"],
    )?;
    ensure!(!printed.contains("eyJ") && !operator.log().contains("eyJ"), "a token was shown");

    for object in workspace.objects(CONFIG_MAP, "demo").list().await? {
        ensure!(!object["metadata"].to_string().contains("entigo.com"), "{object}");
    }
    workspace.objects(CONFIG_MAP, "demo").assert("legacy", json!({"data": {"colour": "blue"}})).await?;
    for kind in [SECRET, SERVICE_ACCOUNT, ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING] {
        let joined = format!("sync.entigo.com/joined={}", &control_plane.id().await?[..8]);
        for cluster in [control_plane, workspace] {
            assert_eq!(cluster.objects(kind, "").select(&joined).await?, [Value::Null; 0]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_agent_joins_with_the_least_rights_and_reports() -> Result<()> {
    let t = Scenario::on(&Pair::with_own_control_plane().await?, "join-agent", Layout::Agent).await?;
    let spec = |kinds: Value| {
        let report = json!({"namespace": "agents", "name": "edge"});
        json!({"controlPlane": {"kubeconfigSecretRef": {"name": "joined"}}, "kinds": kinds, "report": report})
    };
    let join = async |flags: &str, kinds: Value| {
        let policy = t.policies().manifest(&t.name, t.policy(spec(kinds)));
        run(t.command_with_contexts(&format!("join -f - --user {} {flags}", t.user))?, &policy.to_string())
            .await
    };
    let (context, both) = ("--control-plane-context control-plane", json!([WIDGET.entry(), GADGET.entry()]));
    mentions(join("--yes", both.clone()).await?.failure()?, &["--control-plane-context"])?;
    mentions(
        join("--control-plane-context workspace --yes", both.clone()).await?.failure()?,
        &["name the other one"],
    )?;
    let print = async |side: &str| join(&format!("{context} --dry-run -o yaml {side}"), both.clone()).await;
    mentions(print("").await?.failure()?, &["--side control-plane"])?;
    mentions(
        print("--side control-plane").await?.success()?,
        &["kind: ServiceAccount", "kind: RoleBinding"],
    )?;
    let printed = print("--side workspace").await?.success()?;
    mentions(&printed, &["kind: ValidatingAdmissionPolicyBinding", "kind: SyncPolicy"])?;
    let secrets = t.home().objects(SECRET, &t.operator_namespace);
    secrets.assert_absent("joined").await?;
    ensure!(!printed.contains("kind: Secret"), "{printed}");

    let mut launch = t.launch()?;
    launch.home = t.home().as_user(&t.user)?;
    let mut operator = launch.start()?;
    let closed = Port::reserve()?;
    let unreachable =
        join(&format!("{context} --yes --timeout 10s --server https://{}", closed.address), both.clone())
            .await?;
    mentions(unreachable.failure()?, &["not Ready", "run join again"])?;
    mentions(t.wait_not_ready("ClusterUnreachable").await?, &[&closed.address.to_string()])?;
    let again = format!("{context} --yes --server {}", t.control_plane.url());
    join(&again, both).await?.success()?;
    t.push(GADGET, "a", size(1)).await?;

    // The control plane has no CRD for reports yet, which stops nothing.
    t.policies().wait_event(&t.name, "ReportNotWritten").await?;
    t.control_plane.install_all_crds().await?;
    t.push(WIDGET, "a", size(1)).await?;
    let reports = t.control_plane.objects(SYNC_REPORT, "agents");
    reports.wait_for("edge", json!({"spec": {"policy": t.name}, "status": {"summary": {"full": 2}}})).await?;
    mentions(
        t.control_plane.kubectl(&["get", "syncreports", "-A"]).await?,
        &["HEARTBEAT", "edge", "Synced"],
    )?;

    // The rights to a kind go only once its objects have been released.
    join(&again, json!([WIDGET.entry()])).await?.success()?;
    t.sides(GADGET).0.assert("a", released()).await?;
    let encoded = secrets.get("joined").await?["data"]["kubeconfig"].take();
    let file = scratch_dir("joined")?.join("kubeconfig");
    fs::write(&file, BASE64_STANDARD.decode(encoded.as_str().context("it has no kubeconfig")?)?)?;
    let questions = [
        ("patch widgets -n join-agent", true),
        ("patch gadgets -n join-agent", false),
        ("list widgets -n default", false),
        ("get secrets -n join-agent", false),
        ("patch syncreports/other -n agents", false),
        ("create rolebindings -n join-agent", false),
    ];
    for (question, expected) in questions {
        let line = format!("auth can-i {question} --kubeconfig {}", file.display());
        eventually(question, async || {
            let answer = t.control_plane.run(Tool::Kubectl, &Vec::from_iter(line.split(' ')), "").await?;
            mentions(answer.stdout, &[if expected { "yes" } else { "no" }])
        })
        .await?;
    }

    operator.kill();
    reports.patch("edge", json!({"status": {"heartbeat": "2020-01-01T00:00:00Z"}})).await?;
    let mut status = t.control_plane.command(SYNCER)?;
    status.arg("status");
    mentions(run(status, "").await?.success()?, &["agents/edge", "Quiet"])?;
    operator.restart()?;
    // A policy that was never joined may run on the home roles, so they stay until it has gone.
    let by_hand = t.policy(json!({"kinds": [REGION.entry()]}));
    t.policies().apply("join-by-hand", merged(by_hand, labels(json!({TEST_LABEL: "another-shard"})))).await?;
    let left = run(t.command_with_contexts(&format!("leave {} --yes", t.name))?, "").await?;
    mentions(&left.stderr, &["stay in the workspace", "may run on them"])?;
    left.success()?;
    let role = format!("syncer-join-agent-workspace-{}", &t.home().id().await?[..8]);
    t.home().objects(CLUSTER_ROLE_BINDING, "").get(&role).await?;
    let file = t.policies().manifest(&t.name, t.policy(spec(json!([WIDGET.entry()])))).to_string();
    mentions(
        run(t.command_with_contexts("leave -f - --yes")?, &file).await?.success()?,
        &["nothing is left"],
    )?;
    tokio::try_join!(reports.assert_absent("edge"), secrets.assert_absent("joined")).map(drop)
}

#[tokio::test]
async fn it_labels_new_namespaces_removes_old_fields_and_waits_for_a_new_address() -> Result<()> {
    let t = Scenario::on(&Pair::with_own_control_plane().await?, "join-again", Layout::Agent).await?;
    t.control_plane.install_all_crds().await?;
    let _operator = t.launch()?.start()?;
    let namespaces = json!({"include": ["join-again-new"], "labels": {"team": "a"}, "syncLabels": ["level"]});
    let spec = t.policy(json!({
        "controlPlane": {"kubeconfigSecretRef": {"name": "rejoined"}},
        "kinds": [WIDGET.entry()],
        "namespaces": namespaces,
        "report": {"namespace": "default", "name": "edge"},
    }));
    t.policies()
        .apply(&t.name, merged(spec.clone(), json!({"spec": {"orphans": {"deleteAfter": "1h"}}})))
        .await?;
    let join = async |flags: &str| {
        let line = format!("join -f - --control-plane-context control-plane --yes {flags}");
        run(t.command_with_contexts(&line)?, &t.policies().manifest(&t.name, spec.clone()).to_string()).await
    };
    join("").await?.success()?;
    t.policies().assert(&t.name, json!({"spec": {"orphans": null}})).await?;
    let (above, below) = t.sides(NAMESPACE);
    above.label("join-again-new", "level", "high").await?;
    below.wait_for("join-again-new", labels(json!({"team": "a", "level": "high"}))).await?;

    // The report does not stay Ready when the policy has lost its Secret.
    let secrets = t.home().objects(SECRET, &t.operator_namespace);
    secrets.delete("rejoined").await?;
    let is_stopped = |report: &Value| mentions(&report["status"]["conditions"], &["KubeconfigMissing"]);
    t.control_plane.objects(SYNC_REPORT, "default").wait_until("edge", is_stopped).await?;
    join("").await?.success()?;
    let closed = Port::reserve()?;
    mentions(
        join(&format!("--timeout 3s --server https://{}", closed.address)).await?.failure()?,
        &["--server"],
    )
}

#[tokio::test]
async fn a_right_that_the_person_lacks_is_named_before_anything_is_made() -> Result<()> {
    let t = Scenario::on(&Pair::with_own_control_plane().await?, "join-right", Layout::Agent).await?;
    let reads = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
    t.control_plane.grant("reader", "", reads).await?;
    let reader = t.control_plane.as_user("reader")?;
    let spec =
        json!({"controlPlane": {"kubeconfigSecretRef": {"name": "unjoined"}}, "kinds": [WIDGET.entry()]});
    let policy = t.policies().manifest(&t.name, t.policy(spec));
    let mut join = t.command_with_contexts("join -f - --control-plane-context control-plane --yes")?;
    join.env("KUBECONFIG", std::env::join_paths([t.home().kubeconfig_file()?, reader.kubeconfig_file()?])?);
    mentions(
        run(join, &policy.to_string()).await?.failure()?,
        &["in the control plane", "User \"reader\" cannot", "use a context that has this one"],
    )?;
    t.home().objects(SECRET, &t.operator_namespace).assert_absent("unjoined").await?;
    t.policies().assert_absent(&t.name).await
}

#[tokio::test]
async fn a_short_token_is_named_and_an_address_that_refuses_it_gets_no_secret() -> Result<()> {
    let t = Scenario::hub("join-proxy").await?;
    let proxy = Gate::start(&t.workspace).await?;
    let issued = Arc::new(AtomicBool::new(false));
    let day = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
    let token = json!({"spec": {"audiences": []}, "status": {"token": "short", "expirationTimestamp": day}});
    let is_issued = issued.clone();
    let _token = proxy.answer(Answer::Json(201, token.to_string().leak()), move |call| {
        issued.fetch_or(call.path.ends_with("/token"), Ordering::Relaxed);
        call.path.ends_with("/token")
    });
    // Once the token is issued, join's next read in the workspace is the one that tries it.
    let _refusal = proxy.answer(Answer::Json(401, r#"{"type": "error"}"#), move |call| {
        !call.is_write() && is_issued.load(Ordering::Relaxed)
    });
    let spec = json!({"workspace": {"kubeconfigSecretRef": {"name": "proxied"}}, "kinds": [WIDGET.entry()]});
    let mut join = t.admin_command("join -f - --workspace-context workspace --yes")?;
    join.env(
        "KUBECONFIG",
        std::env::join_paths([t.home().kubeconfig_file()?, proxy.cluster.kubeconfig_file()?])?,
    );
    let policy = t.policies().manifest(&t.name, t.policy(spec)).to_string();
    mentions(
        run(join, &policy).await?.failure()?,
        &["cut the token to 24 h", "refuses a token", "--server"],
    )?;
    t.home().objects(SECRET, &t.operator_namespace).assert_absent("proxied").await
}

#[tokio::test]
async fn with_joins_rights_a_deleted_namespace_is_held_finished_and_made_again() -> Result<()> {
    let pair = Pair::with_own_control_plane().await?;
    let life = async |name: &str, layout| {
        let t = Scenario::on(&pair, name, layout).await?;
        namespace_life(&t).await.with_context(|| format!("{layout:?}"))
    };
    pair.control_plane.install_all_crds().await?;
    tokio::try_join!(life("join-ns-agent", Layout::Agent), life("join-ns-hub", Layout::Hub)).map(drop)
}

async fn namespace_life(t: &Scenario) -> Result<()> {
    let (field, remote) = match t.layout {
        Layout::Agent => ("controlPlane", "control-plane"),
        Layout::Hub => ("workspace", "workspace"),
    };
    let mut launch = t.launch()?;
    launch.home = t.home().as_user(&t.user)?;
    let mut operator = launch.start()?;
    let kind = WIDGET.with(json!({"holdDeletions": "onNamespaceDeletion"}));
    let empty = format!("{}-empty", t.name);
    let spec = json!({"kinds": [kind], "namespaces": {"include": [t.name, empty]}});
    let spec = t.policy(merged(spec, json!({field: {"kubeconfigSecretRef": {"name": t.name}}})));
    let join =
        t.command_with_contexts(&format!("join -f - --{remote}-context {remote} --user {} --yes", t.user))?;
    run(join, &t.policies().manifest(&t.name, spec).to_string()).await?.success()?;
    let copy = t.push(WIDGET, "db", size(1)).await?;

    let namespaces = t.control_plane.objects(NAMESPACE, "");
    namespaces.get(&empty).await.context("join makes the namespaces that the policy names")?;
    namespaces.delete(&t.name).await?;
    t.wait_held(1).await?;
    // A new process has none of the watches that were allowed earlier.
    operator.restart()?;
    t.sides(WIDGET).0.patch("db", json!({"metadata": {"labels": {STATE: null}}})).await?;
    t.sides(WIDGET).0.wait_for("db", state("full")).await?;
    t.sides(WIDGET).1.assert("db", same_uid(&copy)).await?;
    t.policies().annotate(&t.name, APPROVE_DELETIONS, t.wait_held(1).await?).await?;
    namespaces.wait_gone(&t.name).await?;
    t.sides(WIDGET).1.assert_absent("db").await?;

    t.control_plane.create_namespace(&t.name).await?;
    t.push(WIDGET, "again", size(1)).await?;
    t.wait_ready().await?;
    if let Layout::Agent = t.layout {
        it_has_no_way_into_another_namespace(t).await?;
    }

    // Once the policy has gone, nothing of ours keeps the namespace.
    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await?;
    namespaces.delete(&t.name).await?;
    namespaces.wait_gone(&t.name).await
}

async fn it_has_no_way_into_another_namespace(t: &Scenario) -> Result<()> {
    let binding = t.control_plane.objects(ROLE_BINDING, &t.name).list().await?.remove(0);
    let account = binding["subjects"][0]["name"].as_str().context("it has no subject")?;
    let agent =
        t.control_plane.as_user(&format!("system:serviceaccount:{}:{account}", t.operator_namespace))?;
    agent.objects(WIDGET, &t.name).get("again").await?;
    mentions(format!("{:?}", agent.objects(WIDGET, "default").list().await), &["forbidden"])?;
    let name = binding["metadata"]["name"].as_str().context("it has no name")?;
    let fields = json!({"roleRef": binding["roleRef"], "subjects": binding["subjects"]});
    let answer = agent.objects(ROLE_BINDING, "default").apply(name, fields).await;
    mentions(format!("{answer:?}"), &["was not granted that namespace"])
}

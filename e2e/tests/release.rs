//! What leaves a policy's scope is released: our marks come off, and nothing is deleted.

use crate::harness::prelude::*;

/// A full object, a mirror, an orphan and a problem.
struct Held {
    control_plane: Objects,
    workspace: Objects,
    copies: Vec<Value>,
}

impl Held {
    async fn create((control_plane, workspace): (Objects, Objects)) -> Result<Self> {
        control_plane.create("full", size(1)).await?;
        control_plane.create("orphaned", labelled("observed", size(1))).await?;
        control_plane.create("mistyped", labelled("Full", size(1))).await?;
        let copies =
            vec![workspace.create("observed", size(1)).await?, workspace.wait_for("full", size(1)).await?];
        for name in ["full", "observed", "orphaned"] {
            control_plane.wait_for(name, state(name)).await?;
        }
        control_plane.wait_problem("mistyped", "InvalidLabel").await?;
        Ok(Self { control_plane, workspace, copies })
    }

    async fn wait_released(&self) -> Result<()> {
        for name in ["full", "observed", "orphaned", "mistyped"] {
            check(&self.control_plane.wait_for(name, released()).await?, &size(1))?;
        }
        self.control_plane.assert("observed", labelled("observed", size(1))).await?;
        for copy in &self.copies {
            self.workspace.assert_untouched(copy).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn deleting_a_policy_releases_and_applying_it_again_resumes() -> Result<()> {
    let t = Scenario::new("release-policy").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let held = Held::create(t.sides(WIDGET)).await?;
    t.policies().assert(&t.name, json!({"metadata": {"finalizers": ["sync.entigo.com/release"]}})).await?;

    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await?;
    held.control_plane.assert("full", released()).await?;
    held.wait_released().await?;

    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    t.wait_status(json!({"summary": {"full": 1, "observed": 1, "orphaned": 1, "problems": 1}})).await?;
    held.control_plane.patch("full", size(2)).await?;
    held.workspace.wait_for("full", size(2)).await.map(drop)
}

#[tokio::test]
async fn dropping_a_kind_or_a_namespace_releases_it() -> Result<()> {
    narrow("release-live", false).await
}

#[tokio::test]
async fn so_does_dropping_them_while_the_operator_is_down() -> Result<()> {
    narrow("release-down", true).await
}

async fn narrow(name: &str, while_down: bool) -> Result<()> {
    let t = Scenario::new(name).await?;
    let other = format!("{name}-other");
    t.create_namespace(&other).await?;
    let wide = json!({"kinds": [WIDGET.entry(), GADGET.entry()], "namespaces": {"include": [name, other]}});
    let mut operator = t.run(wide).await?;
    let (kept, kind, namespace) = tokio::try_join!(
        Held::create(t.sides(WIDGET)),
        Held::create(t.sides(GADGET)),
        Held::create(t.sides_in(WIDGET, &other)),
    )?;

    if while_down {
        operator.kill();
    }
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    if while_down {
        operator.restart()?;
    }
    tokio::try_join!(kind.wait_released(), namespace.wait_released())?;
    t.wait_status(json!({"kinds": [{"kind": "Widget", "full": 1, "observed": 1, "orphaned": 1}]})).await?;
    kept.control_plane.assert("full", json!({"metadata": {"finalizers": [FINALIZER]}})).await.map(drop)
}

#[tokio::test]
async fn narrowing_a_glob_to_a_name_while_down_releases_the_rest() -> Result<()> {
    let t = Scenario::new("release-glob").await?;
    t.create_namespace("release-glob-b").await?;
    let mut operator =
        t.run(json!({"kinds": [WIDGET.entry()], "namespaces": {"include": ["release-glob*"]}})).await?;
    let held = Held::create(t.sides_in(WIDGET, "release-glob-b")).await?;

    operator.kill();
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    operator.restart()?;
    held.wait_released().await
}

#[tokio::test]
async fn release_does_not_need_the_workspace() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "release-alone", Layout::Hub).await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let held = Held::create(t.sides(WIDGET)).await?;

    operator.kill();
    t.home().objects(SECRET, &t.operator_namespace).delete("remote").await?;
    t.policies().delete(&t.name).await?;
    operator.restart()?;
    t.policies().wait_gone(&t.name).await?;
    held.wait_released().await
}

#[tokio::test]
async fn release_is_blocked_while_the_control_plane_is_unreachable() -> Result<()> {
    let t = Scenario::new("release-blocked").await?;
    let relay = Relay::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&relay.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let held = Held::create(t.sides(WIDGET)).await?;

    relay.set(Link::Cut);
    t.policies().delete(&t.name).await?;
    t.wait_not_ready("ReleaseBlocked").await?;
    relay.set(Link::Open);
    t.policies().wait_gone(&t.name).await?;
    held.wait_released().await
}

#[tokio::test]
async fn a_mistyped_namespace_with_no_rights_in_it_can_be_corrected() -> Result<()> {
    let t = Scenario::new("release-typo").await?;
    let gate = Gate::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let _no_role = gate.refuse(403, |call| call.path.contains("/namespaces/release-tpyo/"));
    t.apply_policy(json!({"kinds": [WIDGET.entry()], "namespaces": {"include": ["release-tpyo"]}})).await?;
    let _operator = t.launch()?.start()?;
    t.wait_not_ready("Forbidden").await?;

    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    t.wait_ready().await?;
    t.wait_status(json!({"namespaces": [t.name]})).await.map(drop)
}

#[tokio::test]
async fn suspend_stops_writes_but_not_counting_or_release() -> Result<()> {
    let t = Scenario::new("suspend").await?;
    let _operator = t.sync(&[WIDGET, GADGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let dropped = Held::create(t.sides(GADGET)).await?;
    for name in ["edited", "deleted"] {
        t.push(WIDGET, name, size(1)).await?;
    }

    t.apply_policy(json!({"kinds": [WIDGET.entry()], "suspend": true})).await?;
    t.wait_condition("Ready", json!({"status": "True", "reason": "Suspended"})).await?;
    dropped.wait_released().await?;
    let (cp_audit, ws_audit) = t.audits().await?;
    cp.patch("edited", size(2)).await?;
    cp.delete("deleted").await?;
    ws.create("new", size(1)).await?;
    t.wait_status(json!({"summary": {"observed": 1}})).await?;
    t.settle().await?;
    cp_audit.of(WIDGET).assert_no_writes().await?;
    ws_audit.of(WIDGET).assert_no_writes().await?;

    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    tokio::try_join!(ws.wait_for("edited", size(2)), ws.wait_gone("deleted"), cp.wait_for("new", size(1)))
        .map(drop)
}

#[tokio::test]
async fn a_policy_of_cluster_scoped_kinds_needs_no_namespaces_and_releases_too() -> Result<()> {
    let t = Scenario::new("release-cluster-scoped").await?;
    let own = REGION.with(json!({"selector": {"matchLabels": {TEST_LABEL: t.name}}}));
    let _operator = t.run(json!({"kinds": [own], "namespaces": null})).await?;
    let (cp, ws) = t.sides(REGION);
    let copy = t.push(REGION, &t.name, labels(json!({TEST_LABEL: t.name}))).await?;

    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await?;
    cp.assert(&t.name, released()).await?;
    ws.assert_untouched(&copy).await
}

#[tokio::test]
async fn a_report_goes_when_the_spec_names_another_while_the_operator_is_down() -> Result<()> {
    let t = Scenario::on(&Pair::with_own_control_plane().await?, "report-renamed", Layout::Agent).await?;
    t.control_plane.install_all_crds().await?;
    let reports = t.sides(SYNC_REPORT).0;
    let spec = |name: &str| json!({"kinds": [WIDGET.entry()], "report": {"namespace": t.name, "name": name}});
    let mut operator = t.run(spec("old")).await?;
    reports.wait_for("old", json!({})).await?;
    operator.kill();
    t.apply_policy(spec("new")).await?;
    operator.restart()?;
    reports.wait_for("new", json!({})).await?;
    reports.wait_gone("old").await
}

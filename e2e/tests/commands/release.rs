use super::squeezed;
use crate::harness::{SYNCER, prelude::*, run};

#[tokio::test]
async fn a_deleted_policy_goes_without_an_operator_or_a_workspace() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "release-command", Layout::Hub).await?;
    let operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copies = [
        t.push(WIDGET, "full", size(1)).await?,
        t.push(WIDGET, "going", size(1)).await?,
        t.mirror(WIDGET, "seen", size(1)).await?,
    ];
    drop(operator);
    let foreign = cp.create("foreign", labels(json!({POLICY: "another", STATE: "full"}))).await?;
    cp.delete("going").await?;
    t.policies().delete(&t.name).await?;
    t.set_kubeconfig("no longer a kubeconfig").await?;

    let output = t.syncer("release release-command --dry-run").await?;
    mentions(&output.stderr, &["workspace copies will stay"])?;
    mentions(squeezed(&output.success()?), &["Widget.test.example.com 3 2 1\n"])?;
    mentions(t.syncer("release release-command").await?.failure()?, &["--yes"])?;
    cp.assert("full", state("full")).await?;

    mentions(t.syncer("release release-command --yes").await?.success()?, &["3 objects"])?;
    t.policies().assert_absent(&t.name).await?;
    cp.assert("full", released()).await?;
    cp.assert("seen", released()).await?;
    cp.assert_absent("going").await?;
    cp.assert_untouched(&foreign).await?;
    for copy in &copies {
        ws.assert_untouched(copy).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_lost_agents_objects_are_released_from_its_file() -> Result<()> {
    let t = Scenario::new("release-lost").await?;
    let spec = json!({"kinds": [WIDGET.entry()], "namespaces": {"controlPlanePrefix": "x-"}});
    t.control_plane.create_namespace("x-release-lost").await?;
    let operator = t.run(spec.clone()).await?;
    let (cp, ws) = (t.control_plane.objects(WIDGET, "x-release-lost"), t.sides(WIDGET).1);
    ws.create("seen", size(1)).await?;
    cp.wait_for("seen", state("observed")).await?;
    for name in ["full", "going"] {
        cp.create(name, size(1)).await?;
        ws.wait_for(name, size(1)).await?;
    }
    drop(operator);
    cp.delete("going").await?;
    // Only the control plane is in this kubeconfig, and the current context is gone with the workspace.
    let kubeconfig = t.control_plane.kubeconfig_file()?;
    let lost =
        merged(serde_json::from_str(&t.control_plane.kubeconfig())?, json!({"current-context": "gone"}));
    std::fs::write(&kubeconfig, lost.to_string())?;
    let file = t.policies().manifest(&t.name, t.policy(spec)).to_string();
    let release = async |flags: &str| {
        let mut command = t.control_plane.command(SYNCER)?;
        command.env("KUBECONFIG", &kubeconfig).args(["release", "-f", "-"]).args(flags.split(' '));
        run(command, &file).await
    };
    mentions(release("--yes").await?.failure()?, &["--control-plane-context"])?;
    let (context, id) = ("--control-plane-context control-plane", t.workspace.id().await?);
    let output = release(&format!("{context} --dry-run")).await?;
    mentions(&output.stderr, &[&id])?;
    mentions(squeezed(&output.success()?), &["Widget.test.example.com 3 2 1\n"])?;

    let held = labels(json!({POLICY: t.name, STATE: "full"}));
    let namesake = cp.create("namesake", annotated(RESOURCE_ID, "other/release-lost/namesake", held)).await?;
    mentions(release(&format!("{context} --yes")).await?.failure()?, &[&id, "other", "--workspace-id"])?;
    cp.assert("full", state("full")).await?;
    mentions(release(&format!("{context} --yes --workspace-id {id}")).await?.success()?, &["3 objects"])?;
    cp.assert("full", released()).await?;
    cp.assert("seen", released()).await?;
    cp.assert_absent("going").await?;
    cp.assert_untouched(&namesake).await
}

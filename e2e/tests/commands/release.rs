use super::squeezed;
use crate::harness::prelude::*;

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

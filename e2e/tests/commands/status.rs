use super::{parsed, squeezed};
use crate::harness::{Process, prelude::*, scratch_dir};

#[tokio::test]
async fn it_shows_conditions_kinds_and_problems_and_follows_them() -> Result<()> {
    let t = Scenario::new("status-command").await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let log = scratch_dir("status")?.join("output");
    let mut watch = Process::spawn(&mut t.admin_command("status status-command --watch")?, &log)?;
    let shows = async |text| {
        eventually("the watch shows it", async || mentions(squeezed(&watch.log()), &[text])).await
    };
    shows("No operator has seen").await?;

    let _operator = t.launch()?.start()?;
    t.push(WIDGET, "a", size(1)).await?;
    t.sides(WIDGET).0.create("b", labelled("Full", size(1))).await?;
    shows("Widget.test.example.com True Synced 1 0 0 1\n").await?;
    let printed = t.syncer("status syncpolicy/status-command").await?.success()?;
    mentions(squeezed(&printed), &["Ready True Synced", "Widget status-command/b InvalidLabel"])?;
    let status = parsed(t.syncer("status status-command -o json").await?)?;
    check(&status, &json!({"name": t.name, "summary": {"full": 1, "problems": 1}}))?;
    mentions(t.syncer("status status-comand").await?.failure()?, &["did you mean status-command?"])?;

    t.policies().delete(&t.name).await?;
    ensure!(watch.exited().await?.success(), "{}", watch.log());
    Ok(())
}

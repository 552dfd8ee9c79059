use super::{items, parsed, squeezed, text};
use crate::harness::prelude::*;

#[tokio::test]
async fn all_are_listed_and_resolved_without_a_delete_in_the_workspace() -> Result<()> {
    let t = Scenario::new("orphans-command").await?;
    let (cp, ws) = t.sides(WIDGET);
    let orphan = || labelled("observed", size(1));
    for index in 0..52 {
        cp.create(&format!("many-{index}"), merged(orphan(), labels(json!({"batch": "yes"})))).await?;
    }
    cp.create("ancient", annotated(ORPHANED_AT, "2020-01-01T00:00:00Z", orphan())).await?;
    cp.create("wanted", orphan()).await?;
    cp.create("single", orphan()).await?;
    ws.create("stray", labelled("full", labels(json!({"batch": "yes"})))).await?;
    t.sides(GADGET).0.create("gadget", orphan()).await?;
    let _operator = t.sync(&[WIDGET, GADGET]).await?;
    t.push(WIDGET, "healthy", labels(json!({"batch": "yes"}))).await?;
    let audit = t.workspace.audit().await?.in_namespace(&t.name).verb("delete");
    let orphans = async |flags: &str| t.syncer(&format!("orphans {} {flags}", t.name)).await;
    let names = async |flags: &str| {
        let list = parsed(orphans(&format!("{flags} -o json")).await?)?;
        anyhow::Ok(items(&list).map(|orphan| text(&orphan["name"]).to_owned()).collect::<Vec<_>>())
    };

    let listed = parsed(orphans("-o json").await?)?;
    assert_eq!(items(&listed).count(), 57);
    let row = "orphans-command Widget orphans-command/stray MissingInControlPlane <unknown> syncer adopt ";
    mentions(squeezed(&orphans("").await?.success()?), &[row])?;
    assert_eq!(names("--kind gadgets").await?, ["gadget"]);
    assert_eq!(names("--older-than 7d").await?, ["ancient"]);
    assert_eq!(names("-l batch=no").await?, [""; 0]);

    mentions(orphans("--delete").await?.failure()?, &["--yes"])?;
    for empty in ["--selector=", "--kind=", "--name="] {
        mentions(orphans(&format!("--delete --yes {empty}")).await?.failure()?, &["is empty"])?;
    }
    orphans("--delete --dry-run --yes").await?.success()?;
    assert_eq!(names("").await?.len(), 57);
    orphans("--delete -l batch=yes --yes").await?.success()?;
    assert_eq!(names("").await?, ["gadget", "ancient", "single", "stray", "wanted"]);

    orphans("--provision --name wanted --yes").await?.success()?;
    ws.wait_for("wanted", size(1)).await?;
    for orphan in items(&listed).filter(|orphan| ["single", "stray"].contains(&text(&orphan["name"]))) {
        let line = text(&orphan["resolve"]).strip_prefix("syncer").context("not a command")?;
        t.syncer(&format!("{line} --yes")).await?.success()?;
    }
    assert_eq!(names("").await?, ["gadget", "ancient"]);
    assert_eq!(cp.names().await?, ["ancient", "healthy", "stray", "wanted"]);
    audit.assert_no_writes().await
}

#[tokio::test]
async fn a_kind_that_cannot_be_read_does_not_hide_the_others() -> Result<()> {
    let t = Scenario::new("orphans-partial").await?;
    t.apply_policy(json!({"kinds": [{"apiVersion": "v1", "kind": "Absent"}, WIDGET.entry()]})).await?;
    t.sides(WIDGET).0.create("a", labelled("observed", size(1))).await?;
    let output = t.syncer("orphans orphans-partial").await?;
    mentions(&output.stdout, &["orphans-partial/a"])?;
    mentions(output.failure()?, &["does not serve Absent"])
}

#[tokio::test]
async fn a_kind_that_is_only_observed_gets_remedies_that_work() -> Result<()> {
    let t = Scenario::new("orphans-observed").await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("gone", labelled("observed", size(1))).await?;
    ws.create("stray", labelled("full", size(1))).await?;
    t.apply_policy(json!({"kinds": [WIDGET.with(json!({"modes": ["observed"]}))]})).await?;
    mentions(t.syncer("orphans orphans-observed").await?.success()?, &["syncer observe widget"])?;
    mentions(
        t.syncer_here("explain widget/gone").await?.success()?,
        &["resolve it with `orphans --delete`\n"],
    )?;
    mentions(
        t.syncer("orphans orphans-observed --provision --yes").await?.failure()?,
        &["add full to its modes"],
    )
}

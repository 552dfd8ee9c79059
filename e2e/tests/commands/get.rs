use super::{items, parsed, squeezed, text};
use crate::harness::{SYNCER, prelude::*, run};

fn names(inventory: &Value) -> String {
    items(inventory).map(|row| text(&row["name"])).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn the_inventory_is_filtered_and_a_tenant_sees_its_own_part() -> Result<()> {
    let t = Scenario::new("get").await?;
    let _operator = t.sync(&[WIDGET, CONFIG_MAP]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "pushed", labels(json!({"tier": "prod"}))).await?;
    t.mirror(
        WIDGET,
        "tracked",
        annotated("argocd.argoproj.io/tracking-id", "shop:x/Widget:get/tracked", size(1)),
    )
    .await?;
    t.mirror(CONFIG_MAP, "settings", json!({})).await?;
    cp.create("gone", labelled("observed", size(1))).await?;
    cp.create("wrong", labelled("ful", size(1))).await?;
    cp.create("ignored", labels(json!({IGNORE: "true"}))).await?;
    ws.create("stray", labelled("full", size(1))).await?;
    t.wait_status(json!({"summary": {"orphaned": 2, "problems": 1}})).await?;

    for (flags, expected) in [
        ("", "settings gone pushed tracked wrong"),
        ("cm", "settings"),
        ("widgets,cm --state full,orphaned", "gone pushed"),
        ("all --manager ArgoCD", "tracked"),
        ("--manager shop", "tracked"),
        ("--problems", "wrong"),
        ("-l tier=prod", "pushed"),
    ] {
        assert_eq!(
            names(&parsed(t.syncer_here(&format!("get -o json {flags}")).await?)?),
            expected,
            "{flags}"
        );
    }
    let output = t.syncer("get -A --policy get --problems -o json").await?;
    mentions(&output.stderr, &["also report Widget get/stray"])?;
    let problem =
        json!({"name": "wrong", "namespace": "get", "policy": "get", "problem": {"reason": "InvalidLabel"}});
    check(&parsed(output)?, &json!([WIDGET.with(problem)]))?;
    mentions(t.syncer_here("get wigdet").await?.failure()?, &["did you mean Widget?"])?;

    let rules =
        json!([{"apiGroups": ["test.example.com"], "resources": ["widgets"], "verbs": ["get", "list"]}]);
    t.control_plane.grant("get-tenant", &t.name, rules).await?;
    let as_tenant = async |line: &str| {
        let mut command = t.control_plane.as_user("get-tenant")?.command(SYNCER)?;
        command.args(line.split(' '));
        run(command, "").await
    };
    let output = as_tenant("get -n get -o json").await?;
    mentions(&output.stderr, &["only the marks", "may not list", "ConfigMap"])?;
    assert_eq!(names(&parsed(output)?), "gone pushed tracked wrong");
    mentions(as_tenant("get widgets -A").await?.failure()?, &["may not list Widget", "-n"])?;
    let explained = squeezed(&as_tenant("explain widget/tracked -n get").await?.success()?);
    mentions(
        explained,
        &["Policy: get", "State: observed", "Argo CD (Application shop)", "Not seen: the policy's"],
    )?;
    mentions(as_tenant("explain widget/absent -n get").await?.failure()?, &["is not in this cluster"])
}

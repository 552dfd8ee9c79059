//! Legal but unusual objects cross unchanged, and one that cannot cross stops no other.

use http::Method;

use crate::harness::prelude::*;

#[tokio::test]
async fn odd_names_and_values_cross_unchanged_both_ways() -> Result<()> {
    let t = Scenario::new("odd-objects").await?;
    let both = json!({"modes": ["full", "observed"]});
    let _operator = t.run(json!({"kinds": [WIDGET.entry(), CONFIG_MAP.entry(), ROLE.with(both)]})).await?;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let numbers = json!([9_007_199_254_740_993_i64, i64::MAX, i64::MIN, 0.1, 1e300, 1.5e-7]);
    let text = [
        "Tõnu 数据库 🐘 עברית",
        "\u{0}\t\r\n\u{7f}\u{85}\u{a0}\u{2028}\u{feff}\u{ffff}",
        "<&>\\\"/",
        "no",
        "~",
        "1e3",
    ];
    let cases = [
        (CONFIG_MAP, "large".into(), json!({"data": {"k": "x".repeat((1 << 20) - 1)}})),
        (WIDGET, "n".repeat(250), size(1)),
        (ROLE, "system:a b?c=d&e#f+ü".into(), rules),
        (WIDGET, "numbers".into(), json!({"spec": {"numbers": numbers}})),
        (
            WIDGET,
            "text".into(),
            annotated("note", text[0], json!({"spec": {"text": text, text[0]: 1, "<<": {"a": 1}}})),
        ),
    ];
    for (kind, name, fields) in &cases {
        let (cp, ws) = t.sides(*kind);
        let (down, up) = (format!("{name}-dn"), format!("{name}-up"));
        cp.create(&down, fields.clone()).await?;
        ws.create(&up, fields.clone()).await?;
        ws.wait_for(&down, fields.clone()).await?;
        cp.wait_for(&up, fields.clone()).await?;
        cp.label(&down, "edited", "yes").await?;
        ws.label(&up, "edited", "yes").await?;
        let edited = merged(fields.clone(), labels(json!({"edited": "yes"})));
        ws.wait_for(&down, edited.clone()).await?;
        cp.wait_for(&up, edited).await?;
    }
    let (cp, ws) = t.sides(WIDGET);
    ws.patch_status("numbers-dn", json!({"numbers": numbers, "text": text})).await?;
    cp.wait_for("numbers-dn", json!({"status": {"numbers": numbers, "text": text}})).await?;
    t.wait_status(json!({"summary": {"full": cases.len(), "observed": cases.len(), "problems": 0}})).await?;
    t.settle().await?;

    for (kind, name, _) in &cases {
        let ((cp, ws), down) = (t.sides(*kind), format!("{name}-dn"));
        cp.delete(&down).await?;
        cp.wait_gone(&down).await?;
        ws.assert_absent(&down).await?;
    }
    Ok(())
}

/// As text, because the tests' own JSON parser stops at 128 levels.
fn nested(levels: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels))
}

async fn create_nested(objects: &Objects, name: &str, levels: usize) -> Result<()> {
    let body =
        objects.manifest(name, json!({"spec": "SPEC"})).to_string().replace("\"SPEC\"", &nested(levels));
    objects.cluster.text(Method::POST, &objects.path(""), "application/json", &body).await.map(drop)
}

#[tokio::test]
async fn deep_nesting_crosses_and_too_deep_is_a_problem_on_that_object() -> Result<()> {
    const NEST: Kind = Kind::namespaced("odd.example.com/v1", "Nest", "nests");
    let t = Scenario::new("odd-nesting").await?;
    t.install_crd(NEST).await?;
    let (cp, ws) = t.sides(NEST);
    create_nested(&cp, "too-deep-down", 1200).await?;
    let _operator = t.sync(&[NEST]).await?;
    create_nested(&ws, "too-deep-up", 1200).await?;

    // The second depth is just within what is carried, and takes the most stack.
    for (levels, from, to) in [(500, &cp, &ws), (500, &ws, &cp), (990, &cp, &ws), (990, &ws, &cp)] {
        let name = format!("from-{}-{levels}", from.cluster.name());
        create_nested(from, &name, levels).await?;
        eventually(&format!("{name} crosses"), async || {
            let copy = to.cluster.text(Method::GET, &to.path(&name), "", "").await?;
            ensure!(copy.contains(&format!("\"spec\":{}", nested(levels))), "its spec differs");
            Ok(())
        })
        .await?;
    }
    let rejected = |name| json!({"name": name, "reason": "Rejected"});
    let problems = [rejected("too-deep-down"), rejected("too-deep-up")];
    let status = t.wait_status(json!({"summary": {"full": 2, "observed": 2}, "problems": problems})).await?;
    mentions(&status["problems"][0]["message"], &["nested", "control plane"])?;
    t.wait_ready().await?;
    t.settle().await
}

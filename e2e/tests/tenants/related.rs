//! A database's input Secret, and its connection Secret. Widgets play the databases.

use crate::harness::{Operator, prelude::*};

const HOLD: &str = "example.com/cleanup";

/// Gadgets play ExternalSecrets.
pub fn spec(more: Value) -> Value {
    let related = json!([
        {"kind": "Secret", "direction": "down", "name": "{/spec/input}"},
        {"kind": "Secret", "direction": "up", "name": "{name}-app", "keys": ["password"], "via": [GADGET.entry()]},
        {"kind": "Secret", "direction": "up", "name": "{/spec/writeTo}"},
    ]);
    json!({"kinds": [WIDGET.with(merged(json!({"related": related}), more))]})
}

async fn start(name: &str, more: Value) -> Result<(Scenario, Operator)> {
    let t = Scenario::hub(name).await?;
    let operator = t.run_with_least_rights(spec(more)).await?;
    Ok((t, operator))
}

pub fn with_input(name: &str) -> Value {
    json!({"spec": {"input": name}})
}

pub fn password(value: &str) -> Value {
    json!({"stringData": {"password": value, "admin": "root-only"}})
}

#[tokio::test]
async fn an_input_arrives_first_and_outlives_its_parents_copy() -> Result<()> {
    let (t, mut operator) = start("input", json!({})).await?;
    let ((databases, copies), (secrets, inputs)) = (t.sides(WIDGET), t.sides(SECRET));
    let unrelated = secrets.create("unrelated", password("a")).await?;
    secrets.create("seed", password("b")).await?;
    let copy = t.push(WIDGET, "db", with_input("seed")).await?;
    let input = inputs.assert("seed", json!({"data": {"password": "Yg=="}})).await?;
    let version = |object: &Value| {
        object["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse::<u64>().ok())
    };
    ensure!(version(&input) < version(&copy), "the input came second");
    inputs.create("db-app", owned_by(&copy, password("c"))).await?;
    secrets.wait_for("db-app", state("observed")).await?;
    t.wait_status(
        json!({"kinds": [{"kind": "Widget", "full": 1}, {"kind": "Secret", "full": 1, "observed": 1}]}),
    )
    .await?;
    t.assert_silent_restart(&mut operator).await?;
    tokio::try_join!(secrets.assert_untouched(&unrelated), inputs.assert_absent("unrelated"))?;

    copies.patch("db", json!({"metadata": {"finalizers": [HOLD]}})).await?;
    tokio::try_join!(secrets.delete("seed"), databases.delete("db"))?;
    copies.wait_until("db", |copy| mentions(&copy["metadata"], &["deletionTimestamp"])).await?;
    t.settle().await?;
    inputs.assert_untouched(&input).await?;
    mentions(t.syncer_here("explain secret/seed").await?.success()?, &["an input", "the copy of Widget db"])?;
    copies.patch("db", json!({"metadata": {"finalizers": null}})).await?;
    tokio::try_join!(inputs.wait_gone("seed"), secrets.wait_gone("seed"), secrets.wait_gone("db-app"))
        .map(drop)
}

#[tokio::test]
async fn a_database_that_stays_keeps_its_input() -> Result<()> {
    let (t, _operator) = start("kept-input", json!({"holdDeletions": "always"})).await?;
    let (databases, (secrets, inputs)) = (t.sides(WIDGET).0, t.sides(SECRET));
    for name in ["detached", "held", "shared"] {
        secrets.create(name, password("a")).await?;
    }
    t.push(WIDGET, "detached", annotated(RECONCILE_POLICY, "detach-on-delete", with_input("detached")))
        .await?;
    t.push(WIDGET, "held", with_input("held")).await?;
    for name in ["detached", "held"] {
        secrets.delete(name).await?;
        databases.delete(name).await?;
    }
    secrets.wait_gone("detached").await?;
    inputs.assert("detached", labelled("observed", json!({}))).await?;
    let token = t.wait_held(1).await?;
    t.settle().await?;
    inputs.assert("held", labelled("full", json!({}))).await?;
    t.policies().annotate(&t.name, APPROVE_DELETIONS, token).await?;
    inputs.wait_gone("held").await?;

    // An input stays full when one parent goes, and when the last stops naming it.
    t.apply_policy(spec(json!({}))).await?;
    t.push(WIDGET, "one", with_input("shared")).await?;
    t.push(WIDGET, "two", with_input("shared")).await?;
    databases.delete("one").await?;
    databases.wait_gone("one").await?;
    databases.patch("two", with_input("missing")).await?;
    t.settle().await?;
    secrets.patch("shared", password("b")).await?;
    inputs.wait_for("shared", json!({"data": {"password": "Yg=="}})).await?;
    t.policies().delete(&t.name).await?;
    secrets.wait_for("shared", released()).await.map(drop)
}

#[tokio::test]
async fn a_parent_waits_for_an_input_with_a_problem_and_not_for_a_missing_one() -> Result<()> {
    let (t, _operator) = start("input-problem", json!({})).await?;
    let ((databases, copies), (secrets, inputs)) = (t.sides(WIDGET), t.sides(SECRET));
    t.push(WIDGET, "early", with_input("late")).await?;
    secrets.create("late", password("a")).await?;
    inputs.wait_for("late", json!({})).await?;

    let theirs = inputs.create("taken", password("theirs")).await?;
    secrets.create("taken", password("a")).await?;
    databases.create("db", with_input("taken")).await?;
    mentions(
        databases.wait_problem("db", "ModeNotAllowed").await?,
        &["Secret taken", "choose another name"],
    )?;
    databases.assert("db", labels(json!({PROBLEM_REASON: "ModeNotAllowed"}))).await?;
    tokio::try_join!(copies.assert_absent("db"), inputs.assert_untouched(&theirs))?;
    inputs.delete("taken").await?;
    copies.wait_for("db", json!({})).await?;
    databases.wait_for("db", labels(json!({PROBLEM_REASON: null}))).await.map(drop)
}

#[tokio::test]
async fn only_the_listed_keys_of_an_owned_secret_come_up() -> Result<()> {
    let (t, _operator) = start("connection", json!({})).await?;
    let (mirrors, secrets) = t.sides(SECRET);
    let direct = t.push(WIDGET, "direct", size(1)).await?;
    let indirect = t.push(WIDGET, "indirect", size(1)).await?;
    let external = t.sides(GADGET).1.create("external", owned_by(&indirect, json!({}))).await?;
    for (name, owner) in [("direct-app", &direct), ("indirect-app", &external)] {
        secrets
            .create(name, labelled("full", annotated("note", "private", owned_by(owner, password("a")))))
            .await?;
        let mirror = mirrors.wait_for(name, state("observed")).await?;
        assert_eq!(mirror["data"], json!({"password": "YQ=="}));
        check(&mirror, &annotations(json!({"note": null})))?;
        mentions(&mirror["metadata"]["annotations"][RELATED_TO], &["Widget.test.example.com/"])?;
        secrets.patch(name, password("b")).await?;
        mirrors.wait_for(name, json!({"data": {"password": "Yg==", "admin": null}})).await?;
    }

    t.sides(GADGET).1.patch("external", json!({"metadata": {"ownerReferences": null}})).await?;
    mirrors.wait_gone("indirect-app").await?;
    t.sides(WIDGET).0.wait_problem("indirect", "RelatedNotOwned").await?;

    // The mirror never becomes a source.
    mirrors.label("direct-app", MANAGEMENT_POLICY, "full").await?;
    mentions(t.syncer_here("adopt secret/direct-app --yes").await?.failure()?, &["adopt"])?;

    // Each password goes with its entry, whether or not the policy still has another that names Secrets.
    let other = t.push(WIDGET, "other", json!({"spec": {"writeTo": "written"}})).await?;
    secrets.create("written", owned_by(&other, password("a"))).await?;
    mirrors.wait_for("written", state("observed")).await?;
    t.apply_policy(spec(
        json!({"related": [{"kind": "Secret", "direction": "up", "name": "{/spec/writeTo}"}]}),
    ))
    .await?;
    mirrors.wait_gone("direct-app").await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    mirrors.wait_gone("written").await?;
    tokio::try_join!(secrets.get("direct-app"), secrets.get("written")).map(drop)
}

#[tokio::test]
async fn somebody_elses_secret_is_neither_mirrored_nor_overwritten() -> Result<()> {
    let (t, operator) = start("not-owned", json!({})).await?;
    let (databases, (mirrors, secrets)) = (t.sides(WIDGET).0, t.sides(SECRET));
    secrets.create("theirs", password("hunter2")).await?;
    t.push(WIDGET, "thief", json!({"spec": {"writeTo": "theirs"}})).await?;
    mentions(databases.wait_problem("thief", "RelatedNotOwned").await?, &["Secret theirs"])?;

    let own = mirrors.create("db-app", password("mine")).await?;
    let copy = t.push(WIDGET, "db", size(1)).await?;
    secrets.create("db-app", owned_by(&copy, password("a"))).await?;
    databases.wait_problem("db", "Shadowed").await?;
    t.settle().await?;
    tokio::try_join!(mirrors.assert_absent("theirs"), mirrors.assert_untouched(&own))?;
    let plan = t.syncer_with("plan --diff", &spec(json!({}))).await?.success()?;
    let explained = t.syncer_here("explain secret/theirs").await?.success()?;
    for text in [operator.log(), plan, explained] {
        ensure!(!text.contains("hunter2") && !text.contains("aHVudGVyMg"), "{text}");
    }
    mirrors.delete("db-app").await?;
    mirrors.wait_for("db-app", state("observed")).await?;
    databases.wait_no_problem("db").await.map(drop)
}

#[tokio::test]
async fn plan_shows_the_related_objects_and_bad_entries_are_refused_by_field() -> Result<()> {
    let t = Scenario::new("related-input").await?;
    t.sides(SECRET).0.create("seed", password("a")).await?;
    t.sides(WIDGET).0.create("db", with_input("seed")).await?;
    let plan = t.syncer_with("plan", &spec(json!({}))).await?.success()?;
    mentions(plan, &["related-input/seed", "related-input/db", "2 to create"])?;

    let entry = |fields: Value| json!({"related": [merged(json!({"kind": "Secret", "direction": "up", "name": "{name}"}), fields)]});
    let refused = [
        (entry(json!({"name": "{nam}"})), "related[0].name"),
        (entry(json!({"direction": "down", "keys": ["a"]})), "related[0].keys"),
        (entry(json!({"requireOwner": false})), "related[0].requireOwner"),
        (json!({"redact": ["spec"]}), "redact[0]"),
    ];
    for (fields, field) in refused {
        let error = t.apply_policy(json!({"kinds": [WIDGET.with(fields)]})).await.err().context(field)?;
        mentions(format!("{error:#}"), &[field])?;
    }
    t.apply_policy(json!({"kinds": [REGION.with(entry(json!({})))]})).await?;
    let _operator = t.launch()?.start()?;
    mentions(t.wait_not_ready("InvalidSpec").await?, &["cluster-scoped", "related"])
}

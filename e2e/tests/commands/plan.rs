use std::collections::{BTreeMap, BTreeSet};

use super::{items, parsed, squeezed, text};
use crate::harness::{Kind, Operator, prelude::*};

/// By `Kind namespace/name`.
type Steps = BTreeMap<String, BTreeSet<String>>;

fn object(entry: &Value) -> String {
    let key = [text(&entry["namespace"]), text(&entry["name"])].join("/");
    format!("{} {}", text(&entry["kind"]), key.trim_start_matches('/'))
}

fn planned(plan: &Value) -> Steps {
    let steps = |entry: &Value| items(&entry["steps"]).map(|step| text(&step["action"]).into()).collect();
    let steps: Steps = items(plan).map(|entry| (object(entry), steps(entry))).collect();
    steps.into_iter().filter(|(_, steps)| !steps.is_empty()).collect()
}

/// The operator logs each write that it makes.
fn performed(operator: &Operator) -> Steps {
    let mut steps = Steps::new();
    for line in operator.log().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let kind = text(&line["kind"]).split('.').next().unwrap_or_default();
        let object = match text(&line["crd"]) {
            "" if line["cluster"].is_null() => continue,
            "" => format!("{kind} {}", text(&line["object"])),
            crd => format!("CustomResourceDefinition {crd}"),
        };
        steps.entry(object).or_default().insert(text(&line["message"]).into());
    }
    steps
}

/// Plans `spec`, then has an operator run it, which must do and report just what was planned.
async fn plan_then_run(t: &Scenario, spec: &Value) -> Result<Value> {
    let audits = [t.control_plane.audit().await?, t.workspace.audit().await?];
    let plan = parsed(t.syncer_with("plan --diff -o json", spec).await?)?;
    let mut requests = [audits[0].requests().await?, audits[1].requests().await?].concat();
    requests.retain(|request| {
        [&request.user, &request.uri, &request.name].iter().any(|part| part.contains(&t.name))
    });
    requests.retain(|request| request.user_agent.contains("syncer"));
    ensure!(!requests.is_empty() && !requests.iter().any(|request| request.is_write()), "{requests:#?}");
    t.apply_policy(spec.clone()).await?;
    let operator = t.launch()?.args(&["--log-format", "json"]).start()?;
    t.wait_ready().await?;
    t.settle().await?;
    assert_eq!(planned(&plan), performed(&operator));

    let status = t.wait_status(json!({})).await?;
    let listed =
        |list| items(&status[list]).map(|entry| (object(entry), entry["reason"].to_string())).collect();
    let foreseen = |pointer| {
        items(&plan).filter_map(|entry| Some((object(entry), entry.pointer(pointer)?.to_string()))).collect()
    };
    let pairs: [[BTreeMap<_, _>; 2]; 2] =
        [[listed("orphans"), foreseen("/orphan")], [listed("problems"), foreseen("/problem/reason")]];
    pairs.iter().for_each(|[listed, foreseen]| assert_eq!(listed, foreseen));
    mentions(t.syncer_with("plan --exit-code", spec).await?.success()?, &["Nothing would change."])?;
    Ok(plan)
}

fn changes(plan: &Value) -> Value {
    items(plan).map(|entry| (text(&entry["name"]), entry["change"].clone())).collect()
}

fn diff<'a>(plan: &'a Value, name: &str) -> &'a str {
    items(plan).find(|entry| entry["name"] == name).map_or("", |entry| text(&entry["diff"]))
}

#[tokio::test]
async fn what_it_lists_is_what_the_operator_then_does() -> Result<()> {
    let t = Scenario::new("plan-agrees").await?;
    let spec = json!({"kinds": [WIDGET.entry(), GADGET.entry(), CONFIG_MAP.entry(), DEPLOYMENT.entry()]});
    let ((cp, ws), maps) = (t.sides(WIDGET), t.sides(CONFIG_MAP));
    let data = |value: &str| json!({"immutable": true, "data": {"key": value}});
    cp.create("new", size(1)).await?;
    for name in ["edited", "drifted", "deleted", "detached", "handed-back", "ignored", "settled"] {
        cp.create(name, json!({"spec": {"size": 1, "colour": "red"}})).await?;
    }
    for name in ["seen", "adopted", "lost", "displaced", "restored"] {
        ws.create(name, size(2)).await?;
    }
    ws.patch_status("seen", json!({"ready": true})).await?;
    cp.create("displaced", size(3)).await?;
    cp.create("restored", json!({"spec": {"colour": "blue"}})).await?;
    cp.create("orphan", labelled("observed", size(1))).await?;
    cp.create("mistyped", labelled("Full", size(1))).await?;
    ws.create("stray", labelled("full", size(1))).await?;
    t.sides(GADGET).1.create("plain", json!({"spec": {"size": 1}, "status": {"ready": true}})).await?;
    maps.1.create("frozen", data("a")).await?;
    maps.0.create("fixed", data("a")).await?;
    maps.1.create("fixed", labelled("full", data("b"))).await?;

    let output = t.syncer_with("plan --exit-code", &spec).await?;
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    mentions(
        squeezed(&output.stdout),
        &[
            "create Widget plan-agrees/new create copy\n",
            "report Widget plan-agrees/stray orphan: MissingInControlPlane\n",
            "report ConfigMap plan-agrees/fixed Rejected: ",
            "19 objects: 2 to displace, 8 to create, 5 to mirror, 4 to report.",
        ],
    )?;
    plan_then_run(&t, &spec).await?;

    cp.patch("edited", size(5)).await?;
    ws.by("kubectl-edit").patch("drifted", json!({"spec": {"extra": true}})).await?;
    cp.delete("deleted").await?;
    cp.annotate("detached", RECONCILE_POLICY, "detach-on-delete").await?;
    cp.delete("detached").await?;
    ws.label("handed-back", MANAGEMENT_POLICY, "observed").await?;
    cp.label("ignored", IGNORE, "true").await?;
    ws.label("adopted", MANAGEMENT_POLICY, "full").await?;
    ws.label("restored", MANAGEMENT_POLICY, "full").await?;
    ws.delete("lost").await?;
    maps.1.delete("frozen").await?;
    maps.1.create("frozen", data("b")).await?;
    let plan = plan_then_run(&t, &spec).await?;
    let expected = json!({
        "edited": "update", "drifted": "update", "deleted": "delete", "detached": "detach", "ignored": "release",
        "handed-back": "displace", "adopted": "adopt", "restored": "adopt", "lost": "report", "frozen": "mirror",
        "settled": null,
    });
    check(&changes(&plan), &expected)?;
    mentions(diff(&plan, "edited"), &["-  size: 1\n+  size: 5\n"])?;
    mentions(diff(&plan, "drifted"), &["-  extra: true\n"])?;
    let (_, down) =
        diff(&plan, "restored").split_once("--- workspace").context("no change in the workspace")?;
    // The source never had a size, so the workspace's stays.
    mentions(down, &["+  colour: blue\n   size: 2\n"])
}

#[tokio::test]
async fn it_foresees_namespaces_and_a_published_crd() -> Result<()> {
    const KIND: Kind = Kind::namespaced("plan.example.com/v1", "Cache", "caches");
    let t = Scenario::new("plan-creates").await?;
    t.workspace.install_crds(&[KIND.crd()]).await?;
    t.control_plane.create_namespace("plan-creates-up").await?;
    t.workspace.create_namespace("plan-creates-down").await?;
    t.sides_in(WIDGET, "plan-creates-up").0.create("a", size(1)).await?;
    t.sides_in(KIND, "plan-creates-down").1.create("b", size(1)).await?;
    let kinds = [WIDGET.entry(), KIND.with(json!({"publishCRD": true}))];
    let plan =
        plan_then_run(&t, &json!({"kinds": kinds, "namespaces": {"include": ["plan-creates-*"]}})).await?;
    let expected = json!({
        "a": "create", "b": "mirror", "plan-creates-up": "create", "plan-creates-down": "create",
        "caches.plan.example.com": "create",
    });
    assert_eq!(changes(&plan), expected);
    check(&plan[0], &json!({"name": "b", "steps": [{"action": "create mirror", "checked": false}]}))
}

#[tokio::test]
async fn it_shows_what_a_narrower_policy_would_release() -> Result<()> {
    let t = Scenario::new("plan-narrows").await?;
    t.create_namespace("plan-narrows-b").await?;
    let namespaces = json!({"include": [t.name, "plan-narrows-b"]});
    let operator =
        t.run(json!({"kinds": [WIDGET.entry(), GADGET.entry()], "namespaces": namespaces})).await?;
    t.push(WIDGET, "kept", merged(size(1), labels(json!({"tier": "prod"})))).await?;
    t.push(WIDGET, "unselected", size(1)).await?;
    t.push(GADGET, "other-kind", size(1)).await?;
    let (cp, ws) = t.sides_in(WIDGET, "plan-narrows-b");
    ws.create("elsewhere", size(1)).await?;
    cp.wait_for("elsewhere", state("observed")).await?;
    drop(operator);

    let narrower = json!({"kinds": [WIDGET.with(json!({"selector": {"matchLabels": {"tier": "prod"}}}))]});
    let plan = plan_then_run(&t, &narrower).await?;
    assert_eq!(
        changes(&plan),
        json!({"unselected": "release", "other-kind": "release", "elsewhere": "release"})
    );

    let moved = merged(narrower, json!({"namespaces": {"controlPlanePrefix": "x-"}}));
    mentions(
        t.syncer_with("plan", &moved).await?.failure()?,
        &["standard input:", "controlPlanePrefix is immutable"],
    )
}

#[tokio::test]
async fn it_names_a_mistyped_kind_and_plans_the_others() -> Result<()> {
    let t = Scenario::new("plan-mistyped").await?.with_safe_defaults();
    t.sides(WIDGET).0.create("a", size(1)).await?;
    let output = t
        .syncer_with(
            "plan",
            &json!({"kinds": [WIDGET.entry(), {"apiVersion": "apps/v1", "kind": "Deploymnet"}]}),
        )
        .await?;
    mentions(&output.stdout, &["plan-mistyped/a"])?;
    mentions(output.failure()?, &["standard input:15: ", "Deploymnet", "did you mean Deployment?"])
}

#[tokio::test]
async fn it_shows_no_secret_value_and_no_escape_code() -> Result<()> {
    let t = Scenario::new("plan-discreet").await?;
    let (cp, ws) = t.sides(SECRET);
    let secret = |value: &str| {
        let applied = "kubectl.kubernetes.io/last-applied-configuration";
        annotated(applied, value, json!({"data": {"password": value}}))
    };
    cp.create("changed", secret("bmV3LXZhbHVl")).await?;
    ws.create("changed", labelled("full", secret("b2xkLXZhbHVl"))).await?;
    cp.create("new", secret("bmV3LXZhbHVl")).await?;
    t.sides(WIDGET)
        .1
        .create("loud", json!({"spec": {"\u{1b}[2J": "\u{9b}31m\n\u{1b}]0;title\u{7}"}}))
        .await?;
    for format in ["table", "json", "yaml"] {
        let spec = json!({"kinds": [SECRET.entry(), WIDGET.entry()]});
        let printed = t.syncer_with(&format!("plan --diff -o {format}"), &spec).await?.success()?;
        mentions(&printed, &["password", "hidden, after", "title"])?;
        ensure!(
            !printed.contains("LXZhbHVl") && !printed.contains(['\u{1b}', '\u{9b}', '\u{7}']),
            "{printed}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn it_names_the_live_fields_that_the_file_lacks() -> Result<()> {
    let t = Scenario::new("plan-patched").await?;
    let spec = json!({"kinds": [WIDGET.with(json!({"holdDeletions": "onNamespaceDeletion"}))]});
    t.apply_policy(spec.clone()).await?;
    assert_eq!(t.syncer_with("plan", &spec).await?.stderr, "");
    t.policies().patch(&t.name, json!({"spec": {"suspend": true}})).await?;
    mentions(t.syncer_with("plan", &spec).await?.stderr, &["leaves out spec.suspend, which", "kubectl apply"])
}

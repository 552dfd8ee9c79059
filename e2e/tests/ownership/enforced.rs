//! The operator at work while admission enforces the rules.

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use super::{Webhook, apply_policies};
use crate::harness::kinds::{CONFIG_MAP, NAMESPACE, WIDGET};
use crate::harness::marks::{MANAGED_BY, MANAGEMENT_POLICY, labels, size, state};
use crate::harness::{Layout, Objects, Pair, Scenario, Tool, eventually, mentions};

const SYNCER_USER: &str = "system:serviceaccount:syncer-system:syncer";

/// Waits until a dry run of deleting a mirror is refused in these words.
async fn wait_enforced(mirrors: &Objects, name: &str, words: &str) -> Result<()> {
    let path = format!("{}?dryRun=All", mirrors.path(name));
    eventually("admission is in force", async || {
        let refusal = mirrors.cluster.request(Method::DELETE, &path, &Value::Null).await.err();
        let refusal = format!("{:#}", refusal.context("the delete is allowed")?);
        ensure!(refusal.contains(words), "{refusal}");
        Ok(())
    })
    .await
}

/// The manual's way: the Web UI adds its group to each user that it impersonates, and may add no other.
async fn an_impersonating_web_ui_is_known_by_its_group(scenario: &Scenario) -> Result<()> {
    let manual = std::fs::read_to_string("docs/ownership.md")?;
    let rights = manual.split("```").find(|block| block.contains("verbs: [impersonate]"));
    let rights =
        rights.and_then(|block| block.strip_prefix("yaml")).context("the manual has no such role")?;
    let cluster = &scenario.control_plane;
    cluster.run(Tool::Kubectl, &["apply", "-f-"], rights).await?.success()?;
    let edits =
        json!([{"apiGroups": ["test.example.com"], "resources": ["widgets"], "verbs": ["get", "patch"]}]);
    cluster.grant("alice", &scenario.name, edits).await?;
    scenario.push(WIDGET, "from-git", labels(json!({MANAGED_BY: "argocd"}))).await?;

    let edit = async |groups: &[&str]| {
        let args =
            ["-n", &scenario.name, "--as=alice", "label", "--dry-run=server", "widget/from-git", "a=b"];
        cluster.as_user("entigo-web")?.run(Tool::Kubectl, &[&args, groups].concat(), "").await
    };
    eventually("the rights are in force", async || edit(&[]).await?.success()).await?;
    mentions(edit(&["--as-group=entigo-web:users"]).await?.failure()?, &["Argo CD manages this object"])?;
    mentions(edit(&["--as-group=system:masters"]).await?.failure()?, &["cannot impersonate"])
}

/// `denied_by` is how the API server names the mechanism. The webhook, if any, is stopped halfway.
async fn life_under_admission(
    pair: &Pair,
    name: &str,
    denied_by: &str,
    webhook: Option<Webhook>,
) -> Result<()> {
    let scenario = Scenario::on(pair, name, Layout::Agent).await?;
    scenario.connect_through(&scenario.control_plane.as_admin(SYNCER_USER)?).await?;
    let (mirrors, sources) = scenario.sides(WIDGET);
    for name in ["mirror", "deleted", "relabelled"] {
        sources.create(name, size(1)).await?;
    }
    scenario.sides(CONFIG_MAP).1.create("settings", json!({"data": {"a": "b"}})).await?;
    let _operator = scenario.sync(&[WIDGET, CONFIG_MAP]).await?;
    mirrors.wait_for("mirror", state("observed")).await?;
    wait_enforced(&mirrors, "mirror", denied_by).await?;

    let kubectl = async |args: &[&str], input: &str| {
        scenario.control_plane.run(Tool::Kubectl, &[&["-n", name], args].concat(), input).await
    };
    for args in [
        &["label", "widget/mirror", "sync.entigo.com/state-", "entigo.com/management-policy-"][..],
        &["label", "configmap/settings", "sync.entigo.com/state-"],
        &["patch", "configmap/settings", r#"--patch={"data":{"a":"c"}}"#],
        &["delete", "configmap/settings"],
    ] {
        let refusal = kubectl(args, "").await?.failure()?;
        assert!(refusal.contains("read-only mirror"), "{refusal}");
    }
    let unchanged = json!([
        mirrors.manifest("mirror", size(1)),
        scenario.sides(CONFIG_MAP).0.manifest("settings", json!({"data": {"a": "b"}})),
    ]);
    let unchanged = json!({"apiVersion": "v1", "kind": "List", "items": unchanged}).to_string();
    kubectl(&["apply", "-f-"], &unchanged).await?.success()?;
    kubectl(&["apply", "--server-side", "-f-"], &unchanged).await?.success()?;

    for name in ["deleted", "relabelled"] {
        mirrors.wait_for(name, state("observed")).await?;
        sources.delete(name).await?;
        mirrors.wait_for(name, state("orphaned")).await?;
    }
    kubectl(&["delete", "widget/deleted"], "").await?.success()?;
    kubectl(&["label", "--overwrite", "widget/relabelled", &format!("{MANAGEMENT_POLICY}=full")], "")
        .await?
        .success()?;
    sources.wait_for("relabelled", size(1)).await?;

    an_impersonating_web_ui_is_known_by_its_group(&scenario).await?;

    if let Some(webhook) = webhook {
        drop(webhook);
        wait_enforced(&mirrors, "mirror", "failed calling webhook").await?;
    }
    sources.patch("mirror", size(2)).await?;
    sources.patch_status("mirror", json!({"phase": "Running"})).await?;
    mirrors.wait_for("mirror", json!({"spec": {"size": 2}, "status": {"phase": "Running"}})).await?;

    // The syncer may make the namespace again at once, so it is the UID that must go.
    let namespaces = scenario.control_plane.objects(NAMESPACE, "");
    let namespace = namespaces.delete(name).await?;
    eventually("the namespace full of mirrors is gone", async || {
        let found = namespaces.find(name).await?;
        ensure!(
            found.as_ref().is_none_or(|found| found["metadata"]["uid"] != namespace["metadata"]["uid"]),
            "{found:?}"
        );
        Ok(())
    })
    .await?;
    sources.assert("mirror", json!({"metadata": {"deletionTimestamp": null}})).await.map(drop)
}

#[tokio::test]
async fn syncing_goes_on_and_people_can_do_what_they_may() -> Result<()> {
    let pair = Pair::start().await?;
    let settings = json!({"webUiGroups": ["entigo-web:users"]});
    apply_policies(&pair.control_plane, &settings).await?;
    life_under_admission(&pair, "policies", "ValidatingAdmissionPolicy", None)
        .await
        .context("with the policies")?;

    pair.control_plane.kubectl(&["delete", "-k", "config/admission"]).await?;
    let webhook = Webhook::install(&pair.control_plane, settings).await?;
    life_under_admission(&pair, "webhook", "admission webhook", Some(webhook))
        .await
        .context("with the webhook")
}

#[tokio::test]
async fn managed_by_is_copied_and_never_invented() -> Result<()> {
    let scenario = Scenario::new("never-invented").await?;
    let (control_plane, workspace) = scenario.sides(WIDGET);
    let _operator = scenario.sync(&[WIDGET]).await?;
    for (way, sources, copies) in [("down", &control_plane, &workspace), ("up", &workspace, &control_plane)] {
        for (name, manager) in [(format!("{way}-none"), None), (format!("{way}-helm"), Some("Helm"))] {
            let labels = json!({"metadata": {"labels": {MANAGED_BY: manager}}});
            sources.create(&name, labels.clone()).await?;
            copies.wait_for(&name, json!({})).await?;
            sources.patch(&name, size(2)).await?;
            copies.wait_for(&name, size(2)).await?;
            copies.assert(&name, labels.clone()).await?;
            sources.assert(&name, labels).await?;
        }
    }
    Ok(())
}

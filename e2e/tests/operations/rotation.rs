//! Credentials and rights that change under a running operator.

use std::fs;

use crate::harness::prelude::*;
use crate::harness::{Audit, Cluster, scratch_dir};

fn rules(verbs: &[&str]) -> Value {
    json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}])
}

async fn wait_watch(audit: &Audit, user: &Cluster, kind: Kind) -> Result<()> {
    eventually(&format!("{} watches {}", user.user, kind.plural), async || {
        let watches = audit.by(&user.user).of(kind).verb("watch").requests().await?;
        watches.iter().any(|watch| watch.succeeded()).then_some(()).context("it does not")
    })
    .await
}

#[tokio::test]
async fn a_rotated_kubeconfig_secret_moves_writes_and_watches_to_the_new_user() -> Result<()> {
    let t = Scenario::new("rotated-secret").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let audit = t.control_plane.audit().await?;
    let new = t.control_plane.as_admin("syncer-rotated-secret-new")?;
    t.connect_through(&new).await?;
    wait_watch(&audit, &new, WIDGET).await?;
    t.push(WIDGET, "a", size(1)).await?;
    audit.by(&t.user).assert_no_writes().await
}

/// Runs an agent as one ServiceAccount, and has `store` replace that with another in the home kubeconfig.
async fn rotate(
    name: &str,
    kind: Kind,
    store: impl Fn(&Cluster, &std::path::Path) -> Result<()>,
) -> Result<()> {
    let t = Scenario::new(name).await?;
    t.install_crd(kind).await?;
    let mut accounts = Vec::new();
    for account in ["first", "second", "third"] {
        let account = t.workspace.as_service_account(&t.operator_namespace, account).await?;
        t.workspace.grant(&account.user, "", rules(&["*"])).await?;
        accounts.push(account);
    }
    let file = scratch_dir(name)?.join("kubeconfig");
    store(&accounts[0], &file)?;
    t.apply_policy(json!({"kinds": [kind.entry()]})).await?;
    let _operator = t.launch()?.env("KUBECONFIG", &file).start()?;
    t.push(kind, "a", size(1)).await?;
    let audit = t.workspace.audit().await?;

    // The old credential still works, and a watch that is renewed must take the new one all the same.
    store(&accounts[1], &file)?;
    let description = "/spec/versions/0/schema/openAPIV3Schema/description";
    let end_watches = json!([{"op": "add", "path": description, "value": "changed"}]);
    t.workspace.objects(CRD, "").patch(&kind.crd_name(), end_watches).await?;
    wait_watch(&audit, &accounts[1], kind).await?;

    // The old credential has lost its rights, and no watch is due for renewal.
    t.settle().await?;
    store(&accounts[2], &file)?;
    t.workspace.grant(&accounts[1].user, "", json!([])).await?;
    let mut edits = 1;
    let (cp, ws) = t.sides(kind);
    eventually("the third account writes", async || {
        edits += 1;
        cp.patch("a", size(edits)).await?;
        audit.by(&accounts[2].user).of(kind).writes().await?.pop().context("it does not")
    })
    .await?;
    ws.wait_for("a", size(edits)).await?;
    assert!(cp.events("a", "Rejected").await?.is_empty(), "a rotation is no problem of the object's");
    Ok(())
}

#[tokio::test]
async fn a_rotated_kubeconfig_file_is_picked_up() -> Result<()> {
    let kind = Kind::namespaced("file.rotation.example.com/v1", "Dial", "dials");
    rotate("rotated-file", kind, |account, file| Ok(fs::write(file, account.kubeconfig())?)).await
}

#[tokio::test]
async fn a_rotated_token_file_is_picked_up() -> Result<()> {
    let kind = Kind::namespaced("token.rotation.example.com/v1", "Knob", "knobs");
    rotate("rotated-token", kind, |account, file| {
        let token = file.with_file_name("token");
        fs::write(&token, account.token().context("it has no token")?)?;
        let mut kubeconfig: Value = serde_json::from_str(&account.kubeconfig())?;
        kubeconfig["users"][0]["user"] = json!({"tokenFile": token});
        Ok(fs::write(file, kubeconfig.to_string())?)
    })
    .await
}

#[tokio::test]
async fn a_right_that_is_taken_away_and_given_back_heals() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "rights", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    let allow = async |verbs: &[&str]| t.workspace.grant(&t.user, &t.name, rules(verbs)).await;
    let namespaces =
        json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]}]);
    t.workspace.grant(&t.user, "", namespaces).await?;
    allow(&["*"]).await?;
    let account = t.workspace.as_user(&t.user)?;
    let relay = Relay::start(&account).await?;
    t.connect_through(&relay.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    t.push(WIDGET, "a", size(1)).await?;
    let widgets = account.objects(WIDGET, &t.name);

    allow(&["get", "list", "watch"]).await?;
    eventually("the right to write is gone", async || {
        widgets.patch("a", json!({})).await.err().context("not yet")
    })
    .await?;
    cp.patch("a", size(2)).await?;
    mentions(cp.wait_problem("a", "Rejected").await?, &["cannot patch", "workspace"])?;
    allow(&["*"]).await?;
    ws.wait_for("a", size(2)).await?;
    cp.wait_no_problem("a").await?;

    allow(&["get"]).await?;
    eventually("the right to list is gone", async || widgets.list().await.err().context("not yet")).await?;
    // A server checks a watch's rights only when it starts.
    relay.set(Link::Cut);
    relay.set(Link::Open);
    mentions(t.wait_not_ready("Forbidden").await?, &["watch widgets", "grant that right"])?;
    cp.patch("a", size(3)).await?;
    allow(&["*"]).await?;
    ws.wait_for("a", size(3)).await?;
    t.wait_ready().await.map(drop)
}

//! Tenants' own credentials make their objects' workspace writes.

use crate::harness::Cluster;
use crate::harness::prelude::*;

fn widget_rights() -> Value {
    json!([{"apiGroups": ["test.example.com"], "resources": ["widgets"], "verbs": ["*"]}])
}

/// A workspace ServiceAccount whose token is in a control-plane Secret of the same name.
async fn tenant(t: &Scenario, name: &str, rules: Value) -> Result<Cluster> {
    let tenant = t.workspace.as_service_account(&t.name, name).await?;
    t.workspace.grant(&tenant.user, &t.name, rules).await?;
    t.sides(SECRET).0.apply(name, json!({"stringData": {"token": tenant.token()}})).await?;
    Ok(tenant)
}

/// The users that have tried to write a workspace Widget, the test itself aside.
async fn writers(t: &Scenario, name: &str) -> Result<Vec<String>> {
    let audit = t.workspace.audit().await?.ever().of(WIDGET).in_namespace(&t.name).named(name);
    let mut users: Vec<_> = audit.writes().await?.into_iter().map(|write| write.user).collect();
    users.retain(|user| user != "admin");
    users.dedup();
    Ok(users)
}

#[tokio::test]
async fn the_annotation_beats_the_namespaces_secret() -> Result<()> {
    let t = Scenario::new("tenant-precedence").await?;
    let default = tenant(&t, "syncer-credential", widget_rights()).await?;
    let identity = t.workspace.identity("certified-tenant", None)?;
    t.workspace.grant("certified-tenant", &t.name, widget_rights()).await?;
    let secret =
        json!({"tls.crt": identity.certificate, "tls.key": identity.key, "server": "https://127.0.0.1:1"});
    t.sides(SECRET).0.create("certificate", json!({"stringData": secret})).await?;
    let spec = json!({"kinds": [WIDGET.entry()], "credentials": {"namespaceSecret": "syncer-credential"}});
    let _operator = t.run(spec).await?;
    let (cp, ws) = t.sides(WIDGET);

    for (name, fields, user) in [
        ("by-default", size(1), default.user.as_str()),
        ("by-annotation", annotated(CREDENTIAL_FROM, "certificate", size(1)), "certified-tenant"),
    ] {
        t.push(WIDGET, name, fields).await?;
        cp.patch(name, size(2)).await?;
        ws.wait_for(name, size(2)).await?;
        cp.delete(name).await?;
        cp.wait_gone(name).await?;
        assert_eq!(writers(&t, name).await?, [user]);
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_or_foreign_secret_has_no_fallback() -> Result<()> {
    let t = Scenario::new("tenant-missing").await?;
    let spec = json!({"kinds": [WIDGET.entry()], "credentials": {"namespaceSecret": "syncer-credential"}});
    let _operator = t.run(spec).await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("by-default", size(1)).await?;
    mentions(cp.wait_problem("by-default", "CredentialMissing").await?, &["syncer-credential"])?;
    assert_eq!(writers(&t, "by-default").await?, [""; 0]);
    tenant(&t, "syncer-credential", widget_rights()).await?;
    ws.wait_for("by-default", size(1)).await?;

    for (name, secret) in [("absent", "later"), ("foreign", "kube-system/syncer-credential")] {
        cp.create(name, annotated(CREDENTIAL_FROM, secret, size(1))).await?;
        mentions(cp.wait_problem(name, "CredentialMissing").await?, &[secret])?;
        assert_eq!(writers(&t, name).await?, [""; 0]);
    }
    tenant(&t, "later", widget_rights()).await?;
    ws.wait_for("absent", size(1)).await?;
    cp.wait_no_problem("absent").await.map(drop)
}

#[tokio::test]
async fn a_tenant_without_rights_is_rejected_alone() -> Result<()> {
    let t = Scenario::new("tenant-forbidden").await?;
    let powerless = tenant(&t, "powerless", json!([])).await?;
    let operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);

    cp.create("a", annotated(CREDENTIAL_FROM, "powerless", size(1))).await?;
    mentions(cp.wait_problem("a", "Rejected").await?, &[&powerless.user])?;
    t.push(WIDGET, "neighbour", size(1)).await?;
    t.wait_status(json!({"problems": [{"name": "a", "reason": "Rejected"}]})).await?;
    t.wait_condition("Degraded", json!({"status": "True", "reason": "ProblemsFound"})).await?;
    t.wait_ready().await?;
    assert_eq!(writers(&t, "a").await?, [powerless.user.as_str()]);
    assert!(!operator.log().contains(powerless.token().context("no token")?));

    t.workspace.grant(&powerless.user, &t.name, widget_rights()).await?;
    ws.wait_for("a", size(1)).await.map(drop)
}

#[tokio::test]
async fn a_rotated_credential_is_followed() -> Result<()> {
    let t = Scenario::new("tenant-rotation").await?;
    let first = tenant(&t, "first", widget_rights()).await?;
    let second = tenant(&t, "second", widget_rights()).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", annotated(CREDENTIAL_FROM, "first", size(1))).await?;

    t.sides(SECRET).0.apply("first", json!({"stringData": {"token": second.token()}})).await?;
    t.workspace.grant(&first.user, &t.name, json!([])).await?;
    eventually("the old token is useless", async || {
        first.objects(WIDGET, &t.name).list().await.err().context("it works")
    })
    .await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    assert_eq!(writers(&t, "a").await?, [first.user, second.user]);
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_takes_its_credential_with_it_finishes_terminating() -> Result<()> {
    let t = Scenario::new("tenant-leaves").await?;
    tenant(&t, "credential", widget_rights()).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    t.push(WIDGET, "a", annotated(CREDENTIAL_FROM, "credential", size(1))).await?;
    t.push(WIDGET, "b", annotated(CREDENTIAL_FROM, "credential", size(1))).await?;
    let (cp, _) = t.sides(WIDGET);
    let (_, ws_audit) = t.audits().await?;

    // In a living namespace the credential may come back, so the deletion waits for it.
    t.sides(SECRET).0.delete("credential").await?;
    t.settle().await?;
    cp.delete("b").await?;
    cp.wait_problem("b", "CredentialMissing").await?;

    let namespaces = t.control_plane.objects(NAMESPACE, "");
    namespaces.delete(&t.name).await?;
    namespaces.wait_gone(&t.name).await?;
    assert_eq!(t.sides(WIDGET).1.names().await?, ["a", "b"]);
    ws_audit.of(WIDGET).assert_no_writes().await
}

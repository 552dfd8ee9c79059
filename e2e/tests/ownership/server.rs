//! `syncer webhook` as a server: bad requests, its certificate, and its end.

use std::{fs, process::Stdio};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::Webhook;
use crate::harness::{ApiError, Cluster, Pair, SYNCER, check, eventually, run};

const LIMIT: usize = 20 << 20;

fn review(operation: &str, old: &str, new: &str) -> String {
    let request =
        format!(r#""uid":"1","operation":"{operation}","userInfo":{{}},"oldObject":{old},"object":{new}"#);
    format!(r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{{{request}}}}}"#)
}

#[tokio::test]
async fn a_bad_request_gets_a_4xx_that_names_the_cause() -> Result<()> {
    let webhook = Webhook::start(&Pair::shared().await?.control_plane, &[]).await?;
    let numeric_label = r#"{"metadata":{"labels":{"a":1}}}"#;
    let status = r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","code":404}"#;
    for (path, body, code, cause) in [
        ("/validate", String::new(), 400, "EOF"),
        ("/validate", "kind: AdmissionReview".into(), 400, "line 1 column 1"),
        ("/validate", r#"{"apiVersion":"admission.k8s.io/v1"}"#.into(), 400, "missing field `request`"),
        ("/validate", review("DELETE", "{}", "null").replace("/v1", "/v1beta1"), 400, "another apiVersion"),
        ("/validate", review("UPDATE", "null", "{}"), 400, "oldObject is missing"),
        ("/validate", review("UPDATE", "{}", "null"), 400, "request.object is missing"),
        ("/validate", review("RENAME", "{}", "{}"), 400, "unknown variant `RENAME`"),
        ("/validate", review("DELETE", numeric_label, "null"), 400, "metadata: invalid type: integer"),
        ("/v1/editability", "{}".into(), 400, "neither metadata nor items"),
        ("/v1/editability", status.into(), 400, "it is a Status"),
        ("/v1/editability", format!("[{status}]"), 400, "item 0: it is a Status"),
        ("/v1/editability", "7".into(), 400, "expected a JSON object"),
        ("/v1/editability", format!(r#"[{{"metadata":{{}}}},{numeric_label}]"#), 400, "item 1: invalid type"),
        ("/v1/editability", r#"{"items":[{}]}"#.into(), 400, "item 0: missing field `metadata`"),
        ("/v1/editability", json!(vec![0; 10_001]).to_string(), 400, "the limit is 10000"),
        ("/v1/editability", "[".repeat(100_000), 400, "EOF"),
        ("/v1/editability", " ".repeat(LIMIT + 1), 413, "limit of 20 MiB"),
        ("/healthz", String::new(), 405, "method"),
        ("/mutate", String::new(), 404, "/validate"),
    ] {
        let refusal = webhook.client.text(Method::POST, path, "application/json", &body).await;
        let refusal = refusal.unwrap_err().downcast::<ApiError>()?;
        assert!(refusal.code == code && refusal.message.contains(cause), "{path} {body:.80}: {refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_is_still_sending() -> Result<()> {
    let webhook = Webhook::start(&Pair::shared().await?.control_plane, &[]).await?;
    let body = " ".repeat(LIMIT + (5 << 20));
    // `-T-` declares no length, so the body is counted as it arrives.
    for (protocol, upload, path, expected) in [
        ("--http2", &["--data-binary", "@-"][..], "/validate", "20 MiB\"} 413 2"),
        ("--http2", &["-T-"], "/v1/editability", "20 MiB\"} 413 2"),
        ("--http2", &["--data-binary", "@-"], "/mutate", " 404 2"),
        ("--http1.1", &["-T-"], "/validate", "20 MiB\"} 413 1.1"),
    ] {
        let mut curl = webhook.client.command("curl")?;
        curl.current_dir(&webhook.dir).args(["-sS", "--cacert", "ca.crt", "-XPOST", protocol]).args(upload);
        curl.args(["-w", " %{http_code} %{http_version}"]).arg(webhook.client.url() + path);
        let printed = run(curl, &body).await?.success()?;
        assert!(printed.ends_with(expected), "{protocol} {upload:?} {path}: {printed}");
    }
    Ok(())
}

#[tokio::test]
async fn bytes_in_flight_are_limited_and_small_reviews_still_pass() -> Result<()> {
    let webhook = Webhook::start(&Pair::shared().await?.control_plane, &[]).await?;
    let post =
        async |body: &str| webhook.client.text(Method::POST, "/validate", "application/json", body).await;
    let padded = |mib: usize| review("DELETE", "{}", "null") + &" ".repeat(mib << 20);
    // Each upload sends 15 MiB, and then stays open.
    let upload = async || {
        let mut curl = webhook.client.command("curl")?;
        curl.current_dir(&webhook.dir).args(["-sS", "--cacert", "ca.crt", "-XPOST", "-T-"]);
        curl.arg(webhook.client.url() + "/validate").stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = tokio::process::Command::from(curl).kill_on_drop(true).spawn()?;
        child.stdin.as_mut().context("no standard input")?.write_all(padded(15).as_bytes()).await?;
        anyhow::Ok(child)
    };
    let uploads = tokio::try_join!(upload(), upload(), upload())?;
    eventually("a large review is refused", async || {
        let refusal = post(&padded(4)).await.err().context("it is answered")?.downcast::<ApiError>()?;
        ensure!(refusal.code == 429 && refusal.message.contains("in flight"), "{refusal}");
        Ok(())
    })
    .await?;
    post(&padded(0)).await?;
    drop(uploads);
    eventually("a large review is answered again", async || post(&padded(4)).await).await.map(drop)
}

#[tokio::test]
async fn two_of_the_largest_objects_fit_in_a_review() -> Result<()> {
    let webhook = Webhook::start(&Pair::shared().await?.control_plane, &[]).await?;
    let data = r"\u003c".repeat(3 << 19);
    let mirror = |end| {
        format!(r#"{{"metadata":{{"labels":{{"sync.entigo.com/state":"observed"}}}},"data":"{data}{end}"}}"#)
    };
    let body = review("UPDATE", &mirror("a"), &mirror("b"));
    let answer = webhook.client.text(Method::POST, "/validate", "application/json", &body).await?;
    check(&serde_json::from_str::<Value>(&answer)?, &json!({"response": {"uid": "1", "allowed": false}}))
}

#[tokio::test]
async fn it_takes_up_a_new_certificate_once_its_key_has_come_too() -> Result<()> {
    let Pair { control_plane: old, workspace: new, .. } = Pair::shared().await?;
    let mut webhook = Webhook::start(&old, &[]).await?;
    let address = webhook.port.address;
    let connect = async |trusting: &Cluster| {
        trusting.as_user("probe")?.via(address).text(Method::GET, "/healthz", "", "").await
    };
    let renewed = new.serving_identity()?;

    fs::write(webhook.dir.join("tls.crt"), renewed.certificate)?;
    eventually("the mismatch is noticed", async || {
        ensure!(webhook.process.log().contains("cannot serve the certificate"), "it is not in the log");
        Ok(())
    })
    .await?;
    connect(&old).await?;

    fs::write(webhook.dir.join("tls.key"), renewed.key)?;
    eventually("the new certificate is served", async || connect(&new).await).await?;
    assert!(connect(&old).await.is_err());

    webhook.process.signal("TERM")?;
    assert!(webhook.process.exited().await?.success());
    Ok(())
}

#[tokio::test]
async fn bad_settings_stop_it_with_the_reason() -> Result<()> {
    for (args, cause) in [
        (&["--tls-cert=missing.crt"][..], "cannot read missing.crt"),
        (&["--tls-cert=LICENSE"], "LICENSE holds no certificate"),
        (&["--tls-cert=LICENSE", "--argocd-url=argocd.example.com"], "https:// address"),
        (&["--tls-cert=LICENSE", "--kubectl-action=Block"], "allow, warn, deny"),
    ] {
        let mut command = std::process::Command::new(SYNCER);
        command.env_clear().args(["webhook", "--tls-key=LICENSE"]).args(args);
        let message = run(command, "").await?.failure()?;
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

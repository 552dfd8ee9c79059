//! The ways in which a kubeconfig can lead to a server: proxies, HTTP/1.1 and exec plugins.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::harness::prelude::*;
use crate::harness::{Cluster, Port, Process, scratch_dir};

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

/// `cluster`'s kubeconfig, with `settings` merged into its cluster entry.
fn kubeconfig_with(cluster: &Cluster, settings: Value) -> Result<Value> {
    let mut kubeconfig: Value = serde_json::from_str(&cluster.kubeconfig())?;
    let entry = &mut kubeconfig["clusters"][0]["cluster"];
    *entry = merged(entry.take(), settings);
    Ok(kubeconfig)
}

/// Speaks SOCKS5 or HTTP CONNECT, demands the login `user:p@ss`, and leads only to `server`.
async fn proxy(listener: TcpListener, server: SocketAddr) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let mut client = BufReader::new(listener.accept().await?.0);
        connections.spawn(async move {
            if client.fill_buf().await?.first() == Some(&5) {
                socks_handshake(&mut client).await?;
            } else {
                connect_handshake(&mut client).await?;
            }
            anyhow::Ok(copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?)
        });
    }
}

async fn socks_handshake(client: &mut BufReader<TcpStream>) -> Result<()> {
    client.read_exact(&mut [0; 3]).await?;
    client.write_all(&[5, 2]).await?;
    let mut login = [0; 11];
    client.read_exact(&mut login).await?;
    ensure!(&login == b"\x01\x04user\x04p@ss");
    client.write_all(&[1, 0]).await?;
    client.read_exact(&mut [0; 10]).await?;
    Ok(client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?)
}

async fn connect_handshake(client: &mut BufReader<TcpStream>) -> Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0);
    }
    ensure!(head.starts_with("CONNECT") && head.contains(&BASE64_STANDARD.encode("user:p@ss")));
    Ok(client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?)
}

#[tokio::test]
async fn a_server_is_reached_through_a_proxy_or_over_http_1() -> Result<()> {
    let t = Scenario::new("proxies").await?;
    let remote = t.control_plane.as_admin(&t.user)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let proxy_address = listener.local_addr()?;
    let _proxy = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(proxy(listener, remote.address)));
    // Nothing listens here, so only the proxy leads anywhere.
    let closed = Port::reserve()?;
    let through = |scheme: &str| {
        let url = format!("{scheme}://user:p%40ss@{proxy_address}");
        json!({"server": format!("https://{}", closed.address), "proxy-url": url})
    };
    let plain = Port::reserve()?;
    let mut kubectl = remote.command(Tool::Kubectl.path()?)?;
    kubectl.args(["proxy", &format!("--port={}", plain.address.port())]);
    let _kubectl = Process::spawn(&mut kubectl, &scratch_dir("kubectl-proxy")?.join("log"))?;

    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let operator = t.launch()?.start()?;
    for (name, settings) in [
        ("socks", through("socks5")),
        ("connect", through("http")),
        ("http1", json!({"server": format!("http://{}", plain.address)})),
    ] {
        let untrusted = json!({"certificate-authority-data": BASE64_STANDARD.encode(t.workspace.ca())});
        t.set_kubeconfig(&kubeconfig_with(&remote, untrusted)?.to_string()).await?;
        mentions(t.wait_not_ready("ClusterUnreachable").await?, &["certificate authority"])?;

        t.set_kubeconfig(&kubeconfig_with(&remote, settings)?.to_string()).await?;
        t.push(WIDGET, name, size(1)).await?;
        t.wait_ready().await?;
    }
    assert!(!operator.log().contains("p%40ss"));
    Ok(())
}

#[tokio::test]
async fn a_plugin_that_fails_is_run_again_and_its_certificate_is_renewed() -> Result<()> {
    let t = Scenario::new("plugin-renewal").await?;
    let answer = scratch_dir("plugin-renewal")?.join("answer");
    let issue = |user: &str, seconds: i64| -> Result<()> {
        let identity = t.control_plane.identity(user, Some("system:masters"))?;
        let status = json!({
            "clientCertificateData": identity.certificate,
            "clientKeyData": identity.key,
            "expirationTimestamp": jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds),
        });
        let credential = json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status});
        Ok(fs::write(&answer, credential.to_string())?)
    };
    let mut kubeconfig = kubeconfig_with(&t.control_plane, json!({}))?;
    kubeconfig["users"][0]["user"] =
        json!({"exec": {"apiVersion": EXEC_VERSION, "command": "cat", "args": [answer]}});
    t.set_kubeconfig(&kubeconfig.to_string()).await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let _operator = t.launch()?.args(&["--allow-kubeconfig-exec"]).start()?;
    mentions(t.wait_not_ready("Forbidden").await?, &["plugin cat", "exit status: 1"])?;

    issue("plugin-first", 5)?;
    t.push(WIDGET, "a", size(1)).await?;

    // The server still accepts the first certificate, so only its stated expiry can cause the change.
    let second = t.control_plane.audit().await?.by("plugin-second");
    issue("plugin-second", 3600)?;
    let mut round = 0;
    eventually("the second certificate writes", async || {
        round += 1;
        t.push(WIDGET, &format!("b{round}"), size(1)).await?;
        second.writes().await?.pop().context("it does not")
    })
    .await?;
    assert!(second.of(WIDGET).verb("list").requests().await?.is_empty());
    Ok(())
}

//! The real `syncer webhook`, as a process.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use http::Method;

use super::{Cluster, Identity, Port, Process, SYNCER, eventually, scratch_dir};

/// A running `syncer webhook`, with a certificate from a cluster's authority.
pub struct Webhook {
    pub process: Process,
    /// Holds `tls.crt`, `tls.key` and `ca.crt`.
    pub dir: PathBuf,
    pub port: Port,
    /// Trusts the server's first certificate.
    pub client: Cluster,
}

impl Webhook {
    pub async fn start(cluster: &Cluster, args: &[&str]) -> Result<Self> {
        Self::start_on(Port::reserve()?, cluster, args).await
    }

    pub async fn start_on(port: Port, cluster: &Cluster, args: &[&str]) -> Result<Self> {
        let dir = scratch_dir("webhook")?;
        let Identity { certificate, key } = cluster.serving_identity()?;
        for (file, text) in [("tls.crt", certificate), ("tls.key", key), ("ca.crt", cluster.ca())] {
            fs::write(dir.join(file), text)?;
        }
        let mut command = std::process::Command::new(SYNCER);
        command.env_clear().current_dir(&dir).args(["webhook", "--tls-cert=tls.crt", "--tls-key=tls.key"]);
        command.arg(format!("--listen={}", port.address)).args(args);
        let mut process = Process::spawn(&mut command, &dir.join("webhook.log"))?;
        let client = cluster.as_user("web-ui")?.via(port.address);
        eventually("the webhook answers", async || {
            process.ensure_running()?;
            client.text(Method::GET, "/healthz", "", "").await
        })
        .await?;
        Ok(Self { process, dir, port, client })
    }
}

//! One cluster's storage, and snapshots of it.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::json;

use super::{Port, Process, Tool, eventually, run, scratch_dir};

/// Everything that a cluster had stored at one moment, with its resourceVersions.
pub struct Snapshot {
    dir: PathBuf,
}

pub struct Etcd {
    process: Process,
    dir: PathBuf,
    client: Port,
    _peer: Port,
}

impl Etcd {
    pub async fn start_empty() -> Result<Self> {
        Self::start_in(scratch_dir("etcd")?).await
    }

    pub async fn start_from(snapshot: &Snapshot) -> Result<Self> {
        let dir = scratch_dir("etcd")?;
        copy_data(&snapshot.dir, &dir).await?;
        Self::start_in(dir).await
    }

    async fn start_in(dir: PathBuf) -> Result<Self> {
        let (client, peer) = (Port::reserve()?, Port::reserve()?);
        let mut command = Command::new(Tool::Etcd.path()?);
        command.current_dir(&dir).args([
            "--data-dir=data",
            "--unsafe-no-fsync",
            &format!("--listen-client-urls=http://{}", client.address),
            &format!("--advertise-client-urls=http://{}", client.address),
            &format!("--listen-peer-urls=http://{}", peer.address),
        ]);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let mut process = Process::spawn(&mut command, &dir.join("etcd.log"))?;
        eventually("etcd listens", async || match process.ensure_running() {
            Ok(()) => Ok(TcpStream::connect(client.address).map(|_| Ok(()))?),
            ended => Ok(ended),
        })
        .await??;
        Ok(Self { process, dir, client, _peer: peer })
    }

    pub fn address(&self) -> SocketAddr {
        self.client.address
    }

    pub async fn put(&self, key: &str, value: &str) -> Result<()> {
        let body = json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)});
        let request = Request::post(format!("http://{}/v3/kv/put", self.address())).body(body.to_string())?;
        let status = Client::builder(TokioExecutor::new()).build_http().request(request).await?.status();
        ensure!(status.is_success(), "etcd answers {status} to a write of {key}");
        Ok(())
    }

    /// Copies the data folder while the process is stopped, so that the files agree with each other.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let dir = scratch_dir("snapshot")?;
        self.process.signal("STOP")?;
        let copied = copy_data(&self.dir, &dir).await;
        self.process.signal("CONT")?;
        copied?;
        Ok(Snapshot { dir })
    }
}

async fn copy_data(from: &Path, to: &Path) -> Result<()> {
    let mut command = Command::new("cp");
    command.arg("-R").arg(from.join("data")).arg(to);
    run(command, "").await?.success().map(drop)
}

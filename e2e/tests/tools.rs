//! How the harness gets its programs. Release downloads come from a local file server here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use axum::http::{StatusCode, Uri};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::harness::Tool;
use crate::harness::download::sha256;
use crate::harness::tools::{Source, Toolbox, kubernetes_version};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const PROGRAM: &[u8] = b"#!/bin/sh\necho it runs\n";

/// A file server, and an empty cache that fetches from it.
struct Releases {
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
    toolbox: Toolbox,
    _server: tokio::runtime::Runtime,
    _cache: TempDir,
}

impl Releases {
    fn start() -> Result<Self> {
        let (files, requests) = (Arc::new(Mutex::new(HashMap::new())), Arc::new(Mutex::new(Vec::new())));
        let (served, seen) = (files.clone(), requests.clone());
        let router = axum::Router::new().fallback(async move |uri: Uri| {
            seen.lock().push(uri.to_string());
            served.lock().get(&uri.path()[1..]).cloned().ok_or(StatusCode::NOT_FOUND)
        });
        let server = tokio::runtime::Runtime::new()?;
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let mirror = Some(format!("http://{}/", listener.local_addr()?));
        server.spawn(axum::serve(listener, router).into_future());
        let cache = TempDir::new()?;
        let toolbox =
            Toolbox { source: Source::Releases { mirror }, cache: cache.path().into(), kubernetes: "1.34.3" };
        Ok(Self { files, requests, toolbox, _server: server, _cache: cache })
    }

    fn publish(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.files.lock().insert(path.into(), content.into());
    }

    fn publish_kubectl(&self, content: &[u8]) {
        let path = format!("dl.k8s.io/release/v1.34.3/bin/linux/{ARCH}/kubectl");
        self.publish(&path, content);
        self.publish(&format!("{path}.sha256"), sha256(PROGRAM));
    }
}

fn assert_is_the_program(path: &Path) {
    use std::os::unix::fs::PermissionsExt;
    assert_eq!(std::fs::read(path).unwrap(), PROGRAM);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o111, 0o111);
}

fn tarball(member: &str) -> Result<Vec<u8>> {
    let folder = TempDir::new()?;
    let path = folder.path().join(member);
    std::fs::create_dir_all(path.parent().unwrap())?;
    std::fs::write(path, PROGRAM)?;
    Ok(Command::new("tar").current_dir(&folder).args(["-czf", "-", member]).output()?.stdout)
}

#[test]
fn concurrent_runs_download_a_program_once() -> Result<()> {
    let releases = Releases::start()?;
    releases.publish_kubectl(PROGRAM);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_is_the_program(&releases.toolbox.find(Tool::Kubectl).unwrap()));
        }
    });
    assert_eq!(releases.requests.lock().len(), 2, "the program and its checksum");
    Ok(())
}

#[test]
fn a_program_is_taken_out_of_its_checked_tarball() -> Result<()> {
    let releases = Releases::start()?;
    let folder = "github.com/etcd-io/etcd/releases/download/v3.4.16";
    let name = format!("etcd-v3.4.16-linux-{ARCH}");
    let archive = tarball(&format!("{name}/etcd"))?;
    let sums =
        format!("{}  etcd-v3.4.16-darwin-amd64.zip\n{}  {name}.tar.gz\n", sha256(b""), sha256(&archive));
    releases.publish(&format!("{folder}/SHA256SUMS"), sums);
    releases.publish(&format!("{folder}/{name}.tar.gz"), archive);
    assert_is_the_program(&releases.toolbox.find(Tool::Etcd)?);
    Ok(())
}

#[test]
fn a_missing_or_corrupt_download_is_refused_and_not_cached() -> Result<()> {
    let releases = Releases::start()?;
    let error = || format!("{:#}", releases.toolbox.find(Tool::Kubectl).unwrap_err());
    assert!(error().contains("cannot download"));
    releases.publish_kubectl(b"truncated");
    assert!(error().contains("not the published"));
    releases.publish_kubectl(PROGRAM);
    assert_is_the_program(&releases.toolbox.find(Tool::Kubectl)?);
    Ok(())
}

#[test]
fn a_tools_folder_is_used_as_it_is() -> Result<()> {
    let folder = TempDir::new()?;
    std::fs::write(folder.path().join("etcd"), PROGRAM)?;
    let toolbox =
        Toolbox { source: Source::Folder(folder.path().into()), cache: PathBuf::new(), kubernetes: "" };
    assert_eq!(toolbox.find(Tool::Etcd)?, folder.path().join("etcd"));
    assert!(toolbox.find(Tool::Helm).unwrap_err().to_string().ends_with("which has no helm"));
    Ok(())
}

#[test]
fn the_kubernetes_switch_takes_only_pinned_versions() -> Result<()> {
    assert_eq!(kubernetes_version(None)?, "1.34.3");
    assert_eq!(kubernetes_version(Some("1.30"))?, "1.30.3");
    assert!(kubernetes_version(Some("1.3")).unwrap_err().to_string().contains("1.34.3 and 1.30.3"));
    Ok(())
}

//! The processes: etcd, and for each cluster a kube-apiserver and a controller manager.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::pki::Authority;
use super::{Options, Port, Process, Tool, audit, eventually, scratch_dir};

pub struct Etcd {
    _process: Process,
    client: Port,
    _peer: Port,
}

impl Etcd {
    pub async fn start() -> Result<Self> {
        let dir = scratch_dir("etcd")?;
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
        Ok(Self { _process: process, client, _peer: peer })
    }
}

/// What sets one cluster apart from another.
#[derive(Clone, Copy)]
pub struct Role {
    pub name: &'static str,
    service_range: &'static str,
    controllers: &'static str,
}

impl Role {
    pub const CONTROL_PLANE: Self = Self {
        name: "control-plane",
        service_range: "10.96.0.0/16",
        controllers: "namespace,garbagecollector",
    };
    pub const WORKSPACE: Self = Self { name: "workspace", service_range: "10.112.0.0/16", controllers: "*" };
}

pub struct Server {
    pub role: Role,
    pub dir: PathBuf,
    pub authority: Authority,
    pub audit: Mutex<audit::Log>,
    port: Port,
    flags: Vec<String>,
    controller_manager: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    /// The key prefix in etcd; a new one is an empty cluster.
    storage: Mutex<String>,
    etcd: Arc<Etcd>,
}

impl Server {
    pub fn new(role: Role, etcd: Arc<Etcd>, options: &Options) -> Result<Self> {
        let dir = scratch_dir(role.name)?;
        let authority = Authority::new(role.name)?;
        let serving = authority.server()?;
        fs::write(dir.join("ca.crt"), authority.pem())?;
        fs::write(dir.join("tls.crt"), serving.certificate)?;
        fs::write(dir.join("tls.key"), serving.key)?;
        let tokens = rcgen::KeyPair::generate()?;
        fs::write(dir.join("tokens.key"), tokens.serialize_pem())?;
        fs::write(dir.join("tokens.pub"), tokens.public_key_pem())?;
        let mut flags = Vec::new();
        if options.audit {
            fs::write(dir.join("audit-policy.json"), audit::policy().to_string())?;
            flags.extend(audit::FLAGS.map(String::from));
        }
        flags.extend(options.api_server_flags.iter().cloned());
        Ok(Self {
            audit: Mutex::new(audit::Log::new(dir.join("audit.log"))),
            role,
            dir,
            authority,
            port: Port::reserve()?,
            flags,
            controller_manager: Mutex::default(),
            api_server: Mutex::default(),
            storage: Mutex::new(fresh_storage()),
            etcd,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn start_api_server(&self) -> Result<()> {
        let mut command = Command::new(Tool::ApiServer.path()?);
        command.current_dir(&self.dir).args([
            &format!("--etcd-servers=http://{}", self.etcd.client.address),
            &format!("--etcd-prefix={}", self.storage.lock()),
            &format!("--secure-port={}", self.address().port()),
            &format!("--service-cluster-ip-range={}", self.role.service_range),
            &format!("--service-account-issuer=https://{}.test", self.role.name),
            "--service-account-key-file=tokens.pub",
            "--service-account-signing-key-file=tokens.key",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // The reconciler refuses a loopback address.
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
        ]);
        let process = Process::spawn(command.args(&self.flags), &self.dir.join("kube-apiserver.log"))?;
        *self.api_server.lock() = Some(process);
        Ok(())
    }

    pub fn start_controller_manager(&self, kubeconfig: &str) -> Result<()> {
        fs::write(self.dir.join("controller-manager.kubeconfig"), kubeconfig)?;
        let mut command = Command::new(Tool::ControllerManager.path()?);
        command.current_dir(&self.dir).args([
            &format!("--controllers={}", self.role.controllers),
            "--kubeconfig=controller-manager.kubeconfig",
            // Each controller then has the identity that it has in a real cluster, which admission sees.
            "--use-service-account-credentials",
            "--service-account-private-key-file=tokens.key",
            "--root-ca-file=ca.crt",
            "--flex-volume-plugin-dir=plugins",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]);
        let process = Process::spawn(&mut command, &self.dir.join("kube-controller-manager.log"))?;
        *self.controller_manager.lock() = Some(process);
        Ok(())
    }

    pub fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    /// Stops both processes and forgets everything that they stored.
    pub fn wipe(&self) {
        self.controller_manager.lock().take();
        self.stop_api_server();
        *self.storage.lock() = fresh_storage();
    }

    /// Fails if a process that was started has ended by itself.
    pub fn ensure_running(&self) -> Result<()> {
        [&self.api_server, &self.controller_manager]
            .into_iter()
            .try_for_each(|process| process.lock().as_mut().map_or(Ok(()), Process::ensure_running))
    }
}

fn fresh_storage() -> String {
    format!("/{:016x}", fastrand::u64(..))
}

//! The processes of one cluster: etcd, a kube-apiserver and a controller manager.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;

use super::etcd::Etcd;
use super::pki::Authority;
use super::{Options, Port, Process, Tool, audit, scratch_dir};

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
    kubernetes: &'static str,
    pub dir: PathBuf,
    pub authority: Arc<Authority>,
    pub audit: Mutex<audit::Log>,
    /// The operators whose home this is: the namespace of each, and its port while it is not dropped.
    pub operators: Mutex<Vec<(String, Weak<Port>)>>,
    port: Port,
    flags: Vec<String>,
    controller_manager: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Arc<Etcd>>,
}

impl Server {
    pub fn new(role: Role, kubernetes: &'static str, etcd: Etcd, options: &Options) -> Result<Self> {
        let dir = scratch_dir(role.name)?;
        let authority = Authority::new(role.name)?;
        let serving = authority.server()?;
        fs::write(dir.join("ca.crt"), authority.pem())?;
        fs::write(dir.join("tls.crt"), serving.certificate)?;
        fs::write(dir.join("tls.key"), serving.key)?;
        let tokens = rcgen::KeyPair::generate()?;
        fs::write(dir.join("tokens.key"), tokens.serialize_pem())?;
        fs::write(dir.join("tokens.pub"), tokens.public_key_pem())?;
        fs::write(dir.join("audit-policy.json"), audit::policy().to_string())?;
        let mut flags = Vec::new();
        if options.audit {
            flags.extend(audit::FLAGS.map(String::from));
        }
        flags.extend(options.api_server_flags.iter().cloned());
        Ok(Self {
            audit: Mutex::new(audit::Log::new(dir.join("audit.log"))),
            role,
            kubernetes,
            dir,
            authority: Arc::new(authority),
            port: Port::reserve()?,
            flags,
            controller_manager: Mutex::default(),
            api_server: Mutex::default(),
            operators: Mutex::default(),
            etcd: Mutex::new(Arc::new(etcd)),
        })
    }

    /// A server on another port and other storage, which accepts the same credentials.
    pub fn twin(&self, etcd: Etcd) -> Result<Self> {
        let dir = scratch_dir(self.role.name)?;
        for file in ["ca.crt", "tls.crt", "tls.key", "tokens.key", "tokens.pub", "audit-policy.json"] {
            fs::copy(self.dir.join(file), dir.join(file))?;
        }
        Ok(Self {
            audit: Mutex::new(audit::Log::new(dir.join("audit.log"))),
            role: self.role,
            kubernetes: self.kubernetes,
            dir,
            authority: self.authority.clone(),
            port: Port::reserve()?,
            flags: self.flags.clone(),
            controller_manager: Mutex::default(),
            api_server: Mutex::default(),
            operators: Mutex::default(),
            etcd: Mutex::new(Arc::new(etcd)),
        })
    }

    pub fn etcd(&self) -> Arc<Etcd> {
        self.etcd.lock().clone()
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn start_api_server(&self) -> Result<()> {
        let mut command = Command::new(Tool::ApiServer.path_at(self.kubernetes)?);
        command.current_dir(&self.dir).args([
            &format!("--etcd-servers=http://{}", self.etcd().address()),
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
        let mut command = Command::new(Tool::ControllerManager.path_at(self.kubernetes)?);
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

    /// Stops both processes and gives them other storage for their next start.
    pub fn replace_storage(&self, etcd: Etcd) {
        self.controller_manager.lock().take();
        self.stop_api_server();
        *self.etcd.lock() = Arc::new(etcd);
    }

    /// Fails if a process that was started has ended by itself.
    pub fn ensure_running(&self) -> Result<()> {
        [&self.api_server, &self.controller_manager]
            .into_iter()
            .try_for_each(|process| process.lock().as_mut().map_or(Ok(()), Process::ensure_running))
    }
}

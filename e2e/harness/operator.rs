//! The real `syncer run`, as a child process.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Cluster, Port, Process, eventually, scratch_dir};

/// The binary that cargo built for this run.
pub const SYNCER: &str = env!("CARGO_BIN_EXE_syncer");

/// The operator that tests run: [`SYNCER`], unless `SYNCER_E2E_BINARY` names another, such as a release.
pub fn operator_binary() -> PathBuf {
    std::env::var_os("SYNCER_E2E_BINARY").map_or(SYNCER.into(), PathBuf::from)
}

/// How to start the operator.
#[derive(Clone)]
pub struct Launch {
    /// The home cluster, as the operator's user.
    pub home: Cluster,
    binary: PathBuf,
    args: Vec<String>,
    env: Vec<(String, OsString)>,
    echo_log: bool,
}

impl Launch {
    pub fn new(home: Cluster) -> Self {
        Self { home, binary: operator_binary(), args: Vec::new(), env: Vec::new(), echo_log: false }
    }

    pub fn binary(self, binary: impl Into<PathBuf>) -> Self {
        Self { binary: binary.into(), ..self }
    }

    /// Adds arguments after `syncer run`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Prints the log when the operator is dropped. The test runner shows that only for a failed test.
    pub fn echo_log(self) -> Self {
        Self { echo_log: true, ..self }
    }

    pub fn quiet(self) -> Self {
        Self { echo_log: false, ..self }
    }

    pub fn start(self) -> Result<Operator> {
        let (port, log) = (Arc::new(Port::reserve()?), scratch_dir("operator")?.join("syncer.log"));
        let process = self.spawn(&port, &log)?;
        if let Some([_, namespace]) = self.args.windows(2).find(|words| words[0] == "--namespace") {
            self.home.server.operators.lock().push((namespace.clone(), Arc::downgrade(&port)));
        }
        Ok(Operator { process, launch: self, port, log_file: log })
    }

    fn spawn(&self, port: &Port, log: &std::path::Path) -> Result<Process> {
        let mut command = self.home.command(&self.binary)?;
        command.args(["run", "--listen", &port.address.to_string()]).args(&self.args);
        command.envs(std::env::var_os("RUST_LOG").map(|level| ("RUST_LOG", level))).envs(self.env.clone());
        Process::spawn(&mut command, log)
    }
}

/// Dropping it kills the process.
pub struct Operator {
    pub process: Process,
    /// Every run of this operator appends to it.
    pub log_file: PathBuf,
    launch: Launch,
    port: Arc<Port>,
}

impl Operator {
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub async fn wait_for_log(&self, text: &str) -> Result<()> {
        eventually(&format!("the operator logs {text:?}"), async || {
            ensure!(self.log().contains(text), "it has not");
            Ok(())
        })
        .await
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.process.ensure_running()?;
        self.process.signal("TERM")?;
        self.process.exited().await
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills the process if it still runs, and starts another with the same arguments.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.process = self.launch.spawn(&self.port, &self.log_file)?;
        Ok(())
    }

    /// The status code and body of a path such as `/metrics`.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        get(self.address(), path).await
    }
}

pub(super) async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no end of headers")?;
    Ok((head.split(' ').nth(1).context("the answer has no status")?.parse()?, body.into()))
}

impl Cluster {
    /// The addresses of the operators that were started with this home cluster and this `--namespace`.
    pub(super) fn operators_in(&self, namespace: &str) -> Vec<SocketAddr> {
        let operators = self.server.operators.lock();
        let ports =
            operators.iter().filter(|(own, _)| own == namespace).filter_map(|(_, port)| port.upgrade());
        ports.map(|port| port.address).collect()
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if self.launch.echo_log {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(100)..].join("\n");
            eprintln!("--- the end of the operator's log ---\n{tail}\n---");
        }
    }
}

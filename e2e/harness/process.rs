//! Child processes, ports and scratch files that cannot outlive this process, even if it is killed.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::{eventually, tools};

/// Every child joins one process group. A shell outside it waits for our end of a pipe to close, which
/// the kernel does however we die, and then kills the group and removes the scratch folder.
struct Janitor {
    group_leader: Child,
    shell: Child,
    scratch: PathBuf,
}

static JANITOR: Mutex<Option<Janitor>> = Mutex::new(None);

impl Janitor {
    fn start() -> Result<Self> {
        let detached = |command: &mut Command| {
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
        };
        let scratch = tempfile::Builder::new().prefix("syncer-e2e-").tempdir()?.keep();
        let group_leader = detached(&mut Command::new("cat"))?;
        let script = r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;
        let group = group_leader.id().to_string();
        let shell = detached(Command::new("sh").args(["-c", script, "janitor", &group]).arg(&scratch))?;
        Ok(Self { group_leader, shell, scratch })
    }

    fn with<T>(read: impl FnOnce(&Self) -> T) -> Result<T> {
        let mut janitor = JANITOR.lock();
        Ok(read(match &mut *janitor {
            Some(janitor) => janitor,
            empty => empty.insert(Self::start()?),
        }))
    }
}

/// Ends every child and removes the scratch files now, instead of just after this process exits.
pub fn clean_up() -> Result<()> {
    if let Some(mut janitor) = JANITOR.lock().take() {
        janitor.shell.wait()?;
        janitor.group_leader.wait()?;
    }
    Ok(())
}

/// A new folder that is removed when this process ends.
pub fn scratch_dir(name: &str) -> Result<PathBuf> {
    let root = Janitor::with(|janitor| janitor.scratch.clone())?;
    Ok(tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(root)?.keep())
}

/// Makes the command's process die with this one.
pub fn supervise(command: &mut Command) -> Result<()> {
    command.process_group(Janitor::with(|janitor| janitor.group_leader.id())?.try_into()?);
    Ok(())
}

/// A long-running child that writes to a log file. Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        supervise(command)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log: log.into() })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Fails with the end of the log if the process has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(20)..].join("\n");
        bail!("the process ended ({status}); {} ends with:\n{tail}", self.log.display())
    }

    /// Sends a signal by its name, such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) -> Result<()> {
        let script = format!("kill -s {name} {}", self.id());
        ensure!(Command::new("sh").args(["-c", &script]).status()?.success(), "`{script}` failed");
        Ok(())
    }

    pub async fn exited(&mut self) -> Result<ExitStatus> {
        eventually("the process exits", async || self.child.try_wait()?.context("it still runs")).await
    }

    pub fn kill(&mut self) {
        // Either fails only when the process is already gone.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A loopback port, reserved against other runs of the harness for as long as this value lives.
pub struct Port {
    pub address: SocketAddr,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let locks = tools::cache_dir()?.join("ports");
        fs::create_dir_all(&locks)?;
        // Below the kernel's range for outgoing connections, one of which could otherwise take the port
        // before its server starts, or while it restarts.
        for port in 21000..23000 {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            let lock = File::create(locks.join(port.to_string()))?;
            if lock.try_lock().is_ok() && TcpListener::bind(address).is_ok() {
                return Ok(Self { address, _lock: lock });
            }
        }
        Err(anyhow!("no loopback port from 21000 to 22999 is free"))
    }
}

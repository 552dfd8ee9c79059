//! Finds the programs that the harness runs, and fetches them on first use.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::download::{self, Download};

/// The first is the default; `SYNCER_E2E_KUBERNETES` picks another by its minor version, or one for each
/// side, as in `1.30,1.34`.
pub const KUBERNETES: [&str; 2] = ["1.34.3", "1.30.3"];
const ETCD: &str = "3.4.16";
const HELM: &str = "4.2.0";
const KUSTOMIZE: &str = "5.8.1";
const LUA: &str = "5.5.0";

#[derive(Clone, Copy, Debug)]
pub enum Tool {
    Etcd,
    ApiServer,
    ControllerManager,
    Kubectl,
    Helm,
    Kustomize,
    Lua,
}

impl Tool {
    /// Where the program is. The first call on a machine fetches it.
    pub fn path(self) -> Result<PathBuf> {
        Toolbox::from_env()?.find(self)
    }

    /// The same, for one of the pinned Kubernetes versions.
    pub fn path_at(self, kubernetes: &'static str) -> Result<PathBuf> {
        Toolbox { kubernetes, ..Toolbox::from_env()? }.find(self)
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Kustomize => "kustomize",
            Self::Lua => "lua",
        }
    }

    fn conda_package(self) -> &'static str {
        match self {
            Self::ApiServer | Self::ControllerManager => "kubernetes-server",
            Self::Kubectl => "kubernetes-client",
            Self::Helm => "kubernetes-helm",
            Self::Etcd | Self::Kustomize | Self::Lua => self.program(),
        }
    }
}

/// Where programs come from, in order of preference.
pub enum Source {
    /// A folder that already holds them.
    Folder(PathBuf),
    /// conda-forge, through this micromamba, mamba or conda.
    Conda(PathBuf),
    /// Each project's release downloads; `mirror` stands in for `https://` in their addresses.
    Releases { mirror: Option<String> },
}

pub struct Toolbox {
    pub source: Source,
    pub cache: PathBuf,
    pub kubernetes: &'static str,
}

impl Toolbox {
    pub fn from_env() -> Result<Self> {
        let source = match variable("SYNCER_E2E_TOOLS") {
            Some(folder) => Source::Folder(folder.into()),
            None => ["micromamba", "mamba", "conda"]
                .into_iter()
                .find_map(on_path)
                .map_or(Source::Releases { mirror: None }, Source::Conda),
        };
        let [_, kubernetes] = versions_from_env()?;
        Ok(Self { source, cache: cache_dir()?.join("tools"), kubernetes })
    }

    pub fn find(&self, tool: Tool) -> Result<PathBuf> {
        let (program, version) = (tool.program(), self.version(tool));
        match &self.source {
            Source::Folder(folder) => {
                let path = folder.join(program);
                ensure!(path.is_file(), "SYNCER_E2E_TOOLS is {}, which has no {program}", folder.display());
                Ok(std::path::absolute(path)?)
            }
            Source::Conda(conda) => {
                let package = tool.conda_package();
                let install = |prefix: &Path| conda_create(conda, prefix, &format!("{package}={version}"));
                Ok(self.cached(&format!("conda-{package}-{version}"), install)?.join("bin").join(program))
            }
            Source::Releases { mirror } => {
                match self.release(tool, mirror.as_deref().unwrap_or("https://"))? {
                    Some(release) => {
                        let install = |folder: &Path| download::install(&release, &folder.join(program));
                        Ok(self.cached(&format!("{program}-{version}"), install)?.join(program))
                    }
                    None => on_path(program).with_context(|| {
                        format!("{program} has no official binaries: install it with your package manager")
                    }),
                }
            }
        }
    }

    fn version(&self, tool: Tool) -> &'static str {
        match tool {
            Tool::ApiServer | Tool::ControllerManager | Tool::Kubectl => self.kubernetes,
            Tool::Etcd => ETCD,
            Tool::Helm => HELM,
            Tool::Kustomize => KUSTOMIZE,
            Tool::Lua => LUA,
        }
    }

    fn release(&self, tool: Tool, base: &str) -> Result<Option<Download>> {
        let arch = match (env::consts::OS, env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, arch) => bail!("Kubernetes publishes no servers for {os} on {arch}: set SYNCER_E2E_TOOLS"),
        };
        let (program, version) = (tool.program(), self.version(tool));
        Ok(match tool {
            Tool::ApiServer | Tool::ControllerManager | Tool::Kubectl => {
                let url = format!("{base}dl.k8s.io/release/v{version}/bin/linux/{arch}/{program}");
                Some(Download { checksums: format!("{url}.sha256"), url, member: None })
            }
            Tool::Etcd => {
                let folder = format!("{base}github.com/etcd-io/etcd/releases/download/v{version}");
                let name = format!("etcd-v{version}-linux-{arch}");
                Some(Download {
                    url: format!("{folder}/{name}.tar.gz"),
                    checksums: format!("{folder}/SHA256SUMS"),
                    member: Some(format!("{name}/etcd")),
                })
            }
            Tool::Helm => {
                let url = format!("{base}get.helm.sh/helm-v{version}-linux-{arch}.tar.gz");
                let member = Some(format!("linux-{arch}/helm"));
                Some(Download { checksums: format!("{url}.sha256sum"), url, member })
            }
            Tool::Kustomize => {
                let folder = format!(
                    "{base}github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v{version}"
                );
                Some(Download {
                    url: format!("{folder}/kustomize_v{version}_linux_{arch}.tar.gz"),
                    checksums: format!("{folder}/checksums.txt"),
                    member: Some(program.into()),
                })
            }
            Tool::Lua => None,
        })
    }

    /// Fills a cache folder once, however many processes ask. An interrupted install starts again.
    fn cached(&self, name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.cache.join(name);
        let complete = folder.join(".complete");
        if complete.exists() {
            return Ok(folder);
        }
        fs::create_dir_all(&self.cache).with_context(|| format!("cannot create {}", self.cache.display()))?;
        let lock = File::create(self.cache.join(".lock"))?;
        lock.lock()?;
        if !complete.exists() {
            // Not `eprintln!`, which the test runner would hold back until the test ends.
            writeln!(std::io::stderr(), "Fetching {name} into {}", self.cache.display())?;
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            install(&folder).with_context(|| format!("cannot fetch {name}"))?;
            File::create(complete)?;
        }
        Ok(folder)
    }
}

/// The control plane's and the workspace's Kubernetes versions.
pub fn versions_from_env() -> Result<[&'static str; 2]> {
    let wanted = variable("SYNCER_E2E_KUBERNETES");
    Ok(match wanted.as_deref().and_then(|wanted| wanted.split_once(',')) {
        Some((control_plane, workspace)) => {
            [kubernetes_version(Some(control_plane))?, kubernetes_version(Some(workspace))?]
        }
        None => [kubernetes_version(wanted.as_deref())?; 2],
    })
}

/// The pinned release for a minor version such as `1.30`.
pub fn kubernetes_version(wanted: Option<&str>) -> Result<&'static str> {
    let Some(wanted) = wanted else { return Ok(KUBERNETES[0]) };
    let is_wanted =
        |pin: &&str| *pin == wanted || pin.rsplit_once('.').is_some_and(|(minor, _)| minor == wanted);
    KUBERNETES.into_iter().find(is_wanted).with_context(|| {
        format!("SYNCER_E2E_KUBERNETES is {wanted}; the pinned versions are {}", KUBERNETES.join(" and "))
    })
}

/// The folder, outside the checkout, that all runs on this machine share.
pub fn cache_dir() -> Result<PathBuf> {
    let base = variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME, so that the Kubernetes binaries can be cached")?;
    Ok(base.join("workspace-syncer"))
}

fn conda_create(conda: &Path, prefix: &Path, package: &str) -> Result<()> {
    let status = Command::new(conda)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(package)
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()?;
    ensure!(status.success(), "{} could not install {package} ({status})", conda.display());
    Ok(())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

//! How a command finds the home cluster.

use std::path::PathBuf;

use super::Failure;
use crate::cluster::{Pool, kubeconfig::Local};

#[derive(clap::Args, Clone)]
#[group(skip)]
pub struct Args {
    /// The home cluster's kubeconfig [default: as kubectl finds it, else the pod's service account]
    #[arg(long, env = "SYNCER_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use in that kubeconfig
    #[arg(long, env = "SYNCER_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Allow exec plugins in kubeconfig Secrets; whoever can write one can then run programs here
    #[arg(long, env = "SYNCER_ALLOW_KUBECONFIG_EXEC")]
    allow_kubeconfig_exec: bool,
}

impl Args {
    pub async fn connect(&self) -> Result<Pool, Failure> {
        let home = self.home().connect().await;
        let home = home.map_err(|error| {
            format!("cannot use the home cluster's kubeconfig: {error}; check --kubeconfig and --context")
        })?;
        Ok(Pool::new(home, self.allow_kubeconfig_exec))
    }

    pub fn home(&self) -> Local {
        Local { path: self.kubeconfig.clone(), context: self.context.clone() }
    }

    /// Another context in the same kubeconfig.
    pub fn context(&self, name: &str) -> Local {
        Local { path: self.kubeconfig.clone(), context: Some(name.into()) }
    }

    /// The flags that would make another command connect in the same way.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = self.kubectl_flags(None);
        if self.allow_kubeconfig_exec {
            flags.push("--allow-kubeconfig-exec".into());
        }
        flags
    }

    /// The flags that would make kubectl use `context`, or else the home cluster.
    pub fn kubectl_flags(&self, context: Option<&str>) -> Vec<String> {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| format!("--kubeconfig={}", path.display()));
        let context = context.or(self.context.as_deref()).map(|name| format!("--context={name}"));
        kubeconfig.into_iter().chain(context).collect()
    }
}

/// The pod's own namespace, else the usual one.
pub fn default_operator_namespace() -> String {
    let own = std::fs::read_to_string("/var/run/secrets/kubernetes.io/serviceaccount/namespace");
    own.map_or_else(|_| "syncer-system".into(), |name| name.trim().into())
}

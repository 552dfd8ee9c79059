//! `syncer webhook`: serves the admission webhook and the editability API.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{Failure, logging};
use crate::{
    ownership::{Identities, KubectlAction, Links, Rules},
    server::{
        certificate::{Certificate, Files},
        https, webhook,
    },
};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  syncer webhook --tls-cert tls.crt --tls-key tls.key
  syncer webhook --tls-cert tls.crt --tls-key tls.key --syncer-users agent-prod,agent-test")]
pub struct Args {
    /// Where to serve /validate, /v1/editability and /healthz
    #[arg(long, env = "SYNCER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// The certificate chain, in PEM form; read again when it changes
    #[arg(long, env = "SYNCER_TLS_CERT", value_name = "FILE")]
    tls_cert: PathBuf,
    /// The certificate's private key, in PEM form
    #[arg(long, env = "SYNCER_TLS_KEY", value_name = "FILE")]
    tls_key: PathBuf,
    /// How long to go on serving after SIGTERM, while a Service stops sending requests here
    #[arg(long, env = "SYNCER_SHUTDOWN_DELAY", value_name = "SECONDS", default_value_t = 0)]
    shutdown_delay: u64,
    #[command(flatten)]
    logging: logging::Args,
    #[command(flatten)]
    identities: IdentityArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Identities (separated by commas)")]
struct IdentityArgs {
    /// The users that the syncer acts as in the control plane; always allowed
    #[arg(long, env = "SYNCER_SYNCER_USERS", value_name = "USERS", value_delimiter = ',')]
    #[arg(default_value = "system:serviceaccount:syncer-system:syncer")]
    syncer_users: Vec<String>,
    /// The users of the namespace controller and the garbage collector; always allowed
    #[arg(long, env = "SYNCER_SYSTEM_USERS", value_name = "USERS", value_delimiter = ',')]
    #[arg(default_values = [
        "system:serviceaccount:kube-system:namespace-controller",
        "system:serviceaccount:kube-system:generic-garbage-collector",
        "system:kube-controller-manager",
    ])]
    system_users: Vec<String>,
    /// The users that the Web UI acts as
    #[arg(long, env = "SYNCER_WEB_UI_USERS", value_name = "USERS", value_delimiter = ',')]
    #[arg(default_value = "entigo-web")]
    web_ui_users: Vec<String>,
    /// The groups whose members count as the Web UI
    #[arg(long, env = "SYNCER_WEB_UI_GROUPS", value_name = "GROUPS", value_delimiter = ',')]
    web_ui_groups: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleArgs {
    /// What happens when kubectl updates an object that another tool manages
    #[arg(long, env = "SYNCER_KUBECTL_ACTION", value_name = "ACTION", value_enum, ignore_case = true)]
    #[arg(default_value_t)]
    kubectl_action: KubectlAction,
    /// Argo CD's address, for links to applications
    #[arg(long, env = "SYNCER_ARGOCD_URL", value_name = "URL", value_parser = web_address)]
    argocd_url: Option<String>,
    /// The address of a Flux object's page, with {kind}, {namespace} and {name} in it
    #[arg(long, env = "SYNCER_FLUX_URL_TEMPLATE", value_name = "URL", value_parser = web_address)]
    flux_url_template: Option<String>,
}

fn web_address(text: &str) -> Result<String, &'static str> {
    let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
    match rest {
        Some(rest) if !rest.is_empty() && !rest.contains(char::is_whitespace) => Ok(text.into()),
        _ => Err("expected an http:// or https:// address without spaces"),
    }
}

impl From<IdentityArgs> for Identities {
    fn from(IdentityArgs { syncer_users, system_users, web_ui_users, web_ui_groups }: IdentityArgs) -> Self {
        // `--web-ui-users=` means nobody, not the user without a name.
        let named = |names: Vec<String>| names.into_iter().filter(|name| !name.is_empty()).collect();
        Self {
            exempt_users: named([syncer_users, system_users].concat()),
            web_ui_users: named(web_ui_users),
            web_ui_groups: named(web_ui_groups),
        }
    }
}

impl From<RuleArgs> for Rules {
    fn from(RuleArgs { kubectl_action, argocd_url, flux_url_template }: RuleArgs) -> Self {
        Self { kubectl: kubectl_action, links: Links { argocd_url, flux_url_template } }
    }
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        self.logging.start();
        let certificate = Certificate::load(Files { chain: self.tls_cert, key: self.tls_key }).await?;
        let listener = TcpListener::bind(self.listen)
            .await
            .map_err(|error| format!("cannot listen on {}: {error}; choose another --listen", self.listen))?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => tokio::time::sleep(Duration::from_secs(self.shutdown_delay)).await,
                _ = interrupt.recv() => {}
            }
        };
        let settings = webhook::Settings { identities: self.identities.into(), rules: self.rules.into() };
        tracing::info!(address = %listener.local_addr()?, "serving");
        https::serve(listener, certificate, webhook::routes(settings), stop).await?;
        Ok(ExitCode::SUCCESS)
    }
}

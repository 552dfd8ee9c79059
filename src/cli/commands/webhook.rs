//! `syncer webhook`: serves the admission webhook and the editability API.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{
    Failure, logging,
    ownership_flags::{IdentityArgs, RuleArgs},
};
use crate::server::{
    certificate::{Certificate, Files},
    https, webhook,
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
        let routes = webhook::routes(self.identities.into(), self.rules.into());
        tracing::info!(address = %listener.local_addr()?, "serving");
        https::serve(listener, certificate, routes, stop).await?;
        Ok(ExitCode::SUCCESS)
    }
}

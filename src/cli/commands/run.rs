//! `syncer run`: the operator.

use std::{net::SocketAddr, num::NonZeroUsize, process::ExitCode, sync::Arc, time::Duration};

use kube::core::Selector;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::cli::{Failure, connection, logging};
use crate::{
    api::parse_selector,
    cluster::Lease,
    metrics,
    object::Key,
    operator::{Operator, Settings, run_controllers},
    server::probes,
    sync::Slots,
};

/// How long the writes in flight get after a signal. A pod's default grace period is 30 s.
const DRAIN: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  syncer run --context workspace\n  syncer run --leader-elect --policy-selector shard=a"
)]
pub struct Args {
    #[command(flatten)]
    connection: connection::Args,
    /// Where kubeconfig Secrets and the Lease are [default: the pod's own, else syncer-system]
    #[arg(long, env = "SYNCER_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "SYNCER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Run policies only while holding a Lease, so that other replicas can stand by
    #[arg(long, env = "SYNCER_LEADER_ELECT")]
    leader_elect: bool,
    /// Run only the policies with these labels; each selector has a Lease of its own
    #[arg(long, env = "SYNCER_POLICY_SELECTOR", value_name = "SELECTOR", value_parser = parse_selector)]
    policy_selector: Option<Selector>,
    /// How many objects are worked on at once; every kind may also have four
    #[arg(long, env = "SYNCER_CONCURRENCY", value_name = "N", default_value = "64")]
    concurrency: NonZeroUsize,
    #[command(flatten)]
    logging: logging::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        self.logging.start();
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listener = TcpListener::bind(self.listen).await;
        let listener =
            listener.map_err(|error| format!("cannot listen on {}: {error}; set --listen", self.listen))?;
        let settings = Settings {
            namespace: self.namespace.unwrap_or_else(connection::default_operator_namespace),
            selector: self.policy_selector.unwrap_or_default(),
            slots: Slots::new(self.concurrency.get()),
        };
        let operator = Arc::new(Operator::new(settings, self.connection.connect().await?));
        tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace = %operator.settings.namespace, listen = %listener.local_addr()?, "starting");

        let (stop, probed) = (CancellationToken::new(), operator.clone());
        let signalled = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
            stop.cancel();
            tokio::time::sleep(DRAIN).await;
            tracing::warn!("some writes were not answered in time");
        };
        tokio::select! {
            led = lead(operator.clone(), self.leader_elect, stop.clone()) => return Ok(led),
            served = axum::serve(listener, probes::router(move || probed.is_ready())) => served?,
            () = operator.watch() => {}
            () = signalled => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the policies until `stop`; with `elect`, only while this process holds the Lease.
async fn lead(operator: Arc<Operator>, elect: bool, stop: CancellationToken) -> ExitCode {
    metrics::set_leader(!elect);
    if !elect {
        run_controllers(operator, stop).await;
        return ExitCode::SUCCESS;
    }
    let key = Key::new(&operator.settings.namespace, &lease_name(&operator.settings.selector));
    let home = match operator.pool.home_for_lease() {
        Ok(home) => home,
        Err(error) => {
            tracing::error!(%error, "cannot use the home cluster's kubeconfig for the Lease");
            return ExitCode::FAILURE;
        }
    };
    let mut lease = Lease::new(home, key.clone(), operator.settings.selector.to_string());
    if stop.run_until_cancelled(lease.acquire()).await.is_none() {
        return ExitCode::SUCCESS;
    }
    tracing::info!(lease = %key, "leading");
    metrics::set_leader(true);
    tokio::select! {
        biased;
        // Ending the process is the one sure way to stop every write.
        () = lease.keep() => {
            tracing::error!(lease = %key, "lost the Lease; stopping before another replica takes over");
            return ExitCode::FAILURE;
        }
        () = run_controllers(operator, stop) => {}
    }
    lease.release().await;
    ExitCode::SUCCESS
}

/// Replicas of different releases must agree on this name.
fn lease_name(selector: &Selector) -> String {
    let terms: std::collections::BTreeSet<_> =
        selector.clone().into_iter().map(|term| term.to_string()).collect();
    match Vec::from_iter(terms).join(",").as_str() {
        "" => "syncer".into(),
        text => format!("syncer-{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes())),
    }
}

//! Serves a router over TLS until it is told to stop.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::{BoxError, Router};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::certificate::{Certificate, crypto};

/// How long a client may take over its handshake, and over its last request at shutdown.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than Go's 90 s, so it is the API server that closes an idle connection, never in mid-request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns once `stop` has come and the requests in flight have their answers.
pub async fn serve(
    mut listener: TcpListener,
    certificate: Certificate,
    routes: Router,
    stop: impl Future<Output = ()>,
) -> Result<(), rustls::Error> {
    let certificate = Arc::new(certificate);
    let _reloading = AbortOnDropHandle::new(tokio::spawn(certificate.clone().reload_forever()));
    let mut tls = ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let tls = TlsAcceptor::from(Arc::new(tls));

    let (connections, closing) = (TaskTracker::new(), CancellationToken::new());
    let mut stop = pin!(stop);
    loop {
        let (stream, peer) = tokio::select! {
            // axum's `accept` waits out errors such as running short of file descriptors.
            accepted = axum::serve::Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        let connection = serve_connection(stream, tls.clone(), routes.clone(), closing.clone());
        connections.spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, error, "connection failed");
            }
        });
    }
    drop(listener);
    closing.cancel();
    connections.close();
    if timeout(CLIENT_TIMEOUT, connections.wait()).await.is_err() {
        tracing::warn!(connections = connections.len(), "stopping with connections still open");
    }
    Ok(())
}

async fn serve_connection(
    stream: TcpStream,
    tls: TlsAcceptor,
    routes: Router,
    closing: CancellationToken,
) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(timeout(CLIENT_TIMEOUT, tls.accept(stream)).await??);
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT);
    let mut connection = pin!(http.serve_connection(stream, TowerToHyperService::new(routes)));
    if let Some(outcome) = closing.run_until_cancelled(connection.as_mut()).await {
        return outcome;
    }
    connection.as_mut().graceful_shutdown();
    connection.await
}

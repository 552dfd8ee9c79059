//! Serves a router over TLS until it is told to stop.

use std::sync::Arc;
use std::time::Duration;

use axum::{BoxError, Router};
use axum_server::{
    Handle, Server,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use hyper_util::rt::TokioTimer;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::certificate::{Certificate, crypto};

/// How long a client may take over its handshake, and over its last request at shutdown.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than Go's 90 s, so it is the API server that closes an idle connection, never in mid-request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns once `stop` has come and the requests in flight have their answers.
pub async fn serve(
    listener: TcpListener,
    certificate: Certificate,
    routes: Router,
    stop: impl Future<Output = ()>,
) -> Result<(), BoxError> {
    let certificate = Arc::new(certificate);
    let _reloading = AbortOnDropHandle::new(tokio::spawn(certificate.clone().reload_forever()));
    let mut tls = ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(tls)))
        .handshake_timeout(CLIENT_TIMEOUT)
        .acceptor(NoDelayAcceptor::new());

    let handle = Handle::<std::net::SocketAddr>::new();
    let mut server = Server::from_listener(listener)
        .acceptor(acceptor)
        .handle(handle.clone())
        .first_request_timeout(IDLE_TIMEOUT)
        .accept_error_handler(|peer, error| tracing::debug!(?peer, %error, "connection failed"));
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    server.http_builder().http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT);
    let shut_down = async {
        stop.await;
        handle.graceful_shutdown(Some(CLIENT_TIMEOUT));
        Ok(())
    };
    tokio::try_join!(server.serve(routes.into_make_service()), shut_down)?;
    Ok(())
}

//! An HTTPS server on loopback, with a certificate from a cluster's authority.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use axum::response::Response;
use http::Request;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;

/// Serves until it is dropped.
pub struct Https {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<Result<()>>,
}

impl Https {
    pub async fn serve<S>(cluster: &Cluster, service: S) -> Result<Self>
    where
        S: Service<Request<Incoming>, Response = Response> + Clone + Send + 'static,
        S::Future: Send,
        S::Error: Into<Box<dyn Error + Send + Sync>>,
    {
        Self::serve_with(cluster.serving_identity()?.server_config()?, service).await
    }

    pub async fn serve_with<S>(tls: ServerConfig, service: S) -> Result<Self>
    where
        S: Service<Request<Incoming>, Response = Response> + Clone + Send + 'static,
        S::Future: Send,
        S::Error: Into<Box<dyn Error + Send + Sync>>,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let tls = TlsAcceptor::from(Arc::new(tls));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                let (handshake, service) = (tls.accept(stream), service.clone());
                connections.spawn(async move {
                    let stream = TokioIo::new(handshake.await?);
                    auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, _task: AbortOnDropHandle::new(task) })
    }
}

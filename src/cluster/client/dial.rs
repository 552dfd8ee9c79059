//! Opens a connection to a server: TCP, a proxy if there is one, then TLS.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::Config;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{
    error::UnusableKubeconfig,
    tls::{self, ClientCertificate},
};

/// For all of the steps together. It is shorter than a read's deadline, so that the cause is reported.
const DEADLINE: Duration = Duration::from_secs(8);

/// A byte stream that leads to the server. It has TLS of its own if it goes through an https proxy.
type Route = MaybeHttpsStream<TokioIo<TcpStream>>;

pub type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<Route>, BoxError>;

pub fn dialer(
    config: &Config,
    certificate: Option<&ClientCertificate>,
) -> Result<Dialer, UnusableKubeconfig> {
    let tls = tls::client_config(config, certificate)?;
    let route = route(config.proxy_url.as_ref(), &tls)?;
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name
            .try_into()
            .map_err(|_| UnusableKubeconfig::invalid("its tls-server-name is not a host name"))?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let https = https.enable_all_versions().wrap_connector(route);
    Ok(Dialer::new(https.map_future(|dialling| async {
        match tokio::time::timeout(DEADLINE, dialling).await {
            Ok(stream) => stream.map_err(tls::explain),
            Err(_) => Err(format!("no connection in {} s", DEADLINE.as_secs()).into()),
        }
    })))
}

fn route(
    proxy: Option<&Uri>,
    tls: &ClientConfig,
) -> Result<BoxCloneSyncService<Uri, Route, BoxError>, UnusableKubeconfig> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // This one is divided among a host's addresses, so that a dead one leaves time for the next.
    tcp.set_connect_timeout(Some(DEADLINE));
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    let Some(proxy) = proxy else {
        return Ok(BoxCloneSyncService::new(tcp.map_response(Route::Http).map_err(BoxError::from)));
    };
    let unusable = || UnusableKubeconfig::invalid("its proxy is not an http, https or socks5 URL");
    match proxy.scheme_str() {
        Some("http" | "https") => {
            let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            let mut tunnel = Tunnel::new(proxy.clone(), to_proxy.enable_http1().wrap_connector(tcp));
            if let Some((user, password)) = login(proxy) {
                tunnel = tunnel.with_auth(basic_auth(&user, &password).map_err(|_| unusable())?);
            }
            Ok(BoxCloneSyncService::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let (host, port) = (proxy.host().ok_or_else(unusable)?, proxy.port_u16().unwrap_or(1080));
            let address = format!("socks5://{host}:{port}").parse().map_err(|_| unusable())?;
            let mut socks = SocksV5::new(address, tcp);
            if let Some((user, password)) = login(proxy) {
                socks = socks.with_auth(user, password);
            }
            Ok(BoxCloneSyncService::new(socks.map_response(Route::Http).map_err(BoxError::from)))
        }
        _ => Err(unusable()),
    }
}

/// The user and password in a URL.
fn login(url: &Uri) -> Option<(String, String)> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

pub fn basic_auth(user: &str, password: &str) -> http::Result<HeaderValue> {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    let mut header = HeaderValue::try_from(format!("Basic {encoded}"))?;
    header.set_sensitive(true);
    Ok(header)
}

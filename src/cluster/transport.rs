//! HTTP connections to one API server under one credential.
//!
//! kube's default client speaks HTTP/1.1, has no TCP_NODELAY and notices a silent peer after five
//! minutes. This one prefers HTTP/2, whose pings notice it within twenty seconds.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderValue, Request, Response, StatusCode, header::USER_AGENT};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::connect::HttpConnector,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

use super::kubeconfig::{Error, Local};

/// An API server allows 100 streams on a connection, and further requests would wait for ever.
const WATCHES_PER_CONNECTION: usize = 80;
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Transport {
    /// Where to read the configuration again, if it is on this machine.
    origin: Option<Local>,
    clients: Mutex<Clients>,
    /// When that was last done. It is held meanwhile, so that a watch does not start with the old one.
    reloaded: tokio::sync::Mutex<Instant>,
}

#[derive(PartialEq)]
enum Reload {
    /// Only running a plugin shows whether it has a new credential.
    Always,
    IfRotated,
}

struct Clients {
    config: Config,
    fingerprint: u64,
    /// Requests have a connection of their own, so that a flood of events does not delay them.
    requests: Client,
    watches: Vec<Arc<Client>>,
}

impl Clients {
    async fn new(config: Config) -> Result<Self, Error> {
        Ok(Self {
            fingerprint: fingerprint(&config),
            requests: connect(config.clone()).await?,
            config,
            watches: Vec::new(),
        })
    }
}

impl Transport {
    pub async fn new(config: Config, origin: Option<Local>) -> Result<Arc<Self>, Error> {
        let clients = Mutex::new(Clients::new(config).await?);
        Ok(Arc::new(Self { origin, clients, reloaded: Instant::now().into() }))
    }

    pub fn config(&self) -> Config {
        self.clients.lock().config.clone()
    }

    pub fn fingerprint(&self) -> u64 {
        self.clients.lock().fingerprint
    }

    /// The server's host and port, without any user information that its URL may hold.
    pub fn server(&self) -> String {
        let clients = self.clients.lock();
        let authority = clients.config.cluster_url.authority().map_or("", |authority| authority.as_str());
        authority.rsplit('@').next().unwrap_or_default().into()
    }

    pub async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let client = self.clients.lock().requests.clone();
        self.send_on(&client, request).await
    }

    /// A connection with room for a watch. It keeps that room until it is dropped.
    pub async fn watch_connection(&self) -> Result<Arc<Client>, Error> {
        // Watches are renewed every few minutes, so a rotation is followed before anything is refused.
        self.reload(Reload::IfRotated).await;
        let roomy = |clients: &Clients| {
            clients.watches.iter().find(|client| Arc::strong_count(client) <= WATCHES_PER_CONNECTION).cloned()
        };
        if let Some(client) = roomy(&self.clients.lock()) {
            return Ok(client);
        }
        let fresh = Arc::new(connect(self.config()).await?);
        let mut clients = self.clients.lock();
        Ok(roomy(&clients).unwrap_or_else(|| {
            clients.watches.push(fresh.clone());
            fresh
        }))
    }

    pub async fn send_on(&self, client: &Client, mut request: Request<Body>) -> kube::Result<Response<Body>> {
        request
            .headers_mut()
            .insert(USER_AGENT, HeaderValue::from_static(concat!("syncer/", env!("CARGO_PKG_VERSION"))));
        let response = client.send(request).await;
        // A reload is rare and large, so it is boxed.
        match response.as_ref().map(Response::status) {
            Ok(StatusCode::UNAUTHORIZED) => Box::pin(self.reload(Reload::Always)).await,
            // A replaced credential may still be valid and have no rights, or fail in the handshake.
            Ok(StatusCode::FORBIDDEN) | Err(_) => Box::pin(self.reload(Reload::IfRotated)).await,
            Ok(_) => {}
        }
        response
    }

    /// Reads files and runs plugins again: the credential may have been rotated.
    async fn reload(&self, when: Reload) {
        let mut reloaded = self.reloaded.lock().await;
        if reloaded.elapsed() < RELOAD_INTERVAL {
            return;
        }
        *reloaded = Instant::now();
        let current = self.config();
        let reread = match &self.origin {
            Some(origin) => origin.load().await.ok(),
            None => None,
        };
        // Somebody may have switched the file's current context, which must not move the operator.
        let config = reread.filter(|config| config.cluster_url == current.cluster_url).unwrap_or(current);
        if (when == Reload::Always || fingerprint(&config) != self.fingerprint())
            && let Ok(clients) = Clients::new(config).await
        {
            *self.clients.lock() = clients;
        }
    }
}

/// Changes when the credential, a file that it names, or the trusted authority does.
fn fingerprint(config: &Config) -> u64 {
    let user = &config.auth_info;
    let files = [&user.token_file, &user.client_certificate, &user.client_key];
    let files = files.map(|path| std::fs::read(path.as_ref()?).ok());
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&(user, files, &config.root_cert)).unwrap_or_default())
}

/// Building a client reads files and may run a plugin, so it happens off the runtime's thread.
async fn connect(config: Config) -> Result<Client, Error> {
    let built = tokio::task::spawn_blocking(|| client(config)).await;
    built.ok().and_then(Result::ok).ok_or(Error::Unusable)
}

fn client(mut config: Config) -> Result<Client, BoxError> {
    if config.proxy_url.is_some() {
        config.default_retry = false;
        return Ok(Client::try_from(config)?);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(8)));
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    let mut tls = config.rustls_client_config()?;
    // Connections last, so a cache of sessions to resume would only cost memory.
    tls.resumption = rustls::client::Resumption::disabled();
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(Duration::from_secs(10))
        .http2_keep_alive_timeout(Duration::from_secs(10))
        .http2_keep_alive_while_idle(true)
        .build::<_, Body>(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

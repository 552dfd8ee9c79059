//! Sends requests to one API server as one user, and keeps that user's credential current.
//!
//! kube's default client speaks HTTP/1.1, has no TCP_NODELAY and notices a silent peer after five
//! minutes. This one prefers HTTP/2, whose pings notice it within twenty seconds.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::USER_AGENT};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};
use tower_http::decompression::Decompression;

use super::{
    connections::{Connections, ResponseBody},
    credential::ClientCredential,
    dial,
    error::UnusableKubeconfig,
    kubeconfig::Local,
    lifetime::Lifetime,
    oauth2::OAuth2,
};

/// However many requests are refused, files are read and plugins are run no more often than this.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// kube's own `Client` would add a task and a queue of 17 KiB to each of a hub's clusters.
type Client = BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>;

/// Where a newer credential can be found, apart from the configuration's own plugin.
#[derive(Clone)]
pub enum Origin {
    Local(Local),
    OAuth2(OAuth2),
}

pub struct Transport {
    origin: Option<Origin>,
    session: Mutex<Arc<Session>>,
    /// Locked during a reload, so that those who need its outcome wait for it.
    last_reload: tokio::sync::Mutex<LastReload>,
}

struct LastReload {
    ended: Instant,
    kind: Reload,
    outcome: Result<(), UnusableKubeconfig>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reload {
    /// Only asking a plugin or an issuer shows whether it has a new credential.
    Always,
    IfFilesChanged,
}

impl Transport {
    pub async fn new(config: Config, origin: Option<Origin>) -> Result<Arc<Self>, UnusableKubeconfig> {
        let session = Session::open(config, origin.as_ref(), None).await?;
        Ok(Self::with_session(origin, session))
    }

    fn with_session(origin: Option<Origin>, session: Session) -> Arc<Self> {
        let last_reload = LastReload { ended: Instant::now(), kind: Reload::Always, outcome: Ok(()) };
        Arc::new(Self { origin, session: Mutex::new(Arc::new(session)), last_reload: last_reload.into() })
    }

    /// The same server and user, over connections that carry nothing of this transport's.
    pub fn with_own_connections(&self) -> Result<Arc<Self>, UnusableKubeconfig> {
        let current = self.session();
        let session =
            Session::new(current.config.clone(), current.config_hash, current.credential.clone(), None)?;
        Ok(Self::with_session(self.origin.clone(), session))
    }

    /// Sends further requests over new connections. Those in flight, and open watches, go on.
    pub fn dial_anew(&self) {
        self.session().connections.abandon();
    }

    fn session(&self) -> Arc<Session> {
        self.session.lock().clone()
    }

    pub fn config(&self) -> Config {
        self.session().config.clone()
    }

    /// Changes when the credential or the trusted authority does.
    pub fn fingerprint(&self) -> u64 {
        self.session().fingerprint
    }

    /// None if the credential does not say when it expires.
    pub fn lifetime(&self) -> Option<Lifetime> {
        self.session().lifetime
    }

    /// The server's host and port, without any user information that its URL may hold.
    pub fn server(&self) -> String {
        let session = self.session();
        let authority = session.config.cluster_url.authority().map_or("", |authority| authority.as_str());
        authority.rsplit('@').next().unwrap_or_default().into()
    }

    /// Takes up a credential that has been rotated on disk before the old one is refused.
    pub async fn follow_rotation(&self) {
        self.follow_files(RELOAD_INTERVAL).await;
    }

    pub fn default_namespace(&self) -> String {
        self.session().config.default_namespace.clone()
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        // Not every server answers an expired credential with 401. Some treat the client as anonymous.
        if self.session().renew_by.is_some_and(|lifetime| lifetime.is_over(Timestamp::now())) {
            self.reload(Reload::Always, RELOAD_INTERVAL).await?;
        }
        let client = self.session().client.clone();
        let response = client.oneshot(request).await;
        match response.as_ref().map(Response::status) {
            Ok(StatusCode::UNAUTHORIZED) => {
                // Why there is no new credential says more than the refusal of the old one.
                self.reload(Reload::Always, RELOAD_INTERVAL).await?;
            }
            // A replaced credential may still be valid and have no rights, or fail in the handshake.
            Ok(StatusCode::FORBIDDEN) => self.follow_files(Duration::ZERO).await,
            Err(_) => self.follow_files(RELOAD_INTERVAL).await,
            Ok(_) => {}
        }
        response
    }

    /// Looks for a new credential if half of this one's life has passed. Requests go on meanwhile.
    pub async fn renew_if_due(&self) -> Result<(), UnusableKubeconfig> {
        if self.session().renew_by.is_some_and(|lifetime| lifetime.is_due_for_renewal(Timestamp::now())) {
            self.reload(Reload::Always, RELOAD_INTERVAL).await?;
        }
        Ok(())
    }

    /// Uses `config`, which differs at most in its token, from the next request on. Watches stay open.
    pub async fn set_config(&self, config: Config) -> Result<(), UnusableKubeconfig> {
        let _no_reload_meanwhile = self.last_reload.lock().await;
        self.switch_to(config, Reload::IfFilesChanged).await
    }

    /// Reads the files again, unless that was done within `interval`.
    async fn follow_files(&self, interval: Duration) {
        if let Some(Origin::Local(_)) = self.origin
            && let Err(error) = self.reload(Reload::IfFilesChanged, interval).await
        {
            // A file may be half written, and the credential that was read before may still work.
            tracing::debug!(%error, "the kubeconfig was not reloaded");
        }
    }

    async fn reload(&self, kind: Reload, interval: Duration) -> Result<(), UnusableKubeconfig> {
        let mut last = self.last_reload.lock().await;
        let goes_further = (last.kind, kind) == (Reload::IfFilesChanged, Reload::Always);
        if goes_further || last.ended.elapsed() >= interval {
            // Boxed, or every request would keep room for a reload.
            let outcome = Box::pin(self.switch_to(self.reread_config(), kind)).await;
            *last = LastReload { ended: Instant::now(), kind, outcome };
        }
        last.outcome.clone()
    }

    fn reread_config(&self) -> Config {
        let current = self.config();
        let Some(Origin::Local(local)) = &self.origin else { return current };
        match local.load() {
            // Somebody may have switched the file's current context, which must not move the operator.
            Ok(config) if config.cluster_url == current.cluster_url => config,
            Ok(_) | Err(_) => current,
        }
    }

    async fn switch_to(&self, config: Config, kind: Reload) -> Result<(), UnusableKubeconfig> {
        let current = self.session();
        if kind == Reload::Always || config_hash(&config) != current.config_hash {
            let session = Session::open(config, self.origin.as_ref(), Some(&current)).await?;
            *self.session.lock() = Arc::new(session);
        }
        Ok(())
    }
}

/// One credential, and the client that sends it.
struct Session {
    config: Config,
    config_hash: u64,
    credential: ClientCredential,
    fingerprint: u64,
    lifetime: Option<Lifetime>,
    /// The lifetime of the part of the credential that a reload can replace.
    renew_by: Option<Lifetime>,
    connections: Arc<Connections>,
    client: Client,
}

impl Session {
    async fn open(
        config: Config,
        origin: Option<&Origin>,
        previous: Option<&Self>,
    ) -> Result<Self, UnusableKubeconfig> {
        let oauth2 = match origin {
            Some(Origin::OAuth2(oauth2)) => Some(oauth2),
            Some(Origin::Local(_)) | None => None,
        };
        // Hashed first, so that a file that changes meanwhile is read again at the next reload.
        let config_hash = config_hash(&config);
        let credential = ClientCredential::obtain(&config.auth_info, oauth2).await?;
        Self::new(config, config_hash, credential, previous)
    }

    fn new(
        config: Config,
        config_hash: u64,
        credential: ClientCredential,
        previous: Option<&Self>,
    ) -> Result<Self, UnusableKubeconfig> {
        // A token is sent with each request, so a new one needs no new connection.
        let connections = match previous {
            Some(previous) if previous.dials_alike(&config, &credential) => previous.connections.clone(),
            _ => Arc::new(Connections::new(dial::dialer(&config, credential.certificate.as_ref())?)),
        };
        let lifetime = credential.lifetime();
        Ok(Self {
            client: client(&config, &credential, connections.clone())?,
            fingerprint: hash((config_hash, &credential.token, &credential.certificate)),
            renew_by: credential.issued_for.or(lifetime),
            lifetime,
            config,
            config_hash,
            credential,
            connections,
        })
    }

    fn dials_alike(&self, config: &Config, credential: &ClientCredential) -> bool {
        self.credential.certificate == credential.certificate
            && self.config.root_cert == config.root_cert
            && self.config.proxy_url == config.proxy_url
            && self.config.tls_server_name == config.tls_server_name
            && self.config.accept_invalid_certs == config.accept_invalid_certs
    }
}

/// Changes when the user, a file that it names, or the trusted authority does.
fn config_hash(config: &Config) -> u64 {
    let user = &config.auth_info;
    let files = [&user.token_file, &user.client_certificate, &user.client_key];
    let files = files.map(|path| std::fs::read(path.as_ref()?).ok());
    // A JSON value has its keys in order, which the user's own maps do not.
    let user = serde_json::to_value(user).unwrap_or_default();
    hash((user, files, &config.root_cert))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// kube's layers add the server's address, the `Authorization` header and any impersonation.
fn client(
    config: &Config,
    credential: &ClientCredential,
    connections: Arc<Connections>,
) -> Result<Client, UnusableKubeconfig> {
    let mut config = config.clone();
    config.auth_info.token = credential.token.clone().map(Into::into);
    config.auth_info.token_file = None;
    config.auth_info.exec = None;
    // kube's messages may quote what an auth-provider printed.
    let authorization =
        config.auth_layer().map_err(|_| UnusableKubeconfig::invalid("its auth-provider gave no token"))?;
    let impersonation = config.extra_headers_layer().map_err(|_| {
        UnusableKubeconfig::invalid("the user or group that it impersonates is not a valid header value")
    })?;
    let compress = !config.disable_compression;
    let send = move |mut request: Request<Body>| {
        let agent = HeaderValue::from_static(concat!("syncer/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        let connections = connections.clone();
        async move {
            if !(compress && is_worth_compressing(&request)) {
                return connections.send(request).await;
            }
            let decompressing = Decompression::new(tower::service_fn(|request| connections.send(request)));
            Ok::<_, BoxError>(decompressing.oneshot(request).await?.map(BodyExt::boxed_unsync))
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(authorization)
        .layer(impersonation)
        .service_fn(send);
    Ok(Client::new(service))
}

/// An API server compresses answers over 128 KiB, which are mostly lists. A watch is left out: a proxy that
/// compresses holds events back until its buffer fills, and each open watch would keep a decoder.
fn is_worth_compressing<B>(request: &Request<B>) -> bool {
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    request.method() == Method::GET && !parameters.any(|parameter| parameter == "watch=true")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reads_that_end_ask_for_compression() {
        for (method, uri, expected) in [
            (Method::GET, "/api/v1/secrets?limit=500", true),
            (Method::GET, "/api/v1/secrets?labelSelector=watch=true", true),
            (Method::GET, "/api/v1/secrets?&watch=true&resourceVersion=1", false),
            (Method::PUT, "/api/v1/namespaces/a", false),
        ] {
            let request = Request::builder().method(method).uri(uri).body(()).unwrap();
            assert_eq!(is_worth_compressing(&request), expected, "{uri}");
        }
    }
}

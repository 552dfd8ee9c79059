//! One API server, as one user.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::kinds::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING, CRD, NAMESPACE, ROLE, ROLE_BINDING, SERVICE_ACCOUNT};
use super::server::Server;
use super::wait::PATIENCE;
use super::{Identity, Kind, Objects, Output, Tool, eventually, operator_binary, run};

/// The API server's refusal of a request. Reach it with `error.downcast_ref::<ApiError>()`.
#[derive(Debug)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for ApiError {}

#[derive(Clone)]
enum Credential {
    Certificate(Identity),
    Token(String),
    None,
}

#[derive(Clone)]
pub struct Cluster {
    pub(super) server: Arc<Server>,
    /// The user name in the audit log.
    pub user: String,
    /// The server's address, or that of a relay in front of it.
    pub address: SocketAddr,
    credential: Credential,
    http: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Cluster {
    pub(super) fn admin_of(server: Arc<Server>) -> Result<Self> {
        let identity = server.authority.user("admin", Some("system:masters"))?;
        Self::connect(server, "admin", Credential::Certificate(identity))
    }

    fn connect(server: Arc<Server>, user: &str, credential: Credential) -> Result<Self> {
        let tls = server.authority.client_config(match &credential {
            Credential::Certificate(identity) => Some(identity),
            Credential::Token(_) | Credential::None => None,
        })?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http2().wrap_connector(tcp);
        let http = Client::builder(TokioExecutor::new()).http2_only(true).build(https);
        Ok(Self { address: server.address(), server, user: user.into(), credential, http })
    }

    /// A user with no rights until they are [granted](Self::grant).
    pub fn as_user(&self, user: &str) -> Result<Self> {
        Self::connect(self.server.clone(), user, Credential::Certificate(self.identity(user, None)?))
    }

    pub fn as_member(&self, user: &str, group: &str) -> Result<Self> {
        Self::connect(self.server.clone(), user, Credential::Certificate(self.identity(user, Some(group))?))
    }

    pub fn as_admin(&self, user: &str) -> Result<Self> {
        self.as_member(user, "system:masters")
    }

    /// Adds no credential, so a request that is [sent](Self::send) has only its own.
    pub(super) fn anonymous(&self) -> Result<Self> {
        Ok(Self::connect(self.server.clone(), "system:anonymous", Credential::None)?.via(self.address))
    }

    /// A ServiceAccount, created if it is missing, with a fresh token.
    pub async fn as_service_account(&self, namespace: &str, name: &str) -> Result<Self> {
        let accounts = self.objects(SERVICE_ACCOUNT, namespace);
        if accounts.find(name).await?.is_none() {
            accounts.apply(name, json!({})).await?;
        }
        let path = format!("{}/token", accounts.path(name));
        let answer =
            self.request(Method::POST, &path, &json!({"spec": {"expirationSeconds": 86400}})).await?;
        let token = answer["status"]["token"].as_str().context("the answer holds no token")?;
        let user = format!("system:serviceaccount:{namespace}:{name}");
        Self::connect(self.server.clone(), &user, Credential::Token(token.into()))
    }

    /// The same user, through a relay.
    pub fn via(&self, address: SocketAddr) -> Self {
        Self { address, ..self.clone() }
    }

    /// `control-plane` or `workspace`.
    pub fn name(&self) -> &'static str {
        self.server.role.name
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The certificate authority, in PEM.
    pub fn ca(&self) -> String {
        self.server.authority.pem()
    }

    /// A client certificate that this cluster accepts.
    pub fn identity(&self, user: &str, group: Option<&str>) -> Result<Identity> {
        self.server.authority.user(user, group)
    }

    /// A certificate for a server on loopback, such as a webhook, signed by [`Self::ca`].
    pub fn serving_identity(&self) -> Result<Identity> {
        self.server.authority.server()
    }

    /// The bearer token of a ServiceAccount.
    pub fn token(&self) -> Option<&str> {
        match &self.credential {
            Credential::Token(token) => Some(token),
            Credential::Certificate(_) | Credential::None => None,
        }
    }

    /// A self-contained kubeconfig for this user, as JSON.
    pub fn kubeconfig(&self) -> String {
        let user = match &self.credential {
            Credential::None => json!({}),
            Credential::Token(token) => json!({"token": token}),
            Credential::Certificate(identity) => json!({
                "client-certificate-data": BASE64_STANDARD.encode(&identity.certificate),
                "client-key-data": BASE64_STANDARD.encode(&identity.key),
            }),
        };
        let name = self.name();
        let cluster =
            json!({"server": self.url(), "certificate-authority-data": BASE64_STANDARD.encode(self.ca())});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
        })
        .to_string()
    }

    pub fn kubeconfig_file(&self) -> Result<PathBuf> {
        let file = tempfile::Builder::new().prefix("kubeconfig-").tempfile_in(&self.server.dir)?;
        std::fs::write(&file, self.kubeconfig())?;
        Ok(file.keep()?.1)
    }

    /// Sends a request whose URI is a path, and leaves the answer unread: for watches and relays.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        let path = request.uri().path_and_query().context("the request has no path")?;
        *request.uri_mut() = format!("{}{path}", self.url()).parse()?;
        if let Some(token) = self.token() {
            request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        }
        Ok(self.http.request(request).await?)
    }

    /// The body of a successful answer; anything else is an [`ApiError`].
    pub async fn text(&self, method: Method, path: &str, content_type: &str, body: &str) -> Result<String> {
        let exchange = async {
            let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, content_type);
            let response = self.send(request.body(Full::from(body.to_owned()))?).await?;
            let status = response.status();
            let text = String::from_utf8(response.into_body().collect().await?.to_bytes().into())?;
            if status.is_success() {
                return Ok(text);
            }
            let answer: Value = serde_json::from_str(&text).unwrap_or_default();
            let message = answer["message"].as_str().unwrap_or(&text).into();
            Err(ApiError { code: status.as_u16(), message }.into())
        };
        let answer: Result<String> =
            tokio::time::timeout(PATIENCE, exchange).await.unwrap_or_else(|late| Err(late.into()));
        answer.with_context(|| format!("{method} {path} in the {} as {}", self.name(), self.user))
    }

    /// A JSON request; `null` sends no body.
    pub async fn request(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Ok(serde_json::from_str(&self.text(method, path, "application/json", &body).await?)?)
    }

    /// The objects of a kind in a namespace. An empty namespace means all, or a cluster-scoped kind.
    pub fn objects(&self, kind: Kind, namespace: &str) -> Objects {
        Objects::new(self.clone(), kind, namespace)
    }

    pub async fn create_namespace(&self, name: &str) -> Result<Value> {
        self.objects(NAMESPACE, "").apply(name, json!({})).await
    }

    /// The cluster id, as the syncer defines it.
    pub async fn id(&self) -> Result<String> {
        let namespace = self.objects(NAMESPACE, "").wait_for("kube-system", json!({})).await?;
        Ok(namespace["metadata"]["uid"].as_str().context("kube-system has no UID")?.into())
    }

    /// Waits until the times that the server records, which have whole seconds, differ from those so far.
    pub async fn wait_next_second(&self) -> Result<()> {
        let now = async || {
            let probe = json!({"metadata": {"name": "clock"}});
            let mut answer = self.request(Method::POST, "/api/v1/namespaces?dryRun=All", &probe).await?;
            anyhow::Ok(answer["metadata"]["creationTimestamp"].take())
        };
        let start = now().await?;
        eventually("the server's clock moves on", async || {
            ensure!(now().await? != start, "it is still {start}");
            Ok(())
        })
        .await
    }

    /// Sets the RBAC `rules` of a user in a namespace, or cluster-wide if that is empty.
    pub async fn grant(&self, user: &str, namespace: &str, rules: Value) -> Result<()> {
        let (role, binding) =
            if namespace.is_empty() { (CLUSTER_ROLE, CLUSTER_ROLE_BINDING) } else { (ROLE, ROLE_BINDING) };
        let name = format!("granted-to-{}", user.replace(':', "-"));
        self.objects(role, namespace).apply(&name, json!({"rules": rules})).await?;
        let bound = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role.kind, "name": name},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        });
        self.objects(binding, namespace).apply(&name, bound).await.map(drop)
    }

    /// Applies CRDs and waits until discovery shows their first versions.
    pub async fn install_crds(&self, crds: &[Value]) -> Result<()> {
        let text = |crd: &Value, pointer| {
            crd.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
        };
        for crd in crds {
            self.objects(CRD, "").apply(&text(crd, "/metadata/name"), crd.clone()).await?;
        }
        for crd in crds {
            let path = format!("/apis/{}/{}", text(crd, "/spec/group"), text(crd, "/spec/versions/0/name"));
            let plural = text(crd, "/spec/names/plural");
            eventually(&format!("{plural} are served"), async || {
                let served = self.request(Method::GET, &path, &Value::Null).await?;
                let mut resources = served["resources"].as_array().into_iter().flatten();
                resources.find(|resource| resource["name"] == *plural).map(drop).context("not in discovery")
            })
            .await?;
        }
        Ok(())
    }

    /// Installs the SyncPolicy CRD, unless the cluster has it.
    pub async fn install_policy_crd(&self) -> Result<()> {
        if self.request(Method::GET, "/apis/sync.entigo.com/v1alpha1", &Value::Null).await.is_ok() {
            return Ok(());
        }
        self.install_policy_crd_from(&operator_binary()).await
    }

    /// Installs what `syncer crd` prints. Every operator of this cluster then watches sets too, so
    /// it is not for a shared one.
    pub async fn install_all_crds(&self) -> Result<()> {
        let mut command = Command::new(super::SYNCER);
        command.arg("crd");
        let printed = super::run(command, "").await?.success()?;
        self.install_crds(&serde_saphyr::from_multiple::<Value>(&printed)?).await
    }

    /// Installs that binary's SyncPolicy CRD, over any that the cluster has.
    pub async fn install_policy_crd_from(&self, binary: &Path) -> Result<()> {
        let mut command = Command::new(binary);
        command.arg("crd");
        let printed = serde_saphyr::from_multiple::<Value>(&run(command, "").await?.success()?)?;
        self.install_crds(&printed[..1]).await
    }

    /// A command that finds this cluster, as this user, through `KUBECONFIG`, and has no other settings.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Result<Command> {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("KUBECONFIG", self.kubeconfig_file()?).env("HOME", &self.server.dir);
        Ok(command)
    }

    /// Runs a tool against this cluster, with `input` as its standard input.
    pub async fn run(&self, tool: Tool, args: &[&str], input: &str) -> Result<Output> {
        let mut command = self.command(tool.path()?)?;
        command.args(args);
        run(command, input).await
    }

    /// What kubectl prints. It must succeed.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.run(Tool::Kubectl, args, "").await?.success()
    }

    /// What Helm prints. It must succeed.
    pub async fn helm(&self, args: &[&str]) -> Result<String> {
        self.run(Tool::Helm, args, "").await?.success()
    }
}

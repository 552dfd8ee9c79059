//! Tokens that renew themselves, and the warning about one that does not.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, Method, StatusCode, Uri};
use hyper_util::service::TowerToHyperService;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};

use crate::harness::prelude::*;
use crate::harness::{Https, Options, scratch_dir};

const EXPIRY: &str = "syncer_credential_expiry_timestamp_seconds";
const CLIENT_SECRET: &str = "hunter2+&";
/// How every JWT starts.
const JWT: &str = "eyJ";

/// Signs JWTs, and serves OpenID discovery and the client-credentials grant.
struct Issuer {
    key: rcgen::KeyPair,
    granted: AtomicUsize,
}

impl Issuer {
    fn sign(&self, claims: &Value) -> Result<String> {
        let random = SystemRandom::new();
        let key =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, self.key.serialized_der(), &random);
        let text =
            [&json!({"alg": "ES256"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let text = text.join(".");
        let signature =
            key.ok().and_then(|key| key.sign(&random, text.as_bytes()).ok()).context("cannot sign")?;
        Ok(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    fn router(self: Arc<Self>) -> Router {
        let (x, y) = self.key.public_key_raw()[1..].split_at(32);
        let [x, y] = [x, y].map(|half| BASE64_URL_SAFE_NO_PAD.encode(half));
        let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "alg": "ES256", "x": x, "y": y}]});
        let discovery =
            async |uri: Uri| Json(json!({"issuer": origin(&uri), "jwks_uri": origin(&uri) + "/keys"}));
        Router::new()
            .route("/.well-known/openid-configuration", get(discovery))
            .route("/keys", get(Json(keys)))
            .route("/token", post(grant))
            .with_state(self)
    }
}

fn origin(uri: &Uri) -> String {
    format!("https://{}", uri.authority().unwrap())
}

/// The client `basic` must use the header, and the client `form` must use form fields. Each token has a
/// subject of its own, so the audit log shows which was sent.
async fn grant(
    State(issuer): State<Arc<Issuer>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, Json<Value>) {
    let form: HashMap<_, _> = form_urlencoded::parse(body.as_bytes()).collect();
    let field = |name: &str| form.get(name).map_or("", |value| value.as_ref());
    let basic = format!("Basic {}", BASE64_STANDARD.encode("basic:hunter2%2B%26"));
    let known = headers.get("authorization").is_some_and(|header| *header == basic)
        || (field("client_id"), field("client_secret")) == ("form", CLIENT_SECRET);
    if !known || (field("grant_type"), field("scope")) != ("client_credentials", "sync read") {
        return (
            StatusCode::UNAUTHORIZED,
            Json(json!({"error": "invalid_client", "error_description": body})),
        );
    }
    let claims = json!({
        "iss": origin(&uri),
        "aud": field("audience"),
        "sub": issuer.granted.fetch_add(1, Ordering::Relaxed).to_string(),
        "groups": ["system:masters"],
        "exp": jiff::Timestamp::now().as_second() + 7,
    });
    (StatusCode::OK, Json(json!({"access_token": issuer.sign(&claims).unwrap(), "expires_in": 6})))
}

/// Both halves need servers that trust the test's signing key, and starting those is most of the cost.
#[tokio::test]
async fn oauth2_and_service_account_tokens_are_renewed_without_a_list() -> Result<()> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let issuer = Arc::new(Issuer { key, granted: AtomicUsize::new(0) });
    let authority = Pair::shared().await?.control_plane;
    let endpoint = Https::serve(&authority, TowerToHyperService::new(issuer.clone().router())).await?;
    let (dir, url) = (scratch_dir("issuer")?, format!("https://{}", endpoint.address));
    fs::write(dir.join("ca.crt"), authority.ca())?;
    fs::write(dir.join("key.pub"), issuer.key.public_key_pem())?;
    let api_server_flags = vec![
        format!("--service-account-key-file={}/key.pub", dir.display()),
        format!("--oidc-issuer-url={url}"),
        format!("--oidc-ca-file={}/ca.crt", dir.display()),
        "--oidc-client-id=control-plane".into(),
        "--oidc-signing-algs=ES256".into(),
        "--oidc-username-prefix=token-".into(),
        "--oidc-groups-claim=groups".into(),
    ];
    let pair = Pair::start_with(Options { api_server_flags, ..Options::default() }).await?;
    let oauth2 = Scenario::on(&pair, "oauth2", Layout::Agent).await?;
    let account = Scenario::on(&pair, "renew-token", Layout::Agent).await?;
    let ca = authority.ca();
    tokio::try_join!(client_credentials(&oauth2, &issuer, &url, &ca), service_account(&account, &issuer))?;
    Ok(())
}

fn kubeconfig_with_user(t: &Scenario, user: Value) -> Result<String> {
    let mut kubeconfig: Value = serde_json::from_str(&t.control_plane.kubeconfig())?;
    kubeconfig["users"][0]["user"] = user;
    Ok(kubeconfig.to_string())
}

async fn client_credentials(t: &Scenario, issuer: &Issuer, url: &str, ca: &str) -> Result<()> {
    let secrets = t.home().objects(SECRET, &t.operator_namespace);
    let set_client = async |id: &str, secret: &str| {
        let keys = json!({
            "kubeconfig": kubeconfig_with_user(t, json!({}))?,
            "oauth2.token-url": format!("{url}/token"),
            "oauth2.client-id": id,
            "oauth2.client-secret": format!("{secret}\n"),
            "oauth2.scopes": "sync, read",
            "oauth2.audience": "control-plane",
            "oauth2.ca.crt": ca,
        });
        secrets.patch("remote", json!({"stringData": keys})).await
    };
    set_client("form", CLIENT_SECRET).await?;
    let operator = t.sync(&[WIDGET]).await?;

    set_client("basic", "hunter2-mistyped").await?;
    let message = t.wait_not_ready("Forbidden").await?;
    mentions(&message, &["OAuth2", "invalid_client", "remote"])?;

    set_client("basic", CLIENT_SECRET).await?;
    t.push(WIDGET, "a", size(1)).await?;
    let audit = t.control_plane.audit().await?.of(WIDGET).in_namespace(&t.name);
    let earlier = issuer.granted.load(Ordering::Relaxed);
    eventually("the tokens so far have expired, with no request to prompt a renewal", async || {
        ensure!(issuer.granted.load(Ordering::Relaxed) >= earlier + 3, "too few were granted");
        Ok(())
    })
    .await?;
    t.push(WIDGET, "b", size(1)).await?;
    let writes = audit.named("b").writes().await?;
    let mut tokens =
        writes.iter().filter_map(|write| write.user.strip_prefix("token-")?.parse::<usize>().ok());
    assert!(tokens.any(|number| number > earlier), "{writes:#?}");
    assert!(audit.verb("list").requests().await?.is_empty());
    for text in [message, operator.log()] {
        assert!(!text.contains("hunter2") && !text.contains(JWT), "{text}");
    }
    Ok(())
}

async fn service_account(t: &Scenario, issuer: &Issuer) -> Result<()> {
    const LIFE: i64 = 6000;
    let account = t.control_plane.as_service_account(&t.name, "agent").await?;
    let accounts = t.control_plane.objects(SERVICE_ACCOUNT, &t.name);
    let to_sync = json!([{
        "apiGroups": ["*"],
        "resources": ["widgets", "widgets/status", "namespaces", "events", "customresourcedefinitions"],
        "verbs": ["*"],
    }]);
    t.control_plane.grant(&account.user, "", to_sync).await?;
    // A server issues no token for less than ten minutes, so this one is signed with most of its life gone.
    let expires = jiff::Timestamp::now().as_second() + LIFE / 12;
    let uid = accounts.get("agent").await?["metadata"]["uid"].take();
    let old_token = issuer.sign(&json!({
        "iss": "https://control-plane.test",
        "aud": ["https://control-plane.test"],
        "sub": account.user,
        "iat": expires - LIFE,
        "nbf": expires - LIFE,
        "exp": expires,
        "kubernetes.io": {"namespace": t.name, "serviceaccount": {"name": "agent", "uid": uid}},
    }))?;
    t.set_kubeconfig(&kubeconfig_with_user(t, json!({"token": old_token}))?).await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let labels = [("policy", t.name.as_str()), ("cluster", "control-plane")];
    operator.wait_metric(EXPIRY, &labels, expires as f64).await?;
    let event = t.policies().wait_event(&t.name, "CredentialExpiring").await?;
    check(&event, &json!({"type": "Warning"}))?;
    mentions(&event["message"], &["control plane", "remote", "nothing will renew it"])?;

    // Renewal is wanted, but the account lacks the right.
    let secrets = t.home().objects(SECRET, &t.operator_namespace);
    let watches = t.control_plane.audit().await?.by(&account.user).of(WIDGET).verb("watch");
    secrets.annotate("remote", "sync.entigo.com/renew-token", "true").await?;
    operator.wait_for_log("serviceaccounts/token").await?;
    eventually("it has reconnected", async || watches.requests().await?.pop().context("not yet")).await?;

    let to_renew = json!([{"apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": ["agent"], "verbs": ["create"]}]);
    let lists = t.control_plane.audit().await?.by(&account.user).of(WIDGET).verb("list");
    t.control_plane.grant(&account.user, &t.name, to_renew).await?;
    let path = format!("{}/token", accounts.path("agent"));
    eventually("the right is in force", async || account.request(Method::POST, &path, &json!({})).await)
        .await?;
    // Any change to the Secret brings the next attempt forward.
    secrets.label("remote", "attempt", "2").await?;
    eventually("the new token is in use", async || {
        let expiry = operator.metrics().await?.sum(EXPIRY, &labels)?;
        ensure!(expiry > (expires + LIFE * 9 / 10) as f64, "it expires at {expiry}");
        Ok(())
    })
    .await?;
    t.push(WIDGET, "a", size(1)).await?;
    assert!(lists.requests().await?.is_empty());

    let stored = secrets.get("remote").await?;
    let stored = String::from_utf8(BASE64_STANDARD.decode(stored["data"]["kubeconfig"].as_str().unwrap())?)?;
    assert!(stored.contains(JWT) && !stored.contains(&old_token));
    operator.restart()?;
    t.push(WIDGET, "b", size(1)).await?;
    assert!(!operator.log().contains(JWT));
    Ok(())
}

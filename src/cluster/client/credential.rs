//! Turns a kubeconfig's user into what is sent: reads its files, runs its plugin or asks its issuer.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

use super::{error::UnusableKubeconfig, exec, lifetime::Lifetime, oauth2::OAuth2, tls::ClientCertificate};

#[derive(Clone)]
pub struct ClientCredential {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    /// The lifetime of the part that a plugin or a token endpoint issued.
    pub issued_for: Option<Lifetime>,
}

impl ClientCredential {
    pub async fn obtain(user: &AuthInfo, oauth2: Option<&OAuth2>) -> Result<Self, UnusableKubeconfig> {
        let mut credential = Self { token: None, certificate: stored_certificate(user)?, issued_for: None };
        if let Some(oauth2) = oauth2 {
            let (token, lifetime) = oauth2.token().await?;
            credential.token = Some(checked(&token)?);
            credential.issued_for = lifetime;
        } else if let Some(token) = &user.token {
            credential.token = Some(checked(token.expose_secret())?);
        } else if let Some(path) = &user.token_file {
            credential.token = Some(checked(&String::from_utf8_lossy(&read("tokenFile", path)?))?);
        } else if let Some(plugin) = &user.exec {
            credential.take_from_plugin(exec::run(plugin).await?)?;
        }
        Ok(credential)
    }

    fn take_from_plugin(&mut self, issued: exec::Issued) -> Result<(), UnusableKubeconfig> {
        let mut own_dates = None;
        if let (Some(chain), Some(key)) = (issued.client_certificate_data, issued.client_key_data) {
            let certificate = ClientCertificate { chain: chain.into(), key: key.into() };
            own_dates = certificate.lifetime();
            self.certificate = Some(certificate);
        }
        if let Some(token) = issued.token {
            own_dates = Lifetime::of_token(&token).or(own_dates);
            self.token = Some(checked(&token)?);
        }
        self.issued_for = issued.expiration_timestamp.map(Lifetime::until).or(own_dates);
        Ok(())
    }

    /// The lifetime of the part that expires first.
    pub fn lifetime(&self) -> Option<Lifetime> {
        let token = self.issued_for.or_else(|| Lifetime::of_token(self.token.as_ref()?));
        let certificate = self.certificate.as_ref().and_then(ClientCertificate::lifetime);
        token.into_iter().chain(certificate).min_by_key(|lifetime| lifetime.expires)
    }
}

/// A token goes into a header, so it can hold only visible ASCII.
fn checked(token: &str) -> Result<String, UnusableKubeconfig> {
    let token = token.trim();
    if token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        Ok(token.into())
    } else {
        Err(UnusableKubeconfig::invalid("its token has a line break or another character that no token has"))
    }
}

fn stored_certificate(user: &AuthInfo) -> Result<Option<ClientCertificate>, UnusableKubeconfig> {
    let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let chain = data_or_file(
        "client-certificate",
        user.client_certificate_data.as_deref(),
        &user.client_certificate,
    )?;
    let key = data_or_file("client-key", key_data, &user.client_key)?;
    match (chain, key) {
        (Some(chain), Some(key)) => Ok(Some(ClientCertificate { chain, key })),
        (Some(_), None) => Err(UnusableKubeconfig::invalid("it has a client certificate but no client key")),
        (None, Some(_)) => Err(UnusableKubeconfig::invalid("it has a client key but no client certificate")),
        (None, None) => Ok(None),
    }
}

fn data_or_file(
    field: &str,
    data: Option<&str>,
    path: &Option<String>,
) -> Result<Option<Vec<u8>>, UnusableKubeconfig> {
    match (data, path) {
        (Some(data), _) => match BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(_) => Err(UnusableKubeconfig::Invalid(format!("its {field}-data is not base64"))),
        },
        (None, Some(path)) => read(field, path).map(Some),
        (None, None) => Ok(None),
    }
}

fn read(field: &str, path: &str) -> Result<Vec<u8>, UnusableKubeconfig> {
    std::fs::read(path)
        .map_err(|error| UnusableKubeconfig::Invalid(format!("its {field} {path} cannot be read: {error}")))
}

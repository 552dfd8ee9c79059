//! Where a connection's address and credential come from. No error here quotes its input.

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::object::Object;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a kubeconfig in YAML or JSON")]
    Malformed,
    #[error("it has an exec plugin; use a token or certificate, or run with --allow-kubeconfig-exec")]
    Exec,
    #[error("it has an auth-provider plugin; use a token or certificate")]
    AuthProvider,
    #[error(
        "it names a local file in {0}; put the data itself in the kubeconfig (kubectl config view --flatten)"
    )]
    LocalFile(&'static str),
    #[error("it has neither token nor tls.crt and tls.key")]
    NoCredential,
    #[error("its credential, certificate authority or proxy cannot be used")]
    Unusable,
    #[error("{0}")]
    Incomplete(String),
}

impl From<KubeconfigError> for Error {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::Parse(_) => Self::Malformed,
            KubeconfigError::LoadClientKey(_) | KubeconfigError::ParseCertificates(_) => Self::Unusable,
            other => Self::Incomplete(other.to_string()),
        }
    }
}

/// A kubeconfig on this machine, found as kubectl finds it, or the pod's service account.
#[derive(Clone, Debug, Default)]
pub struct Local {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
}

impl Local {
    pub async fn load(&self) -> Result<Config, Error> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let kubeconfig = match &self.path {
            Some(path) => Kubeconfig::read_from(path)?,
            None => match Kubeconfig::read() {
                Ok(kubeconfig) => kubeconfig,
                Err(error) if self.context.is_none() => return Config::incluster().map_err(|_| error.into()),
                Err(error) => return Err(error.into()),
            },
        };
        Ok(Config::from_custom_kubeconfig(kubeconfig, &options).await?)
    }
}

/// One decoded value of a Secret.
pub fn secret_value(secret: &Object, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret.body.get("data")?.get(key)?.as_str()?).ok()
}

/// A kubeconfig from a Secret. Whoever writes the Secret must not get to run programs, or to send
/// the operator's own files to a server of their choice.
pub async fn from_secret(bytes: &[u8], allow_exec: bool) -> Result<Config, Error> {
    let mut kubeconfig = Kubeconfig::from_yaml(&text(bytes).ok_or(Error::Malformed)?)?;
    for user in kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()) {
        let files = [
            ("tokenFile", &user.token_file),
            ("client-certificate", &user.client_certificate),
            ("client-key", &user.client_key),
        ];
        if let Some((field, _)) = files.into_iter().find(|(_, file)| file.is_some()) {
            return Err(Error::LocalFile(field));
        } else if user.auth_provider.is_some() {
            return Err(Error::AuthProvider);
        } else if user.exec.is_some() && !allow_exec {
            return Err(Error::Exec);
        }
    }
    if kubeconfig
        .clusters
        .iter()
        .flat_map(|named| &named.cluster)
        .any(|cluster| cluster.certificate_authority.is_some())
    {
        return Err(Error::LocalFile("certificate-authority"));
    }
    if let [only] = &kubeconfig.contexts[..] {
        kubeconfig.current_context =
            kubeconfig.current_context.filter(|name| !name.is_empty()).or(Some(only.name.clone()));
    }
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    match (config.cluster_url.scheme_str(), config.cluster_url.host()) {
        (Some("https" | "http"), Some(_)) => Ok(config),
        _ => Err(Error::Incomplete("its server is not a URL such as https://api.example.com:6443".into())),
    }
}

/// UTF-8, or the UTF-16 that a redirection in Windows PowerShell writes.
pub fn text(bytes: &[u8]) -> Option<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}

/// A tenant's credential. It replaces the whole of the policy's, impersonation included.
pub fn tenant(secret: &Object) -> Result<AuthInfo, Error> {
    let token =
        secret_value(secret, "token").and_then(|token| text(&token)).filter(|token| !token.trim().is_empty());
    let encoded = |key| secret_value(secret, key).map(|pem| BASE64_STANDARD.encode(pem));
    match (token, encoded("tls.crt").zip(encoded("tls.key"))) {
        (Some(token), _) if !token.trim().bytes().all(|byte| byte.is_ascii_graphic()) => Err(Error::Unusable),
        (Some(token), _) => Ok(AuthInfo { token: Some(token.trim().into()), ..AuthInfo::default() }),
        (None, Some((certificate, key))) => Ok(AuthInfo {
            client_certificate_data: Some(certificate),
            client_key_data: Some(key.into()),
            ..AuthInfo::default()
        }),
        (None, None) => Err(Error::NoCredential),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]\n\
             contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\n"
        )
    }

    #[tokio::test]
    async fn plugins_and_local_files_are_refused_without_quoting_the_secret() {
        let cases = [
            ("", "exec: {command: hunter2}", "exec plugin"),
            ("", "auth-provider: {name: hunter2}", "auth-provider"),
            ("", "tokenFile: hunter2", "tokenFile"),
            ("", "client-key: hunter2", "client-key"),
            ("certificate-authority: hunter2", "", "certificate-authority"),
            ("", "token: [hunter2", "not a kubeconfig"),
        ];
        for (cluster, user, expected) in cases {
            let error =
                from_secret(kubeconfig(cluster, user).as_bytes(), false).await.unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
        assert!(from_secret(kubeconfig("", "exec: {command: x}").as_bytes(), true).await.is_ok());
    }

    #[tokio::test]
    async fn a_kubeconfig_saved_on_windows_is_read() {
        let text = format!("\u{feff}{}", kubeconfig("", "token: t").replace('\n', "\r\n"));
        for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            assert_eq!(from_secret(&bytes, false).await.unwrap().cluster_url, "https://127.0.0.1:1/");
        }
    }
}

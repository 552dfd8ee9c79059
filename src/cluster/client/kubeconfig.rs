//! Reads kubeconfigs as kubectl does, from this machine or from a Secret.

use std::{env, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{AuthInfo, Kubeconfig},
};
use secrecy::ExposeSecret;

pub use super::error::UnusableKubeconfig;
use super::proxy;
use crate::object::Object;

/// A kubeconfig on this machine, found as kubectl finds it, or the pod's service account.
#[derive(Clone, Debug, Default)]
pub struct Local {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
}

impl Local {
    pub fn load(&self) -> Result<Config, UnusableKubeconfig> {
        let files = self.files();
        // As under kubectl, only a file that a flag names has to exist.
        let present: Vec<_> = files.iter().filter(|file| self.path.is_some() || file.exists()).collect();
        if present.is_empty() {
            let in_cluster = if self.context.is_none() { Config::incluster().ok() } else { None };
            let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            return in_cluster.ok_or_else(|| {
                UnusableKubeconfig::Invalid(format!("there is no file {}", names.join(" or ")))
            });
        }
        let mut kubeconfig = Kubeconfig { current_context: self.context.clone(), ..Kubeconfig::default() };
        for file in present {
            let mut next = Kubeconfig::read_from(file)?;
            unset_empty_fields(&mut next);
            kubeconfig = kubeconfig.merge(next)?;
        }
        drop_unused_entries(&mut kubeconfig);
        resolve(kubeconfig)
    }

    /// The files to merge. The first that sets a value wins.
    fn files(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.path {
            return vec![path.clone()];
        }
        match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => vec![env::home_dir().unwrap_or_default().join(".kube/config")],
        }
    }
}

/// The configuration of a kubeconfig that has only the cluster of its current context.
pub(super) fn resolve(kubeconfig: Kubeconfig) -> Result<Config, UnusableKubeconfig> {
    let mut clusters = kubeconfig.clusters.iter().flat_map(|named| &named.cluster);
    let has_own_proxy = clusters.any(|cluster| cluster.proxy_url.is_some());
    let mut config = Config::try_from(kubeconfig)?;
    if !has_own_proxy {
        config.proxy_url = proxy::from_environment(&config.cluster_url)?;
    }
    Ok(config)
}

/// A kubeconfig from a Secret. Whoever writes the Secret must not get to run programs, or to send
/// the operator's own files to a server of their choice.
pub(super) fn from_secret(text: &str, allow_exec: bool) -> Result<Config, UnusableKubeconfig> {
    let mut kubeconfig = Kubeconfig::from_yaml(text)?;
    unset_empty_fields(&mut kubeconfig);
    if let (None, [only]) = (&kubeconfig.current_context, &kubeconfig.contexts[..]) {
        kubeconfig.current_context = Some(only.name.clone());
    }
    drop_unused_entries(&mut kubeconfig);
    for user in kubeconfig.auth_infos.iter().flat_map(|named| &named.auth_info) {
        check_user(user, allow_exec)?;
    }
    for cluster in kubeconfig.clusters.iter().flat_map(|named| &named.cluster) {
        if cluster.certificate_authority.is_some() {
            return Err(UnusableKubeconfig::LocalFile("certificate-authority"));
        }
    }
    let config = resolve(kubeconfig)?;
    match (config.cluster_url.scheme_str(), config.cluster_url.host()) {
        (Some("https" | "http"), Some(_)) => Ok(config),
        _ => Err(UnusableKubeconfig::invalid("its server is not a URL such as https://api.example.com:6443")),
    }
}

/// A kubeconfig that reaches what `config` does, perhaps at another address, with none of its credentials.
pub fn with_token(config: &Config, server: Option<&str>, token: &str) -> serde_json::Value {
    let own = config.cluster_url.to_string();
    let mut cluster = serde_json::json!({"server": server.unwrap_or(own.trim_end_matches('/'))});
    if let Some(authorities) = &config.root_cert {
        let pem = |der| {
            let text = BASE64_STANDARD.encode(der);
            let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
            format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
        };
        cluster["certificate-authority-data"] =
            BASE64_STANDARD.encode(authorities.iter().map(pem).collect::<String>()).into();
    }
    if config.accept_invalid_certs {
        cluster["insecure-skip-tls-verify"] = true.into();
    }
    // The name goes with the address that it was given for.
    let has_own_address =
        server.is_none_or(|server| server.trim_end_matches('/') == own.trim_end_matches('/'));
    if has_own_address && let Some(name) = &config.tls_server_name {
        cluster["tls-server-name"] = name.as_str().into();
    }
    serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "syncer",
        "contexts": [{"name": "syncer", "context": {"cluster": "syncer", "user": "syncer"}}],
        "clusters": [{"name": "syncer", "cluster": cluster}],
        "users": [{"name": "syncer", "user": {"token": token}}],
    })
}

fn check_user(user: &AuthInfo, allow_exec: bool) -> Result<(), UnusableKubeconfig> {
    let files = [
        ("tokenFile", &user.token_file),
        ("client-certificate", &user.client_certificate),
        ("client-key", &user.client_key),
    ];
    for (field, file) in files {
        if file.is_some() {
            return Err(UnusableKubeconfig::LocalFile(field));
        }
    }
    if user.auth_provider.is_some() {
        return Err(UnusableKubeconfig::AuthProvider);
    }
    if user.exec.is_some() && !allow_exec {
        return Err(UnusableKubeconfig::Exec);
    }
    Ok(())
}

/// Keeps only the cluster and the user of the current context.
fn drop_unused_entries(kubeconfig: &mut Kubeconfig) {
    let current = kubeconfig.current_context.as_ref();
    let named = kubeconfig.contexts.iter().find(|named| Some(&named.name) == current);
    let context = named.and_then(|named| named.context.clone()).unwrap_or_default();
    kubeconfig.clusters.retain(|named| named.name == context.cluster);
    kubeconfig.auth_infos.retain(|named| Some(&named.name) == context.user.as_ref());
}

/// To kubectl an empty string is an absent field, and tools that fill in templates rely on that.
fn unset_empty_fields(kubeconfig: &mut Kubeconfig) {
    let mut texts = vec![&mut kubeconfig.current_context];
    let mut paths = Vec::new();
    for context in kubeconfig.contexts.iter_mut().flat_map(|named| &mut named.context) {
        texts.push(&mut context.namespace);
    }
    for cluster in kubeconfig.clusters.iter_mut().flat_map(|named| &mut named.cluster) {
        texts.extend([&mut cluster.certificate_authority_data, &mut cluster.tls_server_name]);
        texts.push(&mut cluster.proxy_url);
        paths.push(&mut cluster.certificate_authority);
    }
    for user in kubeconfig.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info) {
        texts.extend([&mut user.username, &mut user.client_certificate_data]);
        texts.extend([&mut user.impersonate, &mut user.impersonate_uid]);
        paths.extend([&mut user.token_file, &mut user.client_certificate, &mut user.client_key]);
        for secret in [&mut user.token, &mut user.client_key_data] {
            secret.take_if(|secret| secret.expose_secret().is_empty());
        }
    }
    for text in texts {
        text.take_if(|text| text.is_empty());
    }
    for path in paths {
        // Reading a kubeconfig file has already resolved an empty path to that file's folder.
        path.take_if(|path| path.is_empty() || path.ends_with('/'));
    }
}

/// One decoded value of a Secret.
pub fn secret_value(secret: &Object, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret.body.get("data")?.get(key)?.as_str()?).ok()
}

/// One value of a Secret as text, without the newline that ends a file. A blank value is absent.
pub(super) fn secret_text(secret: &Object, key: &str) -> Option<String> {
    let value = text(&secret_value(secret, key)?)?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// UTF-8, or the UTF-16 with a byte-order mark that a redirection in Windows PowerShell writes.
pub fn text(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed { None } else { Some(text.into_owned()) }
}

/// A tenant's credential. It replaces the whole of the policy's, impersonation included.
pub fn tenant(secret: &Object) -> Result<AuthInfo, UnusableKubeconfig> {
    if let Some(token) = secret_text(secret, "token") {
        return Ok(AuthInfo { token: Some(token.into()), ..AuthInfo::default() });
    }
    let (Some(certificate), Some(key)) = (secret_value(secret, "tls.crt"), secret_value(secret, "tls.key"))
    else {
        return Err(UnusableKubeconfig::NoCredential);
    };
    Ok(AuthInfo {
        client_certificate_data: Some(BASE64_STANDARD.encode(certificate)),
        client_key_data: Some(BASE64_STANDARD.encode(key).into()),
        ..AuthInfo::default()
    })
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

    #[test]
    fn plugins_and_local_files_are_refused_without_quoting_the_secret() {
        let cases = [
            ("", "exec: {command: hunter2}", "exec plugin"),
            ("", "auth-provider: {name: hunter2}", "auth-provider"),
            ("", "tokenFile: hunter2", "tokenFile"),
            ("", "client-key: hunter2", "client-key"),
            ("certificate-authority: hunter2", "", "certificate-authority"),
            ("", "token: [hunter2", "not a kubeconfig"),
        ];
        for (cluster, user, expected) in cases {
            let error = from_secret(&kubeconfig(cluster, user), false).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
        assert!(from_secret(&kubeconfig("", "exec: {command: x}"), true).is_ok());
    }

    #[test]
    fn entries_that_the_context_does_not_use_are_ignored() {
        let text = kubeconfig("", "token: t")
            .replace("users: [", "users: [{name: other, user: {exec: {command: aws}}}, ")
            .replace("clusters: [", "clusters: [{name: other, cluster: {certificate-authority: ca.crt}}, ");
        assert!(from_secret(&text, false).unwrap().auth_info.exec.is_none());
    }

    #[test]
    fn an_empty_string_is_an_absent_field_in_a_secret_and_in_a_file() {
        let text = kubeconfig(
            "tls-server-name: '', certificate-authority: '', certificate-authority-data: ''",
            "token: '', tokenFile: '', client-certificate: '', client-key-data: '', username: '', as: ''",
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        let local = Local { path: Some(file.path().into()), context: Some("x".into()) };
        for config in [from_secret(&text, false).unwrap(), local.load().unwrap()] {
            assert_eq!((config.tls_server_name, config.root_cert), (None, None));
            assert_eq!(serde_json::to_string(&config.auth_info).unwrap(), "{}");
        }
    }

    #[test]
    fn a_kubeconfig_saved_on_windows_is_read() {
        let saved = format!("\u{feff}{}", kubeconfig("", "token: t").replace('\n', "\r\n"));
        for bytes in [saved.clone().into_bytes(), saved.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            let config = from_secret(&text(&bytes).unwrap(), false).unwrap();
            assert_eq!(config.cluster_url, "https://127.0.0.1:1/");
        }
        assert_eq!(text(b"caf\xe9"), None);
    }
}

//! Why a kubeconfig or its credential cannot be used. No message quotes a credential.

use kube::config::KubeconfigError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum UnusableKubeconfig {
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
    /// A field is missing or wrong, so only an edit can help.
    #[error("{0}")]
    Invalid(String),
    /// A plugin or a token endpoint gave no credential. The next attempt may succeed.
    #[error("{0}")]
    NotIssued(String),
}

impl UnusableKubeconfig {
    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }
}

impl From<KubeconfigError> for UnusableKubeconfig {
    fn from(error: KubeconfigError) -> Self {
        // The parsers' own messages quote their input.
        match error {
            KubeconfigError::Parse(_) => Self::Malformed,
            KubeconfigError::ParseCertificates(_) => Self::invalid("its certificate authority is not in PEM"),
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// The innermost error of a chain. The outer ones only say which library passed it on.
pub(super) fn innermost(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

//! TLS settings for one server.

use std::{io, sync::Arc};

use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    CertificateError, ClientConfig, InconsistentKeys,
    client::Resumption,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tower::BoxError;

use super::{
    error::{UnusableKubeconfig, innermost},
    lifetime::Lifetime,
};

/// A certificate chain and its key, in PEM.
#[derive(Clone, PartialEq, Hash)]
pub struct ClientCertificate {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl ClientCertificate {
    pub fn lifetime(&self) -> Option<Lifetime> {
        Lifetime::of_certificate(&CertificateDer::from_pem_slice(&self.chain).ok()?)
    }

    fn load(&self, tls: &ClientConfig) -> Result<CertifiedKey, UnusableKubeconfig> {
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>().unwrap_or_default();
        if chain.is_empty() {
            return Err(UnusableKubeconfig::invalid("its client certificate is not in PEM"));
        }
        let Ok(key) = PrivateKeyDer::from_pem_slice(&self.key) else {
            return Err(UnusableKubeconfig::invalid("its client key is not an unencrypted key in PEM"));
        };
        let Ok(key) = tls.crypto_provider().key_provider.load_private_key(key) else {
            return Err(UnusableKubeconfig::invalid(
                "its client key is of an unsupported type, such as P-521; \
                 use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
            ));
        };
        let certified = CertifiedKey::new(chain, key);
        // rustls cannot parse an X.509 v1 certificate, which MicroK8s issues. It only has to send it,
        // so any other failure of this check is left for the server to judge.
        if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(UnusableKubeconfig::invalid(
                "its client key does not belong to its client certificate",
            ));
        }
        Ok(certified)
    }
}

pub fn client_config(
    config: &Config,
    certificate: Option<&ClientCertificate>,
) -> Result<ClientConfig, UnusableKubeconfig> {
    if config.root_cert.as_ref().is_some_and(Vec::is_empty) && !config.accept_invalid_certs {
        return Err(UnusableKubeconfig::invalid("its certificate authority holds no certificate in PEM"));
    }
    // kube sets up whom to trust. Given a user, it would also run the plugin again.
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config().map_err(|error| {
        UnusableKubeconfig::Invalid(format!(
            "its certificate authority cannot be used: {}",
            innermost(&error)
        ))
    })?;
    if let Some(certificate) = certificate {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate.load(&tls)?));
    }
    // Connections last, so a cache of sessions to resume would only cost memory.
    tls.resumption = Resumption::disabled();
    Ok(tls)
}

/// Puts an untrusted server into words. rustls calls it only `UnknownIssuer` or `CaUsedAsEndEntity`.
pub fn explain(error: BoxError) -> BoxError {
    let mut cause: &(dyn std::error::Error + 'static) = &*error;
    while let Some(inner) = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        cause = inner;
    }
    let Some(rustls::Error::InvalidCertificate(problem)) = cause.downcast_ref() else { return error };
    match problem {
        CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_) => {
            format!(
                "the server's certificate is not signed by a trusted certificate authority ({problem}); \
             give the authority that signed it, not the server's own certificate"
            )
            .into()
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use rcgen::{CertificateParams, KeyPair};
    use x509_cert::der::{Decode, Encode, asn1::AnyRef};

    use super::*;

    fn pem(label: &str, der: &[u8]) -> Vec<u8> {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der)).into()
    }

    /// An X.509 v1 certificate has no version and no extensions. Only a server would check the signature.
    fn as_version_1(certificate: &[u8]) -> Vec<u8> {
        let mut parts = Vec::<AnyRef<'_>>::from_der(certificate).unwrap();
        let signed_part = parts[0].decode_as::<Vec<AnyRef<'_>>>().unwrap()[1..7].to_vec().to_der().unwrap();
        parts[0] = AnyRef::from_der(&signed_part).unwrap();
        parts.to_der().unwrap()
    }

    #[test]
    fn a_client_certificate_is_accepted_or_its_fault_is_named() {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::default().self_signed(&key).unwrap();
        let mut config = Config::new("https://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(vec![certificate.der().to_vec()]);
        let (chain, key) = (certificate.pem().into_bytes(), key.serialize_pem().into_bytes());

        let old = ClientCertificate {
            chain: pem("CERTIFICATE", &as_version_1(certificate.der())),
            key: key.clone(),
        };
        assert!(client_config(&config, Some(&old)).unwrap().client_auth_cert_resolver.has_certs());
        assert!(old.lifetime().is_some());

        for (chain, key, expected) in [
            (b"text".to_vec(), key, "certificate is not in PEM"),
            (chain.clone(), pem("ENCRYPTED PRIVATE KEY", b"x"), "not an unencrypted key"),
            (chain.clone(), pem("EC PRIVATE KEY", b"x"), "unsupported type"),
            (chain, KeyPair::generate().unwrap().serialize_pem().into(), "does not belong"),
        ] {
            let error = client_config(&config, Some(&ClientCertificate { chain, key })).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}

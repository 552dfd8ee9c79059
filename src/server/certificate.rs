//! A serving certificate that follows its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

/// The kubelet swaps a symbolic link above the files, which a watch on them would miss; reading them does not.
const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum CertificateFileError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    // The parser's own message quotes the line, which may be part of a key.
    #[error("{} holds no {expected} in PEM form", path.display())]
    Parse { path: PathBuf, expected: &'static str },
    #[error("the key in {} cannot serve the certificate in {}: {source}", files.key.display(), files.chain.display())]
    Unusable { files: Files, source: rustls::Error },
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is the binary's one provider")]
pub(super) fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Clone, Debug)]
pub struct Files {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl Files {
    async fn load(&self) -> Result<CertifiedKey, CertificateFileError> {
        let chain = parse(&self.chain, "certificate", |text| {
            let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        });
        let (chain, key) =
            (chain.await?, parse(&self.key, "private key", PrivateKeyDer::from_pem_slice).await?);
        CertifiedKey::from_der(chain, key, &crypto())
            .map_err(|source| CertificateFileError::Unusable { files: self.clone(), source })
    }
}

async fn parse<T>(
    path: &Path,
    expected: &'static str,
    parser: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, CertificateFileError> {
    let text = tokio::fs::read(path)
        .await
        .map_err(|source| CertificateFileError::Read { path: path.into(), source })?;
    parser(&text).map_err(|_| CertificateFileError::Parse { path: path.into(), expected })
}

#[derive(Debug)]
pub struct Certificate {
    files: Files,
    current: RwLock<Arc<CertifiedKey>>,
}

impl Certificate {
    pub async fn load(files: Files) -> Result<Self, CertificateFileError> {
        let current = RwLock::new(Arc::new(files.load().await?));
        Ok(Self { files, current })
    }

    /// Takes up each new certificate. While the files are unusable, as between the writes of the two, the
    /// last good one stays.
    pub async fn reload_forever(self: Arc<Self>) {
        let mut last_failure = None;
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let failure = self.reload().await.err().map(|error| error.to_string());
            if let Some(error) = &failure
                && failure != last_failure
            {
                tracing::warn!(error, "keeping the previous certificate");
            }
            last_failure = failure;
        }
    }

    async fn reload(&self) -> Result<(), CertificateFileError> {
        let found = self.files.load().await?;
        if found.cert != self.current.read().cert {
            *self.current.write() = Arc::new(found);
            tracing::info!(file = %self.files.chain.display(), "loaded a new certificate");
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

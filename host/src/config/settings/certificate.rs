//! TLS certificates, and where a tenant's comes from.

use crate::config::parse::text_file;
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::sync::Arc;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;

const MAX_FILE_BYTES: u64 = 256 << 10;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc would add minutes to each cold build")]
pub fn cryptography() -> CryptoProvider {
    ring::default_provider()
}

#[derive(Clone)]
pub enum Tls {
    /// The tenant uses the server's certificate, if there is one.
    ServerDefault,
    /// The tenant names its own files. `None` if they cannot be used.
    Own(Option<Certificate>),
    Acme,
}

/// Certificates are not compared, so that a reload that renews one does not restart its tenant.
impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

#[derive(Clone)]
pub struct Certificate(pub Arc<CertifiedKey>);

impl Certificate {
    pub fn read(chain: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| read_pem(path).with_context(|| format!("cannot read {}", path.display()));
        Self::from_pem(&read(chain)?, &read(key)?)
    }

    pub fn from_pem(chain: &str, key: &str) -> Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!chain.is_empty(), "there is no certificate in PEM form");
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
        let key = key.context("there is no key in PEM form, or it has a passphrase")?;
        let certified = CertifiedKey::from_der(chain, key, &cryptography());
        Ok(Self(Arc::new(certified.context("the key must be that of the first certificate, and of a usual kind")?)))
    }
}

fn read_pem(path: &Path) -> Result<String> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file() && metadata.len() <= MAX_FILE_BYTES, "name a file of {MAX_FILE_BYTES} bytes or less");
    Ok(text_file::read(path).context("it must be in PEM form")?.replace('\u{feff}', ""))
}

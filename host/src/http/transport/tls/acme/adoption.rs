//! Puts to use the certificates that other replicas have ordered.

use super::leaf::Leaf;
use super::state::{Acme, hosts_of, save_copy};
use crate::config::Certificate;
use crate::http::transport::tls::store::CertificateStore;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

impl Acme {
    /// Starts to follow the shared certificates, unless it has already. Until then no Secret is read, so a server
    /// without ACME needs no right to them. The token is cancelled once all have been seen.
    pub fn follow_shared(self: &Arc<Self>, store: &Arc<CertificateStore>) -> Option<&CancellationToken> {
        let sharing = self.sharing.clone()?;
        Some(self.shared_are_listed.get_or_init(|| {
            let listed = CancellationToken::new();
            let (acme, store, token) = (self.clone(), store.clone(), listed.clone());
            tokio::spawn(async move { sharing.follow(token, |tenant, pem| acme.adopt(&store, tenant, pem)).await });
            listed
        }))
    }

    /// The copy of a tenant's shared certificate. It serves a site that starts later, or while the API server is away.
    pub(super) fn shared_file(&self, tenant: &str) -> Option<PathBuf> {
        self.sharing.as_ref().map(|_| self.folder.join("shared").join(format!("{tenant}.pem")))
    }

    /// Uses a shared certificate, if it covers a host of the tenant and the one in use is no newer.
    pub(super) fn adopt(&self, store: &CertificateStore, tenant: &str, pem: &str) {
        // The name comes from an annotation, and becomes that of a file.
        let (false, Ok(certificate)) = (tenant.contains('/'), Certificate::from_pem(pem, pem)) else { return };
        let slot = tokio::task::block_in_place(|| {
            if let Some(Err(error)) = self.shared_file(tenant).map(|file| save_copy(&file, pem)) {
                tracing::error!(tenant, event = "certificate_not_saved", "cannot copy a shared certificate: {error:#}");
            }
            store.slots.read().by_name(tenant).filter(|slot| slot.site.uses_acme).cloned()
        });
        let Some(slot) = slot else { return };
        let hosts = hosts_of(&slot.site);
        let Some(leaf) = Leaf::of(&certificate, &hosts).filter(|leaf| !leaf.hosts.is_empty()) else { return };
        {
            let mut in_use = slot.certificate.write();
            let is_as_good = |own: &Certificate| {
                own.0.cert == certificate.0.cert || Leaf::of(own, &hosts).is_some_and(|own| own.start > leaf.start)
            };
            if in_use.as_ref().is_some_and(is_as_good) {
                return;
            }
            *in_use = Some(certificate);
        }
        if leaf.hosts == hosts {
            self.failing.lock().remove(&slot.site.state_name);
        }
        let hosts = leaf.hosts.join(", ");
        tracing::info!(tenant, event = "certificate_adopted", "using another replica's certificate for {hosts}");
        self.notify_site(&slot.site);
    }
}

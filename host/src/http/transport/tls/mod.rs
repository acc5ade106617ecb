//! TLS: the protocol's settings, and which certificate each site gets.

mod acme;
mod store;

pub use acme::certificate_path;

use crate::cluster::Cluster;
use crate::config::{self, Certificate, Config, Tls, TlsVersion, cryptography};
use crate::http::host_table::HostTable;
use crate::network::Network;
use acme::Acme;
use anyhow::Result;
use std::sync::Arc;
use std::time::Duration;
use store::{CertificateSlot, CertificateStore, TlsSite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring::Ticketer;
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{ServerConfig, SupportedProtocolVersion};

/// How long a replica's start waits for the shared certificates. Without them it can still serve the other sites.
const SHARED_CERTIFICATES_TIMEOUT: Duration = Duration::from_secs(20);

/// Keeps the certificates in step with the tenants' settings.
pub struct CertificateManager {
    store: Arc<CertificateStore>,
    pub acme: Arc<Acme>,
}

/// The certificates for a new set of tenants, ready for [`CertificateManager::commit`].
pub struct PreparedCertificates(HostTable<CertificateSlot>);

impl CertificateManager {
    pub fn new(config: &Config, network: Arc<Network>, cluster: Option<Arc<Cluster>>) -> Self {
        let store = CertificateStore { slots: Default::default(), default: config.certificate.clone().into() };
        Self { store: Arc::new(store), acme: Arc::new(Acme::new(config, network, cluster)) }
    }

    pub fn acceptor(&self, min_version: TlsVersion) -> Result<TlsAcceptor> {
        let versions: &[&SupportedProtocolVersion] = match min_version {
            TlsVersion::V1_2 => &[&TLS13, &TLS12],
            TlsVersion::V1_3 => &[&TLS13],
        };
        let mut config = ServerConfig::builder_with_provider(cryptography().into())
            .with_protocol_versions(versions)?
            .with_no_client_auth()
            .with_cert_resolver(self.store.clone());
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        config.ticketer = Ticketer::new()?;
        Ok(Arc::new(config).into())
    }

    /// The task that obtains and renews ACME certificates.
    pub fn renewals(&self) -> impl Future<Output = ()> + use<> {
        acme::renew_forever(self.acme.clone(), self.store.clone())
    }

    /// Fetches the certificates that other replicas have ordered, so that a new replica fails no handshake.
    pub async fn fetch_shared(&self, tenants: &[config::Tenant]) {
        if tenants.iter().any(|tenant| tenant.tls == Tls::Acme)
            && let Some(listed) = self.acme.follow_shared(&self.store)
        {
            let _ = tokio::time::timeout(SHARED_CERTIFICATES_TIMEOUT, listed.cancelled()).await;
        }
    }

    pub fn set_default(&self, certificate: Certificate) {
        *self.store.default.write() = Some(certificate);
    }

    /// Does the slow half of a reload, which reads files, so that certificates and sites can then be switched together.
    pub fn prepare<'a>(&self, tenants: impl Iterator<Item = &'a config::Tenant>) -> PreparedCertificates {
        let mut slots = HostTable::default();
        for tenant in tenants {
            slots.insert(self.slot_for(tenant));
        }
        PreparedCertificates(slots)
    }

    pub fn commit(&self, PreparedCertificates(slots): PreparedCertificates) {
        // The old table is freed after the lock is released, so that handshakes do not wait for that.
        let _old = std::mem::replace(&mut *self.store.slots.write(), slots);
        self.acme.notify_reload();
    }

    /// Applies the settings of one tenant, and leaves the others alone.
    pub fn update(&self, tenant: &config::Tenant) {
        let slot = self.slot_for(tenant);
        let old = self.store.slots.write().insert(slot.clone());
        for slot in old.into_iter().chain([slot]) {
            self.acme.notify_site(&slot.site);
        }
    }

    pub fn remove(&self, name: &str) {
        if let Some(old) = self.store.slots.write().remove(name) {
            self.acme.notify_site(&old.site);
        }
    }

    fn slot_for(&self, tenant: &config::Tenant) -> Arc<CertificateSlot> {
        let site = TlsSite::new(tenant);
        let previous = self.store.slot(&site.name, &site.state_name);
        let certificate = match &tenant.tls {
            Tls::ServerDefault => None,
            Tls::Own(Some(certificate)) => Some(certificate.clone()),
            // The new files are unusable, so the old certificate stays in use.
            Tls::Own(None) => previous.as_ref().and_then(|slot| slot.certificate.read().clone()),
            Tls::Acme => self.acme.best_certificate(&site, previous.as_deref()),
        };
        // An unchanged site keeps its slot, so that a renewal which finishes during the reload is not lost.
        match previous.filter(|slot| slot.site == site) {
            Some(slot) => {
                *slot.certificate.write() = certificate;
                slot
            }
            None => Arc::new(CertificateSlot { site, certificate: certificate.into() }),
        }
    }
}

//! The certificates in use, by host name. Handshakes read them; reloads and ACME renewals replace them.

use crate::config::{self, Certificate, HostPattern, Tls};
use crate::http::host_table::{HostTable, VirtualHost};
use parking_lot::RwLock;
use std::fmt;
use std::sync::Arc;
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;

/// The settings of a tenant that matter to TLS.
#[derive(PartialEq)]
pub struct TlsSite {
    pub name: String,
    /// Distinguishes two sites that have had the same name, which must not share a certificate.
    pub state_name: String,
    pub hosts: Vec<HostPattern>,
    pub uses_acme: bool,
    pub is_served: bool,
}

impl TlsSite {
    pub fn new(tenant: &config::Tenant) -> Self {
        Self {
            name: tenant.name.clone(),
            state_name: tenant.state_name().to_owned(),
            hosts: tenant.hosts.clone(),
            uses_acme: tenant.tls == Tls::Acme,
            is_served: tenant.is_served(),
        }
    }
}

/// Every site has a slot, even without a certificate of its own, so that another site's wildcard cannot match its
/// hosts.
pub struct CertificateSlot {
    pub site: TlsSite,
    pub certificate: RwLock<Option<Certificate>>,
}

impl VirtualHost for CertificateSlot {
    fn name(&self) -> &str {
        &self.site.name
    }

    fn hosts(&self) -> &[HostPattern] {
        &self.site.hosts
    }
}

pub struct CertificateStore {
    pub slots: RwLock<HostTable<CertificateSlot>>,
    /// Used for the hosts that have no certificate of their own.
    pub default: RwLock<Option<Certificate>>,
}

impl CertificateStore {
    /// Returns None if the name has passed to a site with another `state_name`.
    pub fn slot(&self, name: &str, state_name: &str) -> Option<Arc<CertificateSlot>> {
        self.slots.read().by_name(name).filter(|slot| slot.site.state_name == state_name).cloned()
    }
}

impl ResolvesServerCert for CertificateStore {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name().unwrap_or_default();
        let own = self.slots.read().by_host(host).and_then(|slot| slot.certificate.read().clone());
        Some(own.or_else(|| self.default.read().clone())?.0)
    }
}

impl fmt::Debug for CertificateStore {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("CertificateStore")
    }
}

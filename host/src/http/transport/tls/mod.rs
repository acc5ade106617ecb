//! TLS: which versions, and whose certificate.

mod acme;

pub use acme::Acme;

use crate::config::{TlsVersion, cryptography};
use crate::server::Server;
use anyhow::Result;
use std::fmt;
use std::sync::Arc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring::Ticketer;
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{ServerConfig, SupportedProtocolVersion};

pub fn acceptor(server: &Arc<Server>) -> Result<TlsAcceptor> {
    let versions: &[&SupportedProtocolVersion] = match server.config.tls_min_version {
        TlsVersion::V1_2 => &[&TLS13, &TLS12],
        TlsVersion::V1_3 => &[&TLS13],
    };
    let mut config = ServerConfig::builder_with_provider(cryptography().into())
        .with_protocol_versions(versions)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(ByServerName(server.clone())));
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    config.ticketer = Ticketer::new()?;
    Ok(Arc::new(config).into())
}

struct ByServerName(Arc<Server>);

impl ResolvesServerCert for ByServerName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let sites = self.0.sites();
        let own =
            sites.for_host(hello.server_name().unwrap_or_default()).and_then(|site| site.certificate.read().clone());
        Some(own.or_else(|| self.0.certificate.read().clone())?.0)
    }
}

impl fmt::Debug for ByServerName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("ByServerName")
    }
}

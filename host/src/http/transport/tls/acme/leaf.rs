//! The fields of a leaf certificate that renewal depends on.

use crate::config::Certificate;
use instant_acme::CertificateIdentifier;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::ParsedCertificate;
use x509_parser::extensions::ParsedExtension;

#[derive(Clone, PartialEq)]
pub struct Leaf {
    /// The tenant's hosts that the certificate is valid for.
    pub hosts: Vec<String>,
    pub start: SystemTime,
    pub end: SystemTime,
    /// Identifies the certificate in requests for renewal information (RFC 9773).
    pub identifier: Option<CertificateIdentifier<'static>>,
}

impl Leaf {
    pub fn of(certificate: &Certificate, hosts: &[String]) -> Option<Self> {
        let own = certificate.0.end_entity_cert().ok()?;
        let parsed = ParsedCertificate::try_from(own).ok()?;
        let covers = |host: &&String| {
            ServerName::try_from(host.as_str()).is_ok_and(|name| verify_server_name(&parsed, &name).is_ok())
        };
        let (_, fields) = x509_parser::parse_x509_certificate(own).ok()?;
        let time = |seconds: i64| UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?));
        let issuers_key = fields.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(issuer) => Some(issuer.key_identifier.as_ref()?.0),
            _ => None,
        });
        Some(Self {
            hosts: hosts.iter().filter(covers).cloned().collect(),
            start: time(fields.validity().not_before.timestamp())?,
            end: time(fields.validity().not_after.timestamp())?,
            identifier: issuers_key
                .map(|key| CertificateIdentifier::new(key.into(), fields.raw_serial().into()).into_owned()),
        })
    }

    /// When the certificate is renewed, unless the CA suggests another time.
    pub fn default_renewal(&self) -> SystemTime {
        self.end - self.lifetime() / 3
    }

    /// From this time on, the certificate is renewed even if that means dropping a host that fails validation.
    pub fn last_chance(&self) -> SystemTime {
        self.end - self.lifetime() / 6
    }

    fn lifetime(&self) -> Duration {
        self.end.duration_since(self.start).unwrap_or_default()
    }
}

//! Obtains and renews the certificates of the tenants that have `tls = "acme"`, one at a time, by HTTP-01.

use crate::capability::sockets::Network;
use crate::config::{Certificate, Config, Tls};
use crate::http::Server;
use crate::http::dial::Dialler;
use crate::http::site::Site;
use anyhow::{Context, Result, bail};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::HashMap;
use std::fs;
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::ParsedCertificate;

const PROOFS: &str = "/.well-known/acme-challenge/";
const ACCOUNT: &str = "account.json";

const ORDER_TIME: Duration = Duration::from_secs(120);

/// After a failure the next try waits this long, doubling up to the longest. Let's Encrypt allows five an hour.
const FIRST_BACK_OFF: Duration = Duration::from_secs(120);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(6 * 3600);

/// The clock can jump, so it is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

pub struct Acme {
    directory: String,
    contact: Option<String>,
    /// One for each authority, so that a trial's certificates are not taken for real ones.
    folder: PathBuf,
    network: Arc<Network>,
    /// By token, for the order under way: the tenant, and the answer.
    proofs: Mutex<HashMap<String, (String, String)>>,
    changed: Notify,
}

/// For a tenant's name and hosts: how long the last back-off was, and when it ends.
type Failures = HashMap<(String, Vec<String>), (Duration, SystemTime)>;

impl Server {
    pub(in crate::http) async fn keep_certificates(self: Arc<Self>) {
        let mut failures = Failures::new();
        loop {
            let sites = self.sites();
            let wanted = sites.all().filter(|site| site.config().tls == Tls::Acme && site.config().is_served());
            let with_time = |site: &Arc<Site>| {
                let key = (site.config().name.clone(), hosts(site));
                let due = site.certificate.read().as_ref().and_then(|certificate| renewal_time(certificate, &key.1));
                (due.max(failures.get(&key).map(|(_, until)| *until)).unwrap_or(UNIX_EPOCH), key)
            };
            let next = wanted.map(with_time).min();
            drop(sites);
            let wait = next.as_ref().map(|(due, _)| due.duration_since(SystemTime::now()).unwrap_or_default());
            let Some((_, key)) = next.filter(|_| wait == Some(Duration::ZERO)) else {
                let _ = timeout(wait.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP), self.acme.changed.notified()).await;
                continue;
            };
            let pause = failures.remove(&key).map_or(FIRST_BACK_OFF, |(pause, _)| (pause * 2).min(LONGEST_BACK_OFF));
            if let Err(fault) = self.renew(&key.0, &key.1).await {
                let event = "certificate_failed";
                tracing::error!(tenant = key.0, event, retry_in = ?pause, "cannot obtain a certificate: {fault:#}");
                failures.insert(key, (pause, SystemTime::now() + pause));
            }
        }
    }

    async fn renew(&self, tenant: &str, hosts: &[String]) -> Result<()> {
        let obtained = timeout(ORDER_TIME, self.acme.obtain(tenant, hosts)).await;
        self.acme.proofs.lock().clear();
        let pem = obtained.context("the authority took too long")??;
        let certificate = Certificate::from_pem(&pem, &pem)?;
        let is_of_use = renewal_time(&certificate, hosts).is_some_and(|time| time > SystemTime::now());
        anyhow::ensure!(is_of_use, "the new one lacks a host or is due already: check this machine's clock");
        let stored = self.acme.store(&format!("{tenant}.pem"), pem.as_bytes());
        if let Some(site) = self.sites().named(tenant).filter(|site| site.config().tls == Tls::Acme) {
            *site.certificate.write() = Some(certificate);
        }
        tracing::info!(tenant, event = "certificate_obtained", "obtained a certificate for {}", hosts.join(", "));
        stored
    }
}

fn hosts(site: &Site) -> Vec<String> {
    site.config().hosts.iter().map(|host| host.to_string().replace(['[', ']'], "")).collect()
}

/// When two thirds of its life are over. None if it is not for all of `hosts`.
fn renewal_time(certificate: &Certificate, hosts: &[String]) -> Option<SystemTime> {
    let own = certificate.0.end_entity_cert().ok()?;
    let parsed = ParsedCertificate::try_from(own).ok()?;
    let has = |host: &String| {
        ServerName::try_from(host.as_str()).is_ok_and(|name| verify_server_name(&parsed, &name).is_ok())
    };
    let (_, fields) = x509_parser::parse_x509_certificate(own).ok().filter(|_| hosts.iter().all(has))?;
    let (start, end) = (fields.validity().not_before.timestamp(), fields.validity().not_after.timestamp());
    Some(UNIX_EPOCH + Duration::from_secs((end - (end - start) / 3).try_into().ok()?))
}

impl Acme {
    pub fn new(config: &Config, network: Arc<Network>) -> Self {
        let directory = config.server.acme_directory.to_string();
        let name = utf8_percent_encode(
            directory.trim_start_matches("https://"),
            const { &NON_ALPHANUMERIC.remove(b'.').remove(b'-') },
        );
        Self {
            folder: config.state.join("acme").join(name.to_string()),
            contact: config.server.acme_email.as_ref().map(|address| format!("mailto:{address}")),
            directory,
            network,
            proofs: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn look_again(&self) {
        self.changed.notify_one();
    }

    pub fn stored(&self, tenant: &str) -> Option<Certificate> {
        let file = self.folder.join(format!("{tenant}.pem"));
        Certificate::read(&file, &file).ok()
    }

    /// What the authority is to find at this path.
    pub fn proof(&self, path: &str, site: &Site) -> Option<String> {
        let token = path.strip_prefix(PROOFS)?;
        self.proofs
            .lock()
            .get(token)
            .filter(|(tenant, _)| *tenant == site.config().name)
            .map(|(_, proof)| proof.clone())
    }

    /// Only the server's user can read the file, and a crash leaves the old one or the new.
    fn store(&self, name: &str, contents: &[u8]) -> Result<()> {
        let write = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(contents)?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(self.folder.join(name)).map(drop)?)
        };
        tokio::task::block_in_place(write).with_context(|| format!("cannot keep {name} in {}", self.folder.display()))
    }

    async fn account(&self) -> Result<Account> {
        let builder = Account::builder_with_http(Box::new(Dialler::secure(self.network.clone(), "http/1.1")?));
        let file = self.folder.join(ACCOUNT);
        match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let contact = Vec::from_iter(self.contact.as_deref());
                let wanted =
                    NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
                let (account, credentials) = builder.create(&wanted, self.directory.clone(), None).await?;
                self.store(ACCOUNT, &serde_json::to_vec(&credentials)?).map(|()| account)
            }
            read => {
                let credentials = read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
                let credentials = credentials.with_context(|| format!("cannot read {}", file.display()))?;
                Ok(builder.from_credentials(credentials).await?)
            }
        }
    }

    /// Gives the key and the chain.
    async fn obtain(&self, tenant: &str, hosts: &[String]) -> Result<String> {
        let identifier =
            |host: &String| host.parse::<IpAddr>().map_or_else(|_| Identifier::Dns(host.clone()), Identifier::Ip);
        let identifiers: Vec<_> = hosts.iter().map(identifier).collect();
        let mut order = self.account().await?.new_order(&NewOrder::new(&identifiers)).await?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let mut challenge = authorization.challenge(ChallengeType::Http01).context("HTTP-01 is not offered")?;
                let proof = challenge.key_authorization().as_str().to_owned();
                self.proofs.lock().insert(challenge.token.clone(), (tenant.to_owned(), proof));
                challenge.set_ready().await?;
            }
        }
        let patience = RetryPolicy::new().timeout(ORDER_TIME);
        let status = order.poll_ready(&patience).await;
        if !matches!(status, Ok(OrderStatus::Ready)) {
            explain(&mut order).await?;
            bail!("the order is {:?}", status?);
        }
        Ok(order.finalize().await? + &order.poll_certificate(&patience).await?)
    }
}

/// Fails with what the authority has against a host.
async fn explain(order: &mut Order) -> Result<()> {
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        let state = authorization.refresh().await?;
        if let Some(problem) = state.challenges.iter().find_map(|challenge| challenge.error.as_ref()) {
            bail!("{} must lead to `listen_addr` on port 80: {problem}", state.identifier());
        }
    }
    Ok(())
}

//! The ACME state that the renewal task shares with requests, reloads and metrics, and its files in the state folder.

use super::leaf::Leaf;
use super::sharing::Sharing;
use crate::cluster::Cluster;
use crate::config::{self, Certificate, Config, Tls};
use crate::http::transport::tls::store::{CertificateSlot, TlsSite};
use crate::network::Network;
use crate::telemetry::Scrape;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use tempfile::NamedTempFile;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

const CHALLENGE_PREFIX: &str = "/.well-known/acme-challenge/";

/// The mode of the folders that hold keys.
const PRIVATE: u32 = 0o700;

pub struct Acme {
    pub(super) directory: String,
    pub(super) contact: Option<String>,
    /// Each certificate authority (CA) has its own folder, so that a staging certificate is never taken for a real one.
    pub(super) folder: PathBuf,
    pub(super) network: Arc<Network>,
    /// The challenges of the order in progress, by token.
    pub(super) challenges: Mutex<HashMap<String, Challenge>>,
    /// The tenants whose last order has failed for some host, by state name.
    pub(super) failing: Mutex<BTreeMap<String, FailingHosts>>,
    pub(super) sites_changed: Notify,
    /// The names of the sites that have changed, by state name, or `None` if any may have.
    pub(super) changed: Mutex<Option<BTreeMap<String, String>>>,
    pub(super) should_retry_failures: AtomicBool,
    /// `None` unless this server is one of several replicas.
    pub(super) sharing: Option<Arc<Sharing>>,
    pub(super) shared_are_listed: OnceLock<CancellationToken>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Challenge {
    pub tenant: String,
    pub key_authorization: String,
}

pub(super) struct FailingHosts {
    pub tenant: String,
    pub hosts: Vec<String>,
}

/// A site's hosts as a certificate names them, with no brackets around an IPv6 address.
pub(super) fn hosts_of(site: &TlsSite) -> Vec<String> {
    site.hosts.iter().map(|host| host.to_string().replace(['[', ']'], "")).collect()
}

pub(super) fn certificate_file(state_name: &str) -> String {
    format!("{state_name}.pem")
}

fn authority_folder(config: &Config) -> PathBuf {
    let directory = config.server.acme_directory.to_string();
    let plain = const { &NON_ALPHANUMERIC.remove(b'.').remove(b'-') };
    config.state.join("acme").join(utf8_percent_encode(directory.trim_start_matches("https://"), plain).to_string())
}

/// Where a site's certificate and key from the server's authority are kept.
pub fn certificate_path(config: &Config, state_name: &str) -> PathBuf {
    authority_folder(config).join(certificate_file(state_name))
}

impl Acme {
    pub fn new(config: &Config, network: Arc<Network>, cluster: Option<Arc<Cluster>>) -> Self {
        let directory = config.server.acme_directory.to_string();
        let folder = authority_folder(config);
        // The folders may have been restored with a wider mode. If they are missing, `save` creates them.
        for folder in folder.ancestors().take(2) {
            let _ = fs::set_permissions(folder, Permissions::from_mode(PRIVATE));
        }
        Self {
            folder,
            contact: config.server.acme_email.as_ref().map(|address| format!("mailto:{address}")),
            sharing: cluster.map(|cluster| Arc::new(Sharing::new(cluster, &directory))),
            shared_are_listed: OnceLock::new(),
            directory,
            network,
            challenges: Mutex::default(),
            failing: Mutex::default(),
            sites_changed: Notify::new(),
            changed: Mutex::default(),
            should_retry_failures: AtomicBool::new(false),
        }
    }

    /// Wakes the renewal task, and has it look at all sites.
    pub fn notify_change(&self) {
        *self.changed.lock() = None;
        self.sites_changed.notify_one();
    }

    /// Wakes the renewal task for one site that has come, changed or gone.
    pub fn notify_site(&self, site: &TlsSite) {
        if let Some(changed) = self.changed.lock().as_mut().filter(|_| site.uses_acme) {
            changed.insert(site.state_name.clone(), site.name.clone());
            self.sites_changed.notify_one();
        }
    }

    /// Wakes the renewal task, and has it retry failed orders at once, since the operator may have fixed their cause.
    pub fn notify_reload(&self) {
        self.should_retry_failures.store(true, Relaxed);
        self.notify_change();
    }

    /// Chooses between the certificates on disk and the one in use: the newest, among those that cover a host of the
    /// site.
    pub fn best_certificate(&self, site: &TlsSite, previous: Option<&CertificateSlot>) -> Option<Certificate> {
        let file = self.folder.join(certificate_file(&site.state_name));
        let in_use = previous.and_then(|slot| slot.certificate.read().clone());
        // A certificate that the operator supplied ranks lower: it only bridges the time until the CA has issued one.
        let is_from_ca = previous.is_some_and(|slot| slot.site.uses_acme);
        let hosts = hosts_of(site);
        let ranked = |(certificate, is_from_ca): (Option<Certificate>, bool)| {
            let leaf = Leaf::of(certificate.as_ref()?, &hosts).filter(|leaf| !leaf.hosts.is_empty())?;
            Some(((is_from_ca, leaf.start), certificate?))
        };
        let shared = self.shared_file(&site.name).and_then(|file| Certificate::read(&file, &file).ok());
        let candidates = [(Certificate::read(&file, &file).ok(), true), (shared, true), (in_use, is_from_ca)];
        candidates.into_iter().filter_map(ranked).max_by_key(|(rank, _)| *rank).map(|(_, certificate)| certificate)
    }

    /// Returns the body of the response, if `path` is a pending HTTP-01 challenge for this tenant.
    pub async fn challenge_response(&self, path: &str, tenant: &config::Tenant) -> Option<String> {
        let token = path.strip_prefix(CHALLENGE_PREFIX)?;
        let own = self.challenges.lock().get(token).cloned();
        let challenge = match own {
            Some(challenge) => challenge,
            // It is boxed, so that it does not enlarge the future of every request.
            None => Box::pin(self.sharing.as_ref().filter(|_| tenant.tls == Tls::Acme)?.challenge(token)).await?,
        };
        (challenge.tenant == tenant.name).then_some(challenge.key_authorization)
    }

    /// Lets the other replicas answer the present challenges, since the CA may ask any of them.
    pub(super) async fn publish_challenges(&self) -> Result<()> {
        let Some(sharing) = &self.sharing else { return Ok(()) };
        let challenges = self.challenges.lock().clone();
        sharing.publish_challenges(&challenges).await
    }

    /// Reports the failing hosts of the tenant `only`, or else of all tenants, including idle ones.
    pub fn report(&self, scrape: &mut Scrape, only: Option<&str>) {
        let failing = self.failing.lock();
        for FailingHosts { tenant, hosts } in failing.values().filter(|it| only.is_none_or(|only| only == it.tenant)) {
            tenant.clone_into(&mut scrape.tenant);
            for host in hosts {
                let help = "1 for each host that the last order got no certificate for.";
                scrape.gauge("kraal_certificate_failing", help, &[("host", host)], 1.0);
            }
        }
    }

    /// Writes a file atomically, so that a crash leaves the old or the new one. Only the server's user can read it.
    pub(super) fn save(&self, name: &str, contents: &[u8]) -> Result<()> {
        let write = || {
            let file = temporary_file(&self.folder, contents)?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(self.folder.join(name)).map(drop)?)
        };
        tokio::task::block_in_place(write).with_context(|| format!("cannot keep {name} in {}", self.folder.display()))
    }
}

/// Like [`Acme::save`], for a copy that can be fetched again. Thousands may arrive at once, so it is not synced.
pub(super) fn save_copy(path: &Path, contents: &str) -> Result<()> {
    if fs::read_to_string(path).ok().as_deref() != Some(contents) {
        temporary_file(path.parent().unwrap_or(path), contents.as_bytes())?.persist(path)?;
    }
    Ok(())
}

fn temporary_file(folder: &Path, contents: &[u8]) -> Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    Ok(file)
}

//! Obtains, keeps and renews the certificates of the tenants that have `tls = "acme"`.

mod client;
mod leaf;
mod order;
mod plan;
mod renewal;

use crate::config::{self, Certificate, Config, Tls};
use crate::http::site::Site;
use crate::network::Network;
use crate::telemetry::Scrape;
use anyhow::{Context, Result};
use leaf::Leaf;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::Notify;

const PROOFS: &str = "/.well-known/acme-challenge/";

/// The mode of the folders that hold keys.
const PRIVATE: u32 = 0o700;

pub struct Acme {
    directory: String,
    contact: Option<String>,
    /// One for each authority, so that a trial's certificates are not taken for real ones.
    folder: PathBuf,
    network: Arc<Network>,
    /// By token, for the order under way: the tenant, and the answer.
    proofs: Mutex<HashMap<String, (String, String)>>,
    /// By the name of a tenant's state: the tenant, and the hosts that its last order did not get a certificate for.
    failing: Mutex<BTreeMap<String, (String, Vec<String>)>>,
    changed: Notify,
    is_reloaded: AtomicBool,
}

fn hosts_of(tenant: &config::Tenant) -> Vec<String> {
    tenant.hosts.iter().map(|host| host.to_string().replace(['[', ']'], "")).collect()
}

fn certificate_file(state_name: &str) -> String {
    format!("{state_name}.pem")
}

impl Acme {
    pub fn new(config: &Config, network: Arc<Network>) -> Self {
        let directory = config.server.acme_directory.to_string();
        let name = utf8_percent_encode(
            directory.trim_start_matches("https://"),
            const { &NON_ALPHANUMERIC.remove(b'.').remove(b'-') },
        );
        let folder = config.state.join("acme").join(name.to_string());
        // They may be missing, or have been made or restored with a wider mode.
        for folder in folder.ancestors().take(2) {
            let _ = fs::set_permissions(folder, Permissions::from_mode(PRIVATE));
        }
        Self {
            folder,
            contact: config.server.acme_email.as_ref().map(|address| format!("mailto:{address}")),
            directory,
            network,
            proofs: Mutex::default(),
            failing: Mutex::default(),
            changed: Notify::new(),
            is_reloaded: AtomicBool::new(false),
        }
    }

    /// Call it when the sites have changed.
    pub fn look_again(&self) {
        self.changed.notify_one();
    }

    /// Has the next look try again what has failed, since the operator may have mended it.
    pub fn retry_failures(&self) {
        self.is_reloaded.store(true, Relaxed);
    }

    /// The stored certificate or that of the site's `predecessor`, whichever has a host of the tenant's and is newer.
    pub fn best_certificate(&self, tenant: &config::Tenant, predecessor: Option<&Site>) -> Option<Certificate> {
        let file = self.folder.join(certificate_file(tenant.state_name()));
        let in_use = predecessor.and_then(|site| site.certificate.read().clone());
        // An operator's own certificate only bridges the time until there is one from the authority.
        let is_from_authority = predecessor.is_some_and(|site| site.config().tls == Tls::Acme);
        let hosts = hosts_of(tenant);
        let ranked = |(certificate, is_from_authority): (Option<Certificate>, bool)| {
            let leaf = Leaf::of(certificate.as_ref()?, &hosts).filter(|leaf| !leaf.hosts.is_empty())?;
            Some(((is_from_authority, leaf.start), certificate?))
        };
        let candidates = [(Certificate::read(&file, &file).ok(), true), (in_use, is_from_authority)];
        candidates.into_iter().filter_map(ranked).max_by_key(|(rank, _)| *rank).map(|(_, certificate)| certificate)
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

    /// Reports idle tenants too, unless `only` names one tenant.
    pub fn report(&self, scrape: &mut Scrape, only: Option<&str>) {
        for (tenant, hosts) in self.failing.lock().values().filter(|(name, _)| only.is_none_or(|only| only == name)) {
            tenant.clone_into(&mut scrape.tenant);
            for host in hosts {
                let help = "1 for each host that the last order got no certificate for.";
                scrape.gauge("kraal_certificate_failing", help, &[("host", host)], 1.0);
            }
        }
    }

    /// Only the server's user can read the file, and a crash leaves the old one or the new.
    fn store(&self, name: &str, contents: &[u8]) -> Result<()> {
        let write = || {
            DirBuilder::new().recursive(true).mode(PRIVATE).create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(contents)?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(self.folder.join(name)).map(drop)?)
        };
        tokio::task::block_in_place(write).with_context(|| format!("cannot keep {name} in {}", self.folder.display()))
    }
}

//! What a site reads from its folders ahead of any one request: where its root and its entry are, and its deny rules.

use super::access::deny_rules::Denials;
use super::access::private_files::PrivateFiles;
use super::disk::{Epoch, View};
use super::routing::Router;
use crate::config;
use crate::filesystem::Namespace;
use anyhow::Result;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long a layout is used. No change that another process makes to a site stays unseen for longer.
const LIFETIME: Duration = Duration::from_secs(1);

pub struct Layout {
    pub router: Router,
    pub denials: Denials,
    pub private: PrivateFiles,
    /// The folders that it was read from. It must not keep them open.
    files: Weak<Namespace>,
    began: Instant,
    /// The count of the tenant's changes at which the deny rules were last known to be those on disk.
    confirmed: AtomicU64,
}

/// Says what keeps a tenant's folders from being served, and changes nothing.
pub fn check_site(tenant: &config::Tenant) -> Result<()> {
    Layout::inspect(tenant).map(drop)
}

impl Layout {
    /// `changes` is the count of the tenant's changes, from before the call.
    pub fn read(tenant: &config::Tenant, files: &Arc<Namespace>, changes: u64, earlier: Option<&Self>) -> Result<Self> {
        let began = Instant::now();
        let router = Router::new(tenant, files)?;
        let denials = Denials::new(tenant, &router, files, earlier.map(|layout| &layout.denials))?;
        let private = PrivateFiles::new(tenant, files);
        Ok(Self { router, denials, private, files: Arc::downgrade(files), began, confirmed: changes.into() })
    }

    /// Reads one without making any of the tenant's folders. It serves no request.
    pub fn inspect(tenant: &config::Tenant) -> Result<Self> {
        Self::read(tenant, &Namespace::for_reading(&tenant.files)?.into(), 0, None)
    }

    /// The tenant's folders, if the layout still describes them.
    pub fn files_if_current(&self, changes: u64, may_wait: bool) -> Option<Arc<Namespace>> {
        let files = self.files.upgrade().filter(|_| self.began.elapsed() < LIFETIME)?;
        if self.confirmed.load(Relaxed) < changes {
            let is_unchanged = self.denials.is_unchanged(&self.view(&files, changes, may_wait));
            is_unchanged.ok().filter(|is_unchanged| *is_unchanged)?;
            self.confirmed.fetch_max(changes, Relaxed);
        }
        Some(files)
    }

    pub fn view<'a>(&'a self, files: &'a Namespace, changes: u64, may_wait: bool) -> View<'a> {
        View { files, root: self.router.root(), epoch: Epoch { began: self.began, changes }, may_wait }
    }
}

/// A tenant's open folders, and what was read from them.
pub struct Folders {
    pub layout: Arc<Layout>,
    pub files: Arc<Namespace>,
}

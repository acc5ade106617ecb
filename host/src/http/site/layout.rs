//! What a site reads from its folders ahead of any one request: where its root and its entry are, and its deny rules.

use super::access::deny_rules::DenyRules;
use super::access::private_files::PrivateFiles;
use super::disk::{Epoch, View};
use super::routing::Router;
use crate::config;
use crate::filesystem::Namespace;
use anyhow::Result;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub struct Layout {
    pub router: Router,
    pub deny_rules: DenyRules,
    pub private: PrivateFiles,
    /// The folders that it was read from. The reference is weak, so that a layout does not keep them open.
    files: Weak<Namespace>,
    began: Instant,
    /// The tenant's count of changes when the deny rules were last found to match the disk.
    confirmed: AtomicU64,
}

/// Fails with the reason if a tenant's folders cannot be served. It changes nothing on disk.
pub fn check_site(tenant: &config::Tenant) -> Result<()> {
    Layout::inspect(tenant).map(drop)
}

impl Layout {
    /// `changes` is the tenant's count of changes to its files, read before this call.
    pub fn read(tenant: &config::Tenant, files: &Arc<Namespace>, changes: u64, earlier: Option<&Self>) -> Result<Self> {
        let began = Instant::now();
        let router = Router::new(tenant, files)?;
        let deny_rules = DenyRules::new(tenant, &router, files, earlier.map(|layout| &layout.deny_rules))?;
        let private = PrivateFiles::new(tenant, files);
        Ok(Self { router, deny_rules, private, files: Arc::downgrade(files), began, confirmed: changes.into() })
    }

    /// Reads a layout without creating any of the tenant's folders. The result cannot serve requests.
    pub fn inspect(tenant: &config::Tenant) -> Result<Self> {
        Self::read(tenant, &Namespace::for_reading(&tenant.files)?.into(), 0, None)
    }

    /// The tenant's folders, if the layout still describes them.
    pub fn files_if_current(&self, changes: u64, may_block: bool) -> Option<Arc<Namespace>> {
        let files = self.files.upgrade().filter(|_| self.began.elapsed() < Epoch::LIFETIME)?;
        if self.confirmed.load(Relaxed) < changes {
            let is_unchanged = self.deny_rules.is_unchanged(&self.view(&files, changes, may_block));
            is_unchanged.ok().filter(|is_unchanged| *is_unchanged)?;
            self.confirmed.fetch_max(changes, Relaxed);
        }
        Some(files)
    }

    pub fn view<'a>(&'a self, files: &'a Namespace, changes: u64, may_block: bool) -> View<'a> {
        View { files, root: self.router.root(), epoch: Epoch { began: self.began, changes }, may_block }
    }
}

/// A tenant's open folders, and what was read from them.
pub struct Folders {
    pub layout: Arc<Layout>,
    pub files: Arc<Namespace>,
}

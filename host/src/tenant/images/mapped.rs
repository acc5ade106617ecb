//! A tenant's image while it is mapped into memory, and the check that it still matches the tenant's files.

use super::format::Header;
use super::private_copy::PrivateCopy;
use crate::context::TenantContext;
use crate::limits::quota::Permit;
use crate::runtime::{Failure, Image};
use crate::shared_state::Pinned;
use crate::sources::{Freshness, Sources};
use crate::tenant::generation::Generation;
use anyhow::Result;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a check of an image's sources is trusted. This is the default of `opcache.revalidate_freq`.
const REVALIDATE_AFTER: Duration = Duration::from_secs(2);

pub struct MappedImage {
    pub image: Arc<Image>,
    pub(super) sources: Sources,
    /// How many images the tenant had built, including this one. One that an earlier generation stored has zero.
    pub(super) version: u64,
    copy: Arc<PrivateCopy>,
    built_at: i64,
    last_check: Mutex<LastCheck>,
    /// Held during a check, so that the instances that need one at the same time share it.
    checking: tokio::sync::Mutex<()>,
    _descriptor: Permit,
    _sources_memory: Permit,
}

enum LastCheck {
    Never,
    Usable {
        at: Instant,
        /// How many times the tenant's instances had invalidated a script by then.
        invalidations: u64,
        is_behind: bool,
    },
    /// A stale image never becomes usable again.
    Stale,
}

impl MappedImage {
    pub(super) fn new(
        generation: &Generation,
        copy: Arc<PrivateCopy>,
        header: Header,
        version: u64,
        pinned: Option<Pinned>,
    ) -> Result<Arc<Self>> {
        let quotas = &generation.context.quotas;
        let descriptor = quotas.descriptors.take(1).map_err(Failure::NoRoom)?;
        let sources_memory = quotas.memory.take(header.sources.bytes()).map_err(Failure::NoRoom)?;
        let mut image = generation.runtime.wasm.image_in(copy.file.try_clone()?, header.size, &header.extents)?;
        image.common_size = header.common_size;
        image.resolved = header.resolved;
        image.lasting = header.lasting;
        image.descriptors = Some(header.descriptors);
        image.pinned = pinned;
        Ok(Arc::new(Self {
            image: image.into(),
            sources: header.sources,
            version,
            copy,
            built_at: header.built_at,
            last_check: LastCheck::Never.into(),
            checking: ().into(),
            _descriptor: descriptor,
            _sources_memory: sources_memory,
        }))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.copy.bytes
    }

    /// Whether the last check found the image [`Freshness::Behind`].
    pub(super) fn is_behind(&self) -> bool {
        matches!(*self.last_check.lock(), LastCheck::Usable { is_behind: true, .. })
    }

    /// The paths of the scripts that opcache holds in this image.
    pub(super) fn cached_scripts(&self) -> BTreeSet<&Vec<u8>> {
        self.sources.cached_scripts(self.built_at).collect()
    }

    /// The result of the last check, unless that is too old or a script has been invalidated since.
    ///
    /// An image that is behind is reported as fresh here: only the check that found it so calls for a rebuild.
    pub(super) fn known_freshness(&self, context: &TenantContext) -> Option<Freshness> {
        match *self.last_check.lock() {
            LastCheck::Usable { at, invalidations, .. } => {
                let is_current = at.elapsed() < REVALIDATE_AFTER && invalidations == context.announcements();
                is_current.then_some(Freshness::Fresh)
            }
            LastCheck::Stale => Some(Freshness::Stale),
            LastCheck::Never => None,
        }
    }

    /// Compares the image's sources with the tenant's files, unless the result is known. A tenant can make that take
    /// seconds, so it runs on a blocking thread.
    pub(super) async fn freshness(self: &Arc<Self>, generation: &Arc<Generation>) -> Freshness {
        let _checking = self.checking.lock().await;
        if let Some(freshness) = self.known_freshness(&generation.context) {
            return freshness;
        }
        let image = self.clone();
        let generation = generation.clone();
        tokio::task::spawn_blocking(move || image.check(&generation)).await.unwrap_or(Freshness::Stale)
    }

    fn check(&self, generation: &Generation) -> Freshness {
        let Generation { context, folders, run_queue, .. } = generation;
        let start = Instant::now();
        let invalidations = context.announcements();
        let freshness = folders
            .open()
            .map_or(Freshness::Stale, |files| self.sources.compare_with(&files, &context.capabilities.rewrites));
        let last_check = &mut *self.last_check.lock();
        if freshness == Freshness::Stale {
            *last_check = LastCheck::Stale;
        } else {
            // Rewrites are counted only after the first check. A file that changed while no server ran may not have
            // been rewritten by the application.
            if matches!(last_check, LastCheck::Never) {
                self.sources.count_rewrites_in(&context.capabilities.rewrites);
            }
            let is_behind = freshness == Freshness::Behind;
            *last_check = LastCheck::Usable { at: Instant::now(), invalidations, is_behind };
        }
        run_queue.charge(start);
        freshness
    }
}

//! A tenant's image while it is mapped, and whether it is still true to the tenant's files.

use super::file::Header;
use crate::capability::memory::Image;
use crate::capability::quota::Share;
use crate::capability::shared::Pinned;
use crate::capability::sources::{Freshness, Sources};
use crate::runtime::Failure;
use crate::tenant::pool::Pool;
use anyhow::Result;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a look at an image's sources holds. It is opcache's own default.
const LOOK_HOLDS: Duration = Duration::from_secs(2);

pub struct Loaded {
    pub image: Arc<Image>,
    pub(super) sources: Sources,
    pub(super) bytes: u64,
    begun: i64,
    /// How many images the tenant had made, with this one.
    pub(super) number: u64,
    last_look: Mutex<Look>,
    looking: tokio::sync::Mutex<()>,
    _held: [Share; 2],
}

enum Look {
    None,
    /// With the number of announcements of changed scripts before it.
    Fresh(Instant, u64),
    Stale,
}

impl Loaded {
    pub(super) fn new(
        pool: &Pool,
        file: File,
        header: Header,
        number: u64,
        pinned: Option<Pinned>,
    ) -> Result<Arc<Self>> {
        let (Header { begun, size, extents, lasting, descriptors, sources, .. }, grants) = (header, &pool.grants);
        let held = || Ok([grants.descriptors.take(1)?, grants.memory.take(sources.bytes())?]);
        let (held, bytes) = (held().map_err(Failure::NoRoom)?, file.metadata()?.len());
        let mut image = pool.shared.runtime.image_in(file, size, &extents)?;
        (image.lasting, image.descriptors, image.pinned) = (lasting, Some(descriptors), pinned);
        let (image, last_look, looking) = (image.into(), Look::None.into(), ().into());
        Ok(Arc::new(Self { image, sources, bytes, begun, number, last_look, looking, _held: held }))
    }

    pub(super) fn cached_scripts(&self) -> BTreeSet<&Vec<u8>> {
        self.sources.cached_scripts(self.begun).collect()
    }

    /// None if the last look is old, or if a script has since been said to have changed.
    pub(super) fn known_freshness(&self, pool: &Pool) -> Option<bool> {
        match *self.last_look.lock() {
            Look::Fresh(at, seen) if at.elapsed() < LOOK_HOLDS && seen == pool.grants.announcements() => Some(true),
            Look::Stale => Some(false),
            Look::Fresh(..) | Look::None => None,
        }
    }

    /// A tenant can make a look take seconds, so it is not done on a thread that others need.
    pub async fn is_fresh(self: &Arc<Self>, pool: &Arc<Pool>) -> bool {
        let _looking = self.looking.lock().await;
        if let Some(is_fresh) = self.known_freshness(pool) {
            return is_fresh;
        }
        let (this, pool) = (self.clone(), pool.clone());
        let look = move || {
            let (start, announced) = (Instant::now(), pool.grants.announcements());
            let is_fresh =
                pool.folders.open().is_ok_and(|files| this.sources.freshness(&files, &pool.grants) != Freshness::Stale);
            *this.last_look.lock() = if is_fresh { Look::Fresh(Instant::now(), announced) } else { Look::Stale };
            pool.lane.charge(start);
            is_fresh
        };
        tokio::task::spawn_blocking(look).await.unwrap_or(false)
    }
}

//! A tenant's image while it is mapped, and whether it is still true to the tenant's files.

use super::file::Header;
use super::private::PrivateCopy;
use super::renewal;
use crate::capability::shared::Pinned;
use crate::capability::sources::{Freshness, Sources};
use crate::limits::quota::Permit;
use crate::memory::Image;
use crate::runtime::Failure;
use crate::tenant::pool::Pool;
use anyhow::Result;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a look at an image's sources holds. It is opcache's own default.
const LOOK_HOLDS: Duration = Duration::from_secs(2);

pub struct Loaded {
    pub image: Arc<Image>,
    pub(super) sources: Sources,
    copy: Arc<PrivateCopy>,
    begun: i64,
    /// How many images the tenant had made, with this one.
    pub(super) number: u64,
    last_look: Mutex<Look>,
    looking: tokio::sync::Mutex<()>,
    _held: [Permit; 2],
}

enum Look {
    None,
    Usable {
        at: Instant,
        /// How many announcements of changed scripts there had been.
        announced: u64,
        is_behind: bool,
    },
    Stale,
}

impl Loaded {
    pub(super) fn new(
        pool: &Pool,
        copy: Arc<PrivateCopy>,
        header: Header,
        number: u64,
        pinned: Option<Pinned>,
    ) -> Result<Arc<Self>> {
        let (Header { begun, size, common_size, extents, lasting, descriptors, resolved, sources, .. }, context) =
            (header, &pool.context);
        let held = || Ok([context.quotas.descriptors.take(1)?, context.quotas.memory.take(sources.bytes())?]);
        let held = held().map_err(Failure::NoRoom)?;
        let mut image = pool.shared.runtime.image_in(copy.file.try_clone()?, size, &extents)?;
        (image.common_size, image.resolved) = (common_size, resolved);
        (image.lasting, image.descriptors, image.pinned) = (lasting, Some(descriptors), pinned);
        let (image, last_look, looking) = (image.into(), Look::None.into(), ().into());
        Ok(Arc::new(Self { image, sources, copy, begun, number, last_look, looking, _held: held }))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.copy.bytes
    }

    /// Whether the last look has found changes that call for another image, though not at once.
    pub(super) fn is_behind(&self) -> bool {
        matches!(*self.last_look.lock(), Look::Usable { is_behind: true, .. })
    }

    pub(super) fn cached_scripts(&self) -> BTreeSet<&Vec<u8>> {
        self.sources.cached_scripts(self.begun).collect()
    }

    /// None if the last look is old, or if a script has since been said to have changed.
    pub(super) fn known_freshness(&self, pool: &Pool) -> Option<bool> {
        match *self.last_look.lock() {
            Look::Usable { at, announced, .. } => {
                (at.elapsed() < LOOK_HOLDS && announced == pool.context.announcements()).then_some(true)
            }
            Look::Stale => Some(false),
            Look::None => None,
        }
    }

    /// A tenant can make a look take seconds, so it is not done on a thread that others need.
    pub async fn is_fresh(self: &Arc<Self>, pool: &Arc<Pool>) -> bool {
        let _looking = self.looking.lock().await;
        if let Some(is_fresh) = self.known_freshness(pool) {
            return is_fresh;
        }
        let (this, for_look) = (self.clone(), pool.clone());
        let look = move || {
            let Pool { context, folders, run_queue, .. } = &*for_look;
            let (start, announced) = (Instant::now(), context.announcements());
            let freshness = folders.open().map_or(Freshness::Stale, |files| this.sources.freshness(&files, context));
            let last_look = &mut *this.last_look.lock();
            if freshness == Freshness::Stale {
                *last_look = Look::Stale;
            } else {
                // Not before the first look: a change while no server ran is not known to be the application's own.
                if matches!(last_look, Look::None) {
                    this.sources.watch(context);
                }
                *last_look = Look::Usable { at: Instant::now(), announced, is_behind: freshness == Freshness::Behind };
            }
            run_queue.charge(start);
            freshness
        };
        let freshness = tokio::task::spawn_blocking(look).await.unwrap_or(Freshness::Stale);
        if freshness == Freshness::Behind {
            renewal::renew_even_if_not_stored(pool);
        }
        freshness != Freshness::Stale
    }
}

//! Decides when to build an image in the background: ahead of a tenant's first visitor, when its instances have had
//! to compile many more scripts, and when it has rewritten a cache or a database that its boot had read.

use super::cache::Images;
use super::mapped::MappedImage;
use crate::config::Mode;
use crate::sources::Freshness;
use crate::telemetry::tenant_log;
use anyhow::{Result, anyhow};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::sleep;

/// New scripts are worth a build when there are at least this many, and at least a tenth as many as the image has.
const MIN_NEW_SCRIPTS: usize = 16;

/// A renewal first waits this long. opcache does not cache a younger file, and by then the page that needed one new
/// script has compiled the rest.
const RENEWAL_DELAY: Duration = Duration::from_secs(3);

/// The pause after a renewal, which doubles with each build that has been attempted.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

impl Images {
    /// Sets the function that is called when a background build has finished, and instances may be outdated.
    pub fn set_renewal_listener(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.renewal.listener.get_or_init(|| Box::new(listener));
    }

    /// Builds the image ahead of the first visitor, if the tenant has a `warmup`.
    pub fn prebuild(self: &Arc<Self>) {
        let config = &self.context().config;
        if !config.is_served() || config.site.warmup.is_empty() || self.store.budget == 0 {
            return;
        }
        let images = self.clone();
        self.generation.spawn_until_closed(async move {
            let _turn = images.store.prebuilds.acquire().await;
            if !images.renewal.is_running.swap(true, Relaxed) {
                images.renew().await;
                images.renewal.is_running.store(false, Relaxed);
            }
        });
    }

    /// Schedules a renewal if instances have compiled enough scripts since the last one. Call this between requests.
    pub fn renew_if_scripts_were_compiled(self: &Arc<Self>) {
        let compiled = self.context().capabilities.compiled.lock();
        if compiled.has_additions && compiled.paths.len() >= MIN_NEW_SCRIPTS {
            drop(compiled);
            self.schedule_renewal_if_stored();
        }
    }

    /// Frees the list of compiled scripts, unless a renewal needs it. Call this when the last instance has ended.
    pub fn forget_compiled_scripts(&self) {
        if !self.renewal.is_running.load(Relaxed) {
            self.context().capabilities.compiled.lock().take();
        }
    }

    /// Whether an instance may use `image`. One that is only behind may be used, and is renewed in the background.
    pub async fn is_fresh(self: &Arc<Self>, image: &Arc<MappedImage>) -> bool {
        let freshness = image.freshness(&self.generation).await;
        if freshness == Freshness::Behind {
            self.schedule_renewal();
        }
        freshness != Freshness::Stale
    }

    /// For an image that would only make starts faster, which is not worth building if it cannot be stored.
    pub(super) fn schedule_renewal_if_stored(self: &Arc<Self>) {
        if self.store.budget > 0 {
            self.schedule_renewal();
        }
    }

    fn schedule_renewal(self: &Arc<Self>) {
        if self.renewal.is_running.swap(true, Relaxed) {
            return;
        }
        let images = self.clone();
        self.generation.spawn_until_closed(async move {
            sleep(RENEWAL_DELAY).await;
            // The image is held through the pause, so that instances can pick it up even if it had no room on disk.
            let _image = images.renew().await;
            let attempts = images.renewal.attempts.load(Relaxed);
            sleep(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(attempts)).min(LONGEST_PAUSE)).await;
            images.renewal.is_running.store(false, Relaxed);
        });
    }

    async fn renew(self: &Arc<Self>) -> Option<Arc<MappedImage>> {
        self.build_if_worthwhile().await.unwrap_or_else(|error| {
            tenant_log!(self.context().log, WARN, event = "image_failed", "cannot make an image: {error:#}");
            None
        })
    }

    async fn build_if_worthwhile(self: &Arc<Self>) -> Result<Option<Arc<MappedImage>>> {
        let context = self.context();
        let mut in_use = self.in_use.lock().await;
        let old = self.latest(&mut in_use).await?;
        let mut is_usable = false;
        if let Some(old) = &old {
            is_usable = self.is_fresh(old).await;
            if is_usable && !old.is_behind() && !self.lacks_many_scripts(old) {
                return Ok(None);
            }
        }
        self.renewal.attempts.fetch_add(1, Relaxed);
        // The build's opcache may take a quarter of the tenant's memory, and must not starve a serving instance.
        let room = context.quotas.memory.has_room(context.config.limits.memory.unwrap_or(0) / 3);
        room.map_err(|limit| anyhow!("there is no room to make it ({limit})"))?;

        // Keeping the lock makes new instances wait for this build. They do only if they have nothing to start from.
        let must_instances_wait = !is_usable && context.config.site.mode == Mode::Snapshot;
        let kept_lock = must_instances_wait.then_some(in_use);
        let new = self.build(old).await?;
        let mut in_use = match kept_lock {
            Some(in_use) => in_use,
            None => self.in_use.lock().await,
        };
        if in_use.upgrade().is_none_or(|other| other.version < new.version) {
            *in_use = Arc::downgrade(&new);
        }
        if let Some(listener) = self.renewal.listener.get() {
            listener();
        }
        Ok(Some(new))
    }

    /// Whether instances have compiled enough scripts that `image` lacks. This also marks those as having been seen.
    fn lacks_many_scripts(&self, image: &MappedImage) -> bool {
        let cached = image.cached_scripts();
        let compiled = &mut *self.context().capabilities.compiled.lock();
        compiled.has_additions = false;
        let rejected = &self.last_build.lock().rejected_scripts;
        let new =
            compiled.paths.iter().filter(|path| !cached.contains(path) && !rejected.contains(&crc32fast::hash(path)));
        new.count() >= MIN_NEW_SCRIPTS.max(cached.len() / 10)
    }
}

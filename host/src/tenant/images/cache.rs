//! Tracks a tenant's latest image, and loads it from the nearest place that has it: a mapping that an instance still
//! uses, a retained private copy, or the store.

use super::format::{self, CacheKey, Header};
use super::mapped::MappedImage;
use super::private_copy::PrivateCopy;
use super::store::{self, ImageStore};
use super::warmup::{Warmup, WarmupRequests};
use crate::capability::process;
use crate::context::TenantContext;
use crate::runtime::Failure;
use crate::shared_state::Pinned;
use crate::telemetry::tenant_log;
use crate::tenant::generation::Generation;
use anyhow::Result;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use tokio::time::Instant;

/// The images of one generation of a tenant.
pub struct Images {
    pub(super) generation: Arc<Generation>,
    pub(super) store: Arc<ImageStore>,
    pub(super) warmup: Warmup,
    /// The image that instances use. The lock is held while one is being loaded, or built for requests that wait.
    pub(super) in_use: tokio::sync::Mutex<Weak<MappedImage>>,
    pub(super) last_build: Mutex<LastBuild>,
    pub(super) renewal: Renewal,
    /// The latest image's private copy, for as long as that is retained. `version` changes only under this lock.
    copy: Mutex<Weak<PrivateCopy>>,
    /// The shared objects that the latest image refers to, and its checksum. They must outlive its mapping.
    pinned: Mutex<Option<(Pinned, u32)>>,
    version: AtomicU64,
}

#[derive(Default)]
pub(super) struct LastBuild {
    pub started_at: Option<Instant>,
    /// Hashes of the paths of the scripts that it could not keep. Another build would not keep them either.
    pub rejected_scripts: BTreeSet<u32>,
}

/// The state of the builds that run in the background.
#[derive(Default)]
pub(super) struct Renewal {
    pub is_running: AtomicBool,
    pub attempts: AtomicU32,
    pub listener: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Images {
    pub fn new(generation: Arc<Generation>, store: Arc<ImageStore>, warmup_requests: WarmupRequests) -> Arc<Self> {
        Arc::new(Self {
            generation,
            store,
            warmup: Warmup::new(warmup_requests),
            in_use: Weak::new().into(),
            last_build: Mutex::default(),
            renewal: Renewal::default(),
            copy: Mutex::default(),
            pinned: Mutex::default(),
            version: AtomicU64::new(0),
        })
    }

    pub(super) fn context(&self) -> &Arc<TenantContext> {
        &self.generation.context
    }

    /// How many images this generation has built.
    pub(super) fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    /// An image that refers to shared objects is useless without them, so its key is valid only where they live.
    pub(super) fn key(&self, has_shared_objects: bool) -> CacheKey {
        let context = self.context();
        let objects = has_shared_objects.then_some(context.capabilities.shared_objects.identity);
        let guest = &self.generation.runtime.wasm.build;
        let inputs = (env!("CARGO_PKG_VERSION"), guest, process::fingerprint(&context.config));
        Sha256::digest(format!("{inputs:?}{objects:?}{:?}", context.telemetry.instruments())).into()
    }

    /// Makes a newly built image the latest, and returns its version.
    pub(super) fn publish(&self, copy: &Arc<PrivateCopy>, pinned: Option<Pinned>) -> u64 {
        let latest = &mut *self.copy.lock();
        *self.pinned.lock() = pinned.map(|pinned| (pinned, copy.checksum));
        self.replace_copy(latest, copy);
        self.version.fetch_add(1, Relaxed) + 1
    }

    fn replace_copy(&self, latest: &mut Weak<PrivateCopy>, new: &Arc<PrivateCopy>) {
        if let Some(old) = std::mem::replace(latest, Arc::downgrade(new)).upgrade() {
            old.release();
        }
        new.retain(self.store.budget);
    }

    /// The latest image, fresh or not, which is mapped if need be. `in_use` is the locked field of that name.
    pub(super) async fn latest(self: &Arc<Self>, in_use: &mut Weak<MappedImage>) -> Result<Option<Arc<MappedImage>>> {
        let version = self.version();
        if let Some(image) = in_use.upgrade().filter(|image| image.version == version) {
            return Ok(Some(image));
        }
        let retained = self.copy.lock().upgrade();
        let stored = File::open(&self.context().config.files.image).ok();
        if retained.is_none() && stored.is_none() {
            return Ok(None);
        }
        let images = self.clone();
        let image = tokio::task::spawn_blocking(move || images.load(retained, stored.as_ref(), version)).await??;
        if let Some(image) = &image {
            *in_use = Arc::downgrade(image);
        }
        Ok(image)
    }

    /// Maps an image, and removes the stored one if that is of no use. Fails only if there is no room for it.
    fn load(
        &self,
        retained: Option<Arc<PrivateCopy>>,
        stored: Option<&File>,
        version: u64,
    ) -> Result<Option<Arc<MappedImage>>> {
        let context = self.context();
        let is_from_store = retained.is_none();
        let found = match self.read(retained, stored) {
            Ok(found) => found,
            Err(error) if error.is::<Failure>() => return Err(error),
            Err(error) => {
                tenant_log!(context.log, WARN, event = "image_damaged", "its image is unusable: {error:#}");
                None
            }
        };
        let Some(Unmapped { copy, header, pinned }) = found else {
            // The file may hold secrets that are no longer the tenant's. But once this generation is closed, the file
            // is its successor's.
            if !self.generation.closed.is_cancelled() {
                store::remove(&context.config);
            }
            return Ok(None);
        };
        if is_from_store {
            self.warn_of_lost_descriptors(&header.lost_descriptors);
        }
        let latest = &mut *self.copy.lock();
        if version == self.version() {
            self.replace_copy(latest, &copy);
        }
        MappedImage::new(&self.generation, copy, header, version, pinned).map(Some)
    }

    /// Returns `None` if the image was built with another guest, other settings or other shared objects.
    fn read(&self, retained: Option<Arc<PrivateCopy>>, stored: Option<&File>) -> Result<Option<Unmapped>> {
        if let Some(stored) = stored {
            store::mark_used(stored);
        }
        let copy = match (retained, stored) {
            (Some(retained), _) => retained,
            (None, Some(stored)) => {
                PrivateCopy::new(self.context(), stored.metadata()?.len(), |file| format::copy_verified(stored, file))?
            }
            (None, None) => return Ok(None),
        };
        // A restored backup may have brought back an earlier image, whose shared objects no longer exist.
        let pinned = self.pinned.lock().clone().filter(|(_, checksum)| *checksum == copy.checksum);
        let pinned = pinned.map(|(pinned, _)| pinned);
        let header = format::read_header(&copy.file, self.key(pinned.is_some()))?;
        Ok(header.map(|header| Unmapped { copy, header, pinned }))
    }

    pub(super) fn warn_of_lost_descriptors(&self, descriptions: &[String]) {
        let log = &self.context().log;
        let advice = "open it in the request, or be ready to open it again";
        for what in descriptions {
            tenant_log!(log, WARN, event = "closed_in_image", "{what} reads as closed in the image: {advice}");
        }
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        if let Some(copy) = self.copy.get_mut().upgrade() {
            copy.release();
        }
    }
}

/// An image that has been read and verified.
struct Unmapped {
    copy: Arc<PrivateCopy>,
    header: Header,
    pinned: Option<Pinned>,
}

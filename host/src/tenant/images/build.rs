//! Builds a tenant's image, in an instance that serves no request: even freed memory would hold the request's data.

use super::cache::Images;
use super::format::{self, Header};
use super::mapped::MappedImage;
use super::precompile::{Scripts, start_recording_instance};
use super::private_copy::PrivateCopy;
use crate::config::Mode;
use crate::runtime::Instance;
use crate::sources::{Code, MAX_SOURCES, Preloading};
use crate::telemetry::tenant_log;
use anyhow::{Context, Result, ensure};
use chrono::Utc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The least time between the starts of two builds, for an application that keeps changing its own code.
const MIN_BUILD_INTERVAL: Duration = Duration::from_secs(1);

/// The limit on an image's size for a tenant that has no `limits.memory`.
const MAX_IMAGE_BYTES: u64 = 1 << 30;

/// How many boots may try to preload the code that the warm-up used. The one after them preloads nothing.
const PRELOADING_ATTEMPTS: u32 = 3;

impl Images {
    /// Builds, stores and publishes an image. It has the scripts of the `old` one, those that instances have had to
    /// compile since, and those that the warm-up needs.
    pub(super) async fn build(self: &Arc<Self>, old: Option<Arc<MappedImage>>) -> Result<Arc<MappedImage>> {
        let previous_start = self.last_build.lock().started_at;
        if let Some(previous_start) = previous_start {
            tokio::time::sleep_until(previous_start + MIN_BUILD_INTERVAL).await;
        }
        let start = tokio::time::Instant::now();
        self.last_build.lock().started_at = Some(start);

        let context = self.context();
        let mut scripts = context.capabilities.compiled.lock().take();
        if let Some(old) = old {
            scripts.extend(old.sources.reusable_scripts().cloned());
        }
        let built_at = Utc::now().timestamp();
        let mut code = Vec::new();
        if !context.config.site.warmup.is_empty() {
            match self.warmup.run(&self.generation, &mut scripts).await {
                Ok(used) => code = used,
                Err(error) => tenant_log!(context.log, WARN, event = "warmup_failed", "no warm-up: {error:#}"),
            }
        }
        let instance = match context.config.site.mode {
            Mode::Snapshot => self.boot(&scripts, code).await?,
            _ => start_recording_instance(&self.generation, context, &scripts, Preloading::default()).await?,
        };
        let image = self.capture(instance, built_at).await?;

        for path in image.sources.reusable_scripts() {
            scripts.remove(path);
        }
        self.last_build.lock().rejected_scripts = scripts.iter().map(|path| crc32fast::hash(path)).collect();
        let bytes = image.bytes();
        let scripts = image.sources.reusable_scripts().count();
        tenant_log!(context.log, INFO, event = "image_made", bytes, scripts, took = ?start.elapsed(), "made an image");
        Ok(image)
    }

    /// Boots the application, and preloads as much of `code` as has no effect beyond declaring things.
    ///
    /// Loading a class can have effects here that it did not have in the warm-up, where its dependencies were already
    /// loaded. They cannot be undone, so the boot is repeated with less code.
    async fn boot(&self, scripts: &Scripts, mut code: Vec<Code>) -> Result<Instance> {
        let mut attempts = 0;
        loop {
            let preloading = Preloading::of(code);
            let mut instance = start_recording_instance(&self.generation, self.context(), scripts, preloading).await?;
            let booted = instance.boot().await;
            let tried = instance.replace_preloading(Preloading::default());
            attempts += 1;
            code = match (booted, tried.failures.first()) {
                (Ok(_), None) => return Ok(instance),
                (Err(failure), _) if tried.code.is_empty() => return Err(failure.into()),
                // First leave out only what has failed, and then everything from the first failure on.
                (Ok(_), Some(_)) if attempts == 1 => {
                    let has_loaded = |(index, _): &(usize, Code)| tried.failures.binary_search(index).is_err();
                    tried.code.into_iter().enumerate().filter(has_loaded).map(|(_, code)| code).collect()
                }
                (Ok(_), Some(&first)) if attempts < PRELOADING_ATTEMPTS => tried.code.into_iter().take(first).collect(),
                _ => Vec::new(),
            };
        }
    }

    /// Turns an instance's memory into the tenant's latest image.
    async fn capture(self: &Arc<Self>, mut instance: Instance, built_at: i64) -> Result<Arc<MappedImage>> {
        let frozen = instance.freeze().await?;
        self.warn_of_lost_descriptors(&frozen.lost);
        let images = self.clone();
        let write = move || {
            let start = Instant::now();
            let generation = &images.generation;
            let context = images.context();
            let files = generation.folders.open()?;
            let has_booted = context.config.site.mode == Mode::Snapshot;
            let sources = instance.end_recording().and_then(|recording| recording.finish(&files, built_at, has_booted));
            let sources = sources.with_context(|| format!("it has looked at over {MAX_SOURCES} paths"))?;
            let memory = instance.memory();
            let extents = generation.runtime.wasm.extents_of(memory);
            let bytes: u64 = extents.iter().map(|extent| extent.len() as u64).sum();
            let limit = context.config.limits.memory.unwrap_or(MAX_IMAGE_BYTES);
            ensure!(bytes <= limit, "the image would have {bytes} bytes, and may have {limit} (limits.memory)");
            let header = Header {
                key: images.key(frozen.pinned.is_some()),
                built_at,
                size: memory.len(),
                common_size: frozen.common_size,
                extents,
                lasting: frozen.lasting,
                descriptors: frozen.descriptors,
                lost_descriptors: frozen.lost,
                resolved: frozen.resolved,
                sources,
            };
            let copy = PrivateCopy::new(context, bytes, |file| format::write(file, memory, &header))?;
            if let Err(error) = images.store.save(generation, memory, &header) {
                let problem = "cannot store its image in the state folder, so it will be made again";
                tenant_log!(context.log, WARN, event = "image_not_stored", "{problem}: {error:#}");
            }
            generation.run_queue.charge(start);
            header.sources.count_rewrites_in(&context.capabilities.rewrites);
            let version = images.publish(&copy, frozen.pinned.clone());
            MappedImage::new(generation, copy, header, version, frozen.pinned)
        };
        tokio::task::spawn_blocking(write).await?
    }
}

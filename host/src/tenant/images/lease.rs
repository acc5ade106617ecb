//! Chooses the image that an instance starts from, and tells the instance when that has become outdated.

use super::cache::Images;
use super::mapped::MappedImage;
use crate::config::Mode;
use crate::sources::Freshness;
use anyhow::Result;
use futures_util::future::{BoxFuture, FutureExt};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// An instance's hold on the image that it has started from, which stays mapped for as long as any lease on it lives.
pub struct ImageLease {
    own_image: Option<Arc<MappedImage>>,
    /// The tenant's latest image version when the lease was acquired.
    version: u64,
    /// An image that was built for this instance serves one request even if its own boot has made it stale. Otherwise
    /// such an application would be booted over and over, and never serve.
    skips_next_check: bool,
    pending_check: Option<BoxFuture<'static, bool>>,
}

impl ImageLease {
    /// Leases the tenant's image if it is fresh. If not, snapshot mode builds one now, and other modes go without.
    pub async fn acquire(images: &Arc<Images>) -> Result<Self> {
        let site = &images.context().config.site;
        let mut in_use = images.in_use.lock().await;
        let version = images.version();
        let latest = images.latest(&mut in_use).await?;
        if let Some(image) = &latest
            && images.is_fresh(image).await
        {
            return Ok(Self::new(image.version, latest));
        }
        if site.mode == Mode::Snapshot {
            let image = images.build(latest).await?;
            *in_use = Arc::downgrade(&image);
            // The result of this check is trusted while the first requests show which files the application rewrites.
            images.is_fresh(&image).await;
            return Ok(Self { skips_next_check: true, ..Self::new(image.version, Some(image)) });
        }
        if !site.warmup.is_empty() {
            images.schedule_renewal_if_stored();
        }
        Ok(Self::new(version, None))
    }

    fn new(version: u64, own_image: Option<Arc<MappedImage>>) -> Self {
        Self { own_image, version, skips_next_check: false, pending_check: None }
    }

    /// The tenant's own image, or `None` if the instance is to start from one that all tenants share.
    pub fn own_image(&self) -> Option<&Arc<MappedImage>> {
        self.own_image.as_ref()
    }

    /// Whether the instance should be replaced, because there is a newer image or its snapshot is stale. A worker
    /// never is, since that would lose its state.
    pub fn poll_is_outdated(&mut self, images: &Arc<Images>, cx: &mut Context) -> Poll<bool> {
        if std::mem::take(&mut self.skips_next_check) {
            return Poll::Ready(false);
        }
        let is_superseded = self.version != images.version();
        let snapshot = match (images.context().config.site.mode, &self.own_image) {
            (Mode::Snapshot, Some(snapshot)) if !is_superseded => snapshot,
            (mode, _) => return Poll::Ready(is_superseded && mode != Mode::Worker),
        };
        if self.pending_check.is_none()
            && let Some(freshness) = snapshot.known_freshness(images.context())
        {
            return Poll::Ready(freshness == Freshness::Stale);
        }
        let check = self.pending_check.get_or_insert_with(|| {
            let images = images.clone();
            let snapshot = snapshot.clone();
            async move { images.is_fresh(&snapshot).await }.boxed()
        });
        let is_fresh = ready!(check.poll_unpin(cx));
        self.pending_check = None;
        Poll::Ready(!is_fresh)
    }
}

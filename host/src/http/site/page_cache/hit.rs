//! Serves a stored page.

use super::CACHE_STATUS;
use super::key::Key;
use super::page::{Clearance, Freshness, Page};
use crate::config::Coding;
use crate::exchange::body::ChargedBytes;
use crate::http::Response;
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::site::compression::{self, Accepted};
use crate::http::site::htaccess::{Effects, Grounds, Premises};
use crate::http::site::state::Site;
use crate::telemetry::Counter;
use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::HeaderValue;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Such paths nearly always name static files, which are spared the look-up. A script that answers one still has its
/// pages cached, but each request for them is authorized in full.
const ASSET_EXTENSIONS: [&str; 10] = ["css", "js", "png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "woff2"];

/// A fresh page that a request is known to be allowed to have.
pub struct Hit {
    page: Arc<Page>,
    pub effects: Option<Arc<Effects>>,
    now: Instant,
}

impl Site {
    /// Finds a page that has been authorized, since the disk was last looked at, for a request that the site's rules
    /// cannot tell from this one. This reads only memory.
    pub(in crate::http::site) fn recall_page(&self, request: &RequestContext, upload: &Upload) -> Option<Hit> {
        let store = self.page_cache.0.get()?;
        let head = &request.head;
        let is_asset = head.uri.path().rsplit_once('.').is_some_and(|(_, end)| ASSET_EXTENSIONS.contains(&end));
        if is_asset || !upload.is_empty() || request.wants_profile.is_some() {
            return None;
        }
        self.admit_to_page_cache(&head.method, &head.headers).ok()?;
        let context = &self.tenant.context;
        let key = Key::of(request, context.config.web.page_cache);
        let (now, changes) = (Instant::now(), context.disk.changes());
        store.find_map(&key, |page| {
            (page.is_selected_by(&key, &head.headers) && page.freshness(now) == Freshness::Fresh).then_some(())?;
            let clearance = page.clearance.read();
            let Clearance { premises, effects, .. } = clearance.as_ref()?;
            (premises.epoch.lasts_until(now, changes) && premises.hold_for(request)).then(|| Hit {
                page: page.clone(),
                effects: effects.clone(),
                now,
            })
        })
    }

    /// Remembers that a request has been authorized for a page. The first result of an epoch stays, so that two kinds of
    /// client do not take turns in replacing it.
    pub(super) fn clear_for(
        &self,
        page: &Page,
        request: &RequestContext,
        grounds: &Grounds,
        effects: Option<&Arc<Effects>>,
    ) {
        if page.clearance.read().as_ref().is_some_and(|old| Some(old.premises.epoch) == grounds.epoch) {
            return;
        }
        let Some(premises) = Premises::of(grounds, request) else { return };
        let bytes = premises.bytes() + effects.map_or(0, |effects| effects.bytes());
        if let Some(charge) = self.page_store().make_room(bytes as u64) {
            *page.clearance.write() = Some(Clearance { premises, effects: effects.cloned(), _charge: charge });
        }
    }

    pub(in crate::http::site) async fn send_hit(
        &self,
        hit: &Hit,
        request: &RequestContext,
        accepted: Accepted,
    ) -> Response {
        self.send_page(&hit.page, request, accepted, hit.now, Served::Fresh).await
    }

    pub(super) async fn send_page(
        &self,
        page: &Page,
        request: &RequestContext,
        accepted: Accepted,
        now: Instant,
        served: Served,
    ) -> Response {
        let (result, status) = match served {
            Served::Fresh => ("hit", const { HeaderValue::from_static("kraal; hit") }),
            Served::Stale => ("stale", const { HeaderValue::from_static("kraal; hit; detail=stale") }),
            Served::Collapsed => ("hit", const { HeaderValue::from_static("kraal; fwd=miss; collapsed") }),
            Served::Stored => ("miss", const { HeaderValue::from_static("kraal; fwd=miss; stored") }),
        };
        let account = &self.tenant.context.account;
        account.add(Counter::PageCache, result, 1);
        // Reading first keeps the flag's cache line shared between the threads that serve a popular page.
        if !matches!(served, Served::Stored) && !page.is_referenced.load(Relaxed) {
            page.is_referenced.store(true, Relaxed);
        }
        let mut response = page.response(&request.head.headers, now);
        response.headers_mut().append(CACHE_STATUS, status);
        let has_body = response.status() != StatusCode::NOT_MODIFIED;
        if let Some(coding) = accepted.for_cached_copy().filter(|_| page.is_compressible && has_body) {
            let copy = match page.copy(coding).get() {
                Some(copy) => Some(copy.clone()),
                None => Box::pin(self.compress_page(page, coding)).await,
            };
            if let Some(copy) = copy {
                compression::replace_body(&mut response, copy, coding, page.body.len(), account);
            }
        } else if has_body && request.connection.is_plain_http_1() {
            page.file_copy.count_send(&page.body, |bytes| self.page_store().take_spare_room(bytes));
        }
        response
    }

    /// Makes a page's copy for a coding, once however many ask. If there is no room to keep it, a later request tries
    /// again.
    async fn compress_page(&self, page: &Page, coding: Coding) -> Option<Bytes> {
        let make = async || {
            let encoded = self.compressor.encode_for(&self.tenant, page.body.clone(), coding).await.ok_or(None)?;
            match self.page_store().make_room(encoded.len() as u64) {
                Some(charge) => Ok(ChargedBytes { bytes: encoded.to_vec(), charge }.into()),
                None => Err(Some(encoded)),
            }
        };
        page.copy(coding).get_or_try_init(make).await.map_or_else(|unkept| unkept, |copy| Some(copy.clone()))
    }
}

/// How a request has come by a stored page.
#[derive(Clone, Copy)]
pub enum Served {
    Fresh,
    Stale,
    /// It has waited for another request's script.
    Collapsed,
    /// Its own script has made the page.
    Stored,
}

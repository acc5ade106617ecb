//! The page cache: answers requests for a script with its earlier responses, so that no instance is woken.
//!
//! `policy` decides what may be cached, and `key` which requests get the same `page` from the `store`. `hit` serves a
//! page, and `miss` runs the script, for as few of the requests that wait in `fills` as it can. `invalidation` purges
//! after a POST.
//!
//! The cache stands behind authorization, and holds a script's own response. So the site's rules let a request in, choose
//! its script and edit its response for a hit just as for a miss.

mod fills;
mod hit;
mod invalidation;
mod key;
mod miss;
mod page;
mod policy;
mod store;
mod wordpress;

pub use miss::ScriptRun;

use super::state::Site;
use crate::config::PageCacheMode;
use crate::http::Response;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};
use policy::Reason;
use std::sync::{Arc, OnceLock};
use store::Store;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// It is empty until the site uses it.
#[derive(Default)]
pub struct PageCache(OnceLock<Arc<Store>>);

/// Whether a response has passed through the cache, and so may have been compressed already.
pub fn has_handled(response: &Response) -> bool {
    response.headers().contains_key(CACHE_STATUS)
}

/// Says what the cache has done, as in RFC 9211.
fn add_status(response: &mut Response, parameters: std::fmt::Arguments) {
    response.headers_mut().extend(HeaderValue::try_from(format!("kraal; {parameters}")).map(|it| (CACHE_STATUS, it)));
}

impl Site {
    fn page_store(&self) -> &Arc<Store> {
        self.page_cache.0.get_or_init(|| Store::open(&self.tenant.context))
    }

    /// Whether requests for scripts go through the cache. In `auto` they do once the site, in this generation or an
    /// earlier one, has marked a response as shareable.
    fn is_caching_pages(&self) -> bool {
        let context = &self.tenant.context;
        match context.config.web.page_cache {
            PageCacheMode::Off => false,
            PageCacheMode::Auto if context.config.web.page_cache_ignore_cookies.is_empty() => {
                context.capabilities.page_caches.has_had_one()
            }
            _ => true,
        }
    }

    fn admit_to_page_cache(&self, method: &Method, headers: &HeaderMap) -> Result<(), Reason> {
        let web = &self.config().web;
        let usual = if web.page_cache == PageCacheMode::WordPress { &wordpress::IGNORED_COOKIES[..] } else { &[] };
        policy::admit(method, headers, |name| {
            let mut patterns = usual.iter().copied().chain(web.page_cache_ignore_cookies.iter().map(String::as_str));
            patterns.any(|it| {
                it.strip_suffix('*').map_or(name == it.as_bytes(), |start| name.starts_with(start.as_bytes()))
            })
        })
    }
}

//! Purges what a successful POST or the like may have changed, as in section 4.4 of RFC 9111.

use super::key;
use crate::capability::page_cache::{Purge, relay_for};
use crate::http::Response;
use crate::http::request::context::RequestContext;
use crate::http::site::state::Site;
use hyper::header::{self, HeaderValue};
use url::{Position, Url};

/// The request's own URL, and those of the same host that its response names.
pub fn changed_by(request: &RequestContext, response: &Response) -> Vec<Purge> {
    let method = &request.head.method;
    if method.is_safe() || method == "QUERY" || response.status().as_u16() >= 400 {
        return Vec::new();
    }
    let (host, target) = (key::host_of(request), key::target_of(request));
    let named = |location: &HeaderValue| {
        let own = Url::parse(&format!("http://{host}{target}")).ok()?;
        let url = own.join(str::from_utf8(location.as_bytes()).ok()?).ok().filter(|url| url.host() == own.host())?;
        Some(Purge::of_url(host, url[Position::BeforePath..Position::AfterQuery].as_bytes()))
    };
    let locations = [header::LOCATION, header::CONTENT_LOCATION].map(|name| response.headers().get(name));
    [Purge::of_url(host, target.as_bytes())]
        .into_iter()
        .chain(locations.into_iter().flatten().filter_map(named))
        .collect()
}

impl Site {
    /// The client of a server that has been replaced follows its redirect to the new one, so the response waits for that
    /// server's purge.
    pub(super) async fn invalidate(&self, purges: Vec<Purge>) {
        let context = &self.tenant.context;
        for purge in purges {
            context.capabilities.page_caches.purge(&purge);
            if let Some(relay) = relay_for(&context.config) {
                let tenant = context.config.name.clone();
                let _ = Box::pin(self.disk_threads.run(move || relay.send(&tenant, &purge))).await;
            }
        }
    }
}

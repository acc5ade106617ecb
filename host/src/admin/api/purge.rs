//! Purges a tenant's page cache, for the operator or for the tenant's PHP in another process.

use super::{ApiError, ApiRequest, Outcome, ok, send};
use crate::admin::Admin;
use crate::capability::page_cache::{self, Purge, Relay};
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    patterns: Option<Vec<String>>,
}

/// Nothing is purged unless all the patterns are valid.
pub fn purge(admin: &Admin, request: &ApiRequest) -> Outcome {
    let site = request.site(admin)?;
    let refuse = |error: anyhow::Error| ApiError::new(StatusCode::BAD_REQUEST, error);
    let body: Option<Body> = serde_json::from_value(request.json()?).map_err(|error| refuse(error.into()))?;
    let parse = |pattern: &String| {
        Purge::parse(pattern.as_bytes()).map_err(|fix| refuse(fix.context(format!("cannot use `{pattern}`"))))
    };
    let purges = match body.and_then(|body| body.patterns) {
        Some(patterns) => patterns.iter().map(parse).collect::<Result<_, _>>()?,
        None => vec![Purge::ALL],
    };
    page_cache::announce_purge(site.config());
    let caches = &site.tenant.context.capabilities.page_caches;
    ok(json!({ "purged": purges.iter().map(|purge| caches.purge(purge)).sum::<usize>() }))
}

/// Passes the purges by this process's sites on to the server of the folder `state`, whenever that is another process.
pub fn relay_purges_to(state: &Path, is_another: impl Fn() -> bool + Send + Sync + 'static) {
    page_cache::set_relay(ToServer { state: state.to_owned(), is_another });
}

struct ToServer<F> {
    state: PathBuf,
    is_another: F,
}

impl<F: Fn() -> bool + Send + Sync> Relay for ToServer<F> {
    fn is_needed(&self) -> bool {
        (self.is_another)()
    }

    /// If there is no server, if it lacks the tenant, or if it is stopping, then no page is left to purge.
    fn send(&self, tenant: &str, purge: &Purge) {
        let post = |body| send(&self.state, &Method::POST, &format!("/tenants/{tenant}/purge"), body);
        let answer = match post(Some(&json!({ "patterns": [purge.to_string()] }))) {
            // Encoding can make a pattern too long.
            Ok((StatusCode::BAD_REQUEST, _)) => post(None),
            answer => answer,
        };
        let is_absence = |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        if let Some(error) = answer.err().filter(|error| !error.downcast_ref().is_some_and(is_absence)) {
            tracing::warn!(event = "purge_failed", tenant, "the server may keep outdated pages: {error:#}");
        }
    }
}

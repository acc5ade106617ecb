//! `/__ox_shared/`, on the internal listener.

use super::routes::Query;
use crate::capability::shared::types;
use crate::context::TenantContext;
use serde_json::Value as Json;

pub const PREFIX: &str = "/__ox_shared/";

/// Of entries, and of edges.
const MAX_LISTED: usize = 500;

pub fn answer(TenantContext { space, config, .. }: &TenantContext, route: &str, query: &Query) -> Option<Json> {
    let (settings, id) = (&config.shared, query.number("id", 0));
    match route {
        _ if !settings.shared_enabled || !settings.shared_introspection_enabled => None,
        "summary" => Some(space.summary(settings)),
        "entries" => Some(space.entries(query.number("cursor", 0), query.number("limit", 100).min(MAX_LISTED))),
        "entry" => space.entry(id, settings),
        "preview" if settings.shared_introspection_preview_enabled => space.preview(id, settings),
        "types" => Some(types()),
        "graph" => {
            space.graph(id, query.number("depth", 16), query.number("edges", MAX_LISTED).min(MAX_LISTED), settings)
        }
        _ => None,
    }
}

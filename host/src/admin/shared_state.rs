//! `/__ox_shared/`: inspects the objects that a tenant's instances share.

use super::request::AdminRequest;
use super::state::Admin;
use crate::http::{Response, json_response};
use crate::shared_state::types;

pub const PREFIX: &str = "/__ox_shared/";

/// The most entries, or edges of a graph, in one response.
const MAX_LISTED: usize = 500;

pub fn handle(admin: &Admin, request: &AdminRequest) -> Option<Response> {
    let site = admin.site(request.param("tenant"))?;
    let store = &site.tenant.context.capabilities.shared_objects;
    let settings = &site.config().shared;
    if !settings.shared_enabled || !settings.shared_introspection_enabled {
        return None;
    }
    let id = request.param_or("id", 0);
    let capped = |name, default: usize| request.param_or(name, default).min(MAX_LISTED);
    let json = match request.head.uri.path().strip_prefix(PREFIX)? {
        "summary" => store.summary(settings),
        "entries" => store.entries(request.param_or("cursor", 0), capped("limit", 100)),
        "entry" => store.entry(id, settings)?,
        "preview" if settings.shared_introspection_preview_enabled => store.preview(id, settings)?,
        "types" => types(),
        "graph" => store.graph(id, request.param_or("depth", 16), capped("edges", MAX_LISTED), settings)?,
        _ => return None,
    };
    Some(json_response(&json))
}

//! The API's routes. To add one, add a line to [`ROUTES`], and describe it in `openapi.json`.

use super::{ApiError, ApiRequest, Outcome, PREFIX, openapi, purge, server, tenants, usage};
use crate::admin::Admin;
use crate::server::Phase;
use bytes::Bytes;
use hyper::{Method, StatusCode, Uri};
use percent_encoding::percent_decode_str;
use std::sync::Arc;

/// A handler runs on a thread that may block.
type Handler = fn(&Admin, &ApiRequest) -> Outcome;

/// The paths are below [`PREFIX`].
pub const ROUTES: &[(Method, &str, Handler)] = &[
    (Method::GET, "/openapi.json", openapi::get),
    (Method::GET, "/status", server::status),
    (Method::POST, "/reload", server::reload),
    (Method::GET, "/tenants", tenants::list),
    (Method::POST, "/tenants", tenants::add),
    (Method::GET, "/tenants/{name}", tenants::get),
    (Method::PUT, "/tenants/{name}", tenants::put),
    (Method::PATCH, "/tenants/{name}", tenants::patch),
    (Method::DELETE, "/tenants/{name}", tenants::remove),
    (Method::POST, "/tenants/{name}/suspend", tenants::suspend),
    (Method::POST, "/tenants/{name}/resume", tenants::resume),
    (Method::POST, "/tenants/{name}/purge", purge::purge),
    (Method::POST, "/tenants/{name}/restart", server::restart),
    (Method::GET, "/tenants/{name}/usage", usage::of_tenant),
    (Method::GET, "/usage", usage::of_all),
];

/// If `path` fits `template`, returns what stands for its `{name}`.
fn fit<'a>(template: &str, path: &'a str) -> Option<&'a str> {
    let path = path.strip_prefix(PREFIX)?;
    let Some((before, after)) = template.split_once("{name}") else { return (template == path).then_some("") };
    path.strip_prefix(before)?.strip_suffix(after).filter(|name| !name.is_empty() && !name.contains('/'))
}

pub fn methods_of(path: &str) -> Vec<&'static str> {
    ROUTES.iter().filter(|(_, template, _)| fit(template, path).is_some()).map(|(method, ..)| method.as_str()).collect()
}

/// Runs the request's handler, which goes on if the client disconnects. The caller has authenticated the request.
pub async fn dispatch(admin: Arc<Admin>, method: &Method, target: &Uri, body: Bytes) -> Outcome {
    let path = target.path();
    let mut routes = ROUTES.iter().filter(|(own, ..)| own == method);
    let Some((name, handler)) = routes.find_map(|(_, template, handler)| Some((fit(template, path)?, *handler))) else {
        return Err(match &methods_of(path)[..] {
            [] => {
                ApiError::new(StatusCode::NOT_FOUND, format_args!("there is no such route: see {PREFIX}/openapi.json"))
            }
            others => ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("use {}", others.join(" or "))),
        });
    };
    // A server that is being replaced no longer knows the present state.
    if admin.server.dispatcher.is_draining() || admin.server.lifecycle.phase() == Phase::Replaced {
        return Err(ApiError::stopping());
    }
    let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
    let request = ApiRequest::new(name, target.query().unwrap_or_default(), body);
    tokio::task::spawn_blocking(move || handler(&admin, &request)).await.map_err(anyhow::Error::from)?
}

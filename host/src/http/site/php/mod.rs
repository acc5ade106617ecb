//! Hands a request to the tenant's PHP.

mod cgi;
pub mod warmup;

pub use cgi::{Call, SOFTWARE_WITH_HTACCESS};

use super::disk::DiskThreads;
use super::htaccess::Effects;
use super::layout::{Folders, Layout};
use crate::exchange;
use crate::http::Response;
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::request::profiling;
use crate::telemetry::Counter;
use crate::tenant::Tenant;
use hyper::{Method, StatusCode};

/// Reads the body, runs the script, and returns its response.
pub async fn run(
    tenant: &Tenant,
    disk_threads: &DiskThreads,
    request: &RequestContext,
    mut upload: Upload,
    call: Call<'_>,
    Folders { layout, files }: &Folders,
) -> Result<Response, StatusCode> {
    // An error document does not get the body of the request that has failed.
    let has_failed = call.effects.and_then(Effects::error).is_some();
    let body = if has_failed { None } else { upload.read(&request.head, &tenant.context, files).await? };
    let length = body.as_ref().map(exchange::RequestBody::length);
    if let Some(length) = length {
        tenant.context.account.add(Counter::Network, "requests", length);
    }
    let Layout { router, deny_rules, .. } = &**layout;
    let site = &tenant.context.config.site;
    let mut target = request.head.uri.path_and_query().map_or("/", |target| target.as_str());
    let has_rules = site.basic_auth.is_some() || site.deny.len() + deny_rules.rule_count() > 0;
    // PHP's `parse_url` would take the first segment of `//a/admin` for a host, and so find a path that was not
    // authorized.
    while target.starts_with("//") && has_rules {
        target = &target[1..];
    }
    let variables = cgi::variables(&tenant.context.config, request, target, length, &call, router.root());
    let id = request.id.clone();
    let is_head = request.head.method == Method::HEAD;
    let profile = tenant.context.telemetry.profiles.as_ref().map(|profiles| profiling::begin(request, profiles));
    let body = body.unwrap_or_default();
    let trace = request.trace.clone();
    let reply = tenant.serve(exchange::Request { id, variables, body, is_head, trace, profile: profile.clone() }).await;
    if let Some(profile) = profile {
        profile.set_status(reply.as_ref().map_or_else(|status| *status, Response::status));
    }
    let response = reply?;
    // A deploy can remove the script while the request is queued. That is a 404, not a 500.
    if response.status() == StatusCode::INTERNAL_SERVER_ERROR {
        let (file, files) = (call.script.file.clone(), files.clone());
        let is_gone = Box::pin(disk_threads.run(move || files.metadata(&file, true).is_err()));
        if is_gone.await.unwrap_or(false) {
            return Err(StatusCode::NOT_FOUND);
        }
    }
    Ok(response)
}

//! The routes of the internal listener, and who may use them. To add a route, add a line to [`route`].

use super::request::AdminRequest;
use super::state::Admin;
use super::{api, health, metrics, profiler, settings, shared_state, status};
use crate::http::site::response_headers;
use crate::http::{Response, status_response};
use Handler::{Probe, Report};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use std::net::IpAddr;
use std::sync::Arc;

enum Handler {
    /// Anyone may call a probe. It runs on an HTTP thread, so it must not block.
    Probe(fn(&Admin) -> Response),
    /// Only `internal_allow_ips` may call a report. It runs on a thread that may block, and returns None for 404.
    Report(fn(&Admin, &AdminRequest) -> Option<Response>),
}

fn route(path: &str) -> Handler {
    match path {
        "/health" => Probe(health::summary),
        "/health/liveness" | "/healthz" => Probe(health::liveness),
        "/health/readiness" | "/readyz" => Probe(health::readiness),
        "/health/startup" | "/startupz" => Probe(health::startup),
        "/config" => Report(settings::handle),
        "/metrics" => Report(metrics::handle),
        "/status" => Report(status::handle_html),
        "/status.json" => Report(status::handle_json),
        _ if path.starts_with(shared_state::PREFIX) => Report(shared_state::handle),
        _ if path.starts_with(profiler::PREFIX) => Report(profiler::handle),
        _ => Report(|_, _| None),
    }
}

/// Outside the API, the routes only read, except that a profile can be deleted.
fn is_method_allowed(method: &Method, path: &str) -> bool {
    method == Method::GET || method == Method::HEAD || method == Method::DELETE && path.starts_with(profiler::PREFIX)
}

pub async fn handle(admin: Arc<Admin>, request: Request<Incoming>, peer: IpAddr) -> Response {
    let (head, body) = request.into_parts();
    let allowed = &admin.server.config.internal_allow_ips;
    let is_peer_allowed = allowed.is_empty() || allowed.iter().any(|network| network.contains(&peer));
    let is_head = head.method == Method::HEAD;
    let mut response = match route(head.uri.path()) {
        _ if head.uri.path().starts_with(api::PREFIX) => api::answer_http(admin, head, body, is_peer_allowed).await,
        _ if !is_method_allowed(&head.method, head.uri.path()) => status_response(StatusCode::METHOD_NOT_ALLOWED),
        Probe(handler) => handler(&admin),
        Report(_) if !is_peer_allowed => status_response(StatusCode::FORBIDDEN),
        Report(handler) => {
            let lock = admin.report_lock.clone().lock_owned().await;
            let report = tokio::task::spawn_blocking(move || {
                // The lock moves here, since the work goes on if the client disconnects.
                let _lock = lock;
                handler(&admin, &AdminRequest::new(head))
            });
            report.await.ok().flatten().unwrap_or_else(|| status_response(StatusCode::NOT_FOUND))
        }
    };
    response_headers::fit_to_request(&mut response, is_head);
    response
}

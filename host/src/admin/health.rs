//! The health probes. With a manifest, no single tenant's failure makes the server unhealthy.

use super::state::Admin;
use crate::http::{Response, plain_text, with_body};
use crate::server::Phase;
use hyper::StatusCode;
use serde_json::{Map, json};

pub fn liveness(_: &Admin) -> Response {
    plain_text(StatusCode::OK, "liveness".to_owned())
}

/// Always passes, since the listener answers nothing until the server has started.
pub fn startup(_: &Admin) -> Response {
    plain_text(StatusCode::OK, "startup".to_owned())
}

pub fn readiness(admin: &Admin) -> Response {
    let is_ready = can_run_php(admin) && !is_stalled(admin) && admin.server.lifecycle.phase() != Phase::Stopping;
    plain_text(status_code(is_ready), "readiness".to_owned())
}

pub fn summary(admin: &Admin) -> Response {
    let server = &admin.server;
    let word = |is_healthy| if is_healthy { "ok" } else { "degraded" };
    let mut plugins = Map::new();
    if let Some(exporter) = &server.exporter {
        plugins.insert("otel".into(), word(!exporter.is_failing()).into());
    }
    if let Some(profiler) = &server.profiler {
        plugins.insert("profiler".into(), word(!profiler.is_failing()).into());
    }
    let can_run_php = can_run_php(admin);
    let is_stalled = is_stalled(admin);
    let is_healthy = can_run_php && !is_stalled;
    let health = json!({
        "status": word(is_healthy),
        "uptime_secs": admin.uptime().as_secs(),
        "total_requests": server.dispatcher.total_requests(),
        "active_connections": server.acceptor.open_connections(),
        "executor_healthy": can_run_php,
        "pool_stalled": is_stalled,
        "plugins": plugins,
    });
    with_body(status_code(is_healthy), "application/json", health.to_string())
}

fn can_run_php(admin: &Admin) -> bool {
    admin.only_site().is_none_or(|site| !site.tenant.is_broken())
}

fn is_stalled(admin: &Admin) -> bool {
    admin.only_site().is_some_and(|site| site.tenant.is_stalled())
}

fn status_code(passes: bool) -> StatusCode {
    if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

//! The internal listener's probes.

use super::{plain_text, refusal};
use crate::capability::http::Body;
use hyper::{Response, StatusCode};

pub fn answer(path: &str, is_draining: bool) -> Response<Body> {
    let (probe, passes) = match path {
        "/health/liveness" | "/healthz" => ("liveness", true),
        "/health/startup" | "/startupz" => ("startup", true),
        "/health/readiness" | "/readyz" => ("readiness", !is_draining),
        _ => return refusal(StatusCode::NOT_FOUND),
    };
    plain_text(if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, probe.to_owned())
}

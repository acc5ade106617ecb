//! `/__profiler/`: lists, downloads and deletes recorded profiles.

use super::page::page;
use super::request::AdminRequest;
use super::state::Admin;
use crate::config::{self, ProfileFormat as Format};
use crate::http::{Response, json_response, plain_text, redirect, status_response, with_body};
use crate::telemetry::profiles::Summary;
use crate::telemetry::profiles::export::{Profiler, formats};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use maud::html;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use std::collections::BTreeMap;

pub const PREFIX: &str = "/__profiler";
const RUNS_PER_PAGE: usize = 100;

/// The online viewer, which fetches a profile from this listener in the operator's browser.
const SPEEDSCOPE: &str = "https://www.speedscope.app";

/// Serves every path below [`PREFIX`].
pub fn handle(admin: &Admin, request: &AdminRequest) -> Option<Response> {
    let profiler = admin.server.profiler.as_ref()?;
    let triggers = admin.server.dispatcher.profile_triggers.as_ref()?;
    let route = request.head.uri.path().strip_prefix(PREFIX)?;
    if !triggers.authorizes_admin(&presented_token(&request.head.headers).unwrap_or_default()) {
        let mut response = status_response(StatusCode::UNAUTHORIZED);
        for scheme in ["Bearer", "Basic realm=\"Profiler\""] {
            response.headers_mut().append(header::WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
        }
        return Some(response);
    }
    let mut runs = all_runs(profiler);
    if let Some(rest) = route.strip_prefix("/runs/") {
        let (id, suffix) = rest.split_at(rest.find(['.', '/']).unwrap_or(rest.len()));
        return handle_run(profiler, runs.iter().find(|run| run.run_id == id)?, suffix, &request.head);
    }
    runs.retain(|run| request.param("tenant").is_none_or(|name| name == run.tenant));
    let listed = runs.iter().skip(request.param_or("offset", 0)).take(request.param_or("limit", RUNS_PER_PAGE));
    match route {
        _ if request.head.method == Method::DELETE => Some(status_response(StatusCode::METHOD_NOT_ALLOWED)),
        "" | "/" => Some(index(listed)),
        "/runs" => Some(json_response(&json!({ "runs": Vec::from_iter(listed), "total": runs.len() }))),
        "/token" => Some(plain_text(StatusCode::OK, triggers.browser_token(request.param("tenant")?)?)),
        "/config" => Some(json_response(&public_settings(&profiler.profile_store.settings))),
        "/stats" => Some(json_response(&json!({
            "runs": runs.len(),
            "in_memory_runs": profiler.profile_store.all().len(),
            "on_disk_runs": profiler.archive.all().len(),
            "spans": runs.iter().map(|run| run.span_count).sum::<usize>(),
            "truncated": runs.iter().filter(|run| run.truncated).count(),
        }))),
        _ => None,
    }
}

/// A browser cannot send a bearer token, so the token is also accepted as the password of basic authentication.
fn presented_token(headers: &HeaderMap) -> Option<String> {
    match headers.typed_get::<Authorization<Bearer>>() {
        Some(bearer) => Some(bearer.token().to_owned()),
        None => Some(headers.typed_get::<Authorization<Basic>>()?.password().to_owned()),
    }
}

/// Lists the runs in memory and on disk, each once, the latest first.
fn all_runs(profiler: &Profiler) -> Vec<Summary> {
    let all = profiler.profile_store.all().into_iter().map(|run| run.summary.clone()).chain(profiler.archive.all());
    BTreeMap::from_iter(all.map(|run| (run.run_id.clone(), run))).into_values().rev().collect()
}

/// Serves `/runs/ID`. `suffix` is what follows the ID: nothing, `/speedscope`, or a format's extension.
fn handle_run(profiler: &Profiler, run: &Summary, suffix: &str, request: &Parts) -> Option<Response> {
    let in_memory = profiler.profile_store.all().into_iter().find(|other| other.summary.run_id == run.run_id);
    match suffix {
        "" if request.method == Method::DELETE => {
            profiler.profile_store.remove(&run.run_id);
            let removed = profiler.archive.remove(run);
            Some(status_response(if removed.is_ok() {
                StatusCode::NO_CONTENT
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            }))
        }
        _ if request.method == Method::DELETE => Some(status_response(StatusCode::METHOD_NOT_ALLOWED)),
        "" => {
            let mut summary = json!(run);
            summary["notes"] = json!(in_memory.as_ref().map(|run| &run.recording.notes));
            Some(json_response(&summary))
        }
        "/speedscope" => {
            let host = request.headers.get(header::HOST)?.to_str().ok()?;
            let file = format!("http://{host}{PREFIX}/runs/{}.speedscope.json", run.run_id);
            let file = utf8_percent_encode(&file, NON_ALPHANUMERIC);
            redirect(StatusCode::FOUND, format!("{SPEEDSCOPE}/#profileURL={file}")).ok()
        }
        _ => {
            let format = Format::ALL.into_iter().find(|format| suffix.strip_prefix('.') == Some(format.extension()))?;
            let render = || formats::render(&in_memory?.recording, format).ok();
            let bytes = profiler.archive.read(run, format).or_else(render)?;
            let mut response = with_body(StatusCode::OK, formats::media_type(format), bytes);
            response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static(SPEEDSCOPE));
            Some(response)
        }
    }
}

/// The profiler's settings, without its tokens.
fn public_settings(settings: &config::Profiler) -> serde_json::Value {
    json!({
        "enabled": true,
        "auth_token_set": settings.profiler_auth_token.is_some(),
        "sample_rate": settings.profiler_sample_rate,
        "exclude_paths": Vec::from_iter(settings.profiler_exclude_paths.iter().map(|glob| glob.glob())),
        "internal": settings.profiler_internal,
        "max_spans": settings.profiler_max_spans,
        "max_depth": settings.profiler_max_depth,
        "output_formats": Vec::from_iter(settings.profiler_output_formats.iter().map(|format| format.name())),
        "disk_max_per_sec": settings.profiler_disk_max_per_sec,
        "retention_count": settings.profiler_retention_count,
        "export_host": settings.profiler_export_url.as_ref().and_then(|url| url.host()),
        "export_format": settings.profiler_export_format.name(),
    })
}

fn index<'a>(runs: impl Iterator<Item = &'a Summary>) -> Response {
    let time =
        |run: &Summary| chrono::DateTime::from_timestamp_millis(run.timestamp_ms.cast_signed()).unwrap_or_default();
    let table = html! {
        table {
            thead { tr {
                @for heading in ["Time", "Tenant", "Request", "Status", "ms", "Calls", "Formats"] { th { (heading) } }
            } }
            tbody { @for run in runs { tr {
                td { a href={ (PREFIX) "/runs/" (run.run_id) } { (time(run).to_rfc3339()) } }
                td { (run.tenant) }
                td { (run.method) " " (run.url) }
                td { (run.status) }
                td { (run.duration_ms) }
                td { (run.span_count) @if run.truncated { "+" } }
                td { @for format in Format::ALL {
                    a href={ (PREFIX) "/runs/" (run.run_id) "." (format.extension()) } { (format.name()) } " "
                } }
            } } }
        }
    };
    page("Profiles", table)
}

//! `/__profiler/`, on the internal listener.

use super::page::page;
use super::routes::{Query, as_json};
use crate::config::ProfileFormat as Format;
use crate::http::{Response, plain_text, redirect, refusal, with_body};
use crate::telemetry::profiles::Summary;
use crate::telemetry::profiles::export::{Profiler, formats};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use maud::html;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use std::collections::BTreeMap;

pub const PREFIX: &str = "/__profiler";
const RUNS_ON_A_PAGE: usize = 100;

impl Profiler {
    /// `route` is the path after the prefix.
    pub fn answer(&self, request: &Parts, route: &str) -> Option<Response> {
        if !self.is_authorized(request) {
            let mut response = refusal(StatusCode::UNAUTHORIZED);
            for scheme in ["Bearer", "Basic realm=\"Profiler\""] {
                response.headers_mut().append(header::WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
            }
            return Some(response);
        }
        let (query, mut runs) = (Query::of(&request.uri), self.runs());
        if let Some(named) = route.strip_prefix("/runs/") {
            let (id, rest) = named.split_at(named.find(['.', '/']).unwrap_or(named.len()));
            return self.answer_about(runs.iter().find(|run| run.run_id == id)?, rest, request);
        }
        runs.retain(|run| query.text("tenant").is_none_or(|name| name == run.tenant));
        let listed = runs.iter().skip(query.number("offset", 0)).take(query.number("limit", RUNS_ON_A_PAGE));
        match route {
            _ if request.method == Method::DELETE => Some(refusal(StatusCode::METHOD_NOT_ALLOWED)),
            "" | "/" => Some(index(listed)),
            "/runs" => Some(as_json(&json!({ "runs": Vec::from_iter(listed), "total": runs.len() }))),
            "/token" => Some(plain_text(StatusCode::OK, self.triggers.browser_token(query.text("tenant")?)?)),
            "/config" => Some(as_json(&self.public_settings())),
            "/stats" => Some(as_json(&json!({
                "runs": runs.len(),
                "in_memory_runs": self.profile_store.all().len(),
                "on_disk_runs": self.archive.all().len(),
                "spans": runs.iter().map(|run| run.span_count).sum::<usize>(),
                "truncated": runs.iter().filter(|run| run.truncated).count(),
            }))),
            _ => None,
        }
    }

    /// A browser can give the token as a password.
    fn is_authorized(&self, Parts { headers, .. }: &Parts) -> bool {
        let bearer = headers.typed_get::<Authorization<Bearer>>().map(|given| given.token().to_owned());
        let given = bearer.or_else(|| Some(headers.typed_get::<Authorization<Basic>>()?.password().to_owned()));
        self.triggers.opens_routes(&given.unwrap_or_default())
    }

    /// The latest first.
    fn runs(&self) -> Vec<Summary> {
        let all = self.profile_store.all().into_iter().map(|run| run.summary.clone()).chain(self.archive.all());
        BTreeMap::from_iter(all.map(|run| (run.run_id.clone(), run))).into_values().rev().collect()
    }

    fn answer_about(&self, run: &Summary, route: &str, request: &Parts) -> Option<Response> {
        let in_memory = self.profile_store.all().into_iter().find(|other| other.summary.run_id == run.run_id);
        if request.method == Method::DELETE && route.is_empty() {
            self.profile_store.remove(&run.run_id);
            let status =
                self.archive.remove(run).map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::NO_CONTENT);
            return Some(refusal(status));
        }
        match route {
            _ if request.method == Method::DELETE => Some(refusal(StatusCode::METHOD_NOT_ALLOWED)),
            "" => {
                let mut about = json!(run);
                about["notes"] = json!(in_memory.as_ref().map(|run| &run.recording.notes));
                Some(as_json(&about))
            }
            "/speedscope" => {
                let host = request.headers.get(header::HOST)?.to_str().ok()?;
                let file = format!("http://{host}{PREFIX}/runs/{}.speedscope.json", run.run_id);
                let file = utf8_percent_encode(&file, NON_ALPHANUMERIC);
                redirect(StatusCode::FOUND, format!("https://www.speedscope.app/#profileURL={file}")).ok()
            }
            _ => {
                let format =
                    Format::ALL.into_iter().find(|format| route.strip_prefix('.') == Some(format.extension()))?;
                let rendered = || formats::render(&in_memory?.recording, format).ok();
                let bytes = self.archive.read(run, format).or_else(rendered)?;
                let mut response = with_body(StatusCode::OK, formats::media_type(format), bytes);
                let viewer = HeaderValue::from_static("https://www.speedscope.app");
                response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, viewer);
                Some(response)
            }
        }
    }

    fn public_settings(&self) -> serde_json::Value {
        let settings = &self.profile_store.settings;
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

//! Decides which requests are profiled, and describes a request for its profile.

use super::context::RequestContext;
use crate::config;
use crate::telemetry::profiles::{RequestProfile, Source, Summary, TenantProfiles};
use crate::telemetry::shortened;
use globset::GlobSet;
use hyper::header::{COOKIE, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use std::sync::Arc;
use subtle::ConstantTimeEq;

/// The most of each text from the request that a profile keeps.
const MAX_TEXT_BYTES: usize = 512;

/// The ways in which profiling is triggered: a header, a cookie or a query parameter with the token, or sampling.
pub struct Triggers {
    token: Option<String>,
    has_manifest: bool,
    sample_rate: f64,
    excluded: GlobSet,
}

/// If no token is configured, any value that is not empty passes.
fn is_token(token: Option<&str>, given: &[u8]) -> bool {
    token.map_or(!given.is_empty(), |token| token.as_bytes().ct_eq(given).into())
}

impl Triggers {
    pub fn new(settings: &config::Profiler, has_manifest: bool) -> anyhow::Result<Self> {
        let token = settings.profiler_auth_token.clone();
        let excluded = GlobSet::new(&settings.profiler_exclude_paths)?;
        Ok(Self { token, has_manifest, sample_rate: settings.profiler_sample_rate, excluded })
    }

    /// Whether `given` grants access to the profiler's admin routes.
    pub fn authorizes_admin(&self, given: &str) -> bool {
        self.token.is_none() || is_token(self.token.as_deref(), given.as_bytes())
    }

    /// The token for a cookie or a query. A tenant's JavaScript can read those, so each tenant gets a token of its own.
    pub fn browser_token(&self, tenant: &str) -> Option<String> {
        let token = self.token.as_ref()?;
        Some(if self.has_manifest {
            format!("{:.32x}", Sha256::digest(format!("{tenant} {token}")))
        } else {
            token.clone()
        })
    }

    /// Returns `list` without the pairs called `name`, and whether the first of those held the token. Returns None if
    /// there is no such pair.
    fn take_pair(&self, list: &str, separator: &str, name: &str, tenant: &str) -> Option<(String, bool)> {
        let value_of = |pair: &str| Some(pair.trim_start().strip_prefix(name)?.strip_prefix('=')?.to_owned());
        let given = list.split(separator).find_map(value_of)?;
        let token = self.browser_token(tenant);
        let forms = [given.as_bytes().to_vec(), percent_decode_str(&given).collect()];
        let others = Vec::from_iter(list.split(separator).filter(|pair| value_of(pair).is_none())).join(separator);
        Some((others.trim_start().to_owned(), forms.iter().any(|form| is_token(token.as_deref(), form))))
    }

    /// Returns what triggers a profile, if anything. Removes all triggers from the request, so that PHP never sees the
    /// token.
    pub fn take(&self, head: &mut Parts, tenant: &str) -> Option<Source> {
        let header = head.headers.remove("x-oxphp-profile");
        let header = header.is_some_and(|value| is_token(self.token.as_deref(), value.as_bytes()));

        let lines = Vec::from_iter(head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
        let cookies = self.take_pair(&String::from_utf8_lossy(&lines.join(&b"; "[..])), ";", "OXPROF", tenant);
        if let Some((others, _)) = &cookies {
            head.headers.remove(COOKIE);
            head.headers.extend(HeaderValue::try_from(others).ok().filter(|it| !it.is_empty()).map(|it| (COOKIE, it)));
        }

        let query = head.uri.query().and_then(|query| self.take_pair(query, "&", "__oxprof", tenant));
        if let Some((others, _)) = &query {
            let mark = if others.is_empty() { "" } else { "?" };
            head.uri = format!("{}{mark}{others}", head.uri.path()).parse().unwrap_or_default();
        }

        let has_token = |taken: Option<(String, bool)>| taken.is_some_and(|(_, has_token)| has_token);
        let is_sampled =
            || rand::random_bool(self.sample_rate) && !self.excluded.is_match(head.uri.path().trim_start_matches('/'));
        if header {
            Some(Source::Header)
        } else if has_token(cookies) {
            Some(Source::Cookie)
        } else if has_token(query) {
            Some(Source::Query)
        } else {
            is_sampled().then_some(Source::SampleRate)
        }
    }
}

/// Describes a request for the profile that may be recorded of it.
pub fn begin(request: &RequestContext, profiles: &Arc<TenantProfiles>) -> Arc<RequestProfile> {
    let short = |text: &str| shortened(text, MAX_TEXT_BYTES);
    let summary = Summary {
        request_id: request.id.clone(),
        trace_id: request.trace.as_ref().map(|trace| trace.context.trace_id().to_string()),
        method: short(request.head.method.as_str()),
        url: short(request.head.uri.path_and_query().map_or("/", |target| target.as_str())),
        user_agent: request.head.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).map(short),
        client_ip: request.client.address.ip().to_string(),
        ..Summary::default()
    };
    RequestProfile::new(profiles.clone(), summary, request.wants_profile)
}

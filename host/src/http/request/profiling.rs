//! Which requests are profiled.

use crate::config;
use crate::telemetry::profiles::Source;
use globset::GlobSet;
use hyper::header::{COOKIE, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub struct Triggers {
    token: Option<String>,
    has_manifest: bool,
    sample_rate: f64,
    excluded: GlobSet,
}

/// With no token, any text will do.
fn is_token(token: Option<&str>, given: &[u8]) -> bool {
    token.map_or(!given.is_empty(), |token| token.as_bytes().ct_eq(given).into())
}

impl Triggers {
    pub fn new(settings: &config::Profiler, has_manifest: bool) -> anyhow::Result<Self> {
        let (token, excluded) = (settings.profiler_auth_token.clone(), GlobSet::new(&settings.profiler_exclude_paths)?);
        Ok(Self { token, has_manifest, sample_rate: settings.profiler_sample_rate, excluded })
    }

    pub fn opens_routes(&self, given: &str) -> bool {
        self.token.is_none() || is_token(self.token.as_deref(), given.as_bytes())
    }

    /// What a cookie or a query must have. A tenant's scripts in the browser can read those, so each tenant has its own.
    pub fn browser_token(&self, tenant: &str) -> Option<String> {
        let token = self.token.as_ref()?;
        Some(if self.has_manifest {
            format!("{:.32x}", Sha256::digest(format!("{tenant} {token}")))
        } else {
            token.clone()
        })
    }

    /// Gives the list without the pairs that have this name, and whether one had the token. None if there is none.
    fn take_pair(&self, list: &str, separator: &str, name: &str, tenant: &str) -> Option<(String, bool)> {
        let value_of = |pair: &str| Some(pair.trim_start().strip_prefix(name)?.strip_prefix('=')?.to_owned());
        let (given, token) = (list.split(separator).find_map(value_of)?, self.browser_token(tenant));
        let forms = [given.as_bytes().to_vec(), percent_decode_str(&given).collect()];
        let others = Vec::from_iter(list.split(separator).filter(|pair| value_of(pair).is_none())).join(separator);
        Some((others.trim_start().to_owned(), forms.iter().any(|form| is_token(token.as_deref(), form))))
    }

    /// Takes the triggers out of the request, since the token is the operator's.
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
        let asked = [(header, Source::Header), (has_token(cookies), Source::Cookie), (has_token(query), Source::Query)];
        let is_sampled =
            || rand::random_bool(self.sample_rate) && !self.excluded.is_match(head.uri.path().trim_start_matches('/'));
        asked
            .into_iter()
            .find_map(|(is_asked, source)| is_asked.then_some(source))
            .or_else(|| is_sampled().then_some(Source::SampleRate))
    }
}

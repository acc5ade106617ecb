//! Which requests are profiled.

use crate::capability::profiles::Source;
use crate::config;
use hyper::header::{COOKIE, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;

/// With no token, any text will do.
pub fn is_token(settings: &config::Profiler, given: &[u8]) -> bool {
    settings.profiler_auth_token.as_ref().map_or(!given.is_empty(), |token| token.as_bytes().ct_eq(given).into())
}

/// Gives the list without the pairs that have this name, and whether one of them had the token. None if there is none.
fn take_pair(list: &str, separator: char, name: &str, settings: &config::Profiler) -> Option<(String, bool)> {
    let value_of = |pair: &str| Some(pair.trim_start().strip_prefix(name)?.strip_prefix('=')?.to_owned());
    let matches = |value: String| {
        is_token(settings, value.as_bytes()) || is_token(settings, &Vec::from_iter(percent_decode_str(&value)))
    };
    let has_token = list.split(separator).filter_map(value_of).map(matches).max()?;
    let others = Vec::from_iter(list.split(separator).filter(|pair| value_of(pair).is_none()));
    Some((others.join(&separator.to_string()).trim_start().to_owned(), has_token))
}

/// Takes the triggers out of the request, since the token is the operator's and the tenant must not learn it.
pub fn take(head: &mut Parts, settings: &config::Profiler) -> Option<Source> {
    let header = head.headers.remove("x-oxphp-profile").is_some_and(|value| is_token(settings, value.as_bytes()));

    let lines = Vec::from_iter(head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
    let cookies = take_pair(&String::from_utf8_lossy(&lines.join(&b"; "[..])), ';', "OXPROF", settings);
    if let Some((others, _)) = &cookies {
        head.headers.remove(COOKIE);
        head.headers.extend(HeaderValue::try_from(others).ok().filter(|it| !it.is_empty()).map(|it| (COOKIE, it)));
    }

    let query = head.uri.query().and_then(|query| take_pair(query, '&', "__oxprof", settings));
    if let Some((others, _)) = &query {
        let mark = if others.is_empty() { "" } else { "?" };
        head.uri = format!("{}{mark}{others}", head.uri.path()).parse().unwrap_or_default();
    }

    let path = head.uri.path().trim_start_matches('/');
    let is_excluded = || settings.profiler_exclude_paths.iter().any(|glob| glob.compile_matcher().is_match(path));
    let has_token = |taken: Option<(String, bool)>| taken.is_some_and(|(_, has_token)| has_token);
    let asked = [(header, Source::Header), (has_token(cookies), Source::Cookie), (has_token(query), Source::Query)];
    let sampled = || (rand::random_bool(settings.profiler_sample_rate) && !is_excluded()).then_some(Source::SampleRate);
    asked.into_iter().find_map(|(is_asked, source)| is_asked.then_some(source)).or_else(sampled)
}

//! mod_expires: how long a client may keep a response of each media type.

use super::expression::number;
use super::headers::header_value;
use super::variable::joined;
use headers::{Expires, HeaderMapExt, LastModified};
use hyper::HeaderMap;
use hyper::header;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

const DAY: u64 = 24 * 60 * 60;

/// A longer time means the same to a client, and could pass the last date that HTTP can write.
const MAX_SECONDS: u64 = 100 * 365 * DAY;

/// Apache looks only at the start of a unit.
const UNITS: [(&str, u64); 7] =
    [("y", 365 * DAY), ("mo", 30 * DAY), ("w", 7 * DAY), ("d", DAY), ("h", 3600), ("mi", 60), ("s", 1)];

/// `ExpiresByType` or `ExpiresDefault`.
pub struct Expiry {
    /// In lower case. It may end in `/*`, and is empty for the default.
    pub media_type: String,
    is_after_modification: bool,
    time: Duration,
}

impl Expiry {
    /// `code` is in lower case, like `access plus 1 month 2 days` or `a3600`.
    pub fn parse(media_type: &str, code: &str) -> Option<Self> {
        let mut words = code.split_ascii_whitespace().filter(|word| *word != "plus");
        let base = words.next().filter(|base| base.starts_with(['a', 'n', 'm']))?;
        let mut words = words.peekable();
        let mut seconds: u64 = base[1..].parse().ok().or(words.peek().map(|_| 0))?;
        while let Some(count) = words.next() {
            let unit = words.next().filter(|_| count.starts_with(|first: char| first.is_ascii_digit()))?;
            let (_, each) = UNITS.iter().find(|(start, _)| unit.starts_with(start))?;
            seconds = seconds.saturating_add(number(count.as_bytes()).unsigned_abs().saturating_mul(*each));
        }
        let time = Duration::from_secs(seconds.min(MAX_SECONDS));
        Some(Self { media_type: media_type.to_owned(), is_after_modification: base.starts_with('m'), time })
    }
}

/// Adds `Expires` and `max-age`, unless the response has its own `Expires`. The later of two equal rules wins.
pub fn apply(rules: &[Arc<Expiry>], media_type: &[u8], is_file: bool, headers: &mut HeaderMap) {
    let media_type = media_type.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
    let closeness = |rule: &Expiry| match rule.media_type.as_bytes() {
        b"" => Some(0),
        [start @ .., b'*'] => media_type.get(..start.len())?.eq_ignore_ascii_case(start).then_some(1),
        exact => media_type.eq_ignore_ascii_case(exact).then_some(2),
    };
    let closest = rules.iter().filter_map(|rule| Some((closeness(rule)?, rule))).max_by_key(|(rank, _)| *rank);
    let Some((_, rule)) = closest.filter(|_| !headers.contains_key(header::EXPIRES)) else { return };
    let now = SystemTime::now();
    let start = match headers.typed_get::<LastModified>().filter(|_| is_file) {
        _ if !rule.is_after_modification => now,
        Some(modified) => now.min(modified.into()),
        None => return,
    };
    let left = (start + rule.time).duration_since(now).unwrap_or_default();
    let own = format!("max-age={}", left.as_secs());
    let control = joined(headers, &header::CACHE_CONTROL).map(|earlier| [&earlier[..], b", "].concat());
    headers.insert(header::CACHE_CONTROL, header_value(&[&control.unwrap_or_default(), own.as_bytes()].concat()));
    headers.typed_insert(Expires::from(now + left));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn any_time_is_refused_or_gives_a_date() {
        property::check("(a|m|access|é)[0-9]{0,22}( plus)?( [0-9]{1,22} (years|mo|s|x)){0,3}", |code| {
            let Some(rule) = Expiry::parse("", &code) else { return Ok(()) };
            let mut headers = HeaderMap::new();
            headers.typed_insert(LastModified::from(SystemTime::now()));
            apply(&[rule.into()], b"text/css", true, &mut headers);
            prop_assert!(headers.typed_get::<Expires>().is_some());
            Ok(())
        });
    }
}

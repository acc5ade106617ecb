//! The cookies that a rule sets with its `CO` flag.

use crate::http::site::htaccess::expression::number;
use chrono::{TimeDelta, Utc};
use hyper::header::HeaderValue;

/// `fields` are the name, the value and the domain, and then optionally the minutes, the path, `secure`, `httponly` and
/// `samesite`. They are separated by `:`, or by `;` if they start with one.
pub fn header_value(fields: &[u8]) -> Option<HeaderValue> {
    let fields = String::from_utf8_lossy(fields);
    let separator = if fields.starts_with(';') { ';' } else { ':' };
    let mut fields = fields.split(separator).filter(|field| !field.is_empty());
    let [name, value, domain, minutes, path, secure, http_only, same_site] = std::array::from_fn(|_| fields.next());
    let mut cookie = format!("{}={}; path={}; domain={}", name?, value?, path.unwrap_or("/"), domain?);
    if let Some(minutes) = minutes.map(|text| number(text.as_bytes())).filter(|minutes| *minutes != 0) {
        let end = Utc::now().checked_add_signed(TimeDelta::try_minutes(minutes)?)?;
        cookie += &end.format("; expires=%a, %d-%b-%Y %T GMT").to_string();
    }
    for (field, attribute) in [(secure, "secure"), (http_only, "HttpOnly")] {
        if field.is_some_and(|field| ["1", "true", attribute].iter().any(|yes| yes.eq_ignore_ascii_case(field))) {
            cookie += &format!("; {attribute}");
        }
    }
    if let Some(policy) = same_site.filter(|policy| *policy != "0" && !policy.eq_ignore_ascii_case("false")) {
        cookie += &format!("; SameSite={policy}");
    }
    cookie.try_into().ok()
}

//! Which requests the cache may answer, and which responses it may store and for how long. It follows RFC 9111 for a
//! shared cache, but never guesses a lifetime.

use crate::exchange::Lifetime;
use headers::{Date, Expires, HeaderMapExt};
use hyper::header::{self, HeaderName};
use hyper::{HeaderMap, Method, StatusCode};
use std::time::SystemTime;

/// Why the cache stays out of a request or a response. It is shown as the `detail` of `Cache-Status`.
pub type Reason = &'static str;

/// Checks that a request could be anyone's, and asks for nothing but the page. `is_ignored` takes a cookie's name.
pub fn admit(method: &Method, headers: &HeaderMap, is_ignored: impl Fn(&[u8]) -> bool) -> Result<(), Reason> {
    if method != Method::GET && method != Method::HEAD {
        return Err("method");
    }
    for (name, value) in headers {
        match name.as_str() {
            "cookie" => {
                let cookies = value.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
                let mut names =
                    cookies.filter(|it| !it.is_empty()).flat_map(|it| it.split(|byte| *byte == b'=').next());
                if !names.all(&is_ignored) {
                    return Err("cookie");
                }
            }
            "authorization" | "proxy-authorization" | "x-api-key" | "x-auth-token" => return Err("credentials"),
            "x-http-method-override" | "x-http-method" | "x-method-override" => return Err("method-override"),
            "range" | "if-match" | "if-unmodified-since" | "upgrade" => return Err("not-a-plain-request"),
            _ => {}
        }
    }
    Ok(())
}

/// The terms on which a response may be stored.
#[derive(Debug, PartialEq)]
pub struct Terms {
    pub lifetime: Lifetime,
    /// How old it says that it is already, in seconds.
    pub age: u32,
}

/// Decides on a complete response to an admitted GET. `granted` is what the script has allowed this cache alone.
pub fn judge(
    status: StatusCode,
    headers: &HeaderMap,
    granted: Option<Lifetime>,
    now: impl FnOnce() -> SystemTime,
) -> Result<Terms, Reason> {
    if granted.is_none() && !headers.contains_key(header::CACHE_CONTROL) {
        return Err("not-shareable");
    } else if !matches!(status.as_u16(), 200 | 203 | 204 | 300..=302 | 307 | 308 | 404 | 410) {
        return Err("status");
    }
    let control = check_prohibitions(headers)?;
    let until_expires = || {
        let from = headers.typed_get::<Date>().map_or_else(now, SystemTime::from);
        let left = SystemTime::from(headers.typed_get::<Expires>()?).duration_since(from).ok()?;
        Some(u32::try_from(left.as_secs()).unwrap_or(u32::MAX))
    };
    let declared = control.s_maxage.or_else(|| control.is_public.then(|| control.max_age.or_else(until_expires))?);
    let mut lifetime = match (declared, granted) {
        (Some(fresh), _) => Lifetime { fresh, stale: control.stale_while_revalidate.unwrap_or(0) },
        // What is too old for a browser is too old for this cache.
        (None, Some(granted)) => match control.max_age {
            Some(most) => Lifetime { fresh: granted.fresh.min(most), stale: 0 },
            None => granted,
        },
        (None, None) => return Err("not-shareable"),
    };
    if control.must_revalidate {
        lifetime.stale = 0;
    }
    let age = headers.get(header::AGE).map_or(0, |age| seconds(age.as_bytes()));
    if age >= lifetime.fresh.saturating_add(lifetime.stale) { Err("expired") } else { Ok(Terms { lifetime, age }) }
}

/// Fails if these headers forbid a shared cache to store their response, whatever else allows it.
pub fn check_prohibitions(headers: &HeaderMap) -> Result<CacheControl, Reason> {
    let control = CacheControl::of(headers);
    if headers.contains_key(header::SET_COOKIE) {
        Err("set-cookie")
    } else if control.is_forbidden {
        Err("cache-control")
    } else if headers.contains_key("x-sendfile") || headers.contains_key("x-accel-redirect") {
        Err("sendfile")
    } else {
        Ok(control)
    }
}

/// The most headers that a response may vary by.
const MAX_VARIED: usize = 16;

/// Adds the request headers that select this response to `names`.
///
/// The server encodes a page for each client, so `Accept-Encoding` counts if and only if the script has encoded it.
pub fn add_varied(headers: &HeaderMap, names: &mut Vec<HeaderName>) -> Result<(), Reason> {
    let listed = items(headers, header::VARY).filter(|name| !name.eq_ignore_ascii_case(b"accept-encoding"));
    for name in listed.chain(headers.contains_key(header::CONTENT_ENCODING).then_some(&b"accept-encoding"[..])) {
        let name = HeaderName::from_bytes(name).ok().filter(|name| name != "*").ok_or("vary")?;
        if !names.contains(&name) {
            names.push(name);
        }
        if names.len() > MAX_VARIED {
            return Err("vary");
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct CacheControl {
    /// `private`, `no-store` or `no-cache`, even if that names only some fields.
    is_forbidden: bool,
    is_public: bool,
    must_revalidate: bool,
    s_maxage: Option<u32>,
    max_age: Option<u32>,
    stale_while_revalidate: Option<u32>,
}

impl CacheControl {
    /// Where directives conflict, the strictest wins. A time that cannot be read is 0.
    fn of(headers: &HeaderMap) -> Self {
        let mut control = Self::default();
        for item in items(headers, header::CACHE_CONTROL) {
            let mut parts = item.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
            let (name, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
            control.is_public |= is("public");
            control.must_revalidate |= is("must-revalidate") || is("proxy-revalidate");
            for (wanted, time) in [
                ("s-maxage", &mut control.s_maxage),
                ("max-age", &mut control.max_age),
                ("stale-while-revalidate", &mut control.stale_while_revalidate),
            ] {
                if is(wanted) {
                    *time = Some(seconds(value).min(time.unwrap_or(u32::MAX)));
                }
            }
        }
        // These count wherever they stand, so that no slip in the syntax, such as a `;` for a `,`, hides one.
        let lines = headers.get_all(header::CACHE_CONTROL).iter();
        let mut words =
            lines.flat_map(|line| line.as_bytes().split(|byte| !byte.is_ascii_alphabetic() && *byte != b'-'));
        control.is_forbidden = words
            .any(|word| ["private", "no-store", "no-cache"].iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())));
        control
    }
}

/// The items of a header that is a list. A comma in quotes does not end one.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let items = headers.get_all(name).into_iter().flat_map(|line| {
        let (mut is_quoted, mut is_escaped) = (false, false);
        line.as_bytes().split(move |byte| {
            is_quoted ^= *byte == b'"' && !is_escaped;
            is_escaped = is_quoted && *byte == b'\\' && !is_escaped;
            *byte == b',' && !is_quoted
        })
    });
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn seconds(text: &[u8]) -> u32 {
    let digits = text.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(text);
    let add = |sum: u32, byte: &u8| Some(sum.saturating_mul(10).saturating_add(char::from(*byte).to_digit(10)?));
    digits.iter().try_fold(0, add).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};
    use std::time::UNIX_EPOCH;

    fn headers(text: &str) -> HeaderMap {
        let lines = text.lines().filter_map(|line| line.split_once(": "));
        lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn verdict(text: &str, granted: Option<Lifetime>) -> Result<(u32, u32), Reason> {
        let terms = judge(StatusCode::OK, &headers(text), granted, || UNIX_EPOCH)?;
        Ok((terms.lifetime.fresh, terms.lifetime.stale))
    }

    #[test]
    fn a_lifetime_comes_only_from_an_explicit_mark() {
        for (control, expected) in [
            ("s-maxage=5, max-age=60", Ok((5, 0))),
            ("Public,MAX-AGE=\"60\", stale-while-revalidate=7", Ok((60, 7))),
            ("s-maxage=0, stale-while-revalidate=7", Ok((0, 7))),
            ("s-maxage=5, stale-while-revalidate=7, must-revalidate", Ok((5, 0))),
            ("s-maxage=99999999999999999999", Ok((u32::MAX, 0))),
            ("s-maxage=9\ncache-control: s-maxage=5", Ok((5, 0))),
            ("public\nexpires: Thu, 01 Jan 1970 00:01:00 GMT", Ok((60, 0))),
            ("public\nexpires: Thu, 01 Jan 1970 00:01:00 GMT\ndate: Thu, 01 Jan 1970 00:00:50 GMT", Ok((10, 0))),
            ("public\nexpires: 0", Err("not-shareable")),
            ("public\nlast-modified: Thu, 01 Jan 1970 00:00:00 GMT", Err("not-shareable")),
            ("max-age=60", Err("not-shareable")),
            (r#"note="a\", s-maxage=5, b""#, Err("not-shareable")),
            ("s-maxage=-5", Err("expired")),
            ("s-maxage=5\nage: 5", Err("expired")),
            ("s-maxage=5\nx-sendfile: a.zip", Err("sendfile")),
        ] {
            assert_eq!(verdict(&format!("cache-control: {control}"), None), expected, "{control}");
        }
        let granted = Some(Lifetime { fresh: 600, stale: 60 });
        assert_eq!(verdict("", granted), Ok((600, 60)));
        assert_eq!(verdict("cache-control: max-age=9", granted), Ok((9, 0)));
        assert_eq!(verdict("cache-control: max-age=0", granted), Err("expired"));
    }

    #[test]
    fn nothing_outweighs_a_prohibition_and_nothing_unmarked_is_stored() {
        let marks =
            ["public", "max-age=60", "s-maxage=60", "stale-while-revalidate=9", "immutable", "a=\"", "b=\"c,d\""];
        let bans = ["", "", "private", "No-Store", "no-cache", "private=\"x-a\"", "no-cache = \"set-cookie\""];
        let directives = (subsequence(marks.to_vec(), 0..5), select(bans.to_vec()))
            .prop_flat_map(|(marks, ban)| (Just([marks, vec![ban]].concat()).prop_shuffle(), Just(!ban.is_empty())));
        let separators = select(vec![",", " , ", ";", " ", "\ncache-control: "]);
        let cases = (directives, separators, any::<[bool; 2]>(), select(vec![200, 206, 301, 304, 403, 404, 500, 504]));
        property::check(cases, |((directives, is_banned), separator, [sets_cookie, is_granted], status)| {
            let cookie = if sets_cookie { "\nset-cookie: a=b" } else { "" };
            let headers = headers(&format!("cache-control: {}{cookie}", directives.join(separator)));
            let granted = is_granted.then_some(Lifetime { fresh: 60, stale: 0 });
            let is_stored = judge(StatusCode::from_u16(status)?, &headers, granted, || UNIX_EPOCH).is_ok();
            let has = |directive| directives.contains(&directive);
            let is_marked = is_granted || has("s-maxage=60") || has("public") && has("max-age=60");
            let is_allowed = is_marked && !is_banned && !sets_cookie && [200, 301, 404].contains(&status);
            let is_well_formed = separator.contains([',', '\n']) && !has("a=\"");
            prop_assert!(is_stored == is_allowed || !is_stored && !is_well_formed);
            Ok(())
        });
    }

    #[test]
    fn a_request_is_admitted_only_if_each_of_its_headers_is_anonymous() {
        let lines = [
            ("accept: */*", true),
            ("cache-control: no-cache", true),
            ("cookie: ", true),
            ("cookie: _ga=1;_ga=a=b; ", true),
            ("cookie: _ga=1; id=2", false),
            ("cookie: id=_ga", false),
            ("cookie: =_ga", false),
            ("cookie: id", false),
            ("authorization: ", false),
            ("x-http-method-override: DELETE", false),
            ("range: bytes=0-1", false),
        ];
        let methods = select(vec![Method::GET, Method::HEAD, Method::POST, Method::OPTIONS]);
        property::check((methods, prop::collection::vec(select(lines.to_vec()), 0..4)), |(method, lines)| {
            let text: String = lines.iter().map(|(line, _)| format!("{line}\n")).collect();
            let expected = lines.iter().all(|line| line.1) && [Method::GET, Method::HEAD].contains(&method);
            prop_assert_eq!(admit(&method, &headers(&text), |name| name == b"_ga").is_ok(), expected);
            Ok(())
        });
    }

    #[test]
    fn a_page_varies_by_its_encoding_only_if_the_script_has_encoded_it() {
        let varied = |text| {
            let mut names = Vec::new();
            add_varied(&headers(text), &mut names).map(|()| names.join(" "))
        };
        assert_eq!(varied("vary: Accept-Encoding, X-A\nvary: x-a,x-b"), Ok("x-a x-b".into()));
        assert_eq!(varied("content-encoding: gzip"), Ok("accept-encoding".into()));
        assert_eq!(["vary: x-a, *", "vary: x-a x-b"].map(varied), [Err("vary"), Err("vary")]);
    }
}

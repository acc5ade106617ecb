//! URLs as Apache takes them apart and escapes them.

use hyper::header::HeaderValue;
use percent_encoding::percent_decode;

/// The longest `Location`. It is twice the longest path that a client may ask for.
const MAX_LOCATION_BYTES: usize = 16 << 10;

/// Percent-encodes the bytes that `is_kept` rejects, with Apache's lower-case digits.
pub fn escape_with(text: &[u8], is_kept: impl Fn(u8) -> bool) -> Vec<u8> {
    let digit = |number: u8| b"0123456789abcdef"[usize::from(number)];
    let mut escaped = Vec::with_capacity(text.len());
    for &byte in text {
        match is_kept(byte) {
            true => escaped.push(byte),
            false => escaped.extend([b'%', digit(byte >> 4), digit(byte & 15)]),
        }
    }
    escaped
}

/// Encodes a decoded path.
pub fn escape(text: &[u8]) -> Vec<u8> {
    escape_with(text, |byte| byte.is_ascii_alphanumeric() || b"$-_.+!*'(),:;@&=/~".contains(&byte))
}

/// Encodes only what cannot stand in a URL at all, so that a decoded path cannot break a header or a query.
pub fn escape_blanks(text: &[u8]) -> Vec<u8> {
    escape_with(text, |byte| byte > b' ' && byte != 0x7f)
}

pub(super) fn location(url: &[u8]) -> Option<HeaderValue> {
    (url.len() <= MAX_LOCATION_BYTES).then(|| HeaderValue::from_bytes(&escape_blanks(url)).ok()).flatten()
}

/// Splits an absolute URL into its scheme and host, and the rest. `None` if it is only a path.
pub(super) fn split_origin(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let scheme = url.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte))?;
    if url[..=scheme].eq_ignore_ascii_case(b"mailto:") {
        return Some(url.split_at(scheme + 1));
    }
    let host = url[scheme..].strip_prefix(b"://").filter(|_| scheme > 0)?;
    Some(url.split_at(scheme + 3 + host.iter().position(|byte| *byte == b'/').unwrap_or(host.len())))
}

/// Splits at the first `mark`, which neither part keeps.
pub fn split_once(text: &[u8], mark: u8) -> (&[u8], Option<&[u8]>) {
    text.iter().position(|byte| *byte == mark).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

pub fn with_query(url: &[u8], query: &[u8]) -> Vec<u8> {
    if query.is_empty() { url.to_vec() } else { [url, b"?", query].concat() }
}

/// Decodes a path, and resolves its `.` and `..`. `None` if it climbs out of the document root.
pub fn resolve(path: &[u8]) -> Option<Vec<u8>> {
    let decoded: Vec<u8> = percent_decode(path).collect();
    let mut resolved = Vec::new();
    let mut is_folder = true;
    for segment in decoded.split(|byte| *byte == b'/') {
        is_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            resolved.truncate(resolved.iter().rposition(|byte| *byte == b'/')?);
        } else if !is_folder {
            resolved.extend([b"/", segment].concat());
        }
    }
    resolved.extend(is_folder.then_some(b'/'));
    Some(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_resolved_path_stays_below_the_root() {
        property::check("(/|a|\\.|%2e|%2F|%25){0,12}", |path| {
            let Some(resolved) = resolve(path.as_bytes()) else { return Ok(()) };
            prop_assert!(resolved.starts_with(b"/"));
            prop_assert!(!resolved.split(|byte| *byte == b'/').any(|segment| matches!(segment, b"." | b"..")));
            prop_assert_eq!(resolve(&escape(&resolved)), Some(resolved));
            Ok(())
        });
    }

    #[test]
    fn any_bytes_make_a_location_of_one_line() {
        property::check(any::<Vec<u8>>(), |url| {
            prop_assert!(location(&url).is_some_and(|value| !value.as_bytes().iter().any(u8::is_ascii_whitespace)));
            Ok(())
        });
    }
}

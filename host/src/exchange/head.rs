//! Turns PHP's status and header lines into a response's head. Only the server decides how the response is framed.

use crate::telemetry::text;
use anyhow::{Context, Result, ensure};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

/// Clients and proxies have far lower limits, so no working application meets this one.
const MAX_HEAD_BYTES: usize = 128 << 10;

/// A `HeaderMap` has a maximum size, and the server needs room to add its own headers.
const MAX_HEADERS: usize = 4096;

pub const HOP_BY_HOP: [HeaderName; 5] = [
    header::CONNECTION,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    header::TRAILER,
    HeaderName::from_static("keep-alive"),
];

pub fn parse(mut status: u16, lines: &[Vec<u8>]) -> Result<Response<()>> {
    let size: usize = lines.iter().map(Vec::len).sum();
    ensure!(size <= MAX_HEAD_BYTES, "the response's headers are {size} bytes, and the most is {MAX_HEAD_BYTES}");
    ensure!(lines.len() <= MAX_HEADERS, "the response has more than {MAX_HEADERS} headers");
    let mut head = Response::new(());
    for line in lines {
        // Applications do send lines with no colon, and nginx ignores them.
        let Some(colon) = line.iter().position(|byte| *byte == b':') else { continue };
        let name = HeaderName::from_bytes(line[..colon].trim_ascii()).ok();
        let header = name.zip(HeaderValue::from_bytes(line[colon + 1..].trim_ascii()).ok());
        let (name, value) =
            header.with_context(|| format!("PHP sent a header that HTTP cannot carry: {}", text(line)))?;
        if name == "status" {
            status = value.to_str().ok().and_then(|text| text.get(..3)?.parse().ok()).unwrap_or(status);
        } else if name == header::CONTENT_LENGTH {
            if let Some(length) = value.to_str().ok().and_then(|text| text.parse::<u64>().ok()) {
                head.headers_mut().insert(name, length.into());
            }
        } else if !HOP_BY_HOP.contains(&name) {
            head.headers_mut().append(name, value);
        }
    }
    let status_code = StatusCode::from_u16(status).ok().filter(|code| !code.is_informational());
    *head.status_mut() =
        status_code.with_context(|| format!("PHP sent the status {status}, which cannot end a request"))?;
    Ok(head)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_line_decides_the_framing_or_starts_another() {
        let line = "(?i-u)( ?transfer-encoding ?|content-length|connection|status|x-a):( ?(chunked|[+-]?[0-9]{1,21}|\r\n|,| )){0,3}";
        property::check((any::<u16>(), prop::collection::vec(line, 0..6)), |(status, lines)| {
            let lines: Vec<_> = lines.into_iter().map(String::into_bytes).collect();
            let Ok(head) = parse(status % 700, &lines) else { return Ok(()) };
            prop_assert!(head.status().as_u16() >= 200);
            prop_assert!(head.headers().get_all(header::CONTENT_LENGTH).iter().count() <= 1);
            for (name, value) in head.headers() {
                prop_assert!(
                    name == "x-a" || name == "content-length" && value.as_bytes().iter().all(u8::is_ascii_digit)
                );
                prop_assert!(!value.as_bytes().contains(&b'\n'));
            }
            Ok(())
        });
    }
}

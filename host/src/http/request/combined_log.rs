//! A request's line in its site's own access log, in Apache's combined format.

use super::context::RequestContext;
use crate::http::site::credentials;
use crate::telemetry::{Account, QueuedLog};
use hyper::header::{self, HeaderName, HeaderValue};
use std::fmt::{self, Display, Write};
use std::sync::Arc;

/// Apache refuses a longer request line or header, so no reader of its logs expects one.
const MAX_FIELD_BYTES: usize = 8190;

/// The line is written when the entry is dropped: when the body has been sent, or the client has left.
pub struct Entry {
    log: Arc<QueuedLog>,
    /// The fields before the status, and those after the size.
    before: String,
    after: String,
    pub status: u16,
    pub body_bytes: u64,
}

impl Entry {
    /// Returns `None` if the tenant has no `log_dir`.
    pub fn begin(account: &Account, request: &RequestContext) -> Option<Box<Self>> {
        let log = account.site_logs.read().as_ref()?.access.clone();
        let head = &request.head;
        let value = |name: HeaderName| head.headers.get(name).map(HeaderValue::as_bytes);
        let user = value(header::AUTHORIZATION).and_then(credentials).filter(|(name, _)| !name.is_empty());
        // This field has no quotes, so a space or a bracket in it would shift the others.
        let user = user.map(|(name, _)| Escaped(&name).to_string().replace(' ', "\\x20").replace('[', "\\x5b"));
        let before = format!(
            "{} - {} [{}] \"{} {} {:?}\"",
            request.client.address.ip().to_canonical(),
            user.as_deref().unwrap_or("-"),
            chrono::Utc::now().format("%d/%b/%Y:%H:%M:%S +0000"),
            Escaped(head.method.as_str().as_bytes()),
            Escaped(head.uri.path_and_query().map_or("/", |target| target.as_str()).as_bytes()),
            head.version,
        );
        let [referrer, agent] = [header::REFERER, header::USER_AGENT].map(|name| Escaped(value(name).unwrap_or(b"-")));
        let after = format!("\"{referrer}\" \"{agent}\"");
        Some(Box::new(Self { log, before, after, status: super::access_log::CLIENT_CLOSED, body_bytes: 0 }))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Self { log, before, after, status, body_bytes } = self;
        let size: &dyn Display = if *body_bytes == 0 { &"-" } else { body_bytes };
        log.add(&format!("{before} {status} {size} {after}"));
    }
}

/// Shows a client's bytes as printable ASCII, with Apache's escapes.
struct Escaped<'a>(&'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().take(MAX_FIELD_BYTES).try_for_each(|byte| match byte {
            b'"' => out.write_str("\\\""),
            b'\\' => out.write_str("\\\\"),
            b'\x08' => out.write_str("\\b"),
            b'\t' => out.write_str("\\t"),
            b'\n' => out.write_str("\\n"),
            b'\x0b' => out.write_str("\\v"),
            b'\r' => out.write_str("\\r"),
            b' '..=b'~' => out.write_char(char::from(*byte)),
            _ => write!(out, "\\x{byte:02x}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_bytes_can_end_a_quoted_field_or_a_line() -> anyhow::Result<()> {
        let field = regex_lite::Regex::new(r#"\A([ !#-\[\]-~]|\\["\\btnvr]|\\x[0-9a-f]{2})*\z"#)?;
        let byte = prop_oneof![any::<u8>(), Just(b'"'), Just(b'\\'), Just(b'\n')];
        property::check(prop::collection::vec(byte, 0..20), |bytes| {
            prop_assert!(field.is_match(&Escaped(&bytes).to_string()));
            Ok(())
        });
        Ok(())
    }
}

//! The manifest's `headers`, which change the headers of a site's responses.

use super::paths::{self, PathPattern};
use crate::config::parse::{List, Map, Node, Problems, Scalar, Table, ValueParser, settings};
use anyhow::{Context, Result};
use hyper::header::{HeaderName, HeaderValue};
use serde_json::Value as Json;
use std::collections::BTreeMap;

/// A header map has a maximum size, and a script may already have used an eighth of it.
pub const MAX_HEADERS: usize = 256;

#[derive(Clone, PartialEq)]
pub struct HeaderRule {
    pub paths: Vec<PathPattern>,
    pub remove: Vec<HeaderName>,
    pub set: Vec<(HeaderName, HeaderValue)>,
    pub add: Vec<(HeaderName, HeaderValue)>,
}

settings! {
    pub struct HeaderKeys {
        /// Paths like `/assets`, each with all below it, or extensions like `*.woff2`.
        paths: List<PathPattern> = "/",
        /// Headers that replace the site's own of the same name.
        set: Map<HeaderValue> = "",
        /// Headers that are sent beside the site's own.
        add: Map<HeaderValue> = "",
        /// The names of headers that are not sent.
        remove: List<HeaderName> = "",
    }
}

impl Scalar for HeaderName {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        text.trim().parse().ok().context("write a header's name, like `X-Robots-Tag`")
    }
}

impl Scalar for HeaderValue {
    type Value = Self;
    const TYPES: &[&str] = &["string", "number", "boolean"];

    fn parse(text: &str) -> Result<Self> {
        text.trim().parse().ok().context("write a header's value on one line")
    }
}

/// Why `key`, which is `set`, `add` or `remove`, may not name this header.
fn objection(key: &str, name: &HeaderName) -> Option<&'static str> {
    match name.as_str() {
        "content-length" | "content-encoding" | "content-range" | "transfer-encoding" | "trailer" | "te" => {
            Some("it says how the body is sent, which only the server knows")
        }
        "connection" | "keep-alive" | "proxy-connection" | "upgrade" | "date" => Some("it belongs to the server"),
        name if name.starts_with("sec-websocket-") => Some("it belongs to the WebSocket handshake"),
        "vary" if key != "add" => Some("a cache would give one visitor another's page; use `add`"),
        "access-control-allow-credentials" if key != "remove" => Some("use `cors`, with `credentials = true`"),
        _ => None,
    }
}

fn read_name(key: &str, name: &str, rule: &Node, problems: &mut Problems) -> Option<HeaderName> {
    let origin = rule.get(key).unwrap_or(rule).origin_of(name);
    let checked = <HeaderName as Scalar>::parse(name)
        .and_then(|name| objection(key, &name).map_or(Ok(name), |reason| Err(anyhow::Error::msg(reason))));
    checked.map_err(|reason| problems.add(origin, format_args!("cannot {key} `{name}`: {reason}"))).ok()
}

impl ValueParser for HeaderRule {
    type Value = Self;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        let HeaderKeys { paths, set, add, remove } = Table::<HeaderKeys>::read(node, problems)?;
        paths::check_not_empty(node, problems);
        if ["set", "add", "remove"].iter().all(|key| node.get(key).is_none()) {
            problems.add(&node.origin, r#"a rule needs `set`, `add` or `remove`, like `set = { X-Name = "value" }`"#);
        }
        let mut named = |key, headers: BTreeMap<String, HeaderValue>| -> Vec<_> {
            let pair = |(name, value): (String, _)| Some((read_name(key, &name, node, problems)?, value));
            headers.into_iter().filter_map(pair).collect()
        };
        let (set, add) = (named("set", set), named("add", add));
        let remove = remove.iter().filter_map(|name| read_name("remove", name.as_str(), node, problems)).collect();
        Some(Self { paths, remove, set, add })
    }

    fn schema() -> Json {
        Table::<HeaderKeys>::schema()
    }
}

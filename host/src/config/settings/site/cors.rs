//! The manifest's `cors`: the other origins whose pages may read a site's responses.

use super::paths::{self, PathPattern};
use crate::config::parse::values::{Switch, Time};
use crate::config::parse::{List, Node, Problems, Scalar, Table, ValueParser, settings};
use crate::config::settings::host_pattern::HostPattern;
use anyhow::{Context, Result};
use hyper::Method;
use hyper::header::HeaderName;
use serde_json::Value as Json;

settings! {
    pub struct CorsRule {
        /// Paths like `/api`, each with all below it, or extensions like `*.woff2`.
        paths: List<PathPattern> = "/",
        /// Origins like `https://app.example` or `https://*.shop.example`, or `*` for any.
        origins: List<AllowedOrigin> = "",
        /// Whether their requests may carry cookies and passwords.
        credentials: Switch = "false",
        /// The methods that they may use. By default, any.
        methods: List<Method> = "",
        /// The headers that they may send. By default, any.
        request_headers: List<HeaderName> = "",
        /// The response headers that they may read, beyond the basic ones.
        expose_headers: List<HeaderName> = "",
        /// How long a browser may remember the answer to a preflight request.
        max_age: Time = "10min",
    }
}

impl ValueParser for CorsRule {
    type Value = Self;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        let rule = Table::<Self>::read(node, problems)?;
        paths::check_not_empty(node, problems);
        if node.get("origins").is_none_or(Node::is_empty) {
            problems.add(&node.origin, r#"a rule needs `origins`, like `["https://app.example"]`"#);
        }
        if rule.credentials && rule.is_for_anyone() {
            let message = "`*` with `credentials` would let every site act as your visitors: list the origins";
            problems.add(node.origin_of("origins"), message);
        }
        Some(rule)
    }

    fn schema() -> Json {
        Table::<Self>::schema()
    }
}

impl CorsRule {
    pub fn is_for_anyone(&self) -> bool {
        self.origins.contains(&AllowedOrigin::Any)
    }

    /// `origin` is the value of a request's `Origin`.
    pub fn allows(&self, origin: &str) -> bool {
        let asked = split(origin).filter(|(_, host, _)| matches!(HostPattern::parse(host), Ok(HostPattern::Exact(_))));
        self.origins.iter().any(|allowed| match (allowed, asked) {
            (AllowedOrigin::Any, _) => true,
            (AllowedOrigin::Some { scheme, hosts, port }, Some(asked)) => {
                (scheme.as_str(), *port) == (asked.0, asked.2)
                    && HostPattern::matching(asked.1).any(|found| found == *hosts)
            }
            (_, None) => false,
        })
    }
}

#[derive(Clone, PartialEq)]
pub enum AllowedOrigin {
    Any,
    Some { scheme: String, hosts: HostPattern, port: Option<u16> },
}

/// An origin's scheme, its host, and its port unless that is the scheme's own.
fn split(origin: &str) -> Option<(&str, &str, Option<u16>)> {
    let (scheme, rest) = origin.split_once("://")?;
    let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (rest, None),
    };
    Some((scheme, host, port.filter(|port| !matches!((scheme, port), ("http", 80) | ("https", 443)))))
}

impl Scalar for AllowedOrigin {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        if text == "*" {
            return Ok(Self::Any);
        }
        let origin = split(&text).and_then(|(scheme, host, port)| {
            let hosts = HostPattern::parse(host).ok().filter(|hosts| *hosts != HostPattern::Any)?;
            scheme.starts_with(char::is_alphabetic).then(|| Self::Some { scheme: scheme.to_owned(), hosts, port })
        });
        origin.context("write a scheme and a host with no path, like `https://app.example`, or `*`")
    }
}

impl Scalar for Method {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        text.trim().to_ascii_uppercase().parse().ok().context("write a method, like `PUT`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse::Settings;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn an_origin_is_allowed_only_if_a_url_parser_finds_the_same_scheme_host_and_port() -> Result<()> {
        let origins = ["HTTPS://App.example:443/", "https://*.shop.example"].map(AllowedOrigin::parse);
        let rule = CorsRule { origins: origins.into_iter().collect::<Result<_>>()?, ..CorsRule::defaults() };
        let origin = "https?://(|a\\.|evil|evil\\.test[/@#?:]\\.?)(app|shop)\\.example(|\\.evil|:443|:8443|@evil)";
        property::check(origin, |origin| {
            let is_listed = url::Url::parse(&origin).is_ok_and(|url| {
                let is_named = matches!(url.host_str(), Some("app.example" | "a.shop.example"));
                is_named && url.scheme() == "https" && url.port().is_none() && url.username().is_empty()
            });
            prop_assert_eq!(rule.allows(&origin), is_listed);
            Ok(())
        });
        assert!(!rule.allows("null") && AllowedOrigin::parse("null").is_err());
        Ok(())
    }
}

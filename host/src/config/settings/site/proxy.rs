//! The manifest's `proxy`: the paths that another server, or the tenant's own daemon, answers.

use super::paths::PathPrefix;
use crate::config::parse::values::{Count, Switch};
use crate::config::parse::{List, Node, Optional, Problems, Scalar, Table, ValueParser, settings};
use crate::config::settings::host_pattern::HostPattern;
use anyhow::{Context, Result, ensure};
use hyper::http::uri::Authority;
use serde_json::Value as Json;
use std::fmt::{self, Display};
use std::path::PathBuf;

#[derive(Clone, PartialEq)]
pub struct ProxyRoute {
    pub paths: Vec<PathPrefix>,
    pub upstream: Upstream,
    pub strips_prefix: bool,
    /// What is sent as `Host` in place of the client's.
    pub host: Option<Authority>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Upstream {
    /// A port of the tenant's private loopback.
    Daemon(u16),
    /// An IPv6 `host` is in brackets.
    Internet {
        host: String,
        port: u16,
        is_tls: bool,
    },
    Unix(PathBuf),
}

settings! {
    pub struct ProxyKeys {
        /// The paths that are passed on, each with all below it.
        paths: List<PathPrefix> = "",
        /// The server that gets them: `HOST:PORT`, `https://HOST` or `unix:PATH`.
        to: Optional<Upstream> = "",
        /// In place of `to`, the port on which one of the tenant's `daemons` listens.
        daemon: Optional<Count<1, 65535>> = "",
        /// Whether the part of the path that has matched is removed.
        strip_prefix: Switch = "false",
        /// The `Host` header to send. By default it is the client's, or for `https://` that server's name.
        host: Optional<Authority> = "",
    }
}

impl ValueParser for ProxyRoute {
    type Value = Self;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        let ProxyKeys { paths, to, daemon, strip_prefix, host } = Table::<ProxyKeys>::read(node, problems)?;
        let has = |key| node.get(key).is_some_and(|value| !value.is_empty());
        if !has("paths") || has("to") == has("daemon") {
            problems.add(&node.origin, "a route needs `paths`, and either `to` or `daemon`");
        }
        let upstream = to.or(daemon.and_then(|port| port.try_into().ok()).map(Upstream::Daemon))?;
        // A server on the Internet chooses its site by this name, as it does its certificate.
        let host = host.or_else(|| match &upstream {
            Upstream::Internet { host, port: 443, is_tls: true } => host.parse().ok(),
            Upstream::Internet { host, port, is_tls: true } => format!("{host}:{port}").parse().ok(),
            _ => None,
        });
        Some(Self { paths, upstream, strips_prefix: strip_prefix, host })
    }

    fn schema() -> Json {
        Table::<ProxyKeys>::schema()
    }
}

impl Scalar for Upstream {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        const FORMS: &str = "write `HOST:PORT`, `https://HOST` or `unix:PATH`, with no path or password after the host";
        let text = text.trim();
        if let Some((_, path)) = text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("unix")) {
            ensure!(path.starts_with('/'), "a socket's path is absolute, like `unix:/run/chat/http.sock`");
            return Ok(Self::Unix(path.into()));
        }
        let text = text.to_ascii_lowercase();
        let (usual_port, rest) = match text.split_once("://") {
            None => (None, &*text),
            Some(("http" | "ws", rest)) => (Some(80), rest),
            Some(("https" | "wss", rest)) => (Some(443), rest),
            Some(_) => anyhow::bail!(FORMS),
        };
        let authority = <Authority as Scalar>::parse(rest.trim_end_matches('/')).ok().context(FORMS)?;
        let port = authority.port_u16().or(usual_port).filter(|port| *port > 0).context(FORMS)?;
        Ok(Self::Internet { host: authority.host().to_owned(), port, is_tls: usual_port == Some(443) })
    }
}

impl Scalar for Authority {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let is_plain = |authority: &Self| {
            let has_valid_port = authority.port_u16().is_some() || authority.as_str() == authority.host();
            let is_one_host = matches!(HostPattern::parse(authority.host()), Ok(HostPattern::Exact(_)));
            has_valid_port && is_one_host && !authority.as_str().contains('@')
        };
        text.trim().parse().ok().filter(is_plain).context("write a name like `api.example`, with a port if needed")
    }
}

impl Display for Upstream {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Daemon(port) => write!(formatter, "the daemon on port {port}"),
            Self::Internet { host, port, is_tls: true } => write!(formatter, "https://{host}:{port}"),
            Self::Internet { host, port, is_tls: false } => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_in_its_usual_spellings() -> Result<()> {
        for (written, read) in [
            (" Chat.internal:3000", "chat.internal:3000"),
            ("HTTP://chat.internal/", "chat.internal:80"),
            ("https://[::1]", "https://[::1]:443"),
            ("wss://chat.internal:8443", "https://chat.internal:8443"),
            ("UNIX:/run/Chat.sock", "unix:/run/Chat.sock"),
        ] {
            assert_eq!(Upstream::parse(written)?.to_string(), read);
        }
        Ok(())
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["a", "3000", ":80", "a:0", "http://a:99999", "http://a/b", "http://u:p@a:1", "ftp://a", "unix:a"] {
            assert!(Upstream::parse(text).is_err(), "{text}");
        }
    }
}

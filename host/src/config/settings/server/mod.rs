//! The settings of the whole process. Each is a key of `[server]`. The environment variable of the same name, in
//! capitals, overrides it.

pub mod profiler;
pub mod proxies;
mod replicas;
pub mod traces;

use super::certificate::Certificate;
use crate::config::parse::values::{Count, ListenAddress, NameServer, Seconds, Switch, switch};
use crate::config::parse::{List, Node, Optional, Problems, Scalar, Severity, settings};
use crate::config::system::{container, cpus};
use anyhow::{Context, Result, bail};
use hyper::Uri;
use ipnet::IpNet;
use proxies::{ForwardingHeaders, Proxies};
use replicas::GroupName;
use std::path::{Path, PathBuf};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

settings! {
    pub struct Server {
        /// Where to take plain HTTP or, with `tls_cert` and no `https_addr`, TLS. A bare port is one on 127.0.0.1.
        listen_addr: ListenAddress = "127.0.0.1:8080",
        /// Where to take TLS, beside plain HTTP.
        https_addr: Optional<ListenAddress> = "",
        /// Where to answer probes and `/config`.
        internal_addr: Optional<ListenAddress> = "",
        /// Who may ask it for more than probes: addresses or networks. By default, anyone.
        internal_allow_ips: List<IpNet> = "",
        /// Whose forwarding headers count: addresses, networks, `private` or `cloudflare`.
        trusted_proxies: Proxies = "",
        /// Which headers those proxies write: `x-forwarded` or `forwarded`. The other family is not read.
        forwarding_headers: ForwardingHeaders = "x-forwarded",
        /// Name servers for tenants, each `IP` or `IP:PORT`. By default, the system's.
        resolvers: List<NameServer> = "",
        /// With this many open, new clients wait.
        max_connections: Count = "10000",
        /// The threads for HTTP; 0 for half the CPUs.
        tokio_workers: Count<0, 1024> = "0",
        /// How long a client has for a TLS handshake, and for each request's head.
        header_timeout_seconds: Seconds<0> = "5",
        /// How long a connection may be idle between requests.
        idle_timeout_seconds: Seconds<0> = "75",
        /// How long a client may pause in a request's body.
        body_timeout_seconds: Seconds = "30",
        /// How long a client may leave a part of a response unread.
        write_timeout_seconds: Seconds<1, 86400> = "30",
        /// How long requests have to end when the server stops.
        drain_timeout_seconds: Seconds<0> = "25",
        /// How long they have to end when a new server has taken over.
        replaced_drain_timeout_seconds: Seconds<0> = "3600",
        /// A PEM chain, for the tenants that have no `tls`.
        tls_cert: Optional<PathBuf> = "",
        /// Its key.
        tls_key: Optional<PathBuf> = "",
        /// `1.2` or `1.3`.
        tls_min_version: TlsVersion = "1.2",
        /// The authority for `tls = "acme"`.
        acme_directory: HttpsUrl = "https://acme-v02.api.letsencrypt.org/directory",
        /// Where that authority can write to you.
        acme_email: Optional<String> = "",
        /// On Kubernetes, the servers with this name in one namespace share their cron jobs and certificates.
        replica_group: Optional<GroupName> = "",
        /// How long the others wait for a replica that has died during a job or an order.
        replica_lease_seconds: Seconds<2, 3600> = "30",
        /// Kubernetes' API server. By default, the one that a pod is given.
        kubernetes_api_url: Optional<HttpsUrl> = "",
        /// Holds the files `token`, `ca.crt` and `namespace` for it.
        kubernetes_account_dir: PathBuf = "/var/run/secrets/kubernetes.io/serviceaccount",
        /// Requests at once on an HTTP/2 connection; 0 derives it.
        h2_max_concurrent_streams: Count<0> = "0",
        /// How many requests a client may cancel before the server has seen them.
        h2_max_pending_reset: Count = "20",
        /// The size of a request's head, decoded.
        h2_max_header_list_bytes: Count<1024, 1_048_576> = "65536",
        /// How often to ping a client; 0 for never.
        h2_keepalive_interval_secs: Seconds<0> = "20",
        /// How long it has to answer.
        h2_keepalive_timeout_secs: Seconds = "10",
        /// Where to write a core dump when PHP crashes.
        core_dump_dir: Optional<PathBuf> = "",
        /// Reload when the manifest, or a file that it includes, has changed.
        watch_manifest: Switch = "false",
        /// How many past days of usage are kept for billing.
        usage_days: Count = "400",
        /// The least level to log.
        log_level: LevelFilter = "info",
        /// Directives that replace the level.
        rust_log: Optional<Directives> = "",
        /// Which requests to log: `all`, `error` or `off`.
        access_log: AccessLog = "off",
    }
}

impl Server {
    pub fn http_threads(&self) -> usize {
        if self.tokio_workers == 0 { (cpus() / 2).max(1) } else { self.tokio_workers as usize }
    }

    /// A further address to listen on, if the system permits it.
    pub fn second_address(&self) -> Option<std::net::SocketAddr> {
        container::second_address(self.listen_addr)
    }

    pub fn has_tls(&self) -> bool {
        self.https_addr.is_some() || self.tls_cert.is_some()
    }

    /// The log filter. The access log passes it whatever the level, unless a directive names `access_log` itself.
    pub fn log_filter(&self) -> EnvFilter {
        let directives = self.rust_log.clone().unwrap_or_else(|| self.log_level.to_string());
        EnvFilter::new(format!("access_log=info,{directives}"))
    }

    /// Checks the settings against each other, and reads the certificate. `written` is the table that they came from.
    pub(in crate::config) fn validate(
        &self,
        written: &Node,
        folder: &Path,
        problems: &mut Problems,
    ) -> Option<Certificate> {
        let mut notice = |key, message| problems.report(Severity::Notice, written.origin_of(key), message);
        if self.tls_min_version == TlsVersion::V1_3 && !self.has_tls() {
            notice("tls_min_version", "this has no effect, since there is no TLS");
        }
        if self.internal_addr.is_some_and(|address| !address.ip().is_loopback()) && self.internal_allow_ips.is_empty() {
            notice("internal_addr", "other machines can reach the internal listener: set `internal_allow_ips`");
        }
        let silences = |directives: &String| directives.to_ascii_lowercase().contains("access_log=off");
        if self.access_log != AccessLog::Off && self.rust_log.as_ref().is_some_and(silences) {
            notice("rust_log", "this silences the access log");
        }
        let (key, error) = match (&self.tls_cert, &self.tls_key) {
            (None, None) => return None,
            (Some(_), None) => ("tls_cert", "it needs TLS_KEY, or `tls_key`, too".to_owned()),
            (None, Some(_)) => ("tls_key", "it needs TLS_CERT, or `tls_cert`, too".to_owned()),
            (Some(chain), Some(key)) => match Certificate::read(&folder.join(chain), &folder.join(key)) {
                Ok(certificate) => return Some(certificate),
                Err(error) => ("tls_cert", format!("cannot use this with its key (TLS_KEY, `tls_key`): {error:#}")),
            },
        };
        problems.add(written.origin_of(key), error);
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

impl Scalar for TlsVersion {
    type Value = Self;
    const TYPES: &[&str] = &["number", "string"];

    fn parse(text: &str) -> Result<Self> {
        match text.trim() {
            "1.2" => Ok(Self::V1_2),
            "1.3" => Ok(Self::V1_3),
            _ => bail!("write `1.2` or `1.3`"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessLog {
    Off,
    Error,
    All,
}

impl Scalar for AccessLog {
    type Value = Self;
    const TYPES: &[&str] = &["boolean", "string"];

    fn parse(text: &str) -> Result<Self> {
        match (text.trim().to_ascii_lowercase().as_str(), switch(text)) {
            ("all", _) | (_, Some(true)) => Ok(Self::All),
            ("error", _) => Ok(Self::Error),
            (_, Some(false)) => Ok(Self::Off),
            _ => bail!("write `all`, `error` or `off`"),
        }
    }
}

pub struct HttpsUrl;

impl Scalar for HttpsUrl {
    type Value = Uri;

    fn parse(text: &str) -> Result<Uri> {
        let url = text.trim().parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
        url.context("write a URL that starts with `https://`")
    }
}

impl Scalar for LevelFilter {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        text.trim().parse().ok().context("write `trace`, `debug`, `info`, `warn` or `error`")
    }
}

pub struct Directives;

impl Scalar for Directives {
    type Value = String;

    fn parse(text: &str) -> Result<String> {
        Ok(EnvFilter::try_new(text).map(|_| text.to_owned())?)
    }
}

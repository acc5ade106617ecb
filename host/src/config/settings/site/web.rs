//! A site's HTTP settings. Each is a tenant's key. As a key of `[server]` or as a variable, it is the default for all
//! tenants.

use super::page_cache::{CookiePattern, PageCacheMode};
use crate::config::parse::values::{Count, NUMBER, ScriptGlob, Seconds, Size, Switch, switch};
use crate::config::parse::{List, Optional, Scalar, settings};
use crate::config::settings::server::Server;
use anyhow::{Context, Result, bail, ensure};
use hyper::StatusCode;
use std::path::{Component, Path, PathBuf};

settings! {
    pub struct Web {
        /// Requests that wait for an instance; 0 for 128 a worker.
        queue_capacity: Count<0> = "0",
        /// The longest that one waits. With 0, those in the queue wait for ever, and the rest are refused.
        queue_wait_timeout_ms: Count<0> = "10000",
        /// Requests that wait for a place in the queue; 0 for 128 a worker, up to half of `max_connections`.
        queue_max_waiting: Count<0> = "0",
        /// The size of their bodies together; 0 for the default.
        queue_max_waiting_bytes: Size<0> = "64MiB",
        /// The size of the bodies that wait on disk, for PHP or for a client.
        spool_max_bytes: Size<0> = "1GiB",
        /// The size of the body of a QUERY request.
        max_query_body: Size<0> = "512KiB",
        /// Requests from one address in a window; 0 for no limit.
        rate_limit: Count<0> = "0",
        /// The length of that window.
        rate_window_seconds: Seconds = "60",
        /// Whether to send plain HTTP on to HTTPS.
        https_redirect: Switch = "false",
        /// Who may frame the site: `SAMEORIGIN`, `DENY`, or `off` for anyone.
        frame_options: Framing = "off",
        /// Globs of the paths where no script may run.
        php_deny_paths: List<ScriptGlob> = "",
        /// What a denied request gets: a status, or a script like `/denied.php`.
        php_deny_fallback: DenyFallback = "404",
        /// Whether the site's `.htaccess` files are applied.
        htaccess: Switch = "true",
        /// Where links may lead outside the document root, absolute or relative to it.
        symlink_allow_paths: List<PathBuf> = "",
        /// How long a client may keep a style, script, image, font or video: seconds, a number with one of `s m h d w y`, or `off`.
        static_max_age: MaxAge = "30d",
        /// Whether another process's change to a cached file is noticed, within 2 seconds.
        static_revalidate: Switch = "true",
        /// `auto` or `on` to cache the pages that the site marks as shareable, `wordpress` for all that its visitors see, or `off`.
        page_cache: PageCacheMode = "auto",
        /// Cookies that no page depends on, like `_ga*`. A request with only these can be cached, and PHP does not get them.
        page_cache_ignore_cookies: List<CookiePattern> = "",
        /// A folder of pages like `404.html`.
        error_pages_dir: Optional<PathBuf> = "",
        /// Any of `br`, `zstd` and `gzip`, or `off`.
        compression_encodings: Codings = "br,zstd,gzip",
        /// From 1 to 11; 0 for no Brotli.
        compression_brotli_level: Count<0, 11> = "5",
        /// From 1 to 19; 0 for no zstd.
        compression_zstd_level: Count<0, 19> = "6",
        /// From 1 to 9; 0 for no gzip.
        compression_gzip_level: Count<0, 9> = "6",
    }
}

const QUEUE_SLOTS_PER_WORKER: u32 = 128;
const DEFAULT_WAITING_BYTES: u64 = 64 << 20;

impl Web {
    /// Derives the queue sizes that are left at 0.
    pub(in crate::config) fn sized_for(mut self, workers: usize, server: &Server) -> Self {
        let slots = u32::try_from(workers).unwrap_or(u32::MAX).saturating_mul(QUEUE_SLOTS_PER_WORKER);
        if self.queue_capacity == 0 {
            self.queue_capacity = slots;
        }
        if self.queue_max_waiting == 0 {
            self.queue_max_waiting = slots.min(server.max_connections / 2).max(1);
        }
        if self.queue_max_waiting_bytes == 0 {
            self.queue_max_waiting_bytes = DEFAULT_WAITING_BYTES;
        }
        self
    }

    /// The compression level for a coding, or 0 if the site does not offer it.
    pub fn level(&self, coding: Coding) -> u32 {
        match coding {
            _ if !self.compression_encodings.contains(&coding) => 0,
            Coding::Brotli => self.compression_brotli_level,
            Coding::Zstd => self.compression_zstd_level,
            Coding::Gzip => self.compression_gzip_level,
        }
    }
}

/// Rejects an entry of `symlink_allow_paths` that would put much of the system on the web. `path` must be canonical.
pub(in crate::config) fn check_link_target(path: &Path) -> Result<()> {
    let is_broad = ["/", "/var", "/home", "/srv"].iter().any(|broad| path == Path::new(broad));
    let is_systems = ["/etc", "/proc", "/sys", "/dev", "/tmp", "/root", "/usr"].iter().any(|top| path.starts_with(top));
    ensure!(!is_broad && !is_systems, "links may not lead to {}: name a folder of the site's own", path.display());
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    SameOrigin,
    Deny,
    Off,
}

impl Scalar for Framing {
    type Value = Self;
    const TYPES: &[&str] = &["boolean", "string"];

    fn parse(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "sameorigin" => Ok(Self::SameOrigin),
            "deny" => Ok(Self::Deny),
            _ if switch(text) == Some(false) => Ok(Self::Off),
            _ => bail!("write `SAMEORIGIN`, `DENY` or `off`"),
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum DenyFallback {
    Status(StatusCode),
    /// Relative to the document root.
    Script(PathBuf),
}

impl Scalar for DenyFallback {
    type Value = Self;
    const TYPES: &[&str] = NUMBER;

    fn parse(text: &str) -> Result<Self> {
        let descends = |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_)));
        let script = text.trim().strip_prefix('/').map(Path::new).filter(|path| is_php(path) && descends(path));
        let status = text.trim().parse::<StatusCode>().ok().filter(|status| (400..600).contains(&status.as_u16()));
        let fallback = status.map(Self::Status).or(script.map(|path| Self::Script(path.to_owned())));
        fallback.context("write a status from 400 to 599, or a script in the document root, like `/denied.php`")
    }
}

/// A cache lifetime in seconds, or `None` for `off`.
pub struct MaxAge;

impl Scalar for MaxAge {
    type Value = Option<u64>;
    const TYPES: &[&str] = NUMBER;

    fn parse(text: &str) -> Result<Option<u64>> {
        const DAY: u64 = 24 * 60 * 60;
        const UNITS: [(char, u64); 6] =
            [('s', 1), ('m', 60), ('h', 3600), ('d', DAY), ('w', 7 * DAY), ('y', 365 * DAY)];
        let text = text.trim().to_ascii_lowercase();
        if text == "off" {
            return Ok(None);
        }
        let with_unit = UNITS.iter().find_map(|(unit, seconds)| Some((text.strip_suffix(*unit)?, *seconds)));
        let (number, seconds) = with_unit.unwrap_or((&text, 1));
        let age = number.trim().parse::<u64>().ok().and_then(|number| number.checked_mul(seconds));
        age.map(Some).context("write seconds, a number with one of `s m h d w y`, or `off`")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Brotli,
    Zstd,
    Gzip,
}

impl Coding {
    pub const ALL: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    pub fn name(self) -> &'static str {
        match self {
            Self::Brotli => "br",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        }
    }
}

pub struct Codings;

impl Scalar for Codings {
    type Value = Vec<Coding>;
    const TYPES: &[&str] = &["array", "string"];

    fn parse(text: &str) -> Result<Vec<Coding>> {
        let text = text.trim().to_ascii_lowercase().replace("brotli", "br");
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty() && text != "off" && text != "none");
        let codings = names.map(|name| Coding::ALL.into_iter().find(|coding| coding.name() == name));
        codings.collect::<Option<_>>().context("choose from `br`, `zstd` and `gzip`, or write only `off`")
    }
}

pub fn is_php(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("php"))
}

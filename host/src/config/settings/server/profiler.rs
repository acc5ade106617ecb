//! The profiler's settings. They are looked at only if `profiler_enabled` is on.

use crate::config::parse::values::{Count, Endpoint, Pairs, Ratio, ScriptGlob, Switch};
use crate::config::parse::{
    List, Node, Optional, Problems, Scalar, Settings, ValueParser, read_key, settings, text_of,
};
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::path::PathBuf;

settings! {
    pub struct Profiler {
        /// Let requests be profiled.
        profiler_enabled: Switch = "false",
        /// The secret that asks for a profile, and that opens `/__profiler/`. A manifest needs one.
        profiler_auth_token: Optional<Token> = "",
        /// The part of all requests to profile unasked, from 0 to 1.
        profiler_sample_rate: Ratio = "0",
        /// Globs of the paths that are not sampled.
        profiler_exclude_paths: List<ScriptGlob> = "",
        /// Also record calls of built-in functions.
        profiler_internal: Switch = "false",
        /// How many calls of one request are recorded.
        profiler_max_spans: Count<1, 1_000_000> = "50000",
        /// How deep; 0 for 512, which is the most.
        profiler_max_depth: Count<0> = "0",
        /// Where profiles are written. By default, `profiles` in the state folder.
        profiler_output_dir: Optional<PathBuf> = "",
        /// In which formats: `xhprof`, `speedscope`, `pprof`, `collapsed`.
        profiler_output_formats: List<Format> = "xhprof,speedscope",
        /// How many are written in a second.
        profiler_disk_max_per_sec: Count<0> = "10",
        /// How many are kept.
        profiler_retention_count: Count<1, 10_000> = "100",
        /// Where each is posted to.
        profiler_export_url: Optional<Endpoint> = "",
        /// In which format.
        profiler_export_format: Format = "xhprof",
        /// The bearer token for that.
        profiler_export_auth_token: Optional<Token> = "",
        /// Wrap it for XHGui. By default, if the URL's path ends in `/run/import`.
        profiler_export_xhgui: Optional<Switch> = "",
        /// Wrap it for Buggregator. By default, if the URL's path ends in `/api/profiler/store`.
        profiler_export_buggregator: Optional<Switch> = "",
        /// Buggregator's `app_name`. By default, the tenant's name.
        profiler_export_app_name: Optional<String> = "",
        /// Its tags, as `key=value,…`.
        profiler_export_tags: Pairs = "",
    }
}

/// The wrapper that the receiving program expects around a posted profile.
#[derive(PartialEq)]
pub enum Envelope {
    None,
    XhGui,
    Buggregator,
}

impl Profiler {
    /// `None` if the profiler is off. `profiler_output_dir` is always set in the result, by default to `default_folder`.
    pub(in crate::config) fn read_if_on(
        written: &Node,
        default_folder: PathBuf,
        problems: &mut Problems,
    ) -> Option<Self> {
        let is_on = read_key::<Switch>(written, "profiler_enabled", "false", problems);
        let mut settings = is_on.then(|| Self::read(written, problems))?;
        settings.profiler_output_dir.get_or_insert(default_folder);
        if settings.profiler_export_xhgui == Some(true) && settings.profiler_export_buggregator == Some(true) {
            problems.add(written.origin_of("profiler_export_xhgui"), "turn this off, or the envelope for Buggregator");
        }
        let mut keys = BTreeSet::new();
        if !settings.profiler_export_tags.iter().all(|(key, _)| !key.is_empty() && keys.insert(key)) {
            problems.add(written.origin_of("profiler_export_tags"), "give each tag a key of its own");
        }
        Some(settings)
    }

    #[cfg(feature = "fuzz")]
    pub fn with_token(token: &str) -> Self {
        Self { profiler_auth_token: Some(token.to_owned()), ..Self::defaults() }
    }

    pub fn envelope(&self) -> Envelope {
        let path = self.profiler_export_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
        match (self.profiler_export_xhgui, self.profiler_export_buggregator) {
            (Some(true), _) => Envelope::XhGui,
            (_, Some(true)) => Envelope::Buggregator,
            (None, _) if path.ends_with("/run/import") => Envelope::XhGui,
            (_, None) if path.ends_with("/api/profiler/store") => Envelope::Buggregator,
            _ => Envelope::None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    XhProf,
    Speedscope,
    Pprof,
    Collapsed,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::XhProf, Self::Speedscope, Self::Pprof, Self::Collapsed];

    pub fn extension(self) -> &'static str {
        ["xhprof.json", "speedscope.json", "pprof", "collapsed"][self as usize]
    }

    pub fn name(self) -> &'static str {
        self.extension().trim_end_matches(".json")
    }
}

impl Scalar for Format {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let named = Self::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(text.trim()));
        named.context("write `xhprof`, `speedscope`, `pprof` or `collapsed`")
    }
}

/// A secret token. The error message does not quote it.
pub struct Token;

impl ValueParser for Token {
    type Value = String;

    fn read(node: &Node, problems: &mut Problems) -> Option<String> {
        let token = text_of(node, problems)?.trim();
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            problems.add(&node.origin, "write the token in ASCII, with no spaces");
        }
        Some(token.to_owned())
    }

    fn schema() -> serde_json::Value {
        String::schema()
    }
}

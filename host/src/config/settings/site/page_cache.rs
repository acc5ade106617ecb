//! The values of the page cache's settings.

use crate::config::parse::Scalar;
use crate::config::parse::values::switch;
use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageCacheMode {
    Off,
    /// The cache stays out of the way until the site has first marked a response as shareable.
    Auto,
    On,
    WordPress,
}

impl PageCacheMode {
    pub fn named(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "wordpress" => Some(Self::WordPress),
            other => switch(other).map(|is_on| if is_on { Self::On } else { Self::Off }),
        }
    }
}

impl Scalar for PageCacheMode {
    type Value = Self;
    const TYPES: &[&str] = &["boolean", "string"];

    fn parse(text: &str) -> Result<Self> {
        Self::named(text).context("write `auto`, `on`, `wordpress` or `off`")
    }
}

/// A cookie's name or, with a `*` at its end, the start of several.
pub struct CookiePattern;

impl Scalar for CookiePattern {
    type Value = String;

    fn parse(text: &str) -> Result<String> {
        let text = text.trim();
        let name = text.strip_suffix('*').unwrap_or(text);
        let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"*=;".contains(&byte));
        ensure!(is_name, "write a cookie's name, or its start and a `*`, like `_ga*`");
        Ok(text.to_owned())
    }
}

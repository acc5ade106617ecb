//! The `paths` to which a rule of `headers`, `cors` or `proxy` applies.

use crate::config::parse::{Node, Problems, Scalar};
use anyhow::{Result, ensure};

/// A path and everything below it. It is stored with no slash at either end, so the root is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct PathPrefix(String);

impl PathPrefix {
    #[cfg(test)]
    pub fn of(text: &str) -> Self {
        Self::parse(text).expect("the test's path is valid")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `path` is decoded, and has no empty segment and no slash at either end.
    pub fn covers(&self, path: &[u8]) -> bool {
        self.0.is_empty() || matches!(path.strip_prefix(self.0.as_bytes()), Some([] | [b'/', ..]))
    }
}

impl Scalar for PathPrefix {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let segments: Vec<_> = text.split('/').filter(|segment| !segment.is_empty()).collect();
        let is_plain = |segment: &&str| !matches!(*segment, "." | "..") && !segment.contains(['*', '?', '[', '%', '(']);
        ensure!(
            text.starts_with('/') && segments.iter().all(is_plain),
            "write a plain, decoded path like `/api`, which covers all below it too"
        );
        Ok(Self(segments.join("/")))
    }
}

/// It is stored in lower case.
#[derive(Clone, Debug, PartialEq)]
pub enum PathPattern {
    Below(PathPrefix),
    /// The end of a name, from its dot.
    Extension(String),
}

impl PathPattern {
    /// `path` is as for [`PathPrefix::covers`], and in lower case.
    pub fn matches(&self, path: &[u8]) -> bool {
        match self {
            Self::Below(prefix) => prefix.covers(path),
            Self::Extension(end) => path.ends_with(end.as_bytes()),
        }
    }
}

impl Scalar for PathPattern {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let Some(extension) = text.strip_prefix("*.") else { return PathPrefix::parse(&text).map(Self::Below) };
        let is_plain = extension.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        ensure!(is_plain && !extension.is_empty(), "write one extension, like `*.woff2`");
        Ok(Self::Extension(format!(".{extension}")))
    }
}

/// Reports a rule whose `paths` are written but empty, since it could mean all paths or none.
pub(super) fn check_not_empty(rule: &Node, problems: &mut Problems) {
    if let Some(paths) = rule.get("paths").filter(|paths| paths.is_empty()) {
        problems.add(&paths.origin, "name a path, or write `/` for the whole site");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_prefix_covers_whole_segments_only() {
        let segments = || prop::collection::vec("a|ap|app", 0..4);
        property::check((segments(), segments(), "/?"), |(prefix, path, end)| {
            let parsed = PathPrefix::parse(&format!("/{}{end}", prefix.join("/"))).expect("a plain path");
            prop_assert_eq!(parsed.covers(path.join("/").as_bytes()), path.starts_with(&prefix));
            Ok(())
        });
    }

    #[test]
    fn a_pattern_that_would_silently_match_nothing_is_refused() {
        for text in ["api", "/api/*", "/a/../b", "/a%20b", "/(.*)", "*.{js,css}", "*.", "*"] {
            assert!(PathPattern::parse(text).is_err(), "{text}");
        }
    }
}

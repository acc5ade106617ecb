//! A pattern of `include`.

use crate::config::settings::resolved_path::ResolvedPath;
use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};
use std::path::{Path, PathBuf};

/// Wildcards skip dot files, such as an editor's temporary copies.
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub struct Include {
    /// The part before the first wildcard.
    pub fixed: ResolvedPath,
    /// A pattern for each path segment after that part.
    patterns: Vec<Pattern>,
}

impl Include {
    pub fn new(folder: &Path, pattern: &str) -> Result<Self> {
        ensure!(!pattern.contains("**"), "write a `*` for each level, like `tenants.d/*.toml`");
        let wildcard = pattern.find(['*', '?', '[']);
        let start = wildcard.map_or(pattern.len(), |at| pattern[..at].rfind('/').map_or(0, |slash| slash + 1));
        let (fixed, rest) = pattern.split_at(start);
        let patterns = rest.split('/').filter(|name| !name.is_empty()).map(Pattern::new).collect::<Result<_, _>>()?;
        Ok(Self { fixed: ResolvedPath::follow(&folder.join(fixed)), patterns })
    }

    /// All `.toml` files in a folder, whatever characters its own path has.
    pub fn of_folder(folder: ResolvedPath) -> Self {
        Self { fixed: folder, patterns: Vec::from_iter(Pattern::new("*.toml")) }
    }

    /// The matching files, sorted. A missing folder has none.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        if self.patterns.is_empty() {
            return Ok(vec![self.fixed.end.clone()]);
        }
        let fixed = Pattern::escape(self.fixed.end.to_str().context("write a path in UTF-8")?);
        let whole = self.patterns.iter().fold(fixed, |start, pattern| format!("{start}/{pattern}"));
        Ok(glob::glob_with(&whole, OPTIONS)?.collect::<Result<_, _>>()?)
    }

    /// Whether a file that is made somewhere in `folder`, which is below the fixed part, could match.
    pub fn can_match_in(&self, folder: &Path) -> bool {
        folder.strip_prefix(&self.fixed.end).is_ok_and(|rest| {
            let matches = |(name, pattern): (_, &Pattern)| pattern.matches_path_with(Path::new(name), OPTIONS);
            rest.iter().count() < self.patterns.len() && rest.iter().zip(&self.patterns).all(matches)
        })
    }
}

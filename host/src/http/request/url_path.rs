//! A request's path, decoded once, and checked to contain no `..` and no hidden file before its first script.

use crate::config::is_php;
use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const WELL_KNOWN: &str = ".well-known";

/// Matching rules takes time in proportion to the path's length, so that is limited, to the same size as in nginx.
const MAX_BYTES: usize = 8 << 10;

#[derive(Clone, Debug)]
pub struct UrlPath {
    /// The path without its leading slash, and with no empty segment.
    pub segments: PathBuf,
    pub ends_in_slash: bool,
}

impl UrlPath {
    pub fn parse(raw: &str) -> Result<Self, StatusCode> {
        if raw.len() > MAX_BYTES {
            return Err(StatusCode::URI_TOO_LONG);
        } else if !raw.starts_with('/') {
            return Err(StatusCode::BAD_REQUEST);
        }
        Self::from_decoded(&Cow::from(percent_decode_str(raw)))
    }

    pub fn from_decoded(decoded: &[u8]) -> Result<Self, StatusCode> {
        if decoded.len() > MAX_BYTES {
            return Err(StatusCode::URI_TOO_LONG);
        } else if decoded.contains(&0) {
            return Err(StatusCode::BAD_REQUEST);
        }
        let segments: Vec<_> =
            decoded.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty()).map(OsStr::from_bytes).collect();
        let is_hidden = |segment: &&OsStr| segment.as_bytes().starts_with(b".");
        let is_refused = match &segments[..] {
            [first, below @ ..] if *first == WELL_KNOWN => {
                below.is_empty() || below.iter().any(|segment| is_hidden(segment) || is_php(segment.as_ref()))
            }
            all => all.iter().position(is_hidden).is_some_and(|first| {
                let is_dots = |segment: &&OsStr| matches!(segment.as_bytes(), b"." | b"..");
                !all[..first].iter().any(|segment| is_php(segment.as_ref())) || all[first..].iter().any(is_dots)
            }),
        };
        if is_refused {
            return Err(StatusCode::NOT_FOUND);
        }
        Ok(Self { segments: segments.join(OsStr::new("/")).into(), ends_in_slash: decoded.ends_with(b"/") })
    }

    pub fn is_well_known(&self) -> bool {
        self.segments.starts_with(WELL_KNOWN)
    }

    /// Whether a hidden name follows a script's, as in `/dav.php/.notes`. Such a path can only be that script's
    /// `PATH_INFO`, even if there is a folder of the script's name.
    pub fn has_hidden_name(&self) -> bool {
        self.segments.as_os_str().as_bytes().windows(2).any(|pair| pair == b"/.")
    }

    pub fn has_extension(&self) -> bool {
        !self.ends_in_slash && self.segments.extension().is_some()
    }

    /// The shortest prefix that ends in `.php`. Routing tries no longer one, so a long path costs no more than a short
    /// one.
    pub fn first_script(&self) -> Option<&Path> {
        self.segments.ancestors().filter(|prefix| is_php(prefix)).last()
    }

    pub fn absolute(&self) -> Vec<u8> {
        let is_root = self.segments.as_os_str().is_empty();
        [b"/", &self.after(Path::new(""))[usize::from(is_root)..]].concat()
    }

    /// The rest of the path after `prefix`, in the form of `PATH_INFO`.
    pub fn after(&self, prefix: &Path) -> Vec<u8> {
        let rest = &self.segments.as_os_str().as_bytes()[prefix.as_os_str().len()..];
        [rest, if self.ends_in_slash { b"/" } else { b"" }].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;
    use std::path::Component;

    #[test]
    fn an_accepted_path_only_descends_and_names_nothing_hidden_before_a_script() {
        property::check("(/(a|b\\.php|\\.|%2e|%2E|%2f|%252e|%00|%|\\.well-known|\\.git|\\\\){0,3}){1,4}", |raw| {
            let Ok(path) = UrlPath::parse(&raw) else { return Ok(()) };
            prop_assert!(path.segments.components().all(|part| matches!(part, Component::Normal(_))));
            for segment in path.first_script().unwrap_or(&path.segments).iter().skip(path.is_well_known().into()) {
                prop_assert!(!segment.as_bytes().starts_with(b"."));
            }
            prop_assert!(!path.absolute().contains(&0));
            Ok(())
        });
    }
}

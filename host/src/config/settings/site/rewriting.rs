//! The manifest's `redirects` and `rewrites`, which map a path to another URL by a regular expression.

use crate::config::parse::values::{NUMBER, Switch};
use crate::config::parse::{Node, Optional, Problems, Scalar, Table, ValueParser, settings};
use crate::config::settings::host_pattern::HostPattern;
use anyhow::{Context, Result, ensure};
use hyper::{StatusCode, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use regex_lite::{Captures, Regex, RegexBuilder};
use serde_json::Value as Json;

/// The limit on a compiled pattern. Matching takes time in proportion to its size times the path's length.
const MAX_COMPILED_BYTES: usize = 32 << 10;

const IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'\\');
const IN_PATH: &AsciiSet = &IN_URL.add(b'%').add(b'?').add(b'#');
const IN_QUERY: &AsciiSet = &IN_PATH.add(b'&').add(b'+').add(b'=');

#[derive(Clone, PartialEq)]
pub struct Redirect {
    pub host: Option<HostPattern>,
    pub mapping: Mapping,
    pub status: StatusCode,
}

#[derive(Clone, PartialEq)]
pub struct Rewrite {
    pub mapping: Mapping,
    pub if_missing: bool,
}

settings! {
    pub struct RedirectKeys {
        /// A regular expression that the whole decoded path must match.
        from: Optional<Expression> = "",
        /// A path or a URL, with `$1` to `$9` for the groups. The query is added, unless it ends in `?`.
        to: Optional<Template> = "",
        /// Only for this host.
        host: Optional<HostPattern> = "",
        /// 301, 302, 303, 307 or 308.
        status: RedirectStatus = "301",
    }
}

settings! {
    pub struct RewriteKeys {
        /// A regular expression that the whole decoded path must match.
        from: Optional<Expression> = "",
        /// A path, with `$1` to `$9` for the groups. The query is added, unless it ends in `?`.
        to: Optional<Template> = "",
        /// Only if the path names no file or folder.
        if_missing: Switch = "false",
    }
}

impl ValueParser for Redirect {
    type Value = Self;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        let RedirectKeys { from, to, host, status } = Table::<RedirectKeys>::read(node, problems)?;
        Some(Self { host, status, mapping: Mapping::of(from, to, node, problems)? })
    }

    fn schema() -> Json {
        Table::<RedirectKeys>::schema()
    }
}

impl ValueParser for Rewrite {
    type Value = Self;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        let RewriteKeys { from, to, if_missing } = Table::<RewriteKeys>::read(node, problems)?;
        if to.as_ref().is_some_and(|to| !to.origin.is_empty()) {
            problems.add(node.origin_of("to"), "a rewrite stays on its site: write a path, or use `redirects`");
        }
        Some(Self { if_missing, mapping: Mapping::of(from, to, node, problems)? })
    }

    fn schema() -> Json {
        Table::<RewriteKeys>::schema()
    }
}

#[derive(Clone, PartialEq)]
pub struct Mapping {
    from: Expression,
    to: Template,
}

impl Mapping {
    fn of(from: Option<Expression>, to: Option<Template>, node: &Node, problems: &mut Problems) -> Option<Self> {
        if ["from", "to"].iter().any(|key| node.get(key).is_none_or(Node::is_empty)) {
            problems.add(&node.origin, "a rule needs `from` and `to`");
        }
        let mapping = Self { from: from?, to: to? };
        let is_missing = |group: &usize| mapping.to.rest.contains(&format!("${group}"));
        if let Some(group) = (mapping.from.0.captures_len()..10).find(is_missing) {
            problems.add(node.origin_of("to"), format_args!("`from` has no group for `${group}`: put one in brackets"));
        }
        Some(mapping)
    }

    /// The new URL, if `path` matches. `path` is percent-decoded, and `query` is not.
    pub fn apply(&self, path: &str, query: Option<&str>) -> Option<String> {
        let groups = self.from.0.captures(path)?;
        let (rest, fragment) = self.to.rest.split_at(self.to.rest.find('#').unwrap_or(self.to.rest.len()));
        let query = query.filter(|_| !rest.ends_with('?')).unwrap_or_default();
        let (own_path, own_query) =
            rest.trim_end_matches('?').split_once('?').unwrap_or((rest.trim_end_matches('?'), ""));
        // With two slashes at its start, a path would name another site.
        let mut url = format!("{}/{}", self.to.origin, expand(own_path, &groups, IN_PATH).trim_start_matches('/'));
        let queries = [expand(own_query, &groups, IN_QUERY), utf8_percent_encode(query, IN_URL).to_string()];
        for (query, mark) in queries.iter().filter(|query| !query.is_empty()).zip(['?', '&']) {
            url = format!("{url}{mark}{query}");
        }
        Some(url + &expand(fragment, &groups, IN_PATH))
    }
}

fn expand(template: &str, groups: &Captures, escaped: &'static AsciiSet) -> String {
    let mut parts = template.split('$');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(1).and_then(|(digit, rest)| Some((digit.parse().ok()?, rest))) {
            Some((group, rest)) => {
                text.extend(utf8_percent_encode(groups.get(group).map_or("", |found| found.as_str()), escaped));
                text += rest;
            }
            None => text.extend(["$", part]),
        }
    }
    text
}

#[derive(Clone)]
pub struct Expression(Regex);

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Scalar for Expression {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let build =
            |text: &str| RegexBuilder::new(text).dot_matches_new_line(true).size_limit(MAX_COMPILED_BYTES).build();
        let whole = build(text.trim()).and_then(|_| build(&format!("^(?:{})$", text.trim())));
        whole.map(Self).context("write a regular expression, like `/old/(.*)`")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// The scheme and host, or empty. Groups are not expanded in it, so that a request cannot choose the host.
    origin: String,
    rest: String,
}

impl Scalar for Template {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let text = utf8_percent_encode(text.trim(), IN_URL).to_string();
        let host_start = if text.starts_with('/') { 0 } else { text.find("://").map_or(0, |scheme| scheme + 3) };
        let host_end = text[host_start..].find(['/', '$', '?', '#']).map_or(text.len(), |end| host_start + end);
        let (origin, rest) = text.split_at(host_end);
        let is_url = origin.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        ensure!(is_url || origin.is_empty(), "write a path like `/new/$1`, or a URL like `https://shop.example/$1`");
        Ok(Self { origin: origin.to_owned(), rest: rest.to_owned() })
    }
}

pub struct RedirectStatus;

impl Scalar for RedirectStatus {
    type Value = StatusCode;
    const TYPES: &[&str] = NUMBER;

    fn parse(text: &str) -> Result<StatusCode> {
        let status = text.trim().parse::<StatusCode>().ok();
        status
            .filter(|status| matches!(status.as_u16(), 301..=303 | 307 | 308))
            .context("write 301, 302, 303, 307 or 308")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_path_changes_the_host_or_adds_a_parameter() -> Result<()> {
        let from = Expression::parse("/old(.*)")?;
        let targets = ["$1", "/$1", "https://shop.example$1", "/find?word=$1"].map(Template::parse);
        let targets = targets.into_iter().collect::<Result<Vec<_>>>()?;
        property::check(
            (prop::sample::select(targets).prop_map(|to| (to.origin, to.rest)), "[/\\\\@.a:?#&%\r\n é]{0,8}"),
            |((origin, rest), end)| {
                let mapping =
                    Mapping { from: from.clone(), to: Template { origin: origin.clone(), rest: rest.clone() } };
                let url = mapping.apply(&format!("/old{end}"), None).unwrap_or_default();
                let parsed = url.parse::<Uri>()?;
                prop_assert_eq!(parsed.host(), origin.strip_prefix("https://"));
                prop_assert!(!url.starts_with("//") && !url.contains(['\\', '#']));
                prop_assert!(!parsed.query().unwrap_or_default().contains('&'));
                prop_assert_eq!(parsed.query().is_some(), rest.contains('?'));
                Ok(())
            },
        );
        Ok(())
    }
}

//! mod_alias: `Redirect`, `RedirectMatch` and their variants.

use super::budget::Exhausted;
use super::outcome::Answer;
use super::regex::Regex;
use super::request::Request;
use super::syntax::{Directive, keyword, status};
use super::template::{Dialect, Match, Template};
use super::unknown::{Known, Source};
use super::url::{self, split_once, split_origin};
use super::visit::Visit;
use hyper::StatusCode;

pub struct Redirect {
    status: StatusCode,
    paths: Paths,
    /// Empty unless the status is that of a redirect.
    to: Template,
}

enum Paths {
    All,
    Below(Vec<u8>),
    Matching(Known<Regex>),
}

impl Redirect {
    /// The inner error says what is wrong with a malformed directive.
    pub fn read(directive: &Directive, source: &Source) -> Result<Result<Self, &'static str>, Exhausted> {
        let words = directive.words();
        let words = words.split(|word| word.starts_with(b"#")).next().unwrap_or_default();
        let written = words.first().and_then(|word| status(&keyword(word)));
        let usual =
            if directive.name == "redirectpermanent" { StatusCode::MOVED_PERMANENTLY } else { StatusCode::FOUND };
        let status = written.unwrap_or(usual);
        let (from, to) = match (&words[usize::from(written.is_some())..], status.is_redirection()) {
            ([], false) => (None, &[][..]),
            ([from, ..], false) => (Some(from), &[][..]),
            ([to], true) => (None, &to[..]),
            ([from, to], true) => (Some(from), &to[..]),
            _ => return Ok(Err("write a status, a path and a URL, with quotes around any that has a space")),
        };
        let (paths, dialect) = match from {
            None => (Paths::All, Dialect::Expression),
            Some(pattern) if directive.name == "redirectmatch" => {
                (Paths::Matching(source.regex(directive, pattern, false)?), Dialect::Groups)
            }
            Some(start) => (Paths::Below(start.clone()), Dialect::Plain),
        };
        Ok(Ok(Self { status, paths, to: Template::read(to, dialect, directive, source)? }))
    }

    pub fn answer(&self, request: &Request, visit: &Visit) -> Result<Known<Option<Answer>>, Exhausted> {
        request.budget.spend(1)?;
        let (found, rest) = match &self.paths {
            Paths::All => (Match::default(), &[][..]),
            Paths::Below(start) => {
                request.budget.spend(start.len() / 16)?;
                let is_whole = |rest: &&[u8]| rest.is_empty() || rest.starts_with(b"/") || start.ends_with(b"/");
                let Some(rest) = request.path.strip_prefix(&start[..]).filter(is_whole) else { return Ok(Ok(None)) };
                (Match::default(), rest)
            }
            Paths::Matching(Err(unknown)) => return Ok(Err(unknown.clone())),
            Paths::Matching(Ok(regex)) => match Match::of(regex, request.path, request.budget)? {
                Some(found) => (found, &[][..]),
                None => return Ok(Ok(None)),
            },
        };
        if !self.status.is_redirection() {
            return Ok(Ok(Some(self.status.into())));
        }
        Ok(self.to.expand(request, visit, &found)?.map(|to| Some(self.redirect(&to, rest, request))))
    }

    fn redirect(&self, to: &[u8], rest: &[u8], request: &Request) -> Answer {
        let (to, fragment) = split_once(to, b'#');
        let mut to = match (&self.paths, split_once(to, b'?')) {
            (Paths::Matching(_), (path, None)) => url::escape(path),
            (Paths::Matching(_), (path, Some(query))) => [&url::escape(path)[..], b"?", query].concat(),
            _ => [to, &url::escape(rest)].concat(),
        };
        if to.starts_with(b"/") {
            to.splice(..0, request.site_url());
        } else if split_origin(&to).is_none() {
            return StatusCode::INTERNAL_SERVER_ERROR.into();
        }
        if !to.contains(&b'?') {
            to = url::with_query(&to, &request.query());
        }
        to.extend(fragment.into_iter().flat_map(|fragment| [b"#", fragment].concat()));
        Answer::redirect(self.status, &to)
    }
}

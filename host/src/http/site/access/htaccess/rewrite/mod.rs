//! Runs mod_rewrite's rules, to find whether they refuse a request or put something else in the place of a file.
//!
//! Redirects are not sent. A rule that would send one is skipped, so that it cannot shield a request from the rules
//! after it, which Apache would apply to the redirected request.

mod rule;
mod template;

pub use rule::Rewriting;

use super::budget::Exhausted;
use super::environment::Environment;
use super::file_tests::FileTests;
use super::outcome::{Denial, Outcome, Rewritten};
use super::regex::Groups;
use super::request::{Origin, Request, last_segment};
use super::unknown::{Known, Unknown, both, either};
use crate::config::is_php;
use crate::http::site::disk::{Kind, Stop};
use hyper::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};
use rule::{Action, Condition, Next, Rule, Test};
use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use template::{Part, Template};

/// The budget that a file test costs, for each segment of its path.
const FILE_TEST_COST: usize = 500;

/// The budget that expanding a variable costs, beside its length.
const VARIABLE_COST: usize = 32;

const NOT_IN_QUERY: &AsciiSet = &CONTROLS.add(b' ');

/// One pass over a folder's rules.
pub struct Run<'a> {
    request: &'a Request<'a>,
    environment: &'a mut Environment,
    files: &'a dyn FileTests,
    /// The folder's URL, and what a relative substitution is appended to in the end. Both end in a slash.
    folder: &'a [u8],
    base: &'a [u8],
    /// What the patterns are matched against: the path below the folder, until a rule substitutes another.
    subject: Vec<u8>,
    is_substituted: bool,
    query: String,
    rule_groups: Groups,
    /// The text and the groups of the last condition that matched a pattern, for `%N`.
    condition_subject: Vec<u8>,
    condition_groups: Groups,
}

impl<'a> Run<'a> {
    pub fn new(
        request: &'a Request<'a>,
        environment: &'a mut Environment,
        files: &'a dyn FileTests,
        folder: &'a [u8],
        base: Option<&'a [u8]>,
    ) -> Self {
        Self {
            request,
            environment,
            files,
            folder,
            base: base.unwrap_or(folder),
            subject: request.path.get(folder.len()..).unwrap_or_default().to_vec(),
            is_substituted: false,
            query: request.query.to_owned(),
            rule_groups: Groups::default(),
            condition_subject: Vec::new(),
            condition_groups: Groups::default(),
        }
    }

    pub fn apply(mut self, sets: &[&Rewriting]) -> Result<Outcome, Stop> {
        let budget = self.request.budget;
        let rules: Vec<&Rule> = sets.iter().flat_map(|set| &set.rules).collect();
        budget.spend(rules.len() + self.subject.len() + self.query.len())?;
        let mut index = 0;
        let mut is_final = false;
        // Whether the previous rule matched, if it has the `C` flag. An unknown result carries over to the chained
        // rule.
        let mut chain = Ok(true);
        while let Some(rule) = rules.get(index) {
            budget.spend(1)?;
            index += 1;
            let holds = match std::mem::replace(&mut chain, Ok(true)) {
                Ok(false) => Ok(false),
                earlier => both(earlier, self.holds(rule)?),
            };
            if rule.is_chained {
                chain = holds.clone();
            }
            let unknown = match holds {
                Ok(false) => continue,
                holds => holds.err(),
            };
            for (name, template) in &rule.assignments {
                let value = match &unknown {
                    Some(unknown) => Err(unknown.clone()),
                    None => template.as_ref().map(|template| self.expand(template)).transpose()?.transpose(),
                };
                self.environment.set(name, value, budget)?;
            }
            match &rule.action {
                Action::Refuse(status) => return Ok(Err(Denial { status: *status, unknown })),
                Action::Redirect => continue,
                Action::Keep if unknown.is_some() => continue,
                Action::Keep => {}
                Action::Substitute { .. } => match self.substitute(&rule.action, unknown)? {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(unknown) => return Ok(Err(Denial { status: StatusCode::FORBIDDEN, unknown: Some(unknown) })),
                },
            }
            match rule.next {
                Next::Rule(skipped) => index = index.saturating_add(skipped),
                Next::First => index = 0,
                Next::Last | Next::End => {
                    is_final = rule.next == Next::End;
                    break;
                }
            }
        }
        let path = self.is_substituted.then(|| self.url_of(&self.subject));
        Ok(Ok(path.map(|path| Rewritten { path, query: self.query, is_final })))
    }

    fn holds(&mut self, rule: &Rule) -> Result<Known<bool>, Stop> {
        self.condition_groups = Groups::default();
        let mut holds = match &rule.pattern {
            Ok(regex) => {
                let found = regex.find(&self.subject, self.request.budget)?;
                let is_match = found.is_some();
                self.rule_groups = found.unwrap_or_default();
                Ok(is_match != rule.is_negated)
            }
            Err(unknown) => Err(unknown.clone()),
        };
        for alternatives in rule.conditions.split_inclusive(|condition| !condition.is_alternative) {
            if matches!(holds, Ok(false)) {
                break;
            }
            self.request.budget.spend(alternatives.len())?;
            let mut any = Ok(false);
            for condition in alternatives {
                if !matches!(any, Ok(true)) {
                    any = either(any, self.test(condition)?.map(|result| result != condition.is_negated));
                }
            }
            // Apache takes a last condition with `OR` as met, whatever its result.
            if alternatives.last().is_some_and(|last| !last.is_alternative) {
                holds = both(holds, any);
            }
        }
        Ok(holds)
    }

    fn test(&mut self, condition: &Condition) -> Result<Known<bool>, Stop> {
        let Request { budget, names_a_file, .. } = self.request;
        // Nearly every site has these tests, and routing has answered them already.
        if condition.subject.is_file_name() && !self.is_substituted {
            match condition.test {
                Test::IsFile if *names_a_file => return Ok(Ok(true)),
                Test::IsFolder => return Ok(Ok(self.request.folder_bytes == self.request.path.len())),
                _ => {}
            }
        }
        let subject = match self.expand(&condition.subject)? {
            Ok(subject) => subject,
            Err(unknown) => return Ok(Err(unknown)),
        };
        let file = || {
            budget.spend(FILE_TEST_COST * (1 + subject.iter().filter(|byte| **byte == b'/').count()))?;
            Ok::<_, Stop>(Path::new(OsStr::from_bytes(&subject)))
        };
        Ok(Ok(match &condition.test {
            Test::Matches(Err(unknown)) => return Ok(Err(unknown.clone())),
            Test::Matches(Ok(regex)) => {
                let Some(groups) = regex.find(&subject, budget)? else { return Ok(Ok(false)) };
                if !condition.is_negated {
                    self.condition_subject = subject;
                    self.condition_groups = groups;
                }
                true
            }
            Test::Compares { orders, with, ignores_case: true } => {
                budget.spend(with.len())?;
                orders.contains(&subject.to_ascii_lowercase().cmp(&with.to_ascii_lowercase()))
            }
            // Apache compares lengths first, and only then the text.
            Test::Compares { orders, with, .. } => orders.contains(&(subject.len(), &subject).cmp(&(with.len(), with))),
            Test::ComparesNumbers { orders, with } => {
                orders.contains(&String::from_utf8_lossy(&subject).trim().parse::<i64>().unwrap_or(0).cmp(with))
            }
            Test::IsFile => matches!(self.files.kind_of(file()?)?, Some(Kind::File { .. })),
            Test::IsFolder => matches!(self.files.kind_of(file()?)?, Some(Kind::Folder)),
            Test::HasContents => matches!(self.files.kind_of(file()?)?, Some(Kind::File { length: 1.. })),
            Test::IsLink => self.files.is_link(file()?)?,
        }))
    }

    /// Applies a substitution, and returns false if the rule is skipped. A rule that might put a script in the place of
    /// a file may be what protects that file, so if its result is unknown, that is returned and denies the request.
    fn substitute(&mut self, action: &Action, unknown: Option<Arc<Unknown>>) -> Result<Known<bool>, Stop> {
        let Action::Substitute { path, query, keeps_query } = action else { return Ok(Ok(false)) };
        let request = self.request;
        let Ok(path) = self.expand(path)? else { return Ok(Ok(false)) };
        let is_external = path.split(|byte| *byte == b'/').next().is_some_and(|first| first.ends_with(b":"));
        if is_external || request.names_a_file && is_variant(last_segment(&path), request.file_name()) {
            return Ok(Ok(false));
        }
        let query = query.as_ref().map(|query| self.expand_in_query(query)).transpose()?.transpose();
        let query = match (unknown, query) {
            (None, Ok(query)) => query.unwrap_or_default(),
            (Some(unknown), _) | (_, Err(unknown)) => {
                let takes_file_away = request.names_a_file && self.url_of(&path) != request.file_path();
                return Ok(if takes_file_away && is_script(&path) { Err(unknown) } else { Ok(false) });
            }
        };
        let own = percent_encode(&query, NOT_IN_QUERY).to_string();
        let kept = if *keeps_query { self.query.as_str() } else { "" };
        request.budget.spend(own.len() + kept.len())?;
        self.query = [own.as_str(), kept].join(if own.is_empty() || kept.is_empty() { "" } else { "&" });
        self.subject = path;
        self.is_substituted = true;
        Ok(Ok(true))
    }

    fn expand(&self, template: &Template) -> Result<Known<Vec<u8>>, Exhausted> {
        self.expand_with(template, Cow::Borrowed)
    }

    /// The rule's groups come from the decoded path, and are encoded again so that they cannot add a field.
    fn expand_in_query(&self, template: &Template) -> Result<Known<Vec<u8>>, Exhausted> {
        const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
        self.expand_with(template, |group| percent_encode(group, ENCODED).to_string().into_bytes().into())
    }

    fn expand_with<'r>(
        &'r self,
        template: &'r Template,
        encode: impl Fn(&'r [u8]) -> Cow<'r, [u8]>,
    ) -> Result<Known<Vec<u8>>, Exhausted> {
        let request = self.request;
        let mut text = Vec::new();
        for part in &template.0 {
            let value: Cow<[u8]> = match part {
                Part::Text(text) => text.into(),
                Part::RuleGroup(group) => encode(self.rule_groups.get(*group, &self.subject)),
                Part::ConditionGroup(group) => self.condition_groups.get(*group, &self.condition_subject).into(),
                Part::FileName => self.file_name().into(),
                Part::Variable(name) if name == "query_string" => self.query.as_bytes().into(),
                Part::Variable(name) => request.variable(name).unwrap_or_default().into(),
                Part::Header(name) => request.header(name).unwrap_or_default().into(),
                Part::Environment(name) if name == "redirect_status" && request.origin != Origin::Client => {
                    b"200"[..].into()
                }
                Part::Environment(name) => match self.environment.get(name, request.budget)? {
                    Ok(value) => value.unwrap_or_default().into(),
                    Err(unknown) => return Ok(Err(unknown)),
                },
                Part::Unknown(unknown) => return Ok(Err(unknown.clone())),
            };
            request.budget.spend(VARIABLE_COST + value.len())?;
            text.extend_from_slice(&value);
        }
        Ok(Ok(text))
    }

    /// `REQUEST_FILENAME`.
    fn file_name(&self) -> Vec<u8> {
        match self.subject.first() {
            _ if !self.is_substituted => [self.request.root(), self.request.file_path()].concat(),
            Some(b'/') => self.subject.clone(),
            _ => [self.request.root(), self.folder, &self.subject].concat(),
        }
    }

    /// The path that a substitution stands for, with no `.` or `..`. It may be a file's path in the document root.
    fn url_of(&self, substitution: &[u8]) -> Vec<u8> {
        let in_root = substitution.strip_prefix(self.request.root()).filter(|rest| rest.starts_with(b"/"));
        let base = if substitution.starts_with(b"/") { &[] } else { self.base };
        let mut url = Vec::new();
        for segment in
            [base, in_root.unwrap_or(substitution)].into_iter().flat_map(|part| part.split(|byte| *byte == b'/'))
        {
            match segment {
                b"" | b"." => {}
                b".." => url.truncate(url.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
                _ => url.extend([b"/", segment].concat()),
            }
        }
        if url.is_empty() || substitution.ends_with(b"/") {
            url.push(b'/');
        }
        url
    }
}

fn is_script(path: &[u8]) -> bool {
    path.split(|byte| *byte == b'/').any(|segment| is_php(OsStr::from_bytes(segment).as_ref()))
}

/// Whether `name` is a variant of `original`, such as `a.css.gz` or `a.webp`. Serving one needs headers from directives
/// that are not applied here, and the original is as good an answer.
fn is_variant(name: &[u8], original: &[u8]) -> bool {
    let stem = original.iter().rposition(|byte| *byte == b'.').map_or(original, |dot| &original[..=dot]);
    name != original && name.starts_with(stem) && !is_script(name) && !is_script(original)
}

//! Apache's environment variables for a request, and the directives that set them. Rules test them, and PHP gets them.

use super::budget::{Budget, Exhausted};
use super::expression::Expression;
use super::regex::Regex;
use super::request::Request;
use super::syntax::{Directive, keyword};
use super::template::{Dialect, Match, Template};
use super::unknown::{Known, Source, Unknown};
use super::url::split_once;
use super::variable::Variable;
use super::visit::Visit;
use crate::http::site::disk::Stop;
use std::sync::Arc;

/// Apache ignores the case of a name, and keeps the spelling in which it was first set.
#[derive(Clone, Default)]
pub struct Environment(Vec<(Vec<u8>, Known<Vec<u8>>)>);

impl Environment {
    fn position(&self, name: &[u8], budget: &Budget) -> Result<Option<usize>, Exhausted> {
        budget.spend(self.0.len() * (1 + name.len() / 16))?;
        Ok(self.0.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)))
    }

    pub fn get(&self, name: &str, budget: &Budget) -> Result<Known<Option<&[u8]>>, Exhausted> {
        let value = self.position(name.as_bytes(), budget)?.map(|index| &self.0[index].1);
        Ok(value.map(|value| value.as_deref().map_err(Arc::clone)).transpose())
    }

    /// With no value, it removes the variable.
    pub fn set(&mut self, name: &[u8], value: Option<Known<Vec<u8>>>, budget: &Budget) -> Result<(), Exhausted> {
        budget.spend(64 + name.len())?;
        match (self.position(name, budget)?, value) {
            (Some(index), Some(value)) => self.0[index].1 = value,
            (Some(index), None) => drop(self.0.remove(index)),
            (None, Some(value)) => self.0.push((name.to_vec(), value)),
            (None, None) => {}
        }
        Ok(())
    }

    /// Gives each variable of `earlier` its value again, and keeps those that are new.
    pub fn restore(&mut self, earlier: Self, budget: &Budget) -> Result<(), Exhausted> {
        earlier.0.into_iter().try_for_each(|(name, value)| self.set(&name, Some(value), budget))
    }

    /// Puts `REDIRECT_` before every name, as an internal redirect does.
    pub fn rename(&mut self) {
        for (name, _) in &mut self.0 {
            name.splice(..0, *b"REDIRECT_");
        }
    }

    /// The variables whose values are known.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().filter_map(|(name, value)| Some((&name[..], value.as_deref().ok()?)))
    }
}

/// `SetEnvIf`, `BrowserMatch` and their variants.
pub struct SetEnvIf {
    test: Known<Test>,
    /// The variables to set. `None` removes the variable.
    assignments: Vec<(Vec<u8>, Option<Template>)>,
}

enum Test {
    /// The first of these variables that is set must match.
    Matches(Vec<Variable>, Regex),
    Holds(Expression),
}

/// What `SetEnvIf` tests under this name, which is in lower case.
fn subjects(name: &str) -> Option<Vec<Variable>> {
    // In place of a name there may be a pattern for names, which is mostly one name between anchors.
    let name = name.strip_prefix('^').and_then(|rest| rest.strip_suffix('$')).unwrap_or(name);
    Some(match name {
        "remote_addr" | "remote_host" | "server_addr" | "request_method" | "request_uri" => {
            vec![Variable::named(name)?]
        }
        "request_protocol" => vec![Variable::named("server_protocol")?],
        _ if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) => return None,
        _ => vec![Variable::looked_up("http", name)?, Variable::Environment(name.to_owned())],
    })
}

impl SetEnvIf {
    pub fn read(directive: &Directive, source: &Source) -> Result<Self, Exhausted> {
        let mut words = directive.words().into_iter();
        let mut next = || words.next().unwrap_or_default();
        let test = if directive.name == "setenvifexpr" {
            Expression::read(&next(), directive, source)?.map(Test::Holds)
        } else {
            let name = if directive.name.starts_with("browsermatch") { "user-agent".into() } else { keyword(&next()) };
            match (subjects(&name), source.regex(directive, &next(), directive.name.ends_with("nocase"))?) {
                (Some(subjects), regex) => regex.map(|regex| Test::Matches(subjects, regex)),
                (None, _) => Err(source.unknown(directive, "a pattern for the header's name is not supported")),
            }
        };
        let assignment = |word: Vec<u8>| {
            if let Some(name) = word.strip_prefix(b"!") {
                return Ok((name.to_vec(), None));
            }
            let (name, value) = split_once(&word, b'=');
            Ok((name.to_vec(), Some(Template::read(value.unwrap_or(b"1"), Dialect::Groups, directive, source)?)))
        };
        Ok(Self { test, assignments: words.map(assignment).collect::<Result<_, Exhausted>>()? })
    }

    /// `unknown` is set if it is unknown whether the enclosing section applies.
    pub fn apply(&self, request: &Request, unknown: Option<&Arc<Unknown>>, visit: &mut Visit) -> Result<(), Stop> {
        let found = match (&self.test, unknown) {
            (Ok(test), None) => test.find(request, visit)?,
            (Err(unknown), _) | (_, Some(unknown)) => Err(unknown.clone()),
        };
        let Some(found) = found.transpose() else { return Ok(()) };
        for (name, template) in &self.assignments {
            let value = match (&found, template) {
                (Err(unknown), _) => Some(Err(unknown.clone())),
                (Ok(_), None) => None,
                (Ok(found), Some(template)) => Some(template.expand(request, visit, found)?),
            };
            visit.environment.set(name, value, request.budget)?;
        }
        Ok(())
    }
}

impl Test {
    fn find(&self, request: &Request, visit: &Visit) -> Result<Known<Option<Match>>, Stop> {
        match self {
            Self::Holds(expression) => {
                let mut found = Match::default();
                Ok(expression.evaluate(request, visit, &mut found)?.map(|holds| holds.then_some(found)))
            }
            Self::Matches(subjects, regex) => {
                let mut text = None;
                for subject in subjects {
                    text = match request.value(subject, visit)? {
                        Ok(None) => continue,
                        Ok(value) => value,
                        Err(unknown) => return Ok(Err(unknown)),
                    };
                    break;
                }
                Ok(Ok(Match::of(regex, &text.unwrap_or_default(), request.budget)?))
            }
        }
    }
}

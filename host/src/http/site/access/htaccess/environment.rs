//! Apache's environment variables for a request, which `SetEnvIf` and `RewriteRule` set and access rules test.

use super::budget::{Budget, Exhausted};
use super::regex::Regex;
use super::request::Request;
use super::syntax::{Directive, keyword};
use super::unknown::{Known, Source, Unknown};
use std::sync::Arc;

/// None for a variable that is not set.
type Value = Known<Option<Vec<u8>>>;

/// Names are in lower case, since Apache ignores their case.
#[derive(Default)]
pub struct Environment(Vec<(Arc<str>, Value)>);

impl Environment {
    pub fn get(&self, name: &str, budget: &Budget) -> Result<Known<Option<&[u8]>>, Exhausted> {
        budget.spend(self.0.len() * (1 + name.len() / 16))?;
        Ok(match self.0.iter().rfind(|(known, _)| **known == *name) {
            Some((_, value)) => value.as_ref().map(Option::as_deref).map_err(Arc::clone),
            None => Ok(None),
        })
    }

    pub fn is_set(&self, name: &str, budget: &Budget) -> Result<Known<bool>, Exhausted> {
        Ok(self.get(name, budget)?.map(|value| value.is_some()))
    }

    /// With no value, it removes the variable.
    pub fn set(&mut self, name: &Arc<str>, value: Value, budget: &Budget) -> Result<(), Exhausted> {
        budget.spend(size_of::<(Arc<str>, Value)>())?;
        self.0.push((name.clone(), value));
        Ok(())
    }
}

/// `SetEnvIf`, `BrowserMatch` and their variants.
pub struct SetEnvIf {
    /// What is tested, in lower case, and the pattern for it.
    test: Known<(String, Regex)>,
    /// The variables to set. A value may contain `$0` to `$9`, and `None` removes the variable.
    assignments: Vec<(Arc<str>, Option<Vec<u8>>)>,
}

impl SetEnvIf {
    pub fn read(directive: &Directive, source: &Source) -> Result<Self, Exhausted> {
        let mut words = directive.words().into_iter();
        let is_for_browser = directive.name.starts_with("browsermatch");
        let subject = if is_for_browser { "user-agent".to_owned() } else { keyword(&words.next().unwrap_or_default()) };
        // In place of a name there may be a pattern for names, which is mostly one name between anchors.
        let subject = subject.strip_prefix('^').and_then(|rest| rest.strip_suffix('$')).unwrap_or(&subject);
        let test = if directive.name == "setenvifexpr" {
            Err(source.unknown(directive, "expressions are not supported"))
        } else {
            let pattern = words.next().unwrap_or_default();
            let is_name = subject.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            match source.regex(directive, &pattern, directive.name.ends_with("nocase"))? {
                Ok(_) if !is_name => Err(source.unknown(directive, "a pattern for the header's name is not supported")),
                regex => regex.map(|regex| (subject.to_owned(), regex)),
            }
        };
        let assignment = |word: Vec<u8>| match (word.strip_prefix(b"!"), word.iter().position(|byte| *byte == b'=')) {
            (Some(name), _) => (keyword(name).into(), None),
            (None, Some(equals)) => (keyword(&word[..equals]).into(), Some(word[equals + 1..].to_vec())),
            (None, None) => (keyword(&word).into(), Some(b"1".to_vec())),
        };
        Ok(Self { test, assignments: words.map(assignment).collect() })
    }

    /// `unknown` is set if it is unknown whether the enclosing section applies.
    pub fn apply(
        &self,
        request: &Request,
        unknown: Option<&Arc<Unknown>>,
        environment: &mut Environment,
    ) -> Result<(), Exhausted> {
        let budget = request.budget;
        let (subject, regex) = match (&self.test, unknown) {
            (Ok(test), None) => test,
            (Err(unknown), _) | (_, Some(unknown)) => {
                for (name, _) in &self.assignments {
                    environment.set(name, Err(unknown.clone()), budget)?;
                }
                return Ok(());
            }
        };
        let text = match subject.as_str() {
            "remote_addr" | "remote_host" | "server_addr" | "request_method" | "request_uri" => {
                request.variable(subject)
            }
            "request_protocol" => request.variable("server_protocol"),
            header => request.header(header),
        };
        let text = match text {
            Some(text) => Ok(text),
            None => environment.get(subject, budget)?.map(|value| value.unwrap_or_default().to_vec()),
        };
        let found = match text {
            Ok(text) => {
                budget.spend(text.len())?;
                let Some(groups) = regex.find(&text, budget)? else { return Ok(()) };
                Ok((text, groups))
            }
            Err(unknown) => Err(unknown),
        };
        for (name, template) in &self.assignments {
            let value = match (&found, template) {
                (Err(unknown), _) => Err(unknown.clone()),
                (Ok(_), None) => Ok(None),
                (Ok((text, groups)), Some(template)) => {
                    let mut value = Vec::new();
                    let mut rest = &template[..];
                    while !rest.is_empty() {
                        let part;
                        (part, rest) = match rest {
                            [b'$', digit @ b'0'..=b'9', rest @ ..] => {
                                (groups.get(usize::from(digit - b'0'), text), rest)
                            }
                            _ => rest.split_at(1),
                        };
                        budget.spend(1 + part.len())?;
                        value.extend(part);
                    }
                    Ok(Some(value))
                }
            };
            environment.set(name, value, budget)?;
        }
        Ok(())
    }
}

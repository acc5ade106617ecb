//! mod_headers: `Header` and `RequestHeader`.

use super::budget::Exhausted;
use super::expression::Expression;
use super::regex::Regex;
use super::request::Request;
use super::syntax::{Directive, keyword};
use super::template::{Dialect, Match, Template};
use super::unknown::{Known, Source};
use super::variable::Variable;
use super::visit::Visit;
use crate::exchange::head::HOP_BY_HOP;
use crate::http::site::disk::Stop;
use hyper::HeaderMap;
use hyper::header::{self, HeaderName, HeaderValue};

/// The budget that a rule costs each time, beside its value. It also bounds how many headers a response can gain.
const RULE_COST: usize = 128;

/// With this many, a message takes no more. It is well below what a `HeaderMap` can hold, so the server's own still fit.
const MAX_HEADERS: usize = 8192;

pub struct HeaderRule {
    pub name: HeaderName,
    /// Whether it also applies to the redirects and errors that the server makes.
    pub is_always: bool,
    /// An upper bound on the memory that it uses.
    pub bytes: usize,
    action: Action,
    value: Template,
    /// The value, if it is the same for every request.
    constant: Option<HeaderValue>,
    condition: Condition,
}

enum Action {
    Set,
    SetIfEmpty,
    Add,
    Append,
    Merge,
    Unset,
    Edit { pattern: Regex, is_repeated: bool },
}

enum Condition {
    None,
    Variable { variable: Variable, is_set: bool },
    Holds(Expression),
}

impl HeaderRule {
    pub fn read(directive: &Directive, source: &Source) -> Result<Known<Self>, Exhausted> {
        let before = source.budget.left();
        source.budget.spend(size_of::<Self>() + directive.arguments.len())?;
        let invalid = |why| Ok(Err(source.unknown(directive, why)));
        let mut words = directive.words().into_iter().peekable();
        let table = words.next_if(|word| ["always", "onsuccess"].contains(&keyword(word).as_str()));
        let action = keyword(&words.next().unwrap_or_default());
        let name = words.next().unwrap_or_default();
        let Ok(name) = HeaderName::from_bytes(name.strip_suffix(b":").unwrap_or(&name)) else {
            return invalid("write an action and the name of a header");
        };
        if HOP_BY_HOP.contains(&name) || name == header::CONTENT_LENGTH || name == header::CONTENT_RANGE {
            return invalid("only the server decides how a message is framed");
        }
        let action = match action.as_str() {
            "set" => Action::Set,
            "setifempty" => Action::SetIfEmpty,
            "add" => Action::Add,
            "append" => Action::Append,
            "merge" => Action::Merge,
            "unset" => Action::Unset,
            "edit" | "edit*" => match source.regex(directive, &words.next().unwrap_or_default(), false)? {
                Ok(pattern) => Action::Edit { pattern, is_repeated: action == "edit*" },
                Err(unknown) => return Ok(Err(unknown)),
            },
            _ => return invalid("this action is not supported"),
        };
        let Some(value) = (if matches!(action, Action::Unset) { Some(Vec::new()) } else { words.next() }) else {
            return invalid("it has no value");
        };
        let value = match value.strip_prefix(b"expr=") {
            Some(text) => Template::read(text, Dialect::Expression, directive, source)?,
            None => {
                let dialect = Dialect::Header { has_groups: matches!(action, Action::Edit { .. }) };
                Template::read(&value, dialect, directive, source)?
            }
        };
        let last = words.next().unwrap_or_default();
        let condition = match (keyword(&last).split_once('='), value.unknown()) {
            (_, Some(unknown)) => return Ok(Err(unknown)),
            (Some(("env", name)), _) => Condition::Variable {
                variable: Variable::Environment(name.trim_start_matches('!').to_owned()),
                is_set: !name.starts_with('!'),
            },
            (Some(("expr", _)), _) => match Expression::read(&last["expr=".len()..], directive, source)? {
                Ok(expression) => Condition::Holds(expression),
                Err(unknown) => return Ok(Err(unknown)),
            },
            _ if last.is_empty() || last.starts_with(b"#") || last.eq_ignore_ascii_case(b"early") => Condition::None,
            _ => return invalid("put quotes around a value that has a space"),
        };
        let is_always = table.is_some_and(|table| table.eq_ignore_ascii_case(b"always"));
        let constant = value.as_text().map(header_value);
        Ok(Ok(Self { name, is_always, bytes: before - source.budget.left(), action, value, constant, condition }))
    }

    /// Whether it gives the header a value of its own, as opposed to changing one that is there.
    pub fn adds_value(&self) -> bool {
        !matches!(self.action, Action::Unset | Action::Edit { .. })
    }

    /// The lines that the header is to have in place of those in `headers`. `None` if the rule does not apply.
    pub fn lines(
        &self,
        headers: &HeaderMap,
        request: &Request,
        visit: &Visit,
    ) -> Result<Option<Vec<HeaderValue>>, Stop> {
        let applies = match &self.condition {
            Condition::None => true,
            Condition::Variable { variable, is_set } => {
                request.value(variable, visit)?.is_ok_and(|value| value.is_some() == *is_set)
            }
            Condition::Holds(expression) => expression.holds(request, visit)?.unwrap_or(false),
        };
        request.budget.spend(RULE_COST)?;
        if !applies {
            return Ok(None);
        }
        let mut lines: Vec<_> = headers.get_all(&self.name).iter().cloned().collect();
        let value = || match &self.constant {
            Some(value) => request.budget.spend(value.len()).map(|()| value.clone()),
            None => self.expand(request, visit, &Match::default()).map(|text| header_value(&text)),
        };
        request.budget.spend(lines.iter().map(|line| 8 + line.len()).sum())?;
        match (&self.action, lines.first_mut()) {
            (Action::Unset, _) => lines.clear(),
            (Action::Set, _) => lines = vec![value()?],
            (Action::SetIfEmpty, Some(_)) => {}
            (Action::Append | Action::Merge, Some(first)) => {
                let value = value()?;
                let mut items = first.as_bytes().split(|byte| *byte == b',');
                if matches!(self.action, Action::Append) || !items.any(|item| item.trim_ascii() == value.as_bytes()) {
                    *first = header_value(&[first.as_bytes(), b", ", value.as_bytes()].concat());
                }
            }
            (Action::Edit { pattern, is_repeated }, _) => {
                for line in &mut lines {
                    *line = header_value(&self.edit(line.as_bytes(), pattern, *is_repeated, request, visit)?);
                }
            }
            _ => lines.push(value()?),
        }
        Ok(Some(lines))
    }

    fn expand(&self, request: &Request, visit: &Visit, found: &Match) -> Result<Vec<u8>, Exhausted> {
        Ok(self.value.expand(request, visit, found)?.unwrap_or_default())
    }

    fn edit(
        &self,
        mut rest: &[u8],
        pattern: &Regex,
        is_repeated: bool,
        request: &Request,
        visit: &Visit,
    ) -> Result<Vec<u8>, Exhausted> {
        let mut edited = Vec::new();
        while let Some(found) = Match::of(pattern, rest, request.budget)? {
            let range = found.range();
            edited.extend_from_slice(&rest[..range.start]);
            edited.extend(self.expand(request, visit, &found)?);
            rest = &rest[range.end..];
            if !is_repeated || range.end == 0 || rest.is_empty() {
                break;
            }
        }
        Ok([&edited, rest].concat())
    }
}

/// Replaces the lines of a header.
pub fn replace(headers: &mut HeaderMap, name: &HeaderName, lines: Vec<HeaderValue>) {
    headers.remove(name);
    for line in lines {
        append(headers, name, line);
    }
}

pub fn append(headers: &mut HeaderMap, name: &HeaderName, line: HeaderValue) {
    if headers.len() < MAX_HEADERS {
        headers.append(name, line);
    }
}

/// A decoded path can bring control characters, which become spaces.
pub fn header_value(text: &[u8]) -> HeaderValue {
    let text: Vec<u8> = text.iter().map(|byte| if byte.is_ascii_control() { b' ' } else { *byte }).collect();
    HeaderValue::from_bytes(text.trim_ascii()).unwrap_or(HeaderValue::from_static(""))
}

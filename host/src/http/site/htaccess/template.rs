//! Texts that have variables and back-references in them.

use super::budget::{Budget, Exhausted};
use super::regex::{Groups, Regex};
use super::request::Request;
use super::syntax::{Directive, keyword};
use super::unknown::{Known, Source, Unknown};
use super::variable::{Fact, Variable};
use super::visit::Visit;
use hyper::header::{self, HeaderName};
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub struct Template(pub Vec<Part>);

pub enum Part {
    Text(Vec<u8>),
    /// `$N`.
    Group(usize),
    /// `%N`.
    ConditionGroup(usize),
    Variable(Variable),
    Unknown(Arc<Unknown>),
}

/// Each of Apache's modules has its own way to write a template.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// `$1`, `%1` and `%{NAME}`.
    Rewrite,
    /// `$1` and `%{NAME}`.
    Expression,
    /// Only `$1`.
    Groups,
    /// Nothing is expanded.
    Plain,
    /// `%{NAME}e`, and with `has_groups` also `$1`.
    Header { has_groups: bool },
}

/// A text that a pattern has matched, and its groups.
#[derive(Default)]
pub struct Match {
    text: Vec<u8>,
    groups: Groups,
}

impl Match {
    pub fn of(regex: &Regex, text: &[u8], budget: &Budget) -> Result<Option<Self>, Exhausted> {
        let Some(groups) = regex.find(text, budget)? else { return Ok(None) };
        budget.spend(text.len())?;
        Ok(Some(Self { text: text.to_vec(), groups }))
    }

    pub fn group(&self, number: usize) -> &[u8] {
        self.groups.get(number, &self.text)
    }

    pub fn range(&self) -> Range<usize> {
        self.groups.range(0).unwrap_or_default()
    }
}

impl Template {
    pub fn read(mut text: &[u8], dialect: Dialect, directive: &Directive, source: &Source) -> Result<Self, Exhausted> {
        let is_header = matches!(dialect, Dialect::Header { .. });
        let unsupported = || {
            Ok(Self(vec![Part::Unknown(source.unknown(directive, "it has a variable or a map that is not supported"))]))
        };
        let mut template = Self::default();
        while let [first, after @ ..] = text {
            let part;
            (part, text) = match text {
                _ if dialect == Dialect::Plain => (Err(*first), after),
                [b'$', digit @ b'0'..=b'9', rest @ ..] if dialect != (Dialect::Header { has_groups: false }) => {
                    (Ok(Part::Group((digit - b'0').into())), rest)
                }
                [b'%', digit @ b'0'..=b'9', rest @ ..] if dialect == Dialect::Rewrite => {
                    (Ok(Part::ConditionGroup((digit - b'0').into())), rest)
                }
                [b'$', b'{', ..] if dialect == Dialect::Rewrite => return unsupported(),
                [b'%', b'{', rest @ ..] if dialect != Dialect::Groups => {
                    let Some((variable, rest)) = variable(rest, dialect) else { return unsupported() };
                    (Ok(Part::Variable(variable)), rest)
                }
                [b'%', b'%', rest @ ..] if is_header => (Err(b'%'), rest),
                [b'%', b't', rest @ ..] if is_header => {
                    (Ok(Part::Variable(Variable::Fact(Fact::Time("t=%s%6f")))), rest)
                }
                [b'%', b'D' | b'l' | b'i' | b'b', ..] if is_header => return unsupported(),
                [b'\\', byte, rest @ ..]
                    if *byte == b'$' || matches!(dialect, Dialect::Rewrite | Dialect::Expression) =>
                {
                    (Err(*byte), rest)
                }
                _ => (Err(*first), after),
            };
            match (part, template.0.last_mut()) {
                (Err(byte), Some(Part::Text(last))) => last.push(byte),
                (part, _) => {
                    source.budget.spend(2 * size_of::<Part>())?;
                    template.0.push(part.unwrap_or_else(|byte| Part::Text(vec![byte])));
                }
            }
        }
        Ok(template)
    }

    /// The text, if it has nothing to expand.
    pub fn as_text(&self) -> Option<&[u8]> {
        match &self.0[..] {
            [] => Some(b""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub fn unknown(&self) -> Option<Arc<Unknown>> {
        if let Some(Part::Unknown(unknown)) = self.0.first() { Some(unknown.clone()) } else { None }
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|part| if let Part::Variable(variable) = part { Some(variable) } else { None })
    }

    /// The headers by which a response varies if it depends on this text. Caches keep hosts apart anyway.
    pub fn headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.variables().filter_map(|variable| match variable {
            Variable::Fact(Fact::Header(name)) if name != header::HOST => Some(name),
            _ => None,
        })
    }

    pub fn expand(&self, request: &Request, visit: &Visit, found: &Match) -> Result<Known<Vec<u8>>, Exhausted> {
        self.expand_with(request, visit, [found, found], |_, value, text| text.extend_from_slice(value))
    }

    /// `matches` are those of `$N` and of `%N`. `append` adds each part's value to the text.
    pub fn expand_with(
        &self,
        request: &Request,
        visit: &Visit,
        matches: [&Match; 2],
        mut append: impl FnMut(&Part, &[u8], &mut Vec<u8>),
    ) -> Result<Known<Vec<u8>>, Exhausted> {
        let mut text = Vec::new();
        for part in &self.0 {
            let looked_up;
            let value = match part {
                Part::Text(text) => text,
                Part::Group(number) => matches[0].group(*number),
                Part::ConditionGroup(number) => matches[1].group(*number),
                Part::Variable(variable) => {
                    looked_up = match request.value(variable, visit)? {
                        Ok(value) => value.unwrap_or_default(),
                        Err(unknown) => return Ok(Err(unknown)),
                    };
                    &looked_up
                }
                Part::Unknown(unknown) => return Ok(Err(unknown.clone())),
            };
            request.budget.spend(8 + value.len())?;
            append(part, value, &mut text);
        }
        Ok(Ok(text))
    }
}

/// Reads what follows a `%{`, and returns the rest too.
fn variable(text: &[u8], dialect: Dialect) -> Option<(Variable, &[u8])> {
    let end = text.iter().position(|byte| *byte == b'}')?;
    let (name, rest) = (keyword(&text[..end]), &text[end + 1..]);
    match dialect {
        Dialect::Header { .. } => Some((Variable::Environment(name), rest.strip_prefix(b"e")?)),
        // To mod_rewrite, a name that it does not know is empty. Many files rely on that without knowing it.
        Dialect::Rewrite if !name.contains([':', '{']) => {
            Some((Variable::named(&name).unwrap_or(Variable::Constant("")), rest))
        }
        _ => Some((Variable::named(&name)?, rest)),
    }
}

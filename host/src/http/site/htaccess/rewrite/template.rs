//! The texts of mod_rewrite that have variables and back-references in them.

use super::Run;
use crate::http::site::htaccess::Origin;
use crate::http::site::htaccess::budget::Exhausted;
use crate::http::site::htaccess::doubt::{Doubt, Known, Source};
use crate::http::site::htaccess::syntax::{Directive, keyword};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use std::borrow::Cow;
use std::sync::Arc;

/// What making the text of a variable costs, beside its length.
const VARIABLE_COST: usize = 32;

#[derive(Default)]
pub struct Template(Vec<Part>);

enum Part {
    Text(Vec<u8>),
    /// `$N` and `%N`.
    RuleGroup(usize),
    ConditionGroup(usize),
    FileName,
    /// These names are in lower case.
    Variable(String),
    Header(String),
    Environment(String),
    Unknown(Arc<Doubt>),
}

impl Template {
    pub fn read(mut text: &[u8], directive: &Directive, source: &Source) -> Result<Self, Exhausted> {
        let mut parts = Vec::new();
        while !text.is_empty() {
            let part;
            (part, text) = match text {
                [b'$', digit @ b'0'..=b'9', rest @ ..] => (Some(Part::RuleGroup((digit - b'0').into())), rest),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (Some(Part::ConditionGroup((digit - b'0').into())), rest),
                [sign @ (b'%' | b'$'), b'{', rest @ ..] => {
                    let end = rest.iter().position(|byte| *byte == b'}').filter(|_| *sign == b'%');
                    let Some((part, end)) = end.and_then(|end| Some((variable(&keyword(&rest[..end]))?, end))) else {
                        let doubt = source.doubt(directive, "it has a variable or a map that is not supported");
                        return Ok(Self(vec![Part::Unknown(doubt)]));
                    };
                    (Some(part), &rest[end + 1..])
                }
                [b'\\', byte, rest @ ..] | [byte, rest @ ..] => match parts.last_mut() {
                    Some(Part::Text(last)) => {
                        last.push(*byte);
                        (None, rest)
                    }
                    _ => (Some(Part::Text(vec![*byte])), rest),
                },
                [] => break,
            };
            source.budget.spend(part.as_ref().map_or(1, size_of_val))?;
            parts.extend(part);
        }
        Ok(Self(parts))
    }

    pub fn is_file_name(&self) -> bool {
        matches!(self.0[..], [Part::FileName])
    }

    pub fn expand(&self, run: &Run) -> Result<Known<Vec<u8>>, Exhausted> {
        self.expand_with(run, Cow::Borrowed)
    }

    /// The rule's groups come from the decoded path, and are encoded again so that they cannot add a field.
    pub fn expand_in_query(&self, run: &Run) -> Result<Known<Vec<u8>>, Exhausted> {
        const ENCODED: &percent_encoding::AsciiSet =
            &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
        self.expand_with(run, |group| percent_encode(group, ENCODED).to_string().into_bytes().into())
    }

    fn expand_with<'r>(
        &'r self,
        run: &'r Run,
        encode: impl Fn(&'r [u8]) -> Cow<'r, [u8]>,
    ) -> Result<Known<Vec<u8>>, Exhausted> {
        let request = run.request;
        let mut text = Vec::new();
        for part in &self.0 {
            let value: Cow<[u8]> = match part {
                Part::Text(text) => text.into(),
                Part::RuleGroup(group) => encode(run.rule_groups.get(*group, &run.subject)),
                Part::ConditionGroup(group) => run.condition_groups.get(*group, &run.condition_subject).into(),
                Part::FileName => run.file_name().into(),
                Part::Variable(name) if name == "query_string" => run.query.as_bytes().into(),
                Part::Variable(name) => request.variable(name).unwrap_or_default().into(),
                Part::Header(name) => request.header(name).unwrap_or_default().into(),
                Part::Environment(name) if name == "redirect_status" && request.origin != Origin::Client => {
                    b"200"[..].into()
                }
                Part::Environment(name) => match run.environment.get(name, request.budget)? {
                    Ok(value) => value.unwrap_or_default().into(),
                    Err(doubt) => return Ok(Err(doubt)),
                },
                Part::Unknown(doubt) => return Ok(Err(doubt.clone())),
            };
            request.budget.spend(VARIABLE_COST + value.len())?;
            text.extend_from_slice(&value);
        }
        Ok(Ok(text))
    }
}

/// None for one that has a value in Apache, and none here.
fn variable(name: &str) -> Option<Part> {
    match name.split_once(':') {
        Some(("http", header)) => Some(Part::Header(header.to_owned())),
        Some(("env", name)) => Some(Part::Environment(name.to_owned())),
        Some(("ssl" | "la-u" | "la-f", _)) => None,
        _ if name.starts_with("time") || name.contains('{') => None,
        _ if name == "request_filename" || name == "script_filename" => Some(Part::FileName),
        _ => Some(Part::Variable(name.to_owned())),
    }
}

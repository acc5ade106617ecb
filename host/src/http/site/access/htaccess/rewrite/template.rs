//! The texts of mod_rewrite that have variables and back-references in them.

use crate::http::site::access::htaccess::budget::Exhausted;
use crate::http::site::access::htaccess::syntax::{Directive, keyword};
use crate::http::site::access::htaccess::unknown::{Source, Unknown};
use std::sync::Arc;

#[derive(Default)]
pub struct Template(pub Vec<Part>);

pub enum Part {
    Text(Vec<u8>),
    /// `$N` and `%N`.
    RuleGroup(usize),
    ConditionGroup(usize),
    FileName,
    /// These names are in lower case.
    Variable(String),
    Header(String),
    Environment(String),
    Unknown(Arc<Unknown>),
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
                        let unknown = source.unknown(directive, "it has a variable or a map that is not supported");
                        return Ok(Self(vec![Part::Unknown(unknown)]));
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
}

/// `None` for a variable that Apache has and Kraal does not.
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

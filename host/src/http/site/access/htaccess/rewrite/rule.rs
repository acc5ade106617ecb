//! Reads mod_rewrite's directives.

use super::template::Template;
use crate::http::site::access::htaccess::budget::Exhausted;
use crate::http::site::access::htaccess::regex::Regex;
use crate::http::site::access::htaccess::syntax::{Directive, error_status, keyword};
use crate::http::site::access::htaccess::unknown::{Known, Source};
use hyper::StatusCode;
use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::sync::Arc;

/// The mod_rewrite directives of one section.
#[derive(Default)]
pub struct Rewriting {
    pub is_on: Option<bool>,
    pub base: Option<Vec<u8>>,
    /// `RewriteOptions`, in lower case.
    pub options: Option<Vec<String>>,
    pub rules: Vec<Rule>,
    /// The conditions that have been read since the last rule, and so belong to the next.
    conditions: Vec<Condition>,
}

pub struct Rule {
    pub pattern: Known<Regex>,
    pub is_negated: bool,
    pub conditions: Vec<Condition>,
    pub action: Action,
    /// The `E=` flags. `None` removes the variable.
    pub assignments: Vec<(Arc<str>, Option<Template>)>,
    pub next: Next,
    /// The `C` flag: if this rule does not match, the next is skipped too.
    pub is_chained: bool,
}

pub enum Action {
    /// `-`.
    Keep,
    Refuse(StatusCode),
    /// To another URL, or through a proxy.
    Redirect,
    Substitute {
        path: Template,
        query: Option<Template>,
        keeps_query: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    /// Continue with the next rule, after skipping this many (`S=`).
    Rule(usize),
    /// `N`.
    First,
    /// `L`.
    Last,
    /// `END`: the rules are not applied to the result either.
    End,
}

pub struct Condition {
    pub subject: Template,
    pub test: Test,
    pub is_negated: bool,
    /// `OR`.
    pub is_alternative: bool,
}

pub enum Test {
    Matches(Known<Regex>),
    Compares { orders: &'static [Ordering], with: Vec<u8>, ignores_case: bool },
    ComparesNumbers { orders: &'static [Ordering], with: i64 },
    IsFile,
    IsFolder,
    HasContents,
    IsLink,
}

impl Rewriting {
    /// The inner error says what is wrong with a malformed directive.
    pub fn add(&mut self, directive: &Directive, source: &Source) -> Result<Result<(), &'static str>, Exhausted> {
        let words = directive.rewrite_words();
        match (directive.name.as_str(), &words[..]) {
            ("rewriteengine", [switch, ..]) => self.is_on = Some(!switch.eq_ignore_ascii_case(b"off")),
            ("rewritebase", [base, ..]) => self.base = Some(base.clone()),
            ("rewriteoptions", options) => {
                self.options.get_or_insert_default().extend(options.iter().map(|word| keyword(word)))
            }
            (name @ ("rewritecond" | "rewriterule"), [first, second, rest @ ..]) => {
                let Some(flags) = flags(rest) else { return Ok(Err("write its flags in brackets, like `[NC,L]`")) };
                source.budget.spend(flags.len() * size_of::<Flag>())?;
                if name == "rewritecond" {
                    self.conditions.push(condition([first, second], &flags, directive, source)?);
                } else {
                    let conditions = std::mem::take(&mut self.conditions);
                    self.rules.push(Rule { conditions, ..rule([first, second], &flags, directive, source)? });
                }
            }
            _ => return Ok(Err("it has too few arguments")),
        }
        Ok(Ok(()))
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.options.iter().flatten().take(MAX_OPTIONS).any(|option| option == name)
    }
}

/// Bounds the work of `has_option`. Apache has no more than a dozen options.
const MAX_OPTIONS: usize = 16;

/// A name in lower case, and what follows its `=`.
type Flag = (String, Vec<u8>);

fn flags(words: &[Vec<u8>]) -> Option<Vec<Flag>> {
    let words: Vec<_> = words.iter().map(Vec::as_slice).take_while(|word| !word.starts_with(b"#")).collect();
    if words.is_empty() {
        return Some(Vec::new());
    }
    let last = words.iter().position(|word| word.ends_with(b"]"))?;
    let text = words[..=last].join(&b' ');
    let flag = |text: &[u8]| {
        let mut parts = text.trim_ascii().splitn(2, |byte| *byte == b'=');
        (keyword(parts.next().unwrap_or_default()), parts.next().unwrap_or_default().to_vec())
    };
    Some(text.strip_prefix(b"[")?.strip_suffix(b"]")?.split(|byte| *byte == b',').map(flag).collect())
}

fn has(flags: &[Flag], names: &[&str]) -> bool {
    flags.iter().any(|(name, _)| names.contains(&name.as_str()))
}

fn without_negation(pattern: &[u8]) -> (bool, &[u8]) {
    pattern.strip_prefix(b"!").map_or((false, pattern), |rest| (true, rest))
}

fn condition(
    [subject, pattern]: [&Vec<u8>; 2],
    flags: &[Flag],
    directive: &Directive,
    source: &Source,
) -> Result<Condition, Exhausted> {
    const COMPARISONS: [(&str, &str, &[Ordering]); 6] = [
        ("<=", "-le", &[Less, Equal]),
        (">=", "-ge", &[Greater, Equal]),
        ("<", "-lt", &[Less]),
        (">", "-gt", &[Greater]),
        ("=", "-eq", &[Equal]),
        ("", "-ne", &[Less, Greater]),
    ];
    let (is_negated, pattern) = without_negation(pattern);
    let ignores_case = has(flags, &["nc", "nocase"]);
    let comparison = |(sign, name, orders): (&str, &str, &'static [Ordering])| {
        if let Some(number) = pattern.strip_prefix(name.as_bytes()) {
            return Some(Test::ComparesNumbers { orders, with: str::from_utf8(number).ok()?.parse().ok()? });
        }
        let with = pattern.strip_prefix(sign.as_bytes()).filter(|rest| !sign.is_empty() && !rest.is_empty())?;
        Some(Test::Compares { orders, with: if with == b"\"\"" { Vec::new() } else { with.to_vec() }, ignores_case })
    };
    let unsupported = |why| Test::Matches(Err(source.unknown(directive, why)));
    let test = match pattern {
        _ if subject.eq_ignore_ascii_case(b"expr") => unsupported("expressions are not supported"),
        b"-f" | b"-F" => Test::IsFile,
        b"-d" => Test::IsFolder,
        b"-s" => Test::HasContents,
        b"-l" | b"-L" | b"-h" => Test::IsLink,
        b"-x" | b"-U" => unsupported("this test is not supported"),
        _ => match COMPARISONS.into_iter().find_map(comparison) {
            Some(test) => test,
            None => Test::Matches(source.regex(directive, pattern, ignores_case)?),
        },
    };
    let subject = Template::read(subject, directive, source)?;
    Ok(Condition { subject, test, is_negated, is_alternative: has(flags, &["or", "ornext"]) })
}

fn rule(
    [pattern, substitution]: [&Vec<u8>; 2],
    flags: &[Flag],
    directive: &Directive,
    source: &Source,
) -> Result<Rule, Exhausted> {
    let template = |text: &[u8]| Template::read(text, directive, source);
    let mut action = None;
    let mut assignments = Vec::new();
    let mut skipped = 0;
    for (name, value) in flags {
        match name.as_str() {
            "f" | "forbidden" => action = Some(Action::Refuse(StatusCode::FORBIDDEN)),
            "g" | "gone" => action = Some(Action::Refuse(StatusCode::GONE)),
            "r" | "redirect" | "p" | "proxy" => {
                action = error_status(&keyword(value)).map(Action::Refuse).or(action).or(Some(Action::Redirect));
            }
            "s" | "skip" => skipped = keyword(value).parse().unwrap_or(0),
            "e" | "env" => {
                let mut parts = value.splitn(2, |byte| *byte == b':');
                let (is_removed, name) = without_negation(parts.next().unwrap_or_default());
                let value = template(parts.next().unwrap_or_default())?;
                assignments.push((keyword(name).into(), Some(value).filter(|_| !is_removed)));
            }
            _ => {}
        }
    }
    let action = match action {
        Some(action) => action,
        None if substitution == b"-" => Action::Keep,
        None => {
            let mut parts = substitution.splitn(2, |byte| *byte == b'?');
            let path = template(parts.next().unwrap_or_default())?;
            let query = parts.next().map(template).transpose()?;
            let keeps_query =
                !has(flags, &["qsd", "qsdiscard"]) && (query.is_none() || has(flags, &["qsa", "qsappend"]));
            Action::Substitute { path, query, keeps_query }
        }
    };
    let next = match flags {
        _ if has(flags, &["end"]) => Next::End,
        _ if has(flags, &["l", "last", "pt", "passthrough"]) => Next::Last,
        _ if has(flags, &["n", "next"]) => Next::First,
        _ => Next::Rule(skipped),
    };
    let (is_negated, pattern) = without_negation(pattern);
    let pattern = source.regex(directive, pattern, has(flags, &["nc", "nocase"]))?;
    let is_chained = has(flags, &["c", "chain"]);
    Ok(Rule { pattern, is_negated, conditions: Vec::new(), action, assignments, next, is_chained })
}

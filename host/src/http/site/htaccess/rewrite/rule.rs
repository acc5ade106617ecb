//! Reads mod_rewrite's directives.

use crate::http::site::htaccess::budget::Exhausted;
use crate::http::site::htaccess::expression::{COMPARISONS, Expression};
use crate::http::site::htaccess::files::FileTest;
use crate::http::site::htaccess::regex::Regex;
use crate::http::site::htaccess::syntax::{Directive, keyword, status};
use crate::http::site::htaccess::template::{Dialect, Part, Template};
use crate::http::site::htaccess::unknown::{Known, Source, Unknown};
use crate::http::site::htaccess::url::{escape_with, split_once, split_origin};
use crate::http::site::htaccess::variable::Variable;
use hyper::StatusCode;
use std::cmp::Ordering;
use std::sync::Arc;

/// The mod_rewrite directives of one section.
#[derive(Default)]
pub struct Rewriting {
    pub is_on: Option<bool>,
    /// It ends in a slash.
    pub base: Option<Vec<u8>>,
    /// `RewriteOptions`, in lower case.
    pub options: Option<Vec<String>>,
    pub rules: Vec<Rule>,
    /// Whether a rule leads to another path without a redirect.
    pub has_routes: bool,
    /// The conditions that have been read since the last rule, and so belong to the next.
    conditions: Vec<Condition>,
}

pub struct Rule {
    pub pattern: Known<Regex>,
    pub is_negated: bool,
    pub conditions: Vec<Condition>,
    /// `None` for `-`.
    pub substitution: Option<Template>,
    /// Whether the substitution is built from a path on disk.
    pub reads_file_names: bool,
    pub flags: Flags,
}

#[derive(Default)]
pub struct Flags {
    /// `R`, `F` or `G`.
    pub status: Option<StatusCode>,
    pub next: Next,
    /// `S`.
    pub skipped: usize,
    /// `C`: if this rule does not match, the next is skipped too.
    pub is_chained: bool,
    /// `NS`.
    pub skips_subrequests: bool,
    /// `E`, as `NAME:value` or `!NAME`.
    pub assignments: Vec<Template>,
    /// `CO`.
    pub cookies: Vec<Template>,
    /// `T` and `H`.
    pub media_type: Option<Template>,
    pub handler: Option<Template>,
    /// `B` and its relatives.
    pub escaping: Option<Box<Escaping>>,
    /// `NE`.
    pub is_unescaped: bool,
    /// `QSA`, `QSD` and `QSL`.
    pub appends_query: bool,
    pub discards_query: bool,
    pub splits_at_last_mark: bool,
    /// `UnsafeAllow3F`.
    pub allows_decoded_mark: bool,
    /// `DPI`.
    pub discards_path_info: bool,
    /// A flag that cannot be obeyed, so that a request that matches is denied.
    pub unknown: Option<Arc<Unknown>>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Next {
    #[default]
    Rule,
    /// `N`.
    First,
    /// `L`.
    Last,
    /// `END`: the rules are not applied to the result either.
    End,
}

/// How back-references are escaped in a substitution.
pub struct Escaping {
    is_escaped: [bool; 256],
    has_plus: bool,
}

pub struct Condition {
    pub subject: Template,
    pub test: Known<Test>,
    pub is_negated: bool,
    /// `OR`.
    pub is_alternative: bool,
    /// False with `NV`.
    pub varies: bool,
}

pub enum Test {
    Matches(Regex),
    Compares { orders: &'static [Ordering], with: Vec<u8>, ignores_case: bool },
    ComparesNumbers { orders: &'static [Ordering], with: i64 },
    File(FileTest),
    Holds(Expression),
}

/// Bounds the work of `has_option`. Apache has no more than a dozen options.
const MAX_OPTIONS: usize = 16;

impl Rewriting {
    /// The inner error says what is wrong with a malformed directive.
    pub fn add(&mut self, directive: &Directive, source: &Source) -> Result<Result<(), &'static str>, Exhausted> {
        let words = directive.rewrite_words();
        match (directive.name.as_str(), &words[..]) {
            ("rewriteengine", [switch, ..]) => self.is_on = Some(!switch.eq_ignore_ascii_case(b"off")),
            ("rewritebase", [base, ..]) if !base.starts_with(b"/") => {
                return Ok(Err("write a path that starts with `/`"));
            }
            ("rewritebase", [base, ..]) => self.base = Some([base.strip_suffix(b"/").unwrap_or(base), b"/"].concat()),
            ("rewriteoptions", options) => {
                self.options.get_or_insert_default().extend(options.iter().map(|word| keyword(word)))
            }
            (name @ ("rewritecond" | "rewriterule"), [first, second, rest @ ..]) => {
                let Some(flags) = flags(rest) else { return Ok(Err("write its flags in brackets, like `[NC,L]`")) };
                source.budget.spend(size_of::<Rule>() + flags.len() * size_of::<Flag>())?;
                if name == "rewritecond" {
                    self.conditions.push(condition([first, second], &flags, directive, source)?);
                } else {
                    let rule = rule([first, second], &flags, std::mem::take(&mut self.conditions), directive, source)?;
                    let is_local = rule.substitution.is_some() && split_origin(second).is_none();
                    self.has_routes |= is_local && rule.flags.status.is_none();
                    self.rules.push(rule);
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

impl Escaping {
    fn of(flags: &[Flag]) -> Option<Self> {
        let value = |wanted: &str| flags.iter().find(|(name, _)| name == wanted).map(|(_, value)| &value[..]);
        let (chosen, only_controls) = (value("b"), has(flags, &["bctls"]));
        if chosen.is_none() && !only_controls {
            return None;
        }
        let chosen = chosen.unwrap_or_default();
        let mut is_escaped = [chosen.is_empty() && !only_controls; 256];
        for byte in (0..=b' ').chain([0x7f]).filter(|_| only_controls).chain(chosen.iter().copied()) {
            is_escaped[usize::from(byte)] = true;
        }
        let spared = value("bne").unwrap_or_default().iter().copied();
        for byte in (0..=u8::MAX).filter(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').chain(spared) {
            is_escaped[usize::from(byte)] = false;
        }
        Some(Self { is_escaped, has_plus: !has(flags, &["bnp", "backrefnoplus"]) })
    }

    pub fn apply(&self, text: &[u8]) -> Vec<u8> {
        let has_plus = self.has_plus && self.is_escaped[usize::from(b' ')];
        let escaped = escape_with(text, |byte| !self.is_escaped[usize::from(byte)] || byte == b' ' && has_plus);
        escaped.into_iter().map(|byte| if byte == b' ' && has_plus { b'+' } else { byte }).collect()
    }
}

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
        let (name, value) = split_once(text.trim_ascii(), b'=');
        (keyword(name), value.unwrap_or_default().to_vec())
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
    let (is_negated, pattern) = without_negation(pattern);
    let ignores_case = has(flags, &["nc", "nocase"]);
    let comparison = |(sign, name, orders): (&str, &str, &'static [Ordering])| {
        if let Some(number) = pattern.strip_prefix(name.as_bytes()) {
            return Some(Test::ComparesNumbers { orders, with: str::from_utf8(number).ok()?.parse().ok()? });
        }
        let with = pattern.strip_prefix(sign.as_bytes()).filter(|rest| !rest.is_empty())?;
        Some(Test::Compares { orders, with: if with == b"\"\"" { Vec::new() } else { with.to_vec() }, ignores_case })
    };
    let file_test = if let [b'-', letter] = pattern { FileTest::named(*letter) } else { None };
    let test = match (pattern, file_test) {
        _ if subject.eq_ignore_ascii_case(b"expr") => Expression::read(pattern, directive, source)?.map(Test::Holds),
        (b"-x" | b"-U", _) => Err(source.unknown(directive, "this test is not supported")),
        (_, Some(test)) if test != FileTest::Exists => Ok(Test::File(test)),
        _ => match COMPARISONS.into_iter().find_map(comparison) {
            Some(test) => Ok(test),
            None => source.regex(directive, pattern, ignores_case)?.map(Test::Matches),
        },
    };
    Ok(Condition {
        subject: Template::read(subject, Dialect::Rewrite, directive, source)?,
        test,
        is_negated,
        is_alternative: has(flags, &["or", "ornext"]),
        varies: !has(flags, &["nv", "novary"]),
    })
}

fn rule(
    [pattern, substitution]: [&Vec<u8>; 2],
    written: &[Flag],
    conditions: Vec<Condition>,
    directive: &Directive,
    source: &Source,
) -> Result<Rule, Exhausted> {
    let template = |text: &[u8]| Template::read(text, Dialect::Rewrite, directive, source);
    let mut flags = Flags { escaping: Escaping::of(written).map(Box::new), ..Flags::default() };
    let mut problem = None;
    for (name, value) in written {
        match name.as_str() {
            "f" | "forbidden" => flags.status = Some(StatusCode::FORBIDDEN),
            "g" | "gone" => flags.status = Some(StatusCode::GONE),
            "r" | "redirect" => {
                match if value.is_empty() { Some(StatusCode::FOUND) } else { status(&keyword(value)) } {
                    // A refusal outranks a redirect, in whichever order they are written.
                    Some(status) => flags.status = flags.status.max(Some(status)),
                    None => problem = Some("write a status from 200 to 599"),
                }
            }
            "p" | "proxy" => problem = Some("requests are not proxied"),
            "end" => flags.next = Next::End,
            "l" | "last" | "pt" | "passthrough" => flags.next = flags.next.max(Next::Last),
            "n" | "next" => flags.next = flags.next.max(Next::First),
            "s" | "skip" => flags.skipped = keyword(value).parse().unwrap_or(0),
            "c" | "chain" => flags.is_chained = true,
            "ns" | "nosubreq" => flags.skips_subrequests = true,
            "e" | "env" => flags.assignments.push(template(value)?),
            "co" | "cookie" => flags.cookies.push(template(value)?),
            "t" | "type" => flags.media_type = Some(template(value)?),
            "h" | "handler" => flags.handler = Some(template(value)?),
            "ne" | "noescape" => flags.is_unescaped = true,
            "qsa" | "qsappend" => flags.appends_query = true,
            "qsd" | "qsdiscard" => flags.discards_query = true,
            "qsl" | "qslast" => flags.splits_at_last_mark = true,
            "unsafeallow3f" => flags.allows_decoded_mark = true,
            "dpi" | "discardpath" => flags.discards_path_info = true,
            "nc" | "nocase" | "b" | "bctls" | "bne" | "bnp" | "backrefnoplus" | "unsafeprefixstat" | "unc" | "" => {}
            _ => problem = Some("one of its flags is not known"),
        }
    }
    flags.unknown = problem.map(|why| source.unknown(directive, why));
    let substitution = (substitution != b"-").then(|| template(substitution)).transpose()?;
    let has_file_name = |template: &Template| {
        template.variables().any(|variable| matches!(variable, Variable::FileName | Variable::DocumentRoot))
    };
    let reads_file_names = substitution.as_ref().is_some_and(|text| {
        has_file_name(text)
            || matches!(text.0.first(), Some(Part::ConditionGroup(_)))
                && conditions.iter().any(|it| matches!(it.test, Ok(Test::Matches(_))) && has_file_name(&it.subject))
    });
    let (is_negated, pattern) = without_negation(pattern);
    let pattern = source.regex(directive, pattern, has(written, &["nc", "nocase"]))?;
    Ok(Rule { pattern, is_negated, conditions, substitution, reads_file_names, flags })
}

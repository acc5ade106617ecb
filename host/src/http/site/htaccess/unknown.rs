//! Conditions that Kraal cannot evaluate. They fail closed: each is taken in whichever way denies the request, and is
//! logged the first time that it does.

use super::budget::{Budget, Exhausted};
use super::regex::{Invalid, Regex};
use super::syntax::Directive;
use crate::telemetry::{TenantLog, tenant_log};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// How much of a directive a log line quotes.
const MAX_QUOTED_BYTES: usize = 120;

/// Where a directive is, and why its result is unknown.
pub struct Unknown {
    pub file: Arc<Path>,
    pub line: usize,
    pub reason: String,
    pub is_logged: AtomicBool,
}

impl Unknown {
    pub fn log(&self, event: &str, consequence: &str, log: &TenantLog) {
        let Self { file, line, reason, .. } = self;
        let file = file.to_string_lossy();
        tenant_log!(log, WARN, event, file = &*file, line, "{file}, line {line}: {reason}; {consequence}");
    }
}

/// A value, or the reason why it is unknown.
pub type Known<T> = Result<T, Arc<Unknown>>;

/// Three-valued AND: false if either side is false, even if the other is unknown.
pub fn both(one: Known<bool>, other: Known<bool>) -> Known<bool> {
    match (one, other) {
        (Ok(false), _) | (_, Ok(false)) => Ok(false),
        (one, other) => one.and(other),
    }
}

/// Three-valued OR: true if either side is true, even if the other is unknown.
pub fn either(one: Known<bool>, other: Known<bool>) -> Known<bool> {
    match (one, other) {
        (Ok(true), _) | (_, Ok(true)) => Ok(true),
        (one, other) => one.and(other),
    }
}

/// The file whose directives are being read.
pub struct Source<'a> {
    pub file: Arc<Path>,
    pub budget: &'a Budget,
}

impl Source<'_> {
    pub fn unknown_at(&self, line: usize, reason: String) -> Arc<Unknown> {
        Arc::new(Unknown { file: self.file.clone(), line, reason, is_logged: AtomicBool::new(false) })
    }

    pub fn unknown(&self, directive: &Directive, why: &str) -> Arc<Unknown> {
        let [name, arguments] = [directive.name.as_bytes(), &directive.arguments]
            .map(|text| String::from_utf8_lossy(&text[..text.len().min(MAX_QUOTED_BYTES)]));
        self.unknown_at(directive.line, format!("cannot evaluate `{name} {arguments}`: {why}"))
    }

    pub fn regex(&self, directive: &Directive, pattern: &[u8], ignores_case: bool) -> Result<Known<Regex>, Exhausted> {
        self.compiled(directive, Regex::new(pattern, ignores_case, self.budget))
    }

    pub fn compiled<T>(&self, directive: &Directive, outcome: Result<T, Invalid>) -> Result<Known<T>, Exhausted> {
        match outcome {
            Ok(compiled) => Ok(Ok(compiled)),
            Err(Invalid::Syntax(why)) => Ok(Err(self.unknown(directive, why))),
            Err(Invalid::Exhausted) => Err(Exhausted),
        }
    }
}

pub fn matches(pattern: &Known<Regex>, text: &[u8], budget: &Budget) -> Result<Known<bool>, Exhausted> {
    budget.spend(1)?;
    match pattern {
        Ok(regex) => regex.is_match(text, budget).map(Ok),
        Err(unknown) => Ok(Err(unknown.clone())),
    }
}

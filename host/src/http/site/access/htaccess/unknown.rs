//! Conditions that Kraal cannot evaluate. Each is taken in the way that denies, and says so in the log the first time.

use super::budget::{Budget, Exhausted};
use super::regex::{Invalid, Regex};
use super::syntax::Directive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// How much of a directive a log line quotes.
const MAX_QUOTED_BYTES: usize = 120;

pub struct Doubt {
    pub file: Arc<Path>,
    pub line: usize,
    pub reason: String,
    pub is_logged: AtomicBool,
}

/// A part of a directive, or why it is not known.
pub type Known<T> = Result<T, Arc<Doubt>>;

/// Both hold. If either is false, a doubt about the other does not matter.
pub fn both(one: Known<bool>, other: Known<bool>) -> Known<bool> {
    match (one, other) {
        (Ok(false), _) | (_, Ok(false)) => Ok(false),
        (one, other) => one.and(other),
    }
}

/// Either holds. If one is true, a doubt about the other does not matter.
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
    pub fn doubt_at(&self, line: usize, reason: String) -> Arc<Doubt> {
        Arc::new(Doubt { file: self.file.clone(), line, reason, is_logged: AtomicBool::new(false) })
    }

    pub fn doubt(&self, directive: &Directive, why: &str) -> Arc<Doubt> {
        let [name, arguments] = [directive.name.as_bytes(), &directive.arguments]
            .map(|text| String::from_utf8_lossy(&text[..text.len().min(MAX_QUOTED_BYTES)]));
        self.doubt_at(directive.line, format!("cannot evaluate `{name} {arguments}`: {why}"))
    }

    pub fn regex(&self, directive: &Directive, pattern: &[u8], ignores_case: bool) -> Result<Known<Regex>, Exhausted> {
        self.compiled(directive, Regex::new(pattern, ignores_case, self.budget))
    }

    pub fn compiled<T>(&self, directive: &Directive, outcome: Result<T, Invalid>) -> Result<Known<T>, Exhausted> {
        match outcome {
            Ok(compiled) => Ok(Ok(compiled)),
            Err(Invalid::Syntax(why)) => Ok(Err(self.doubt(directive, why))),
            Err(Invalid::Exhausted) => Err(Exhausted),
        }
    }
}

pub fn matches(pattern: &Known<Regex>, text: &[u8], budget: &Budget) -> Result<Known<bool>, Exhausted> {
    budget.spend(1)?;
    match pattern {
        Ok(regex) => regex.is_match(text, budget).map(Ok),
        Err(doubt) => Ok(Err(doubt.clone())),
    }
}

//! Collects the errors and warnings of a configuration, so that they can be reported together.

use super::origin::Origin;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Debug, Default)]
pub struct Problems {
    /// A map, because a problem in `[defaults]` is found again for each tenant and must be reported once.
    found: BTreeMap<(Origin, String), Severity>,
    /// How many reports have disabled a tenant or worse. Repeats count, since they concern different tenants.
    disabling_reports: usize,
    pub(in crate::config) is_reload: bool,
}

/// One error or warning, for a program to read.
#[derive(Debug, serde::Serialize)]
pub struct Problem {
    /// The key of a tenant's declaration that it concerns, such as `limits.memory`.
    pub key: Option<String>,
    pub message: String,
}

/// The consequence of a problem, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Severity {
    /// A warning. The configuration is still valid.
    Notice,
    /// An error that leaves the tenant served.
    Recoverable,
    /// An error that disables one tenant.
    DisablesTenant,
    /// An error that stops the start, or rejects a reload.
    Fatal,
}

impl Problems {
    /// Reports an error. It is fatal, unless it is in an included file, where it disables only the tenant.
    pub fn add(&mut self, origin: &Origin, message: impl fmt::Display) {
        self.report(if origin.is_included() { Severity::DisablesTenant } else { Severity::Fatal }, origin, message);
    }

    /// Reports a conflict between two tenants. Either may be the one that is serving, so it rejects a whole reload.
    pub fn add_conflict(&mut self, origin: &Origin, message: impl fmt::Display) {
        if self.is_reload { self.report(Severity::Fatal, origin, message) } else { self.add(origin, message) }
    }

    /// Reports a fatal error that no single line has caused.
    pub fn add_without_origin(&mut self, message: impl fmt::Display) {
        self.add(&Origin::Default, message);
    }

    pub fn report(&mut self, severity: Severity, origin: &Origin, message: impl fmt::Display) {
        self.found.insert((origin.clone(), format!("{message:#}")), severity);
        self.disabling_reports += usize::from(severity >= Severity::DisablesTenant);
    }

    /// Runs `work`, and also returns whether it reported nothing bad enough to disable a tenant.
    pub fn track<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> (R, bool) {
        let before = self.disabling_reports;
        (work(self), self.disabling_reports == before)
    }

    /// Fails if any problem is fatal.
    pub fn unless_fatal(self) -> Result<Self, Self> {
        if self.found.values().any(|severity| *severity == Severity::Fatal) { Err(self) } else { Ok(self) }
    }

    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.lines().filter(|(severity, _)| *severity > Severity::Notice).map(|(_, line)| line)
    }

    /// Lists the errors, or else the warnings. If `key_at` knows an origin, its answer stands for the file and the line:
    /// a key, or nothing for the tenant as a whole.
    pub fn listed(&self, are_errors: bool, key_at: impl Fn(&Origin) -> Option<String>) -> Vec<Problem> {
        let all = self.found.keys().zip(self.lines());
        let problem = |((origin, message), (_, line)): (&(Origin, String), _)| match key_at(origin) {
            Some(key) => Problem { key: Some(key).filter(|key| !key.is_empty()), message: message.clone() },
            None => Problem { key: None, message: line },
        };
        all.filter(|(_, (severity, _))| (*severity > Severity::Notice) == are_errors).map(problem).collect()
    }

    pub fn lines(&self) -> impl Iterator<Item = (Severity, String)> {
        self.found.iter().map(|((origin, message), severity)| match origin {
            Origin::Default => (*severity, message.clone()),
            _ => (*severity, format!("{origin}: {message}")),
        })
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<_> = self.errors().collect();
        match &lines[..] {
            [only] => write!(formatter, "{only}"),
            _ => write!(formatter, "{} problems:\n  {}", lines.len(), lines.join("\n  ")),
        }
    }
}

impl std::error::Error for Problems {}

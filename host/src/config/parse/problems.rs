//! All that is wrong with a configuration, gathered so that it can be told at once.

use super::origin::Origin;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Debug, Default)]
pub struct Problems {
    /// One in `[defaults]` is found again with each tenant, and kept once.
    found: BTreeMap<(Origin, String), Weight>,
    costly_reports: usize,
    pub(in crate::config) is_reload: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Weight {
    /// No fault, but worth a warning.
    Notice,
    /// A fault that serving can go on with.
    Harmless,
    CostsTenant,
    StopsStart,
}

impl Problems {
    /// A fault in what is written. In an included file it costs only that file's tenants.
    pub fn add(&mut self, origin: &Origin, message: impl fmt::Display) {
        self.report(if origin.is_included() { Weight::CostsTenant } else { Weight::StopsStart }, origin, message);
    }

    /// A fault between two tenants. Either may be the one that is serving, so a reload is refused whole.
    pub fn add_conflict(&mut self, origin: &Origin, message: impl fmt::Display) {
        if self.is_reload { self.report(Weight::StopsStart, origin, message) } else { self.add(origin, message) }
    }

    /// A fault that no one line has caused.
    pub fn add_unplaced(&mut self, message: impl fmt::Display) {
        self.add(&Origin::Default, message);
    }

    pub fn report(&mut self, weight: Weight, origin: &Origin, message: impl fmt::Display) {
        self.found.insert((origin.clone(), format!("{message:#}")), weight);
        self.costly_reports += usize::from(weight >= Weight::CostsTenant);
    }

    /// Runs `work`, and says whether it found nothing that costs a tenant.
    pub fn watch<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> (R, bool) {
        let before = self.costly_reports;
        (work(self), self.costly_reports == before)
    }

    /// Fails if any of them stops the start.
    pub fn tolerable(self) -> Result<Self, Self> {
        if self.found.values().any(|weight| *weight == Weight::StopsStart) { Err(self) } else { Ok(self) }
    }

    pub fn has_faults(&self) -> bool {
        self.errors().next().is_some()
    }

    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.lines().filter(|(weight, _)| *weight > Weight::Notice).map(|(_, line)| line)
    }

    pub fn lines(&self) -> impl Iterator<Item = (Weight, String)> {
        self.found.iter().map(|((origin, message), weight)| match origin {
            Origin::Default => (*weight, message.clone()),
            _ => (*weight, format!("{origin}: {message}")),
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

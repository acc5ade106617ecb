//! Lets a tenant keep its old settings when a reload finds an error in its new ones.

use super::Manifest;
use super::load::Tables;
use crate::config::parse::{Origin, Problems};
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

impl Manifest {
    /// Takes from `old` the tables of the `invalid` tenants, and of those that have vanished from a file that cannot be
    /// parsed. Returns their names.
    ///
    /// The old tables then go through all checks together with the new ones, so no new tenant can overlap them.
    pub fn keep_tenants_of(&mut self, old: &Self, invalid: &HashSet<&str>) -> Vec<String> {
        let problems = &mut Problems::default();
        let Tables { tables, broken_files, .. } = self.tables(&mut self.top(problems), problems);
        let declared: HashSet<_> = tables.into_iter().map(|(name, ..)| name).collect();
        let broken_files: HashSet<Arc<Path>> = broken_files.into_iter().collect();
        for (name, table, is_valid) in old.tables(&mut old.top(problems), problems).tables {
            let is_in_broken_file =
                matches!(&table.origin, Origin::Included(line) if broken_files.contains(&line.file));
            let has_vanished = is_in_broken_file && !declared.contains(&name);
            if is_valid && (has_vanished || invalid.contains(&*name)) {
                self.kept.insert(name, table);
            }
        }
        self.kept.keys().cloned().collect()
    }
}

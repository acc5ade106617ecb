//! The status as text.

use super::{COLUMNS, Status, describe};
use std::io::{Result, Write};
use tabwriter::TabWriter;

impl Status {
    pub fn table(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let mut out = TabWriter::new(&mut bytes);
        let headings = COLUMNS.map(|(_, heading)| heading).join("\t");
        writeln!(out, "{}\n\nTenant\tState\t{headings}\tRequests\t5xx\tRefusals", self.summary())?;
        for row in &self.tenants {
            let usage = Vec::from_iter(row.columns().map(|usage| usage.map_or("-".to_owned(), describe))).join("\t");
            let refusals = Vec::from_iter(row.refusals.iter().map(|(limit, count)| format!("{limit} {count}")));
            let (name, state, requests, errors) = (&row.name, row.state, row.requests, row.server_errors);
            writeln!(out, "{name}\t{state}\t{usage}\t{requests}\t{errors}\t{}", refusals.join(", "))?;
        }
        for row in self.tenants.iter().filter(|row| !row.errors.is_empty()) {
            writeln!(out, "\nThe latest errors of {}:\n  {}", row.name, row.errors.join("\n  "))?;
        }
        out.flush()?;
        Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
    }
}

//! Renders the status as a table for a terminal.

use super::report::{COLUMNS, Row, Status, describe};
use std::io::{Result, Write};
use tabwriter::TabWriter;

pub fn render(status: &Status) -> Result<String> {
    let mut bytes = Vec::new();
    let mut out = TabWriter::new(&mut bytes);
    let headings = COLUMNS.map(|(_, heading)| heading).join("\t");
    writeln!(out, "{}\n\nTenant\tState\t{headings}\tRequests\t5xx\tRefusals", status.summary())?;
    for row in &status.tenants {
        let usage = Vec::from_iter(row.columns().map(|usage| usage.map_or("-".to_owned(), describe))).join("\t");
        let refusals = Vec::from_iter(row.refusals.iter().map(|(limit, count)| format!("{limit} {count}")));
        let Row { name, state, requests, server_errors, .. } = row;
        writeln!(out, "{name}\t{state}\t{usage}\t{requests}\t{server_errors}\t{}", refusals.join(", "))?;
    }
    for row in status.tenants.iter().filter(|row| !row.errors.is_empty()) {
        writeln!(out, "\nThe latest errors of {}:\n  {}", row.name, row.errors.join("\n  "))?;
    }
    out.flush()?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}

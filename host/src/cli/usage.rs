//! `kraal usage`. It reads the records itself, so it also works while no server runs.

use super::format::Format;
use super::remote::RunningServer;
use crate::config::Manifest;
use crate::telemetry::usage::{Query, Report, Sites, report};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::Value as Json;
use std::io::Write;
use std::process::ExitCode;
use tabwriter::TabWriter;

#[derive(clap::Args)]
pub struct Arguments {
    /// A tenant, which may have been removed, or one site that has had its name, such as `shop~2`
    tenant: Option<String>,
    /// The first day or month, in UTC [default: the first of the month]
    #[arg(long, value_name = "YYYY-MM[-DD]")]
    from: Option<String>,
    /// The last one [default: today]
    #[arg(long, value_name = "YYYY-MM[-DD]")]
    to: Option<String>,
    /// Give each site one row, or one for each day
    #[arg(long, value_name = "site|day")]
    by: Option<String>,
    #[command(flatten)]
    server: RunningServer,
    #[command(flatten)]
    format: Format,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.format.print(read(arguments), |report| table(report).unwrap_or_default())
}

fn read(Arguments { tenant, from, to, by, server, .. }: &Arguments) -> Result<Json> {
    let query = Query::parse(from.as_deref(), to.as_deref(), by.as_deref())?;
    let records = Manifest::records_of(&server.manifest).context("name the server's manifest with -m")?;
    // An empty report for the wrong folder would look like a month in which nothing was used.
    ensure!(records.is_dir(), "no server has run with this manifest: there is no folder {}", records.display());
    let report = report(&records, Sites::of(tenant.as_deref()), &query)?.with_context(Report::too_long)?;
    Ok(serde_json::to_value(report)?)
}

fn table(report: &Json) -> Result<String> {
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    let size = |value: &Json| value.as_u64().map_or("-".to_owned(), |bytes| ByteSize(bytes).to_string());
    let rows = report["usage"].as_array().filter(|rows| !rows.is_empty());
    let Some(rows) = rows else {
        return Ok(format!("no usage from {} to {}", text(&report["from"]), text(&report["to"])));
    };
    let mut bytes = Vec::new();
    let mut out = TabWriter::new(&mut bytes);
    writeln!(out, "Site\tFrom\tTo\tCPU\tRequests\tIn\tOut\tMail\tDisk")?;
    for row in rows {
        let cells = [
            text(&row["site"]),
            text(&row["first_day"]),
            text(&row["last_day"]),
            format!("{:.1} s", row["cpu_seconds"].as_f64().unwrap_or_default()),
            row["requests"].to_string(),
            size(&row["request_bytes"]),
            size(&row["response_bytes"]),
            row["mails"].to_string(),
            size(&row["disk_bytes"]) + if row["disk_is_partial"] == true { " or more" } else { "" },
        ];
        writeln!(out, "{}", cells.join("\t"))?;
    }
    out.flush()?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}

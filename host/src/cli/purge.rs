//! `kraal purge`: removes pages from a tenant's page cache.

use super::format::Format;
use super::remote::{RunningServer, tenant_path};
use anyhow::Result;
use hyper::Method;
use serde_json::json;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    tenant: String,
    /// A path or a URL, or with `*` at its end all that start so. With none, all pages go
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    #[command(flatten)]
    server: RunningServer,
    #[command(flatten)]
    format: Format,
}

pub fn run(Arguments { tenant, patterns, server, format }: Arguments) -> Result<ExitCode> {
    let body = (!patterns.is_empty()).then(|| json!({ "patterns": patterns }));
    let answer = server.call(Method::POST, &(tenant_path(&tenant) + "/purge"), body.as_ref());
    format.print(answer, |answer| {
        format!("purged {} page{}", answer["purged"], if answer["purged"] == 1 { "" } else { "s" })
    })
}

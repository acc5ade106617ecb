//! `--json`: whether a command prints for people or for programs.

use super::remote::ApiFailure;
use anyhow::Result;
use serde_json::{Value as Json, json};
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON, even for a failure
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints the outcome as JSON, or else the text that `describe` makes of it.
    pub fn print(&self, outcome: Result<Json>, describe: impl FnOnce(&Json) -> String) -> Result<ExitCode> {
        let (text, code) = match (outcome, self.json) {
            (Ok(json), true) => (format!("{json:#}"), ExitCode::SUCCESS),
            (Ok(json), false) => (describe(&json), ExitCode::SUCCESS),
            (Err(error), true) => {
                let failure = error.downcast::<ApiFailure>();
                let json =
                    failure.map_or_else(|error| json!({ "error": format!("{error:#}"), "problems": [] }), |it| it.0);
                (format!("{json:#}"), ExitCode::FAILURE)
            }
            (Err(error), false) => return Err(error),
        };
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(code),
        }
    }
}

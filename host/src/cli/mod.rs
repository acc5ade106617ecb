//! The `kraal` command.

mod run;
mod serve;

use anyhow::Result;
use clap::{Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};

/// A PHP application server that runs each site in its own WebAssembly sandbox.
#[derive(Parser)]
#[command(version, disable_version_flag = true)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the version
    #[arg(short = 'v', short_alias = 'V', long, action = clap::ArgAction::Version)]
    version: (),
}

#[derive(Subcommand)]
enum Command {
    /// Serve a manifest's tenants, or one folder on 127.0.0.1:8080
    Serve {
        /// With neither, environment variables such as DOCUMENT_ROOT describe one site
        #[arg(value_name = "MANIFEST|DIR")]
        target: Option<PathBuf>,
    },
    /// Run PHP's command line in the sandbox
    Run(run::Arguments),
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut for_php = Vec::new();
    if words.get(1).is_some_and(|command| command == "run") {
        let (ours, phps) = run::separate(words.split_off(2));
        words.extend(ours);
        for_php = phps;
    }
    let result = match Arguments::parse_from(words).command {
        Command::Serve { target } => serve::serve(target),
        Command::Run(arguments) => run::run(arguments, for_php),
    };
    result.unwrap_or_else(|error| {
        eprintln!("kraal: {error:#}");
        ExitCode::FAILURE
    })
}

/// Listens from now on for SIGINT and SIGTERM. The future gives the number of the first to come.
fn stop_signal() -> Result<impl Future<Output = u8>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 2,
            _ = terminate.recv() => 15,
        }
    })
}

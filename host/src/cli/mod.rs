//! The `kraal` command.

mod check;
mod export;
mod health;
mod init;
mod run;
mod serve;
mod sizing;

use crate::admin::control;
use crate::config;
use crate::runtime::EmbeddedGuest;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};

/// A PHP application server that runs each site in its own WebAssembly sandbox.
#[derive(Parser)]
#[command(name = "kraal", version, long_version = EmbeddedGuest::get().versions, disable_version_flag = true)]
#[command(after_help = "With no command, `serve` is meant. Any other first word is a script to `run`.")]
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
    Serve(serve::Arguments),
    /// Run PHP's command line in the sandbox
    Run(run::Arguments),
    /// Write a kraal.toml here, for the site in a folder
    Init {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Check a configuration, or print the manifest's schema
    Config(check::Arguments),
    /// Have the running server read its manifest again, as SIGHUP does, and say how that went
    Reload(Running),
    /// Give a tenant new instances, gracefully, and follow its links and read its secrets anew
    Restart {
        tenant: String,
        #[command(flatten)]
        server: Running,
    },
    /// Show the running server's tenants, the busiest first, with their use, limits and latest errors
    Status(Running),
    /// Succeed if the running server is ready, as its internal listener says
    Health {
        /// The manifest that the server was started with, if any
        #[arg(short, long)]
        manifest: Option<PathBuf>,
    },
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Look at the WebAssembly that PHP is compiled to
    #[command(subcommand)]
    Guest(export::Command),
    /// Show a tenant's latest log lines
    Logs {
        tenant: String,
        /// Go on showing new ones
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        server: Running,
    },
}

#[derive(clap::Args)]
struct Running {
    /// The manifest that the server was started with
    #[arg(short, long, default_value_os_t = config::mounted_manifest().unwrap_or("kraal.toml".into()))]
    manifest: PathBuf,
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if let Some(command) = implied_command(words.get(1)) {
        words.insert(words.len().min(1), command.into());
    }
    let mut for_php = Vec::new();
    if words.get(1).is_some_and(|command| command == "run") {
        let (ours, phps) = run::separate(words.split_off(2));
        words.extend(ours);
        for_php = phps;
    }
    let result = match Arguments::parse_from(words).command {
        Command::Serve(arguments) => serve::serve(arguments),
        Command::Config(arguments) => check::run(&arguments),
        Command::Reload(server) => control::ask(&server.manifest, "reload"),
        Command::Restart { tenant, server } => control::ask(&server.manifest, &format!("restart {tenant}")),
        Command::Status(server) => control::ask(&server.manifest, "status"),
        Command::Logs { tenant, follow, server } => {
            control::ask(&server.manifest, &format!("{} {tenant}", if follow { "follow" } else { "logs" }))
        }
        Command::Init { folder } => init::run(folder),
        Command::Health { manifest } => health::run(manifest),
        Command::Completions { shell } => print_completions(shell),
        Command::Guest(command) => export::run(command),
        Command::Run(arguments) => run::run(arguments, for_php),
    };
    result.unwrap_or_else(|error| {
        eprintln!("kraal: {error:#}");
        ExitCode::FAILURE
    })
}

fn print_completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kraal", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)?;
    Ok(ExitCode::SUCCESS)
}

fn implied_command(first: Option<&OsString>) -> Option<&'static str> {
    match first.map(|word| word.to_string_lossy()).as_deref() {
        None => Some("serve"),
        Some(word) if word.starts_with("--user") => Some("serve"),
        Some(word)
            if word.starts_with('-') || word == "help" || Arguments::command().find_subcommand(word).is_some() =>
        {
            None
        }
        Some(_) => Some("run"),
    }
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

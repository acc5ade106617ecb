//! The `kraal` command line: this file parses it, and each of the others implements a command.

mod background;
mod backup;
mod check;
mod export;
mod format;
mod health;
mod init;
mod purge;
mod remote;
mod run;
mod script;
mod serve;
mod tenant;
mod usage;

use crate::runtime::EmbeddedGuest;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use format::Format;
use hyper::Method;
use remote::{RunningServer, tenant_path};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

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
    /// Add the site in a folder to kraal.toml, which is created if there is none
    Init(init::Arguments),
    /// Check a configuration, or print the manifest's schema or the API's description
    Config(check::Arguments),
    /// Add, change, remove and list the running server's tenants
    Tenant(tenant::Arguments),
    /// Have the running server read its manifest again, as SIGHUP does, and say how that went
    Reload {
        #[command(flatten)]
        server: RunningServer,
        #[command(flatten)]
        format: Format,
    },
    /// Give a tenant new instances, gracefully, and follow its links and read its secrets anew
    Restart {
        tenant: String,
        #[command(flatten)]
        server: RunningServer,
        #[command(flatten)]
        format: Format,
    },
    /// Remove all or some of a tenant's pages from the page cache
    Purge(purge::Arguments),
    /// Show the running server's tenants, the busiest first, with their use, limits and latest errors
    Status {
        #[command(flatten)]
        server: RunningServer,
        #[command(flatten)]
        format: Format,
    },
    /// Write a tenant's declaration, files, state and database to a tar archive
    Backup(backup::create::Arguments),
    /// Bring a tenant back from such an archive, on this server or another
    Restore(backup::restore::Arguments),
    /// Show what each site has used in a period, for billing
    Usage(usage::Arguments),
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
        server: RunningServer,
    },
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    if let Some(command) = implied_command(arguments.get(1)) {
        arguments.insert(arguments.len().min(1), command.into());
    }
    let mut php_arguments = Vec::new();
    if arguments.get(1).is_some_and(|command| command == "run") {
        let (kraal_arguments, rest) = run::split_arguments(arguments.split_off(2));
        arguments.extend(kraal_arguments);
        php_arguments = rest;
    }
    let result = match Arguments::parse_from(arguments).command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Config(arguments) => check::run(&arguments),
        Command::Reload { server, format } => server.execute_as(&format, "reload", Method::POST, "/reload"),
        Command::Restart { tenant, server, format } => {
            server.execute_as(&format, &format!("restart {tenant}"), Method::POST, &(tenant_path(&tenant) + "/restart"))
        }
        Command::Status { server, format } => server.execute_as(&format, "status", Method::GET, "/status"),
        Command::Logs { tenant, follow: true, server } => server.execute(&format!("follow {tenant}")),
        Command::Logs { tenant, follow: false, server } => server.execute(&format!("logs {tenant}")),
        Command::Tenant(arguments) => tenant::run(arguments),
        Command::Backup(arguments) => backup::create::run(&arguments),
        Command::Restore(arguments) => backup::restore::run(&arguments),
        Command::Purge(arguments) => purge::run(arguments),
        Command::Usage(arguments) => usage::run(&arguments),
        Command::Init(arguments) => init::run(&arguments),
        Command::Health { manifest } => health::run(manifest),
        Command::Completions { shell } => print_completions(shell),
        Command::Guest(command) => export::run(command),
        Command::Run(arguments) => run::run(arguments, php_arguments),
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

/// The command to insert when the first argument is not one: `serve` for no arguments, and `run` for a script.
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

//! The commands that talk to a running server: `kraal reload`, `restart`, `status` and `logs`.

use crate::admin::control;
use crate::config::{self, Manifest};
use anyhow::{Context, Result};
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct RunningServer {
    /// The manifest that the server was started with
    #[arg(short, long, default_value_os_t = config::mounted_manifest().unwrap_or("kraal.toml".into()))]
    manifest: PathBuf,
}

impl RunningServer {
    /// Sends a command to the server's control socket, and prints the reply.
    pub fn execute(&self, command: &str) -> Result<ExitCode> {
        let state = Manifest::read(&self.manifest).context("name the server's manifest with -m")?.state();
        match io::copy(&mut control::send(&state, command)?, &mut io::stdout()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

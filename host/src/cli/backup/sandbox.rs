//! Runs PHP as a tenant, in a `kraal run` of its own, within limits on its time and its output.

use super::{ensure_room, interrupt};
use crate::hardening::BorrowedUser;
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Up to this size, output is taken even on a disk that is nearly full.
const SMALL_OUTPUT_BYTES: u64 = 16 << 20;

const MAX_ERROR_OUTPUT_BYTES: u64 = 16 << 20;

/// How much of the end of the error output is shown.
const MESSAGE_BYTES: u64 = 900;

/// The tenant's own values of these could stop a script, or mix PHP's messages into its output.
const DIRECTIVES: [&str; 7] = [
    "display_errors=stderr",
    "log_errors=0",
    "html_errors=0",
    "memory_limit=-1",
    "max_execution_time=0",
    "disable_functions=",
    "open_basedir=",
];

#[derive(Clone, Copy)]
pub struct Sandbox<'a> {
    pub manifest: &'a Path,
    pub tenant: &'a str,
    pub user: &'a BorrowedUser,
    /// The folder for temporary files.
    pub spool: &'a Path,
    pub timeout: Duration,
    pub max_output_bytes: u64,
    /// False for a script that undoes what a signal has cut short.
    pub is_interruptible: bool,
}

impl Sandbox<'_> {
    /// The arguments that run one of Kraal's own scripts.
    pub fn script(source: &str, argument: &str) -> Vec<String> {
        let directives = DIRECTIVES.iter().flat_map(|directive| ["-d", directive]);
        directives.chain(["-r", source.trim_start_matches("<?php"), "--", argument]).map(str::to_owned).collect()
    }

    /// The arguments that run a script of the tenant's. PHP itself looks for it, so that a declaration can neither
    /// pass an option to Kraal nor name a file of the host.
    pub fn hook(words: &[String]) -> Vec<String> {
        const LAUNCH: &str =
            "$_SERVER['argv'] = $argv = array_slice($argv, 1); $_SERVER['argc'] = --$argc; require $argv[0];";
        ["-r", LAUNCH, "--"].map(str::to_owned).into_iter().chain(words.iter().cloned()).collect()
    }

    /// Runs `php ARGUMENTS`, and returns the end of its error output. Secrets belong in `input`, because every user of
    /// the machine can see a process's arguments.
    pub fn run(&self, arguments: &[String], mut input: impl Read + Send, output: &File) -> Result<String> {
        let errors = tempfile::tempfile_in(self.spool)?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("kraal").arg("run").arg("-m").arg(self.manifest).args(["-t", self.tenant]);
        command.args(self.user.option()).args(arguments);
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let mut child = self.user.as_invoker(|| command.spawn()).context("cannot start `kraal run`")?;
        let status = std::thread::scope(|scope| {
            let stdin = child.stdin.take();
            scope.spawn(move || stdin.map(|mut stdin| io::copy(&mut input, &mut stdin)));
            self.wait(&mut child, output, &errors).inspect_err(|_| {
                let _ = child.kill();
                let _ = child.wait();
            })
        })?;
        let length = errors.metadata()?.len();
        let mut message = vec![0; length.min(MESSAGE_BYTES).try_into()?];
        errors.read_exact_at(&mut message, length.saturating_sub(MESSAGE_BYTES))?;
        let message = String::from_utf8_lossy(&message).trim().to_owned();
        match (status.success(), message.is_empty()) {
            (true, _) => Ok(message),
            (false, true) => bail!("PHP ended with {status}"),
            (false, false) => bail!("{}", message.replace('\n', " ")),
        }
    }

    fn wait(&self, child: &mut Child, output: &File, errors: &File) -> Result<ExitStatus> {
        let start = Instant::now();
        loop {
            let status = child.try_wait()?;
            ensure!(output.metadata()?.len() <= self.max_output_bytes, "its output is too large");
            ensure!(errors.metadata()?.len() <= MAX_ERROR_OUTPUT_BYTES, "it prints too many errors");
            if output.metadata()?.len() > SMALL_OUTPUT_BYTES {
                ensure_room(output)?;
            }
            if self.is_interruptible {
                interrupt::check()?;
            }
            if let Some(status) = status {
                return Ok(status);
            }
            ensure!(start.elapsed() < self.timeout, "it took over {}", humantime::format_duration(self.timeout));
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

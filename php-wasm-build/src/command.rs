//! Runs other programs, with errors that say what went wrong and where to look.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(20);
const LOG_LINES_SHOWN: usize = 30;

/// Runs a quick command and returns its standard output.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {program}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "{program} failed:\n{stdout}{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(stdout.into_owned())
}

/// Runs a long command with its output in `log`, and reports at intervals that it is still running.
pub fn run_logged(command: &mut Command, log: &Path) -> Result<()> {
    let program = command.get_program().display().to_string();
    let file = File::create(log)?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
    let mut child = command.spawn().with_context(|| format!("cannot start {program}"))?;
    let start = Instant::now();
    let mut next_report = PROGRESS_INTERVAL;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if start.elapsed() >= next_report {
            eprintln!("  {program} has run for {} s", next_report.as_secs());
            next_report += PROGRESS_INTERVAL;
        }
        std::thread::sleep(Duration::from_millis(100));
    };
    if !status.success() {
        bail!("{program} failed. The end of {}:\n{}", log.display(), last_lines(log, LOG_LINES_SHOWN)?);
    }
    Ok(())
}

fn last_lines(log: &Path, count: usize) -> Result<String> {
    let text = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    let lines: Vec<_> = text.lines().collect();
    Ok(lines[lines.len().saturating_sub(count)..]
        .iter()
        .map(|line| format!("{line:.200}"))
        .collect::<Vec<_>>()
        .join("\n"))
}

/// A `make` command that uses all cores, and ignores the job server that Cargo offers to a build script.
pub fn make(folder: &Path) -> Command {
    let mut make = Command::new("make");
    make.current_dir(folder)
        .env_remove("MAKEFLAGS")
        .arg("--silent")
        .arg(format!("--jobs={}", rayon::current_num_threads()));
    make
}

//! `kraal health`: a readiness check for a container that has no HTTP client, such as curl.

use crate::config::{self, Manifest};
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(4);

pub fn run(manifest: Option<PathBuf>) -> Result<ExitCode> {
    let address = match manifest.or_else(config::mounted_manifest) {
        Some(path) => Manifest::read(&path)?.internal_address(),
        None => config::internal_address(),
    };
    // The address may be 0.0.0.0, which Linux treats as this machine when connecting.
    let address =
        address.context("there is no internal listener to ask: set INTERNAL_ADDR, or name the manifest with -m")?;
    let mut stream =
        TcpStream::connect_timeout(&address, TIMEOUT).with_context(|| format!("cannot reach {address}"))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let line = BufReader::new(stream).lines().next().context("the server gave no answer")??;
    ensure!(line.split(' ').nth(1) == Some("200"), "the server is not ready: {line}");
    println!("ready");
    Ok(ExitCode::SUCCESS)
}

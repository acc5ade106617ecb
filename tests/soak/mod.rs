//! Soak tests: faults, reloads and kills under sustained load. `SOAK_MINUTES=30 tests/run soak` runs the long form.

mod faults;
mod kill;
mod visitors;

use crate::support::process::copy_folder;
use crate::support::{Request, checkout};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use tempfile::TempDir;

const MODES: [&str; 3] = ["classic", "worker", "snapshot"];

/// The length of the long form, or `None` for the short one.
fn minutes() -> Option<u32> {
    std::env::var("SOAK_MINUTES").ok().map(|minutes| minutes.parse().unwrap())
}

/// Creates a tenant's folder, and returns its table for the manifest.
fn add_tenant(folder: &TempDir, name: &str, mode: &str, keys: &str) -> String {
    copy_folder(&checkout().join("tests/fixtures/soak"), &folder.path().join(name));
    std::fs::create_dir(folder.path().join(name).join("data")).unwrap();
    format!(
        "[tenants.{name}]\nhosts = ['{name}']\ndir = '{name}'\nentry = 'index.php'\nwritable = ['data']\nmode = '{mode}'
        env.NAME = '{name}'\n{keys}\n"
    )
}

/// Returns the raw response, or as much of it as arrived, up to `max_bytes`.
fn fetch(address: SocketAddr, name: &str, action: &str, token: &str, max_bytes: u64) -> std::io::Result<String> {
    let request = Request::new(address, name, &format!("/?do={action}&token={token}")).header("Connection", "close");
    let mut stream = TcpStream::connect(address)?;
    let mut text = String::new();
    stream.write_all(&request.bytes())?;
    stream.take(max_bytes).read_to_string(&mut text).map(|_| text)
}

fn is_expected_response(response: &str, name: &str, token: &str) -> bool {
    response.starts_with("HTTP/1.1 200")
        && response.trim_end_matches("\r\n0\r\n\r\n").ends_with(&format!("{name} {token}"))
}

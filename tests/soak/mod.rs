//! What a year does to a server, in little time. `SOAK_MINUTES=30 tests/run soak` is the long form.

mod faults;
mod kill;
mod visitors;

use crate::support::process::copy_folder;
use crate::support::{Request, checkout};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use tempfile::TempDir;

const MODES: [&str; 3] = ["classic", "worker", "snapshot"];

/// How long the long form is to last, if that is wanted.
fn minutes() -> Option<u32> {
    std::env::var("SOAK_MINUTES").ok().map(|minutes| minutes.parse().unwrap())
}

fn table(folder: &TempDir, name: &str, mode: &str, keys: &str) -> String {
    copy_folder(&checkout().join("tests/fixtures/soak"), &folder.path().join(name));
    std::fs::create_dir(folder.path().join(name).join("data")).unwrap();
    format!(
        "[tenants.{name}]\nhosts = ['{name}']\ndir = '{name}'\nentry = 'index.php'\nwritable = ['data']\nmode = '{mode}'
        env.NAME = '{name}'\n{keys}\n"
    )
}

/// The whole response, or as much of it as came.
fn ask(address: SocketAddr, name: &str, action: &str, token: &str, most: u64) -> std::io::Result<String> {
    let request = Request::new(address, name, &format!("/?do={action}&token={token}")).header("Connection", "close");
    let (mut stream, mut text) = (TcpStream::connect(address)?, String::new());
    stream.write_all(&request.bytes())?;
    stream.take(most).read_to_string(&mut text).map(|_| text)
}

fn is_right(response: &str, name: &str, token: &str) -> bool {
    response.starts_with("HTTP/1.1 200")
        && response.trim_end_matches("\r\n0\r\n\r\n").ends_with(&format!("{name} {token}"))
}

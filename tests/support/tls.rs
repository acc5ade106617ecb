//! Test certificates, and the stock TLS clients: `openssl s_client` and curl.

use super::process::output_of;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::{Command, Stdio};

pub const ECDSA: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// Writes a self-signed certificate for `host` to `NAME.crt`, and its key to `NAME.key`. Its subject is `name`.
pub fn certificate(folder: &Path, name: &str, host: &str, kind: &str) {
    let host = format!("{}:{host}", if host.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" });
    let arguments = format!(
        "req -x509 -newkey {kind} -nodes -keyout {name}.key -out {name}.crt -subj /CN={name} \
         -addext subjectAltName={host} -addext basicConstraints=CA:FALSE"
    );
    output_of(Command::new("openssl").args(arguments.split(' ')).current_dir(folder));
}

/// Returns the output of `openssl s_client`, or `None` if the handshake fails.
pub fn handshake(address: SocketAddr, options: &str) -> Option<String> {
    let mut openssl = Command::new("openssl");
    openssl.args(["s_client", "-connect", &address.to_string()]).args(options.split_whitespace());
    let output = openssl.stdin(Stdio::null()).output().unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

/// A curl command that connects to `address`, whichever host the URL names.
pub fn curl(address: SocketAddr, url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--max-time", "60", "--noproxy", "*"]);
    curl.args(["--connect-to", &format!("::{address}"), url]);
    curl
}

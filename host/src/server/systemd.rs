//! The two protocols of systemd: the sockets that it passes to a service, and the service's notices of its state.

use crate::http::transport::listener::{ListeningSocket, Origin};
use anyhow::{Context, Result};
use listenfd::ListenFd;
use std::env;
use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

/// How long a notice may wait for room in systemd's queue.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// Takes the sockets of socket activation. This changes the environment, so call it before any thread starts.
pub fn activated_sockets() -> Result<Vec<ListeningSocket>> {
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut passed = ListenFd::from_env();
    let mut sockets = Vec::new();
    for index in 0..passed.len() {
        let socket = passed.take_tcp_listener(index).ok().flatten();
        let socket = socket.filter(|socket| rustix::net::sockopt::socket_acceptconn(socket) == Ok(true));
        let socket = socket.context("systemd has passed a socket that is no TCP listener: use ListenStream=PORT")?;
        socket.set_nonblocking(true)?;
        let (key, origin) = match names.split(':').nth(index) {
            Some("http") => ("listen_addr", Origin::Named),
            Some("https") => ("https_addr", Origin::Named),
            Some("internal") => ("internal_addr", Origin::Named),
            _ => ("", Origin::Activated),
        };
        sockets.push(ListeningSocket { key: key.to_owned(), origin, socket });
    }
    Ok(sockets)
}

fn notify_socket() -> Option<OsString> {
    env::var_os("NOTIFY_SOCKET").filter(|address| !address.is_empty())
}

/// Whether systemd is waiting for this process's notices.
pub(super) fn is_supervised() -> bool {
    notify_socket().is_some()
}

/// Sends lines such as `READY=1`. Without systemd it does nothing.
pub(super) fn notify(notice: &str) {
    let Some(address) = notify_socket() else { return };
    let send = || -> io::Result<usize> {
        let address = match address.as_encoded_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&address)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        socket.send_to_addr(notice.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!(event = "notify_failed", "cannot send {notice:?} to NOTIFY_SOCKET: {error}");
    }
}

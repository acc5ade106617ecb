//! Binds the server's listening sockets, or chooses them among those that systemd or a running server has passed on.

use crate::config;
use anyhow::{Context, Result, bail};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

const BACKLOG: i32 = 4096;

/// How much unsent data the kernel may buffer for a client. By default it takes megabytes at a time, and a client that
/// reads slowly but steadily then looks as if it had stopped.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Origin {
    /// A server has bound it.
    Bound,
    /// systemd has bound it.
    Activated,
    /// systemd has bound it, and has named the setting that it is for.
    Named,
}

/// A socket that can pass from one process to another.
pub struct ListeningSocket {
    /// The setting that it has been used or named for.
    pub key: String,
    pub origin: Origin,
    pub socket: TcpListener,
}

impl ListeningSocket {
    /// Whether this is the socket for the setting `key`, which asks for `wanted`.
    fn fits(&self, key: &str, wanted: SocketAddr) -> bool {
        let Ok(own) = self.socket.local_addr() else { return false };
        // systemd binds a bare port on `[::]`, which takes IPv4 too.
        let are_wildcards = self.origin != Origin::Bound && own.ip().is_unspecified() && wanted.ip().is_unspecified();
        match self.origin {
            Origin::Named => self.key == key,
            _ if wanted.port() == 0 => self.key == key && own.ip() == wanted.ip(),
            _ => own.port() == wanted.port() && (own.ip() == wanted.ip() || are_wildcards),
        }
    }

    /// Sets the options that accepted sockets inherit. They also apply to any other process that has the socket.
    pub fn tune(&self, write_timeout: Duration) -> io::Result<()> {
        sockopt::set_tcp_nodelay(&self.socket, true)?;
        // The user timeout bounds how long the kernel keeps unsent data after a close.
        sockopt::set_tcp_user_timeout(&self.socket, write_timeout.as_millis().try_into().unwrap_or(u32::MAX))?;
        socket2::SockRef::from(&self.socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)
    }
}

/// The sockets are bound early, while the process may still be root and can use low ports.
pub struct Listeners {
    pub main: TcpListener,
    /// A second address for the same traffic as `main`. It is skipped if it cannot be bound.
    pub second: Option<TcpListener>,
    pub https: Option<TcpListener>,
    pub internal: Option<TcpListener>,
    /// Copies of them all, for a successor.
    pub copies: Vec<ListeningSocket>,
}

impl Listeners {
    /// Takes each socket from `passed` if one there fits, and binds the others. `is_shared` means that those come from a
    /// running server, which may have had more addresses. Otherwise each must be used.
    pub fn bind(config: &config::Server, mut passed: Vec<ListeningSocket>, is_shared: bool) -> Result<Self> {
        let mut copies = Vec::new();
        let mut bind = |address, key: &str| -> Result<TcpListener> {
            let variable = key.to_uppercase();
            let found = passed.iter().position(|socket| socket.fits(key, address)).map(|index| passed.remove(index));
            let (origin, socket) = match found {
                Some(ListeningSocket { origin, socket, .. }) => (origin, Ok(socket)),
                None => (Origin::Bound, bind_beside(address, if is_shared { &passed } else { &[] })),
            };
            let socket = socket
                .with_context(|| format!("cannot listen on {address}: choose another with {variable} or `{key}`"))?;
            let copy = ListeningSocket { key: key.to_owned(), origin, socket: socket.try_clone()? };
            if !is_shared {
                copy.tune(config.write_timeout_seconds)?;
            }
            copies.push(copy);
            Ok(socket)
        };
        let listeners = Self {
            main: bind(config.listen_addr, "listen_addr")?,
            second: config.second_address().and_then(|address| bind(address, "listen_addr").ok()),
            https: config.https_addr.map(|address| bind(address, "https_addr")).transpose()?,
            internal: config.internal_addr.map(|address| bind(address, "internal_addr")).transpose()?,
            copies,
        };
        if let Some(ListeningSocket { socket, .. }) = passed.first().filter(|_| !is_shared) {
            let address = socket.local_addr()?;
            bail!("systemd listens on {address}, but no setting does: set one, or remove it from the socket unit");
        }
        Ok(listeners)
    }

    pub fn internal_address(&self) -> Option<SocketAddr> {
        self.internal.as_ref()?.local_addr().ok()
    }

    pub fn https_address(&self) -> Option<SocketAddr> {
        self.https.as_ref()?.local_addr().ok()
    }
}

/// Binds an address even if it overlaps one that the running server is about to give up, as `0.0.0.0:80` does
/// `127.0.0.1:80`. The kernel allows that while both sockets have `SO_REUSEPORT`.
fn bind_beside(address: SocketAddr, outgoing: &[ListeningSocket]) -> io::Result<TcpListener> {
    let has_port = |socket: &&TcpListener| socket.local_addr().is_ok_and(|own| own.port() == address.port());
    let overlapping = Vec::from_iter(outgoing.iter().map(|outgoing| &outgoing.socket).filter(has_port));
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    let socket = TcpListener::from(socket);
    sockopt::set_socket_reuseaddr(&socket, true)?;
    let share_port = |shares| {
        let share = |other: &&TcpListener| [*other, &socket].map(|one| sockopt::set_socket_reuseport(one, shares));
        overlapping.iter().flat_map(share).collect::<Result<(), _>>()
    };
    let bound =
        share_port(true).and_then(|()| net::bind(&socket, &address)).and_then(|()| net::listen(&socket, BACKLOG));
    share_port(false).and(bound)?;
    Ok(socket)
}

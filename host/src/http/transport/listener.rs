//! Binds the server's listening sockets.

use crate::config;
use anyhow::{Context, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

const BACKLOG: i32 = 4096;

/// How much unsent data the kernel may buffer for a client. By default it takes megabytes at a time, and a client that
/// reads slowly but steadily then looks as if it had stopped.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// The sockets are bound early, while the process may still be root and can use low ports.
pub struct Listeners {
    pub main: TcpListener,
    /// A second address for the same traffic as `main`. It is skipped if it cannot be bound.
    pub second: Option<TcpListener>,
    pub https: Option<TcpListener>,
    pub internal: Option<TcpListener>,
}

impl Listeners {
    pub fn bind(config: &config::Server) -> Result<Self> {
        let bind = |address, key: &str| {
            let variable = key.to_uppercase();
            bind(address, config.write_timeout_seconds)
                .with_context(|| format!("cannot listen on {address}: choose another with {variable} or `{key}`"))
        };
        Ok(Self {
            main: bind(config.listen_addr, "listen_addr")?,
            second: config.second_address().and_then(|address| bind(address, "listen_addr").ok()),
            https: config.https_addr.map(|address| bind(address, "https_addr")).transpose()?,
            internal: config.internal_addr.map(|address| bind(address, "internal_addr")).transpose()?,
        })
    }

    pub fn internal_address(&self) -> Option<SocketAddr> {
        self.internal.as_ref()?.local_addr().ok()
    }

    pub fn https_address(&self) -> Option<SocketAddr> {
        self.https.as_ref()?.local_addr().ok()
    }
}

fn bind(address: SocketAddr, write_timeout: Duration) -> io::Result<TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Accepted sockets inherit these options. The user timeout bounds how long the kernel keeps unsent data after a
    // close.
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_tcp_user_timeout(&socket, write_timeout.as_millis().try_into().unwrap_or(u32::MAX))?;
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

//! A tenant's requests to its own hosts, as WordPress makes for its cron. They need no rule, and never leave the process.
//!
//! Through the real listener they could name any tenant's host, and would come from loopback, which applications trust.

use crate::limits::quota::Permit;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use tokio::sync::mpsc::UnboundedSender;

/// The first address that a tenant's own hosts resolve to. It is the dummy address of RFC 7600, which is never routed.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);

/// The server's in-process listener for these connections.
pub struct SelfListener {
    /// The ports that the server listens on, each with whether it uses TLS.
    pub ports: Vec<(u16, bool)>,
    pub calls: UnboundedSender<SelfConnection>,
}

/// The server's end of a connection from a tenant to one of its own hosts.
pub struct SelfConnection {
    pub stream: UnixStream,
    pub tenant: String,
    pub is_tls: bool,
    /// This end also counts against the tenant's connections, which bounds the channel that carries it.
    pub connection: Permit,
}

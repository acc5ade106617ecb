//! A tenant's requests to its own hosts, as WordPress makes for its cron. They need no rule, and never leave the process.
//!
//! Through the real listener they could name any tenant's host, and would come from loopback, which applications trust.

use crate::limits::quota::Permit;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use tokio::sync::mpsc::UnboundedSender;

/// What its own hosts resolve to first: the address that RFC 7600 sets aside to stand for none.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);

/// Where the server takes them.
pub struct OwnCalls {
    /// Each with whether it speaks TLS.
    pub ports: Vec<(u16, bool)>,
    pub calls: UnboundedSender<OwnCall>,
}

pub struct OwnCall {
    pub stream: UnixStream,
    pub tenant: String,
    pub is_tls: bool,
    /// The server's end is one of the tenant's connections too, which bounds the channel.
    pub connection: Permit,
}

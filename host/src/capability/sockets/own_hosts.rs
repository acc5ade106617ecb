//! A tenant's requests to its own hosts, as WordPress makes for its cron. They need no rule, and never leave the process.
//!
//! Through the real listener they could name any tenant's host, and would come from loopback, which applications trust.

use super::{FLAGS, Result, Socket};
use crate::capability::descriptors::Descriptor;
use crate::capability::wit::Error;
use crate::config::HostPattern;
use crate::context::TenantContext;
use crate::limits::quota::Permit;
use crate::runtime::State;
use rustix::net::{self, AddressFamily, SocketType};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use tokio::sync::mpsc::UnboundedSender;

/// What its own hosts resolve to first: the address that RFC 7600 sets aside to stand for none.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);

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

pub fn is_own(name: &str, context: &TenantContext) -> bool {
    let is_named = |pattern: HostPattern| pattern != HostPattern::Any && context.config.hosts.contains(&pattern);
    context.network.own_calls.get().is_some() && HostPattern::matching(name).any(is_named)
}

impl State {
    /// Puts one end of a pair in the socket's place. On any other port a client goes on to the host's real addresses.
    pub fn call_own_host(&mut self, number: u32, port: u16) -> Result<()> {
        let TenantContext { network, log, config, .. } = &*self.context;
        let connections = &self.context.quotas.connections;
        let OwnCalls { ports, calls } = network.own_calls.get().ok_or(Error::ConnectionRefused)?;
        let (_, is_tls) = *ports.iter().find(|(served, _)| *served == port).ok_or(Error::ConnectionRefused)?;
        self.socket(number)?;
        let take = || connections.take_for(1, log, "a socket").ok_or(Error::TooManyDescriptors);
        let (ours, servers) = net::socketpair(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        let socket = Socket { real: ours, _connection: take()? };
        let call = OwnCall { stream: servers.into(), tenant: config.name.clone(), is_tls, connection: take()? };
        calls.send(call).map_err(|_| Error::ConnectionRefused)?;
        self.descriptors.replace(number, Descriptor::Socket(socket));
        Ok(())
    }
}

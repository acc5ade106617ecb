//! Outbound networking that all tenants share: DNS, the policy on destinations, and the server's own connections.

mod ca_bundle;
pub mod dial;
mod own_hosts;
pub mod policy;

pub use ca_bundle::CA_BUNDLE;
pub use own_hosts::{OWN_ADDRESS, SelfConnection, SelfListener};

use crate::wit::Error;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Message;
use hickory_resolver::proto::rr::RecordType;
use hickory_resolver::{Resolver, TokioResolver};
use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::OnceLock;

/// More addresses for one name are of no use to a client.
const MAX_ADDRESSES: usize = 32;

/// How many DNS answers are remembered for an instance. To connect by an older answer, it must look the name up again.
const MAX_REMEMBERED: usize = 1024;

pub struct Network {
    name_servers: Vec<SocketAddr>,
    internal_listener: Option<SocketAddr>,
    resolver: OnceLock<Option<TokioResolver>>,
    /// Set once the server listens.
    pub self_listener: OnceLock<SelfListener>,
}

impl Network {
    pub fn new(name_servers: Vec<SocketAddr>, internal_listener: Option<SocketAddr>) -> Self {
        Self { name_servers, internal_listener, resolver: OnceLock::new(), self_listener: OnceLock::new() }
    }

    /// Whether a connection to `address` would reach the server's internal listener, which no tenant may do.
    pub fn is_internal_listener(&self, address: SocketAddr) -> bool {
        self.internal_listener.is_some_and(|listener| {
            // Only this machine's own addresses can be bound.
            let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
            listener.port() == address.port()
                && (listener.ip() == address.ip() || listener.ip().is_unspecified() && is_local())
        })
    }

    /// Returns the resolver. The first call reads the system's configuration files.
    pub fn resolver(&self) -> Option<&TokioResolver> {
        let failed = |error: &_| tracing::warn!("no name can be resolved; set `resolvers`: {error}");
        self.resolver.get_or_init(|| self.make_resolver().inspect_err(failed).ok()).as_ref()
    }

    pub async fn look_up(&self, name: &str) -> Result<Vec<IpAddr>, Error> {
        let found = self.resolver().ok_or(Error::Again)?.lookup_ip(name).await.map_err(error_of)?;
        Ok(found.iter().take(MAX_ADDRESSES).collect())
    }

    pub async fn query(&self, name: &str, kind: RecordType) -> Result<Message, Error> {
        Ok(self.resolver().ok_or(Error::Again)?.lookup(name, kind).await.map_err(error_of)?.message().clone())
    }

    fn make_resolver(&self) -> anyhow::Result<TokioResolver> {
        let server = |address: &SocketAddr| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            for connection in &mut server.connections {
                connection.port = address.port();
            }
            server
        };
        let mut builder = if self.name_servers.is_empty() {
            Resolver::builder_tokio()?
        } else {
            let config = ResolverConfig::from_name_servers(self.name_servers.iter().map(server).collect());
            Resolver::builder_with_config(config, TokioRuntimeProvider::default())
        };
        builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        Ok(builder.build()?)
    }
}

fn error_of(error: NetError) -> Error {
    if error.is_no_records_found() || error.is_nx_domain() { Error::NotFound } else { Error::Again }
}

/// The DNS answers that one instance has been given, oldest first. An outbound rule for a name allows these addresses.
#[derive(Clone, Default, serde::Deserialize, serde::Serialize)]
pub struct Resolved(VecDeque<(IpAddr, String)>);

impl Resolved {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remember(&mut self, ip: IpAddr, name: &str) {
        self.0.retain(|answer| (answer.0, answer.1.as_str()) != (ip, name));
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((ip, name.to_owned()));
    }

    pub fn names_of(&self, ip: IpAddr) -> Vec<&str> {
        self.0.iter().filter(|answer| answer.0 == ip).map(|answer| answer.1.as_str()).collect()
    }
}

//! DNS. A tenant may look up only names that a rule could allow, and is given only addresses that a rule allows.

use super::firewall::{octets, refuse};
use super::{HasSockets, SocketsView};
use crate::capability::tasks::wait;
use crate::config::HostPattern;
use crate::network::{OWN_ADDRESS, policy};
use crate::wit::{Error, sockets};
use hickory_resolver::proto::rr::{Name, Record};
use std::net::IpAddr;
use wasmtime::component::Accessor;

/// The longest name that DNS can carry, with its final dot.
const MAX_NAME: usize = 254;

impl<T> sockets::HostWithStore<T> for HasSockets {
    async fn look_up(
        accessor: &Accessor<T, Self>,
        name: Vec<u8>,
        share: bool,
    ) -> wasmtime::Result<Result<Vec<Vec<u8>>, Error>> {
        let Some(name) = plain_name(name) else { return Ok(Err(Error::NotFound)) };
        let (network, may_ask) = accessor.with(|mut access| {
            let view = access.get();
            (view.network.clone(), view.config.outbound.allows_lookup(&name))
        });
        wait(accessor, share, async {
            let answer = if may_ask { network.look_up(&name).await } else { Ok(Vec::new()) };
            accessor.with(|mut access| access.get().accept_answer(&name, answer))
        })
        .await
    }

    async fn query(
        accessor: &Accessor<T, Self>,
        name: Vec<u8>,
        kind: u16,
        share: bool,
    ) -> wasmtime::Result<Result<Vec<u8>, Error>> {
        let Some(name) = plain_name(name) else { return Ok(Err(Error::NotFound)) };
        let network = accessor.with(|mut access| {
            let view = access.get();
            view.check_query(&name).map(|()| view.network.clone())
        });
        wait(accessor, share, async {
            let mut message = network?.query(&name, kind.into()).await?;
            accessor.with(|mut access| {
                let view = access.get();
                for records in [&mut message.answers, &mut message.authorities, &mut message.additionals] {
                    records.retain(|record: &Record| record.data.ip_addr().is_none_or(|ip| view.may_learn(ip, &name)));
                }
            });
            message.to_vec().map_err(|_| Error::Again)
        })
        .await
    }
}

impl SocketsView<'_> {
    /// Whether some rule allows `ip`, on any port, as an address of `name`.
    fn may_learn(&self, ip: IpAddr, name: &str) -> bool {
        self.config.outbound.allows_address(policy::effective(ip), None, &[name])
    }

    /// Whether `name` is one of the tenant's own hosts, and there is a server to answer for it.
    fn is_own_host(&self, name: &str) -> bool {
        let is_named = |pattern: HostPattern| pattern != HostPattern::Any && self.config.hosts.contains(&pattern);
        self.network.self_listener.get().is_some() && HostPattern::matching(name).any(is_named)
    }

    /// Filters the resolver's answer by the rules, and remembers the addresses that the guest is given.
    fn accept_answer(&mut self, name: &str, answer: Result<Vec<IpAddr>, Error>) -> Result<Vec<Vec<u8>>, Error> {
        let own = self.is_own_host(name).then_some(IpAddr::V4(OWN_ADDRESS));
        // The tenant's own hosts need not be in DNS.
        let mut found = if own.is_some() { answer.unwrap_or_default() } else { answer? };
        found.retain(|ip| self.may_learn(*ip, name));
        // IPv4 first, which works on more machines.
        found.sort_by_key(IpAddr::is_ipv6);
        if found.is_empty() && own.is_none() {
            return Err(refuse(self.log, format_args!("{name}:PORT")));
        }
        for ip in &found {
            self.resolved.remember(policy::effective(*ip), name);
        }
        Ok(own.into_iter().chain(found).map(octets).collect())
    }

    /// A reverse query is checked by the address that it names, and any other by its name.
    fn check_query(&self, name: &str) -> Result<(), Error> {
        let absolute = Name::from_ascii(format!("{}.", name.trim_end_matches('.')));
        match absolute.and_then(|name| name.parse_arpa_name()).map(|network| network.addr()) {
            Ok(ip) if !self.may_learn(ip, name) => Err(refuse(self.log, format_args!("{ip}:PORT"))),
            Err(_) if !self.config.outbound.allows_lookup(name) => Err(refuse(self.log, format_args!("{name}:PORT"))),
            _ => Ok(()),
        }
    }
}

/// Accepts only names without escapes, so that the resolver and the rules see the same labels.
fn plain_name(name: Vec<u8>) -> Option<String> {
    let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte));
    String::from_utf8(name).ok().filter(|name| is_plain && (1..=MAX_NAME).contains(&name.len()))
}

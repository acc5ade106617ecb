//! Questions to DNS. A tenant may ask about the names that a rule could allow, and learns no address that none does.

use super::{Result, octets, own_hosts, refuse};
use crate::capability::Host;
use crate::capability::tasks::wait;
use crate::capability::wit::{Error, sockets};
use crate::context::TenantContext;
use crate::network::policy;
use hickory_resolver::proto::rr::{Name, Record};
use std::net::IpAddr;
use wasmtime::component::Accessor;

/// The longest name that DNS can carry, with its final dot.
const MAX_NAME: usize = 254;

impl<T> sockets::HostWithStore<T> for Host {
    async fn look_up(
        accessor: &Accessor<T, Self>,
        name: Vec<u8>,
        share: bool,
    ) -> wasmtime::Result<Result<Vec<Vec<u8>>>> {
        let context = accessor.with(|mut access| access.get().context.clone());
        let Some(name) = plain_name(name) else { return Ok(Err(Error::NotFound)) };
        wait(accessor, share, async {
            let own = own_hosts::is_own(&name, &context).then_some(IpAddr::V4(own_hosts::ADDRESS));
            let found =
                allowed_addresses(&name, &context).await.or_else(|error| own.map(|_| Vec::new()).ok_or(error))?;
            if found.is_empty() && own.is_none() {
                return Err(refuse(&context, format_args!("{name}:PORT")));
            }
            accessor.with(|mut access| {
                found.iter().for_each(|ip| access.get().resolved.remember(policy::effective(*ip), &name))
            });
            Ok(own.into_iter().chain(found).map(octets).collect())
        })
        .await
    }

    async fn query(
        accessor: &Accessor<T, Self>,
        name: Vec<u8>,
        kind: u16,
        share: bool,
    ) -> wasmtime::Result<Result<Vec<u8>>> {
        let context = accessor.with(|mut access| access.get().context.clone());
        let Some(name) = plain_name(name) else { return Ok(Err(Error::NotFound)) };
        wait(accessor, share, async {
            let is_allowed = |ip| context.config.outbound.allows_address(policy::effective(ip), None, &[&name]);
            let reversed =
                Name::from_ascii(format!("{}.", name.trim_end_matches('.'))).and_then(|name| name.parse_arpa_name());
            match reversed.map(|network| network.addr()) {
                Ok(ip) if !is_allowed(ip) => return Err(refuse(&context, format_args!("{ip}:PORT"))),
                Err(_) if !context.config.outbound.allows_lookup(&name) => {
                    return Err(refuse(&context, format_args!("{name}:PORT")));
                }
                _ => {}
            }
            let mut message = context.network.query(&name, kind.into()).await?;
            for records in [&mut message.answers, &mut message.authorities, &mut message.additionals] {
                records.retain(|record: &Record| record.data.ip_addr().is_none_or(is_allowed));
            }
            message.to_vec().map_err(|_| Error::Again)
        })
        .await
    }
}

async fn allowed_addresses(name: &str, context: &TenantContext) -> Result<Vec<IpAddr>> {
    let outbound = &context.config.outbound;
    let mut found = if outbound.allows_lookup(name) { context.network.look_up(name).await? } else { Vec::new() };
    found.retain(|ip| outbound.allows_address(policy::effective(*ip), None, &[name]));
    // IPv4 first, which works on more machines.
    found.sort_by_key(IpAddr::is_ipv6);
    Ok(found)
}

/// With no escapes, the resolver reads the same labels as the rules do.
fn plain_name(name: Vec<u8>) -> Option<String> {
    let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte));
    String::from_utf8(name).ok().filter(|name| is_plain && (1..=MAX_NAME).contains(&name.len()))
}

//! Who is asking: the peer, or whoever the trusted proxies say is behind them.

use crate::config::{ForwardingHeaders, Proxies};
use hyper::HeaderMap;
use hyper::http::uri::Authority;
use std::net::{IpAddr, SocketAddr};

/// No real chain is longer, and what a client has put further left is not read.
const MAX_HOPS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Client {
    /// Its port is 0 if a proxy gave none.
    pub address: SocketAddr,
    pub is_secure: bool,
    /// What a proxy says that the client asked for.
    pub host: Option<Authority>,
    pub port: Option<u16>,
}

/// What one proxy says of whoever it heard from.
#[derive(Clone, Copy, Default)]
struct Hop<'a> {
    node: Option<&'a str>,
    scheme: Option<&'a str>,
    host: Option<&'a str>,
    port: Option<&'a str>,
}

pub fn identify(
    peer: SocketAddr,
    is_tls: bool,
    headers: &HeaderMap,
    proxies: &Proxies,
    family: ForwardingHeaders,
) -> Client {
    let mut client = Client { address: peer, is_secure: is_tls, host: None, port: None };
    if !proxies.is_trusted(peer.ip()) {
        return client;
    }
    let hops = match family {
        ForwardingHeaders::XForwarded => customary_hops(headers),
        ForwardingHeaders::Forwarded => standard_hops(headers),
    };
    let (mut nearest, mut is_past_own) = (hops.first().copied().unwrap_or_default(), false);
    for hop in hops.into_iter().chain([Hop::default()]) {
        if !proxies.is_trusted(client.address.ip()) {
            break;
        }
        let is_edge = !proxies.is_own(client.address.ip()) && !std::mem::replace(&mut is_past_own, true);
        if let Some(visitor) = is_edge.then(|| cloudflares_visitor(headers)).flatten() {
            client.address = visitor;
            break;
        }
        let Some(address) = hop.node.and_then(address_of) else { break };
        (client.address, nearest) = (address, hop);
    }
    client.is_secure = nearest.scheme.map_or(is_tls, |scheme| scheme.eq_ignore_ascii_case("https"));
    client.host = nearest.host.filter(|host| !host.contains('@')).and_then(|host| host.parse().ok());
    client.port = nearest.port.and_then(|port| port.parse().ok());
    client
}

/// From the right, so that a quote which a client has left open cannot swallow what a proxy has added.
fn split_backwards(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let separates = move |character| {
        is_quoted ^= character == '"';
        character == separator && !is_quoted
    };
    text.rsplit(separates).map(str::trim)
}

/// The last first, as far back as the lines are ASCII.
fn items<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    let lines = headers.get_all(name).iter().rev().map_while(|line| line.to_str().ok());
    lines.flat_map(|line| split_backwards(line, ',')).take(MAX_HOPS).collect()
}

fn standard_hops(headers: &HeaderMap) -> Vec<Hop<'_>> {
    let hop = |element| {
        let pairs = || split_backwards(element, ';').filter_map(|pair| pair.split_once('='));
        let get =
            |key| pairs().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, text)| text.trim_matches('"'));
        Hop { node: get("for"), scheme: get("proto"), host: get("host"), port: None }
    };
    items(headers, "forwarded").into_iter().map(hop).collect()
}

/// Most proxies add to the first of these lists and only pass on the others, whose first item then holds for the rest.
fn customary_hops(headers: &HeaderMap) -> Vec<Hop<'_>> {
    let [nodes, schemes, hosts, ports] =
        ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port"]
            .map(|name| items(headers, name));
    let hop = |index: usize| {
        let [scheme, host, port] = [&schemes, &hosts, &ports].map(|list| list.get(index).or(list.last()).copied());
        Hop { node: nodes.get(index).copied(), scheme, host, port }
    };
    (0..nodes.len().max(1)).map(hop).collect()
}

fn address_of(node: &str) -> Option<SocketAddr> {
    let bare = || node.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(node).parse::<IpAddr>();
    let address = node.parse::<SocketAddr>().or_else(|_| bare().map(|ip| (ip, 0).into())).ok()?;
    Some((address.ip().to_canonical(), address.port()).into())
}

fn cloudflares_visitor(headers: &HeaderMap) -> Option<SocketAddr> {
    let mut lines = headers.get_all("cf-connecting-ip").iter();
    let only = lines.next().filter(|_| lines.next().is_none())?;
    Some((only.to_str().ok()?.parse::<IpAddr>().ok()?.to_canonical(), 0).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use hyper::header::HeaderName;
    use proptest::prelude::*;

    fn client(peer: &str, proxies: &str, lines: &[(&'static str, &str)]) -> Client {
        client_by(ForwardingHeaders::XForwarded, peer, proxies, lines)
    }

    fn client_by(family: ForwardingHeaders, peer: &str, proxies: &str, lines: &[(&'static str, &str)]) -> Client {
        let header =
            |(name, value): &(&'static str, &str)| (HeaderName::from_static(name), value.parse().expect("a value"));
        identify(
            address_of(peer).expect("an address"),
            false,
            &lines.iter().map(header).collect(),
            &Proxies::of(proxies),
            family,
        )
    }

    const FORGERY: &str = "(for=|proto=https|host=x|10\\.0\\.0\\.9|198\\.51\\.100\\.9|[,;\" \\\\]){0,8}";

    #[test]
    fn nothing_that_a_client_sends_changes_who_it_is() {
        property::check((FORGERY, 0..4usize), |(forged, proxies)| {
            let all =
                ["forwarded", "x-forwarded-for", "x-forwarded-proto", "cf-connecting-ip"].map(|name| (name, &*forged));
            let direct = client("203.0.113.7", "private,cloudflare", &all);
            prop_assert_eq!(&direct, &client("203.0.113.7", "", &[]));

            let chain = format!("{forged}, 203.0.113.7{}", ", 10.0.0.2".repeat(proxies));
            let lines = [("x-forwarded-for", &*chain), all[0], all[3]];
            prop_assert_eq!(&client("10.0.0.1", "private,cloudflare", &lines), &direct);
            let chain = format!("{forged}, for=\"203.0.113.7\";proto=http{}", ",for=10.0.0.2".repeat(proxies));
            let lines = [("forwarded", &*chain), all[1], all[2]];
            prop_assert_eq!(&client_by(ForwardingHeaders::Forwarded, "10.0.0.1", "private", &lines), &direct);
            Ok(())
        });
    }

    #[test]
    fn cloudflare_names_the_client_only_from_the_first_hop_beyond_the_operators_proxies() {
        let ip = |peer, chain, visitors: &[&str]| {
            let lines: Vec<_> =
                visitors.iter().map(|ip| ("cf-connecting-ip", *ip)).chain([("x-forwarded-for", chain)]).collect();
            client(peer, "Private, CLOUDFLARE", &lines).address.to_string()
        };
        assert_eq!(ip("104.16.0.1", "192.0.2.1", &["2001:db8::1"]), "[2001:db8::1]:0");
        assert_eq!(ip("10.0.0.1", "192.0.2.1, 2606:4700::1", &["192.0.2.2"]), "192.0.2.2:0");
        assert_eq!(ip("10.0.0.1", "104.16.0.1, 192.0.2.1", &["192.0.2.2"]), "192.0.2.1:0");
        assert_eq!(ip("104.16.0.1", "192.0.2.1", &["192.0.2.2", "192.0.2.3"]), "192.0.2.1:0");
        assert_eq!(ip("104.16.0.1", "192.0.2.1", &["unknown"]), "192.0.2.1:0");
    }

    #[test]
    fn private_has_the_local_networks_but_not_those_of_carriers() {
        let is_trusted = |peer| client(peer, "private", &[("x-forwarded-proto", "https")]).is_secure;
        assert!(
            ["10.1.1.1", "172.31.0.1", "192.168.0.1", "169.254.0.1", "::1", "fd00::1", "fe80::1"]
                .into_iter()
                .all(is_trusted)
        );
        assert!(!["100.64.0.1", "172.32.0.1", "104.16.0.1", "2001:db8::1"].into_iter().any(is_trusted));
    }
}

//! Identifies the client: the peer itself, or the address that trusted proxies report in their forwarding headers.

use crate::config::{ForwardingHeaders, Proxies};
use hyper::HeaderMap;
use hyper::http::uri::Authority;
use std::net::{IpAddr, SocketAddr};

/// No real chain of proxies is longer. Entries further left can only be forged, and are not read.
const MAX_HOPS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Client {
    /// The port is 0 if the proxy reported none.
    pub address: SocketAddr,
    pub is_secure: bool,
    /// The host and the port that the client asked for, according to a proxy.
    pub host: Option<Authority>,
    pub port: Option<u16>,
}

/// What one proxy reports about the connection that it received.
#[derive(Clone, Copy, Default)]
struct Hop<'a> {
    node: Option<&'a str>,
    scheme: Option<&'a str>,
    host: Option<&'a str>,
    port: Option<&'a str>,
}

/// Follows the chain of proxies backwards from the peer, for as long as each is trusted.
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
        ForwardingHeaders::XForwarded => x_forwarded_hops(headers),
        ForwardingHeaders::Forwarded => forwarded_hops(headers),
    };
    let mut nearest = hops.first().copied().unwrap_or_default();
    let mut is_past_own = false;
    for hop in hops.into_iter().chain([Hop::default()]) {
        if !proxies.is_trusted(client.address.ip()) {
            break;
        }
        // A trusted proxy that is not the operator's own is Cloudflare. Its header counts only at the first such hop.
        if !is_past_own && !proxies.is_own(client.address.ip()) {
            is_past_own = true;
            if let Some(address) = cf_connecting_ip(headers) {
                client.address = address;
                break;
            }
        }
        let Some(address) = hop.node.and_then(parse_node) else { break };
        client.address = address;
        nearest = hop;
    }
    client.is_secure = nearest.scheme.map_or(is_tls, |scheme| scheme.eq_ignore_ascii_case("https"));
    client.host = nearest.host.filter(|host| !host.contains('@')).and_then(|host| host.parse().ok());
    client.port = nearest.port.and_then(|port| port.parse().ok());
    client
}

/// Splits from the right, so that a quote which a client has left open cannot swallow what a proxy has added.
fn split_backwards(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let separates = move |character| {
        is_quoted ^= character == '"';
        character == separator && !is_quoted
    };
    text.rsplit(separates).map(str::trim)
}

/// Returns the items of a list header, the last first. It stops at a line that is not ASCII.
fn items<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    let lines = headers.get_all(name).iter().rev().map_while(|line| line.to_str().ok());
    lines.flat_map(|line| split_backwards(line, ',')).take(MAX_HOPS).collect()
}

fn forwarded_hops(headers: &HeaderMap) -> Vec<Hop<'_>> {
    let hop = |element| {
        let pairs = || split_backwards(element, ';').filter_map(|pair| pair.split_once('='));
        let get =
            |key| pairs().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, text)| text.trim_matches('"'));
        Hop { node: get("for"), scheme: get("proto"), host: get("host"), port: None }
    };
    items(headers, "forwarded").into_iter().map(hop).collect()
}

/// Most proxies append to `X-Forwarded-For` and only pass on the other headers. So where one of those has too few
/// items, its leftmost item applies to the remaining hops.
fn x_forwarded_hops(headers: &HeaderMap) -> Vec<Hop<'_>> {
    let [nodes, schemes, hosts, ports] =
        ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port"]
            .map(|name| items(headers, name));
    let hop = |index: usize| {
        let [scheme, host, port] = [&schemes, &hosts, &ports].map(|list| list.get(index).or(list.last()).copied());
        Hop { node: nodes.get(index).copied(), scheme, host, port }
    };
    (0..nodes.len().max(1)).map(hop).collect()
}

fn parse_node(node: &str) -> Option<SocketAddr> {
    let bare = || node.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(node).parse::<IpAddr>();
    let address = node.parse::<SocketAddr>().or_else(|_| bare().map(|ip| (ip, 0).into())).ok()?;
    Some((address.ip().to_canonical(), address.port()).into())
}

fn cf_connecting_ip(headers: &HeaderMap) -> Option<SocketAddr> {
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
            parse_node(peer).expect("an address"),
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

//! One conversation with a relay.

use super::message::Message;
use crate::capability::sockets::Network;
use crate::config::Relay;
use anyhow::{Context, Result, ensure};
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const TIME: Duration = Duration::from_secs(60);
const CONNECT_TIME: Duration = Duration::from_secs(10);

pub async fn deliver(relay: &Relay, network: &Network, message: &Message) -> Result<()> {
    let delivered = tokio::time::timeout(TIME, converse(relay, network, message)).await;
    delivered
        .unwrap_or_else(|late| Err(late.into()))
        .with_context(|| format!("the relay {}:{}", relay.host, relay.port))
}

async fn converse(relay: &Relay, network: &Network, message: &Message) -> Result<()> {
    let ips = match relay.host.parse::<IpAddr>() {
        Ok(ip) => vec![ip],
        Err(_) => network.look_up(&relay.host).await.ok().context("its name cannot be resolved")?,
    };
    let addresses: Vec<_> = ips.iter().map(|ip| SocketAddr::new(*ip, relay.port)).collect();
    let (name, tls) = (ClientId::Domain(message.host.clone()), || TlsParameters::new(relay.host.clone()));
    let from_start = relay.is_tls.then(tls).transpose()?;
    let mut connection =
        AsyncSmtpConnection::connect_tokio1(&addresses[..], Some(CONNECT_TIME), &name, from_start, None).await?;
    // A relay on this machine seldom has a certificate that anyone has signed, and needs none.
    let is_local = ips.iter().all(IpAddr::is_loopback);
    if connection.can_starttls() && !is_local {
        connection.starttls(tls()?, &name).await?;
    }
    if let Some(login) = &relay.login {
        ensure!(connection.is_encrypted() || is_local, "it offers no TLS, so it is not given the password");
        connection.auth(&[Mechanism::Plain, Mechanism::Login], &Credentials::from(login.clone())).await?;
    }
    connection.send(&message.envelope, &message.text).await?;
    let _ = connection.quit().await;
    Ok(())
}

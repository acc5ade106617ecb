//! The SMTP client: one session with a relay.

use super::message::{Message, Refusal};
use crate::config::Relay;
use crate::network::Network;
use anyhow::{Context, Result, ensure};
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, Extension, MailBodyParameter, MailParameter};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const SESSION_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the recipients that the relay has refused, and fails if it has refused them all.
pub async fn deliver(relay: &Relay, network: &Network, message: &Message) -> Result<Vec<Refusal>> {
    let delivered = tokio::time::timeout(SESSION_TIMEOUT, run_session(relay, network, message)).await;
    delivered
        .unwrap_or_else(|late| Err(late.into()))
        .with_context(|| format!("the relay {}:{}", relay.host, relay.port))
}

async fn run_session(relay: &Relay, network: &Network, message: &Message) -> Result<Vec<Refusal>> {
    let ips = match relay.host.parse::<IpAddr>() {
        Ok(ip) => vec![ip],
        Err(_) => network.look_up(&relay.host).await.ok().context("its name cannot be resolved")?,
    };
    let addresses: Vec<_> = ips.iter().map(|ip| SocketAddr::new(*ip, relay.port)).collect();
    let name = ClientId::Domain(message.host.clone());
    let tls = || TlsParameters::new(relay.host.clone());
    let from_start = relay.is_tls.then(tls).transpose()?;
    let mut connection =
        AsyncSmtpConnection::connect_tokio1(&addresses[..], Some(CONNECT_TIMEOUT), &name, from_start, None).await?;
    // A relay on this machine seldom has a certificate that anyone has signed, and needs none.
    let is_local = ips.iter().all(IpAddr::is_loopback);
    if connection.can_starttls() && !is_local {
        connection.starttls(tls()?, &name).await?;
    }
    if let Some(login) = &relay.login {
        ensure!(connection.is_encrypted() || is_local, "it offers no TLS, so it is not given the password");
        connection.auth(&[Mechanism::Plain, Mechanism::Login], &Credentials::from(login.clone())).await?;
    }
    let refused = transfer(&mut connection, message).await?;
    // The relay has accepted the message, so a slow answer to QUIT must not count as a failure.
    let _ = tokio::time::timeout(QUIT_TIMEOUT, connection.quit()).await;
    Ok(refused)
}

/// Sends the envelope and the message. lettre's own `send` would give up at the first refused recipient.
async fn transfer(connection: &mut AsyncSmtpConnection, message: &Message) -> Result<Vec<Refusal>> {
    let Message { envelope, text, .. } = message;
    let offers = |extension| connection.server_info().supports_feature(extension);
    let has_utf_8 = envelope.to().iter().chain(envelope.from()).any(|address| !address.to_string().is_ascii());
    let mut parameters = Vec::new();
    if has_utf_8 && offers(Extension::SmtpUtfEight) {
        parameters.push(MailParameter::SmtpUtfEight);
    }
    if !text.is_ascii() && offers(Extension::EightBitMime) {
        parameters.push(MailParameter::Body(MailBodyParameter::EightBitMime));
    }
    connection.command(Mail::new(envelope.from().cloned(), parameters)).await?;

    let mut refused = Vec::new();
    for recipient in envelope.to() {
        match connection.command(Rcpt::new(recipient.clone(), Vec::new())).await {
            Ok(_) => {}
            Err(error) if error.is_permanent() || error.is_transient() => {
                refused.push(Refusal { recipient: recipient.to_string(), reason: error.to_string() });
            }
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(Refusal { recipient, reason }) = refused.first().filter(|_| refused.len() == envelope.to().len()) {
        anyhow::bail!("it takes none of the recipients, such as {recipient}: {reason}");
    }
    let invitation = connection.command(Data).await?;
    ensure!(invitation.has_code(354), "it has answered DATA with {}", invitation.code());
    let receipt = connection.message(text).await?;
    ensure!(receipt.has_code(250), "it has answered the message with {}", receipt.code());
    Ok(refused)
}

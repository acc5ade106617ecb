//! Carries out one ACME order (RFC 8555), with HTTP-01 challenges.

use super::client::Client;
use super::state::{Acme, Challenge};
use anyhow::{Context, Result, bail, ensure};
use hyper::StatusCode;
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeType, Error, Identifier, NewAccount, NewOrder, Order,
    OrderStatus,
};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::Duration;
use std::{fmt, fs};
use tokio::time::Instant;

const ACCOUNT_FILE: &str = "account.json";

/// How long the CA may take over one order.
const ORDER_TIMEOUT: Duration = Duration::from_mins(10);

/// If the CA does not say when to poll again, the pause starts at the first of these and doubles up to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// The hosts that the CA has refused or could not reach, each with the reason.
#[derive(Debug, Default)]
pub struct FailedHosts(pub BTreeMap<String, String>);

impl fmt::Display for FailedHosts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.0.values().cloned()).join("; "))
    }
}

impl std::error::Error for FailedHosts {}

/// Turns an error that names particular hosts into [`FailedHosts`].
fn attribute_to_hosts(error: Error) -> anyhow::Error {
    let mut failed = FailedHosts::default();
    if let Error::Api(problem) = &error {
        for part in &problem.subproblems {
            let host = part.identifier.as_ref().map(|identifier| identifier.authorized(false).to_string());
            failed.0.extend(host.map(|host| (host, part.to_string())));
        }
    }
    if failed.0.is_empty() { error.into() } else { failed.into() }
}

/// Paces the polling of an order or an authorization that the CA is still working on.
struct Polling<'a> {
    client: &'a Client,
    deadline: Instant,
    pause: Duration,
}

impl Polling<'_> {
    async fn wait(&mut self) -> Result<()> {
        let pause = self.client.retry_after().map_or(self.pause, |asked| asked.max(FIRST_PAUSE));
        ensure!(Instant::now() + pause <= self.deadline, "the authority takes longer than {ORDER_TIMEOUT:?}");
        tokio::time::sleep(pause).await;
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        Ok(())
    }

    /// Ignores a network error, a 5xx or a 429, since a CA that is briefly unavailable has not failed the order.
    fn ignore_transient<T>(&self, outcome: Result<T, Error>) -> Result<()> {
        let is_busy = |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        match outcome {
            Err(error) if self.client.last_response().is_some_and(|response| !is_busy(response.status)) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    async fn while_order_is(&mut self, status: OrderStatus, order: &mut Order) -> Result<()> {
        while order.state().status == status {
            self.wait().await?;
            self.ignore_transient(order.refresh().await)?;
        }
        order.state().error.clone().map_or(Ok(()), |problem| Err(attribute_to_hosts(problem.into())))
    }
}

/// Loads the account that the replicas share, or else the one in the state folder. If there is none, it registers one.
async fn load_account(acme: &Acme, client: &Client) -> Result<Account> {
    let builder = Account::builder_with_http(Box::new(client.clone()));
    if let Some(sharing) = &acme.sharing
        && let Some(json) = sharing.account().await?
    {
        let credentials = serde_json::from_str(&json).context("cannot read the shared account")?;
        return Ok(builder.from_credentials(credentials).await?);
    }
    let file = acme.folder.join(ACCOUNT_FILE);
    let (account, json) = match fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let contact = Vec::from_iter(acme.contact.as_deref());
            let new_account =
                NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
            let (account, credentials) = builder.create(&new_account, acme.directory.clone(), None).await?;
            let json = serde_json::to_string(&credentials)?;
            acme.save(ACCOUNT_FILE, json.as_bytes())?;
            (account, json)
        }
        read => {
            let stored = read.and_then(|json| Ok((serde_json::from_str(&json)?, json)));
            let (credentials, json) = stored.with_context(|| format!("cannot read {}", file.display()))?;
            (builder.from_credentials(credentials).await?, json)
        }
    };
    if let Some(sharing) = &acme.sharing {
        sharing.publish_account(&json).await?;
    }
    Ok(account)
}

/// Returns the key and the chain as PEM. The error is a [`FailedHosts`] if only particular hosts are the cause.
pub async fn order_certificate(
    acme: &Acme,
    client: &Client,
    tenant: &str,
    hosts: &[String],
    replaces: Option<&CertificateIdentifier<'static>>,
) -> Result<String> {
    let mut order =
        new_order(&load_account(acme, client).await?, client, hosts, replaces).await.map_err(attribute_to_hosts)?;
    let mut polling = Polling { client, deadline: Instant::now() + ORDER_TIMEOUT, pause: FIRST_PAUSE };
    let authorized = authorize(acme, tenant, &mut order, &mut polling).await;
    acme.challenges.lock().clear();
    // A challenge that stays in the Secret is harmless, and the next order replaces it.
    let _ = acme.publish_challenges().await;
    authorized?;

    polling.pause = FIRST_PAUSE;
    polling.while_order_is(OrderStatus::Pending, &mut order).await?;
    let status = order.state().status;
    ensure!(status == OrderStatus::Ready, "the order is {status:?}");
    let key = order.finalize().await.map_err(attribute_to_hosts)?;
    polling.while_order_is(OrderStatus::Processing, &mut order).await?;
    loop {
        match order.certificate().await {
            Ok(Some(chain)) => return Ok(key + &chain),
            outcome => polling.ignore_transient(outcome)?,
        }
        polling.wait().await?;
    }
}

/// Answers the challenges, and waits for each host's result, since the order's own status shows only the first failure.
async fn authorize(acme: &Acme, tenant: &str, order: &mut Order, polling: &mut Polling<'_>) -> Result<()> {
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status == AuthorizationStatus::Pending {
            let mut challenge = authorization.challenge(ChallengeType::Http01).context("HTTP-01 is not offered")?;
            let key_authorization = challenge.key_authorization().as_str().to_owned();
            acme.challenges
                .lock()
                .insert(challenge.token.clone(), Challenge { tenant: tenant.to_owned(), key_authorization });
            acme.publish_challenges().await?;
            let outcome = challenge.set_ready().await;
            // A challenge that has failed at once is found below, with the others.
            if !polling.client.last_response().is_some_and(|response| response.status.is_success()) {
                outcome?;
            }
        }
    }

    let mut failed = FailedHosts::default();
    let mut authorizations = order.authorizations();
    let mut has_waited = false;
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        // The CA has worked on all authorizations during the wait for the first, so refresh before waiting again.
        if has_waited && authorization.status == AuthorizationStatus::Pending {
            polling.ignore_transient(authorization.refresh().await)?;
        }
        while authorization.status == AuthorizationStatus::Pending {
            polling.wait().await?;
            has_waited = true;
            polling.ignore_transient(authorization.refresh().await)?;
        }
        if authorization.status != AuthorizationStatus::Valid {
            let host = authorization.identifier().to_string();
            let problem = authorization.challenges.iter().find_map(|challenge| challenge.error.as_ref());
            let problem = problem.map_or_else(|| format!("it is {:?}", authorization.status), ToString::to_string);
            failed.0.insert(host.clone(), format!("{host} must lead to `listen_addr` on port 80: {problem}"));
        }
    }
    if !failed.0.is_empty() {
        bail!(failed);
    }
    Ok(())
}

async fn new_order(
    account: &Account,
    client: &Client,
    hosts: &[String],
    replaces: Option<&CertificateIdentifier<'static>>,
) -> Result<Order, Error> {
    let identifier =
        |host: &String| host.parse::<IpAddr>().map_or_else(|_| Identifier::Dns(host.clone()), Identifier::Ip);
    let identifiers: Vec<_> = hosts.iter().map(identifier).collect();
    if let Some(old) = replaces {
        let created = account.new_order(&NewOrder::new(&identifiers).replaces(old.clone())).await;
        // The CA refuses `replaces` if an earlier order has named that certificate, or another account owns it.
        if created.is_ok() || client.retry_after().is_some() {
            return created;
        }
    }
    account.new_order(&NewOrder::new(&identifiers)).await
}

//! One order of a certificate, proved by HTTP-01, as RFC 8555 has it.

use super::Acme;
use super::client::Client;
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

const ACCOUNT: &str = "account.json";

/// How long the authority may take over one order.
const ORDER_TIME: Duration = Duration::from_mins(10);

/// Where it does not say when to ask again, the pause doubles from the first of these to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The hosts that the authority has refused or could not reach, each with the reason.
#[derive(Debug, Default)]
pub struct Unproven(pub BTreeMap<String, String>);

impl fmt::Display for Unproven {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.0.values().cloned()).join("; "))
    }
}

impl std::error::Error for Unproven {}

/// Picks out the hosts that an error names.
fn by_host(error: Error) -> anyhow::Error {
    let mut unproven = Unproven::default();
    if let Error::Api(problem) = &error {
        for part in &problem.subproblems {
            let host = part.identifier.as_ref().map(|identifier| identifier.authorized(false).to_string());
            unproven.0.extend(host.map(|host| (host, part.to_string())));
        }
    }
    if unproven.0.is_empty() { error.into() } else { unproven.into() }
}

/// Paces the questions about something that the authority is still working on.
struct Polling<'a> {
    client: &'a Client,
    deadline: Instant,
    pause: Duration,
}

impl Polling<'_> {
    async fn wait(&mut self) -> Result<()> {
        let pause = self.client.retry_after().map_or(self.pause, |asked| asked.max(FIRST_PAUSE));
        ensure!(Instant::now() + pause <= self.deadline, "the authority takes longer than {ORDER_TIME:?}");
        tokio::time::sleep(pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }

    /// An authority that is busy for a moment has not failed the order.
    fn tolerate<T>(&self, outcome: Result<T, Error>) -> Result<()> {
        let is_busy = |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        match outcome {
            Err(error) if self.client.last_answer().is_some_and(|answer| !is_busy(answer.status)) => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn while_order_is(&mut self, status: OrderStatus, order: &mut Order) -> Result<()> {
        while order.state().status == status {
            self.wait().await?;
            self.tolerate(order.refresh().await)?;
        }
        order.state().error.clone().map_or(Ok(()), |problem| Err(by_host(problem.into())))
    }
}

impl Acme {
    async fn account(&self, client: &Client) -> Result<Account> {
        let builder = Account::builder_with_http(Box::new(client.clone()));
        let file = self.folder.join(ACCOUNT);
        match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let contact = Vec::from_iter(self.contact.as_deref());
                let wanted =
                    NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
                let (account, credentials) = builder.create(&wanted, self.directory.clone(), None).await?;
                self.store(ACCOUNT, &serde_json::to_vec(&credentials)?).map(|()| account)
            }
            read => {
                let credentials = read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
                let credentials = credentials.with_context(|| format!("cannot read {}", file.display()))?;
                Ok(builder.from_credentials(credentials).await?)
            }
        }
    }

    /// Returns the key and the chain. The error is an [`Unproven`] if particular hosts are at fault.
    pub async fn order(
        &self,
        client: &Client,
        tenant: &str,
        hosts: &[String],
        replaces: Option<&CertificateIdentifier<'static>>,
    ) -> Result<String> {
        let mut order = place(&self.account(client).await?, client, hosts, replaces).await.map_err(by_host)?;
        let mut polling = Polling { client, deadline: Instant::now() + ORDER_TIME, pause: FIRST_PAUSE };
        let proved = self.prove(tenant, &mut order, &mut polling).await;
        self.proofs.lock().clear();
        proved?;

        polling.pause = FIRST_PAUSE;
        polling.while_order_is(OrderStatus::Pending, &mut order).await?;
        let status = order.state().status;
        ensure!(status == OrderStatus::Ready, "the order is {status:?}");
        let key = order.finalize().await.map_err(by_host)?;
        polling.while_order_is(OrderStatus::Processing, &mut order).await?;
        loop {
            match order.certificate().await {
                Ok(Some(chain)) => return Ok(key + &chain),
                outcome => polling.tolerate(outcome)?,
            }
            polling.wait().await?;
        }
    }

    /// Waits for the verdict on each host, since the order itself fails at the first.
    async fn prove(&self, tenant: &str, order: &mut Order, polling: &mut Polling<'_>) -> Result<()> {
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let mut challenge = authorization.challenge(ChallengeType::Http01).context("HTTP-01 is not offered")?;
                let proof = challenge.key_authorization().as_str().to_owned();
                self.proofs.lock().insert(challenge.token.clone(), (tenant.to_owned(), proof));
                let outcome = challenge.set_ready().await;
                // A challenge that has failed at once is found below, with the others.
                if !polling.client.last_answer().is_some_and(|answer| answer.status.is_success()) {
                    outcome?;
                }
            }
        }

        let mut unproven = Unproven::default();
        let mut authorizations = order.authorizations();
        let mut has_waited = false;
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            // The authority has worked on all of them during the wait for the first.
            if has_waited && authorization.status == AuthorizationStatus::Pending {
                polling.tolerate(authorization.refresh().await)?;
            }
            while authorization.status == AuthorizationStatus::Pending {
                polling.wait().await?;
                has_waited = true;
                polling.tolerate(authorization.refresh().await)?;
            }
            if authorization.status != AuthorizationStatus::Valid {
                let host = authorization.identifier().to_string();
                let problem = authorization.challenges.iter().find_map(|challenge| challenge.error.as_ref());
                let problem = problem.map_or_else(|| format!("it is {:?}", authorization.status), ToString::to_string);
                unproven.0.insert(host.clone(), format!("{host} must lead to `listen_addr` on port 80: {problem}"));
            }
        }
        if !unproven.0.is_empty() {
            bail!(unproven);
        }
        Ok(())
    }
}

async fn place(
    account: &Account,
    client: &Client,
    hosts: &[String],
    replaces: Option<&CertificateIdentifier<'static>>,
) -> Result<Order, Error> {
    let identifier =
        |host: &String| host.parse::<IpAddr>().map_or_else(|_| Identifier::Dns(host.clone()), Identifier::Ip);
    let identifiers: Vec<_> = hosts.iter().map(identifier).collect();
    if let Some(old) = replaces {
        let placed = account.new_order(&NewOrder::new(&identifiers).replaces(old.clone())).await;
        // The authority refuses the field if an earlier order has named that certificate, or another account owns it.
        if placed.is_ok() || client.retry_after().is_some() {
            return placed;
        }
    }
    account.new_order(&NewOrder::new(&identifiers)).await
}

//! What replicas share about ACME: a Lease for the one order in progress, and Secrets for the account, that order's
//! challenges, and each tenant's certificate.

use super::leaf::Leaf;
use super::plan::Failure;
use super::state::Challenge;
use crate::cluster::{Claim, Cluster, Lease, Secret, SecretData, Turn};
use crate::config::Certificate;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

const CERTIFICATE_ROLE: &str = "certificate";

// The keys in the Secrets.
const ACCOUNT: &str = "account.json";
const CHALLENGES: &str = "challenges.json";
const CERTIFICATE: &str = "certificate.pem";
const FAILURE: &str = "failure.json";

/// Any client can ask for a challenge, so the requests of this long share one read of the Secret.
const CHALLENGE_READ_GAP: Duration = Duration::from_millis(250);

/// How often, and for how long, storing a new certificate is retried.
const PUBLISH_PAUSE: Duration = Duration::from_secs(5);
const PUBLISH_TIMEOUT: Duration = Duration::from_hours(1);

/// How long other orders wait for that.
const PUBLISH_WAIT: Duration = Duration::from_mins(1);

pub struct Sharing {
    pub cluster: Arc<Cluster>,
    /// The CA's directory. Each CA has its own Secrets, as it has its own folder.
    directory: String,
    order: Lease,
    account: Secret,
    challenges: Secret,
    last_read: Arc<tokio::sync::Mutex<ChallengesRead>>,
}

struct ChallengesRead {
    began: Instant,
    challenges: HashMap<String, Challenge>,
}

/// What the last order for a tenant has left, on whichever replica.
pub struct Outcome {
    /// The key and the chain.
    pub pem: Option<String>,
    pub failure: Option<Failure>,
}

impl Sharing {
    pub fn new(cluster: Arc<Cluster>, directory: &str) -> Self {
        Self {
            directory: directory.to_owned(),
            order: cluster.lease("acme-order", directory, None),
            account: cluster.secret("acme-account", directory, None),
            challenges: cluster.secret("acme-challenges", directory, None),
            last_read: Arc::new(ChallengesRead { began: Instant::now(), challenges: HashMap::new() }.into()),
            cluster,
        }
    }

    /// Waits until no other replica is ordering. Returns `None` if the server is stopping.
    pub async fn take_turn(&self) -> Option<Turn> {
        match self.order.claim(None, &self.cluster.leaving).await {
            Claim::Won(turn) => Some(turn),
            Claim::Skipped | Claim::Cancelled => None,
        }
    }

    pub async fn account(&self) -> Result<Option<String>> {
        Ok(self.account.read().await.context("cannot read the shared account")?.remove(ACCOUNT))
    }

    pub async fn publish_account(&self, credentials: &str) -> Result<()> {
        let publish = self.account.update(|data| set(data, ACCOUNT, Some(credentials)));
        publish.await.context("cannot share the account")
    }

    pub async fn publish_challenges(&self, challenges: &HashMap<String, Challenge>) -> Result<()> {
        let json = serde_json::to_string(challenges)?;
        self.challenges.update(|data| set(data, CHALLENGES, Some(&json))).await.context("cannot share the challenges")
    }

    /// Looks for a challenge in a read that begins after this call. A watch could lag behind the CA's request.
    pub async fn challenge(&self, token: &str) -> Option<Challenge> {
        let asked = Instant::now();
        let mut last = self.last_read.clone().lock_owned().await;
        if last.began <= asked {
            let secret = self.challenges.clone();
            // The read has its own task, since other requests depend on it if this one's client disconnects.
            let read = tokio::spawn(async move {
                sleep_until(last.began + CHALLENGE_READ_GAP).await;
                last.began = Instant::now();
                if let Ok(data) = secret.read().await {
                    last.challenges = parse(&data, CHALLENGES).unwrap_or_default();
                }
                last
            });
            last = read.await.ok()?;
        }
        last.challenges.get(token).cloned()
    }

    /// The key is the tenant's name, since a state name depends on what one replica has seen before. A certificate is
    /// only ever used for the hosts that it names.
    pub fn secret_of(&self, tenant: &str) -> Secret {
        self.cluster.secret(CERTIFICATE_ROLE, &format!("{} {tenant}", self.directory), Some(tenant))
    }

    pub async fn outcome(&self, tenant: &str) -> Result<Outcome> {
        let mut data = self.secret_of(tenant).read().await.context("cannot read the shared certificate")?;
        Ok(Outcome { failure: parse(&data, FAILURE), pem: data.remove(CERTIFICATE) })
    }

    /// Stores what an order has left. A new certificate is retried, in the end in the background.
    pub async fn publish(&self, tenant: &str, outcome: Outcome) {
        let secret = self.secret_of(tenant);
        let Err(error) = store(&secret, &outcome).await else { return };
        if outcome.pem.is_some() {
            let event = "certificate_not_saved";
            tracing::error!(
                tenant,
                event,
                "cannot share the certificate: {error:#}; it is in use, and that is retried"
            );
            let retries = tokio::spawn(timeout(PUBLISH_TIMEOUT, async move {
                while store(&secret, &outcome).await.is_err() {
                    sleep(PUBLISH_PAUSE).await;
                }
            }));
            let _ = timeout(PUBLISH_WAIT, retries).await;
        }
    }

    /// Calls `adopt` with each tenant's name, key and chain, now and whenever they change. It never returns.
    pub async fn follow(&self, listed: CancellationToken, adopt: impl Fn(&str, &str)) {
        let changed = |name: &str, tenant: &str, data: SecretData| {
            if let Some(pem) = data.get(CERTIFICATE).filter(|_| name == self.secret_of(tenant).name()) {
                adopt(tenant, pem);
            }
        };
        self.cluster.follow_secrets(CERTIFICATE_ROLE, listed, changed).await;
    }
}

async fn store(secret: &Secret, Outcome { pem, failure }: &Outcome) -> Result<()> {
    let failure = failure.as_ref().map(serde_json::to_string).transpose()?;
    let start = |pem: &String| Some(Leaf::of(&Certificate::from_pem(pem, pem).ok()?, &[])?.start);
    let edit = |data: &mut SecretData| {
        set(data, FAILURE, failure.as_deref());
        // A retry may come after another replica has stored a newer certificate.
        if let Some(pem) = pem.as_ref().filter(|pem| start(pem) >= data.get(CERTIFICATE).and_then(start)) {
            set(data, CERTIFICATE, Some(pem));
        }
    };
    secret.update(edit).await
}

fn set(data: &mut SecretData, key: &str, value: Option<&str>) {
    match value {
        Some(value) => data.insert(key.to_owned(), value.to_owned()),
        None => data.remove(key),
    };
}

fn parse<T: serde::de::DeserializeOwned>(data: &SecretData, key: &str) -> Option<T> {
    serde_json::from_str(data.get(key)?).ok()
}

//! What the replicas of one server share through Kubernetes. They never talk to one another: each reads and writes
//! Leases and Secrets, and the API server's compare-and-swap settles every race.
//!
//! [`lease`] decides whose turn it is, and [`secret`] stores values. Both follow changes with [`watch`], over [`api`].

mod api;
mod lease;
mod secret;
mod watch;

pub use lease::{Claim, Lease, Turn};
pub use secret::{Secret, SecretData};

use crate::config::Config;
use crate::network::Network;
use anyhow::Result;
use api::{Api, Identity};
use lease::Leases;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How long a shutdown waits to hand back its Leases. One that is not handed back expires.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Cluster {
    api: Arc<Api>,
    leases: Arc<Leases>,
    /// Cancelled when the server has drained. A task that holds a [`Turn`] must then drop it.
    pub leaving: CancellationToken,
}

impl Cluster {
    /// Returns `None` unless `replica_group` is set. It fails if the credentials cannot be read, but does not wait for
    /// the API server, since requests can be served without it.
    pub fn join(config: &Config, network: &Arc<Network>) -> Result<Option<Arc<Self>>> {
        let Some(group) = config.server.replica_group.as_ref().filter(|_| config.has_manifest) else { return Ok(None) };
        let api = Arc::new(Api::new(&config.server, group, network.clone())?);
        let leases = Leases::start(api.clone(), config.server.replica_lease_seconds);
        Ok(Some(Arc::new(Self { api, leases, leaving: CancellationToken::new() })))
    }

    /// The Lease that all replicas get for this `role` and `key`. It is deleted some time after the last one has
    /// dropped it.
    pub fn lease(&self, role: &'static str, key: &str, tenant: Option<&str>) -> Lease {
        self.leases.lease(Identity::new(&self.api, role, key, tenant))
    }

    /// The Secret that all replicas get for this `role` and `key`.
    pub fn secret(&self, role: &'static str, key: &str, tenant: Option<&str>) -> Secret {
        Secret::new(self.api.clone(), Identity::new(&self.api, role, key, tenant))
    }

    /// Calls `changed` with the name, the tenant and the data of each Secret that has this `role`, and again whenever
    /// one changes. `listed` is cancelled once all have been seen. It never returns.
    pub async fn follow_secrets(
        &self,
        role: &str,
        listed: CancellationToken,
        changed: impl FnMut(&str, &str, SecretData),
    ) {
        secret::follow(&self.api, role, listed, changed).await;
    }

    /// Waits until the Leases are handed back, so that another replica need not wait for them to expire.
    pub async fn leave(&self) {
        self.leaving.cancel();
        let _ = tokio::time::timeout(LEAVE_TIMEOUT, self.leases.all_released()).await;
    }
}

//! The background task that orders and renews certificates, one tenant and one step at a time.

use super::client::Client;
use super::leaf::Leaf;
use super::order::{FailedHosts, order_certificate};
use super::plan::{FIRST_BACK_OFF, Plan, Step};
use super::sharing::{Outcome, Sharing};
use super::state::{Acme, FailingHosts, certificate_file, hosts_of};
use crate::config::Certificate;
use crate::http::transport::tls::store::CertificateStore;
use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use hyper::StatusCode;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::time::{Instant, timeout};

/// The system clock can jump, so the task never sleeps for longer than this.
const MAX_SLEEP: Duration = Duration::from_mins(10);

struct Renewer {
    acme: Arc<Acme>,
    store: Arc<CertificateStore>,
    /// Caches the directory's `renewalInfo` URL, with when it was fetched, so that thousands of tenants share one
    /// fetch.
    renewal_info_url: Option<(Instant, Result<Option<String>, String>)>,
    /// The CA has answered 503, and has asked for no further request before this time.
    paused_until: SystemTime,
    /// New keys and chains that could not be written to disk yet, by state name.
    unsaved: BTreeMap<String, String>,
}

pub async fn renew_forever(acme: Arc<Acme>, store: Arc<CertificateStore>) {
    // A replica that stops drops its order, which hands the Lease back.
    let leaving = acme.sharing.as_ref().map(|sharing| sharing.cluster.leaving.clone()).unwrap_or_default();
    leaving.run_until_cancelled(follow_plans(acme, store)).await;
}

async fn follow_plans(acme: Arc<Acme>, store: Arc<CertificateStore>) {
    let mut renewer = Renewer {
        acme: acme.clone(),
        store,
        renewal_info_url: None,
        paused_until: UNIX_EPOCH,
        unsaved: BTreeMap::new(),
    };
    let mut plans = BTreeMap::new();
    // The state names in the order of their next steps, so that finding the first does not visit every plan.
    let mut queue = BTreeSet::new();
    loop {
        let changed = acme.changed.lock().replace(BTreeMap::new());
        for (state_name, name) in changed.iter().flatten() {
            // A place that the site already has in the queue does no harm, since its plan is asked again there.
            let step = renewer.update_plan(&mut plans, name, state_name);
            queue.extend(step.map(|step| (step, state_name.clone())));
        }
        if changed.is_none() {
            tokio::task::block_in_place(|| {
                plans = renewer.update_plans(std::mem::take(&mut plans));
                let now = SystemTime::now();
                queue = plans.iter().map(|(state_name, plan)| (plan.next_step(now), state_name.clone())).collect();
            });
        }
        renewer.unsaved.retain(|state_name, pem| acme.save(&certificate_file(state_name), pem.as_bytes()).is_err());
        if let Some((_, state_name)) = queue.pop_first()
            && let Some(plan) = plans.get_mut(&state_name)
        {
            acme.follow_shared(&renewer.store);
            let now = SystemTime::now();
            match plan.next_step(now) {
                (due, _) if due.max(renewer.paused_until) > now => {}
                (_, Step::FetchRenewalInfo) => renewer.fetch_renewal_info(plan).await,
                (_, Step::Order) => match &acme.sharing {
                    Some(sharing) => renewer.renew_in_turn(sharing, &state_name, plan).await,
                    None => drop(renewer.renew(&state_name, plan).await),
                },
            }
            queue.insert((plan.next_step(SystemTime::now()), state_name));
        }
        let wait = queue.first().map_or(MAX_SLEEP, |((due, _), _)| {
            let due = renewer.paused_until.max(*due);
            due.duration_since(SystemTime::now()).unwrap_or_default().min(MAX_SLEEP)
        });
        let _ = timeout(wait, acme.sites_changed.notified()).await;
    }
}

impl Renewer {
    /// Does for one site what `update_plans` does, and returns its next step if it still uses ACME.
    fn update_plan(
        &self,
        plans: &mut BTreeMap<String, Plan>,
        name: &str,
        state_name: &str,
    ) -> Option<(SystemTime, Step)> {
        let Some(slot) = self.store.slot(name, state_name).filter(|slot| slot.site.uses_acme && slot.site.is_served)
        else {
            plans.remove(state_name);
            self.acme.failing.lock().remove(state_name);
            return None;
        };
        let now = SystemTime::now();
        let plan = plans.entry(state_name.to_owned()).or_insert_with(|| Plan::new(name.to_owned()));
        let hosts = hosts_of(&slot.site);
        if plan.hosts != hosts {
            plan.hosts = hosts;
            plan.forget_failures(now);
            if let Some(failing) = self.acme.failing.lock().get_mut(state_name) {
                failing.hosts.retain(|host| plan.hosts.contains(host));
            }
        }
        let certificate = slot.certificate.read().clone();
        plan.set_leaf(certificate.and_then(|own| Leaf::of(&own, &plan.hosts)), now);
        Some(plan.next_step(now))
    }

    /// Returns a plan for each site that uses ACME now, by state name. A site that had a plan keeps it.
    fn update_plans(&self, mut old: BTreeMap<String, Plan>) -> BTreeMap<String, Plan> {
        let should_retry = self.acme.should_retry_failures.swap(false, Relaxed);
        let now = SystemTime::now();
        // The slots are copied out, so that the lock is not held while their certificates are parsed.
        let slots: Vec<_> =
            self.store.slots.read().iter().filter(|slot| slot.site.uses_acme && slot.site.is_served).cloned().collect();
        let mut plans = BTreeMap::new();
        for slot in slots {
            let mut plan = old.remove(&slot.site.state_name).unwrap_or_else(|| Plan::new(slot.site.name.clone()));
            plan.hosts = hosts_of(&slot.site);
            let certificate = slot.certificate.read().clone();
            plan.set_leaf(certificate.and_then(|own| Leaf::of(&own, &plan.hosts)), now);
            if should_retry {
                plan.forget_failures(now);
            }
            plans.insert(slot.site.state_name.clone(), plan);
        }
        self.acme.failing.lock().retain(|state_name, FailingHosts { hosts, .. }| {
            hosts.retain(|host| plans.get(state_name).is_some_and(|plan| plan.hosts.contains(host)));
            !hosts.is_empty()
        });
        plans
    }

    fn client(&self) -> Result<Client> {
        Client::new(self.acme.network.clone())
    }

    async fn fetch_renewal_info(&mut self, plan: &mut Plan) {
        let (window, retry_after) = self.suggested_window(plan).await.unwrap_or_else(|error| {
            tracing::debug!(tenant = plan.tenant, "cannot fetch the certificate's renewal information: {error:#}");
            (None, None)
        });
        plan.record_renewal_info(window, retry_after, SystemTime::now());
    }

    /// Fetches the CA's suggested renewal window (RFC 9773). Also returns when to ask again, if the CA says so.
    async fn suggested_window(&mut self, plan: &Plan) -> Result<(Option<Range<SystemTime>>, Option<Duration>)> {
        let identifier = plan.leaf.as_ref().and_then(|leaf| leaf.identifier.as_ref());
        let Some((url, identifier)) = self.renewal_info_url().await?.zip(identifier) else { return Ok((None, None)) };
        let client = self.client()?;
        let Ok(information) = client.get_json(&format!("{}/{identifier}", url.trim_end_matches('/'))).await else {
            // After a transient error, ask again sooner than after a 4xx.
            let is_refused = client.last_response().is_some_and(|response| response.status.is_client_error());
            return Ok((None, client.retry_after().or((!is_refused).then_some(MAX_SLEEP))));
        };
        let time = |key| DateTime::parse_from_rfc3339(information["suggestedWindow"][key].as_str()?).ok();
        let window = time("start").zip(time("end")).filter(|(start, end)| start < end);
        let (start, end) = window.context("it has no valid window")?;
        Ok((Some(start.into()..end.into()), client.retry_after()))
    }

    async fn renewal_info_url(&mut self) -> Result<Option<String>> {
        let (read_at, url) = match self.renewal_info_url.take_if(|(at, _)| at.elapsed() < FIRST_BACK_OFF) {
            Some(known) => known,
            None => {
                let directory = self.client()?.get_json(&self.acme.directory).await;
                let url = directory.map(|directory| directory["renewalInfo"].as_str().map(str::to_owned));
                (Instant::now(), url.map_err(|error| format!("{error:#}")))
            }
        };
        self.renewal_info_url = Some((read_at, url.clone()));
        url.map_err(anyhow::Error::msg)
    }

    /// Waits for the other replicas' orders, and orders only if theirs have left this one due.
    ///
    /// The order goes on if the Lease is lost. At worst the CA issues a second certificate, which is better than none.
    async fn renew_in_turn(&mut self, sharing: &Sharing, state_name: &str, plan: &mut Plan) {
        let Some(_turn) = sharing.take_turn().await else { return };
        let Outcome { pem, failure } = match sharing.outcome(&plan.tenant).await {
            Ok(outcome) => outcome,
            Err(error) => {
                let retry_in = plan.record_failure(None, SystemTime::now());
                return tracing::error!(tenant = plan.tenant, event = "certificate_failed", ?retry_in, "{error:#}");
            }
        };
        if let Some(pem) = pem {
            self.acme.adopt(&self.store, &plan.tenant, &pem);
        }
        if let Some(failure) = failure {
            plan.adopt_failure(&failure);
        }
        // If a reload has changed the site during the wait, its plan is about to be updated.
        let slot = self.store.slot(&plan.tenant, state_name);
        let slot = slot.filter(|slot| slot.site.uses_acme && slot.site.is_served && hosts_of(&slot.site) == plan.hosts);
        let Some(certificate) = slot.map(|slot| slot.certificate.read().clone()) else { return };
        let now = SystemTime::now();
        plan.set_leaf(certificate.and_then(|own| Leaf::of(&own, &plan.hosts)), now);
        if matches!(plan.next_step(now), (due, Step::Order) if due <= now) {
            let pem = self.renew(state_name, plan).await;
            sharing.publish(&plan.tenant, Outcome { pem, failure: plan.failure(SystemTime::now()) }).await;
        }
    }

    /// Returns the new key and chain, if it has obtained them.
    async fn renew(&mut self, state_name: &str, plan: &mut Plan) -> Option<String> {
        let mut failed_hosts = FailedHosts::default();
        let mut last_response = None;
        let attempt = async {
            let client = self.client()?;
            let outcome = self.order_for_valid_hosts(&client, state_name, plan, &mut failed_hosts).await;
            last_response = client.last_response();
            outcome
        };
        let (pem, error) = attempt.await.map_or_else(|error| (None, Some(error)), |pem| (pem, None));

        let failing = match error {
            Some(_) => plan.hosts.clone(),
            None => failed_hosts.0.keys().cloned().collect(),
        };
        let failing_by_tenant = &self.acme.failing;
        if failing.is_empty() {
            failing_by_tenant.lock().remove(state_name);
            plan.forget_failures(SystemTime::now());
            return pem;
        }
        failing_by_tenant
            .lock()
            .insert(state_name.to_owned(), FailingHosts { tenant: plan.tenant.clone(), hosts: failing });

        let now = SystemTime::now();
        // CAs also send `Retry-After` about an order that is going well, which is no request to back off.
        let back_off = last_response.filter(|response| error.is_some() && response.retry_after > Some(Duration::ZERO));
        let back_off =
            back_off.filter(|response| !response.status.is_success() || response.retry_after > Some(FIRST_BACK_OFF));
        let retry_in = plan.record_failure(back_off.and_then(|response| response.retry_after), now);
        if back_off.is_some_and(|response| response.status == StatusCode::SERVICE_UNAVAILABLE) {
            self.paused_until = now + retry_in;
        }
        let tenant = &plan.tenant;
        let event = "certificate_failed";
        for (host, reason) in failed_hosts.0 {
            tracing::error!(tenant, event, host, ?retry_in, "cannot obtain a certificate for {host}: {reason}");
        }
        if let Some(error) = error {
            tracing::error!(tenant, event, ?retry_in, "cannot obtain a certificate: {error:#}");
        }
        pem
    }

    /// Orders a certificate, and orders again without the hosts that fail validation, so that they do not block the
    /// others. Those hosts are added to `failed_hosts`.
    async fn order_for_valid_hosts(
        &mut self,
        client: &Client,
        state_name: &str,
        plan: &mut Plan,
        failed_hosts: &mut FailedHosts,
    ) -> Result<Option<String>> {
        let mut hosts = plan.hosts.clone();
        loop {
            let replaces = plan.replaced().and_then(|leaf| leaf.identifier.as_ref());
            let error = match order_certificate(&self.acme, client, &plan.tenant, &hosts, replaces).await {
                Ok(pem) => return self.install(state_name, plan, &hosts, pem.clone()).map(|()| Some(pem)),
                Err(error) => error,
            };
            let FailedHosts(failed) = error.downcast()?;
            let count_before = hosts.len();
            hosts.retain(|host| !failed.contains_key(host));
            ensure!(hosts.len() < count_before, "{}", FailedHosts(failed));
            failed_hosts.0.extend(failed);
            if !plan.is_worth_ordering(&hosts, SystemTime::now()) {
                return Ok(None);
            }
        }
    }

    fn install(&mut self, state_name: &str, plan: &mut Plan, hosts: &[String], pem: String) -> Result<()> {
        let now = SystemTime::now();
        let certificate = Certificate::from_pem(&pem, &pem)?;
        let is_usable =
            |leaf: &Leaf| hosts.iter().all(|host| leaf.hosts.contains(host)) && leaf.default_renewal() > now;
        let leaf = Leaf::of(&certificate, &plan.hosts).filter(is_usable);
        plan.record_issued(
            leaf.context("the new one lacks a host or is due already: check this machine's clock")?,
            now,
        );

        let tenant = &plan.tenant;
        self.unsaved.remove(state_name);
        if let Err(error) = self.acme.save(&certificate_file(state_name), pem.as_bytes()) {
            tracing::error!(tenant, event = "certificate_not_saved", "{error:#}; it is in use, and saving is retried");
            self.unsaved.insert(state_name.to_owned(), pem);
        }
        // A reload may have changed the site during the order.
        if let Some(slot) = self.store.slot(tenant, state_name).filter(|slot| slot.site.uses_acme) {
            *slot.certificate.write() = Some(certificate);
            tracing::info!(tenant, event = "certificate_obtained", "obtained a certificate for {}", hosts.join(", "));
        }
        Ok(())
    }
}

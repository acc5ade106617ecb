//! Works through the tenants' plans, one step at a time.

use super::client::Client;
use super::leaf::Leaf;
use super::order::Unproven;
use super::plan::{FIRST_BACK_OFF, Plan, Step};
use super::{certificate_file, hosts_of};
use crate::config::{Certificate, Tls};
use crate::server::Server;
use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use hyper::StatusCode;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::time::{Instant, timeout};

/// The clock can jump, so it is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_mins(10);

struct Renewer {
    server: Arc<Server>,
    /// The directory's `renewalInfo` and when it was read, so that thousands of inquiries do not each read it.
    renewal_info_url: Option<(Instant, Result<Option<String>, String>)>,
    /// An authority that is down has asked for no request before this.
    paused_until: SystemTime,
    /// The new keys and chains that could not be written yet, by the name of each tenant's state.
    unsaved: BTreeMap<String, String>,
}

impl Server {
    pub async fn keep_certificates(self: Arc<Self>) {
        let mut renewer = Renewer {
            server: self.clone(),
            renewal_info_url: None,
            paused_until: UNIX_EPOCH,
            unsaved: BTreeMap::new(),
        };
        let mut plans = BTreeMap::new();
        // The plans in the order of their next steps, so that finding the first does not take a look at them all.
        let mut queue = BTreeSet::new();
        let mut has_news = true;
        loop {
            if has_news {
                tokio::task::block_in_place(|| {
                    plans = self.plans(std::mem::take(&mut plans));
                    let now = SystemTime::now();
                    queue = plans.iter().map(|(state_name, plan)| (plan.next_step(now), state_name.clone())).collect();
                });
            }
            renewer
                .unsaved
                .retain(|state_name, pem| self.acme.store(&certificate_file(state_name), pem.as_bytes()).is_err());
            if let Some((_, state_name)) = queue.pop_first()
                && let Some(plan) = plans.get_mut(&state_name)
            {
                let now = SystemTime::now();
                match plan.next_step(now) {
                    (due, _) if due.max(renewer.paused_until) > now => {}
                    (_, Step::Inquire) => renewer.inquire(plan).await,
                    (_, Step::Order) => renewer.renew(&state_name, plan).await,
                }
                queue.insert((plan.next_step(SystemTime::now()), state_name));
            }
            let wait = queue.first().map_or(LONGEST_SLEEP, |((due, _), _)| {
                let due = renewer.paused_until.max(*due);
                due.duration_since(SystemTime::now()).unwrap_or_default().min(LONGEST_SLEEP)
            });
            has_news = timeout(wait, self.acme.changed.notified()).await.is_ok();
        }
    }

    /// Brings the plans in line with the sites. They go by the name of each tenant's state.
    fn plans(&self, mut old: BTreeMap<String, Plan>) -> BTreeMap<String, Plan> {
        let is_reload = self.acme.is_reloaded.swap(false, Relaxed);
        let now = SystemTime::now();
        let mut plans = BTreeMap::new();
        for site in self.sites().all().filter(|site| site.config().tls == Tls::Acme && site.config().is_served()) {
            let tenant = site.config();
            let mut plan = old.remove(tenant.state_name()).unwrap_or_else(|| Plan::new(tenant.name.clone()));
            plan.hosts = hosts_of(tenant);
            let certificate = site.certificate.read().clone();
            plan.set_leaf(certificate.and_then(|own| Leaf::of(&own, &plan.hosts)), now);
            if is_reload {
                plan.forget_failures(now);
            }
            plans.insert(tenant.state_name().to_owned(), plan);
        }
        let mut failing = self.acme.failing.lock();
        failing.retain(|state_name, (_, hosts)| {
            hosts.retain(|host| plans.get(state_name).is_some_and(|plan| plan.hosts.contains(host)));
            !hosts.is_empty()
        });
        plans
    }
}

impl Renewer {
    fn client(&self) -> Result<Client> {
        Client::new(self.server.acme.network.clone())
    }

    async fn inquire(&mut self, plan: &mut Plan) {
        let (window, retry_after) = self.suggested_window(plan).await.unwrap_or_else(|fault| {
            tracing::debug!(tenant = plan.tenant, "cannot fetch the certificate's renewal information: {fault:#}");
            (None, None)
        });
        plan.note_inquiry(window, retry_after, SystemTime::now());
    }

    /// Follows RFC 9773. Also returns when to ask again, if the authority says.
    async fn suggested_window(&mut self, plan: &Plan) -> Result<(Option<Range<SystemTime>>, Option<Duration>)> {
        let identifier = plan.leaf.as_ref().and_then(|leaf| leaf.identifier.as_ref());
        let Some((url, identifier)) = self.renewal_info_url().await?.zip(identifier) else { return Ok((None, None)) };
        let client = self.client()?;
        let Ok(information) = client.get_json(&format!("{}/{identifier}", url.trim_end_matches('/'))).await else {
            // After a passing fault it is asked again sooner than after a refusal.
            let is_refused = client.last_answer().is_some_and(|answer| answer.status.is_client_error());
            return Ok((None, client.retry_after().or((!is_refused).then_some(LONGEST_SLEEP))));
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
                let directory = self.client()?.get_json(&self.server.acme.directory).await;
                let url = directory.map(|directory| directory["renewalInfo"].as_str().map(str::to_owned));
                (Instant::now(), url.map_err(|fault| format!("{fault:#}")))
            }
        };
        self.renewal_info_url = Some((read_at, url.clone()));
        url.map_err(anyhow::Error::msg)
    }

    async fn renew(&mut self, state_name: &str, plan: &mut Plan) {
        let mut unproven = Unproven::default();
        let mut last_answer = None;
        let attempt = async {
            let client = self.client()?;
            let outcome = self.order_what_can_be_proved(&client, state_name, plan, &mut unproven).await;
            last_answer = client.last_answer();
            outcome
        };
        let fault = attempt.await.err();

        let failing = match fault {
            Some(_) => plan.hosts.clone(),
            None => unproven.0.keys().cloned().collect(),
        };
        let failing_by_tenant = &self.server.acme.failing;
        if failing.is_empty() {
            failing_by_tenant.lock().remove(state_name);
            plan.forget_failures(SystemTime::now());
            return;
        }
        failing_by_tenant.lock().insert(state_name.to_owned(), (plan.tenant.clone(), failing));

        let now = SystemTime::now();
        // Authorities also put the header on answers about an order that is going well.
        let refusal = last_answer.filter(|answer| fault.is_some() && answer.retry_after > Some(Duration::ZERO));
        let refusal = refusal.filter(|answer| !answer.status.is_success() || answer.retry_after > Some(FIRST_BACK_OFF));
        let retry_in = plan.note_failure(refusal.and_then(|answer| answer.retry_after), now);
        if refusal.is_some_and(|answer| answer.status == StatusCode::SERVICE_UNAVAILABLE) {
            self.paused_until = now + retry_in;
        }
        let tenant = &plan.tenant;
        let event = "certificate_failed";
        for (host, reason) in unproven.0 {
            tracing::error!(tenant, event, host, ?retry_in, "cannot obtain a certificate for {host}: {reason}");
        }
        if let Some(fault) = fault {
            tracing::error!(tenant, event, ?retry_in, "cannot obtain a certificate: {fault:#}");
        }
    }

    /// Orders again without the hosts that fail, so that they cost the others nothing. They are added to `unproven`.
    async fn order_what_can_be_proved(
        &mut self,
        client: &Client,
        state_name: &str,
        plan: &mut Plan,
        unproven: &mut Unproven,
    ) -> Result<()> {
        let mut hosts = plan.hosts.clone();
        loop {
            let replaces = plan.replaced().and_then(|leaf| leaf.identifier.as_ref());
            let fault = match self.server.acme.order(client, &plan.tenant, &hosts, replaces).await {
                Ok(pem) => return self.install(state_name, plan, &hosts, pem),
                Err(fault) => fault,
            };
            let Unproven(failed) = fault.downcast()?;
            let count_before = hosts.len();
            hosts.retain(|host| !failed.contains_key(host));
            ensure!(hosts.len() < count_before, "{}", Unproven(failed));
            unproven.0.extend(failed);
            if !plan.is_worth_ordering(&hosts, SystemTime::now()) {
                return Ok(());
            }
        }
    }

    fn install(&mut self, state_name: &str, plan: &mut Plan, hosts: &[String], pem: String) -> Result<()> {
        let now = SystemTime::now();
        let certificate = Certificate::from_pem(&pem, &pem)?;
        let is_of_use = |leaf: &Leaf| hosts.iter().all(|host| leaf.hosts.contains(host)) && leaf.usual_renewal() > now;
        let leaf = Leaf::of(&certificate, &plan.hosts).filter(is_of_use);
        plan.note_obtained(
            leaf.context("the new one lacks a host or is due already: check this machine's clock")?,
            now,
        );

        let tenant = &plan.tenant;
        self.unsaved.remove(state_name);
        if let Err(fault) = self.server.acme.store(&certificate_file(state_name), pem.as_bytes()) {
            tracing::error!(tenant, event = "certificate_not_saved", "{fault:#}; it is in use, and saving is retried");
            self.unsaved.insert(state_name.to_owned(), pem);
        }
        let sites = self.server.sites();
        let site = sites.named(tenant).filter(|site| site.config().state_name() == state_name);
        if let Some(site) = site.filter(|site| site.config().tls == Tls::Acme) {
            *site.certificate.write() = Some(certificate);
            tracing::info!(tenant, event = "certificate_obtained", "obtained a certificate for {}", hosts.join(", "));
        }
        Ok(())
    }
}

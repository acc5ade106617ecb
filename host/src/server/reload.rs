//! Changes the tenants of a running server.

use super::Changes;
use crate::admin::control::Order;
use crate::config::{self, Config, Manifest, Problems, Weight};
use crate::http;
use crate::telemetry::OPERATOR_ONLY;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::sync::Arc;

pub struct Reloader {
    server: Arc<crate::server::Server>,
    /// As it was when it was last applied.
    manifest: Option<Manifest>,
    /// What the process started with. Under a manifest, its tenants have been taken out.
    started: Config,
    /// The fingerprints of the manifest at the last look, and at the last reload that was tried.
    seen: Option<u32>,
    tried: Option<u32>,
}

/// What a reload is to apply.
struct Reading {
    manifest: Manifest,
    config: Config,
    /// The tenants that go on with their old settings.
    kept: Vec<String>,
}

fn log(problems: &Problems) {
    for (weight, problem) in problems.lines() {
        match weight {
            Weight::Notice | Weight::Harmless => tracing::warn!(event = "config_warning", "{problem}"),
            Weight::CostsTenant | Weight::StopsStart => tracing::error!(event = "manifest_problem", "{problem}"),
        }
    }
}

impl Reloader {
    pub fn start(server: Arc<crate::server::Server>, mut started: Config, manifest: Option<Manifest>) -> Self {
        log(&started.problems);
        let tenants = if manifest.is_some() { std::mem::take(&mut started.tenants) } else { started.tenants.clone() };
        server.set_tenants(tenants, true);
        let seen = manifest.as_ref().map(Manifest::fingerprint);
        Self { server, manifest, started, seen, tried: seen }
    }

    pub fn is_watching(&self) -> bool {
        self.started.server.watch_manifest && self.manifest.is_some()
    }

    /// A change counts once it has stayed from one look to the next, since a file may be only half written.
    pub fn look_for_change(&mut self) {
        let now = self.manifest.as_ref().and_then(|old| Manifest::read(old.path()).ok()).map(|new| new.fingerprint());
        if std::mem::replace(&mut self.seen, now) == now && std::mem::replace(&mut self.tried, now) != now {
            let _ = self.reload();
        }
    }

    /// Logs how it went, and gives the same for whoever asked.
    pub fn obey(&mut self, order: &Order) -> Result<String> {
        match order {
            Order::Reload => self.reload(),
            Order::Restart(name) => self.restart(name).inspect_err(|fault| {
                tracing::error!(target: OPERATOR_ONLY, tenant = name, event = "restart_failed", "{fault:#}");
            }),
        }
    }

    fn reload(&mut self) -> Result<String> {
        let Some(old) = &self.manifest else {
            self.started.tenants.iter().for_each(|tenant| self.server.restart(tenant.clone()));
            tracing::info!(event = "restarted", "there is no manifest to read again, so PHP was restarted");
            return Ok(String::new());
        };
        let read = self.read_again(old).context("the old manifest stays in force");
        let Reading { manifest: new, config, kept } = read.inspect_err(|fault| {
            tracing::error!(event = "reload_failed", "{fault:#}");
        })?;
        self.manifest = Some(new);
        log(&config.problems);
        config.certificate.into_iter().for_each(|certificate| self.server.set_certificate(certificate));
        let Changes { added, changed, removed } = self.server.set_tenants(config.tenants, config.is_complete);
        let mut report = format!("reloaded: {added} added, {changed} changed, {removed} removed");
        tracing::info!(event = "reloaded", added, changed, removed, "{report}");
        for tenant in kept {
            tracing::warn!(tenant, event = "settings_kept", "its new settings have a fault, so the old ones go on");
            report += &format!("; `{tenant}` keeps its old settings");
        }
        let started = &self.started;
        if (&config.server, &config.traces, &config.profiler) != (&started.server, &started.traces, &started.profiler)
            || (config.memory, config.image_budget, &config.roots)
                != (started.memory, started.image_budget, &started.roots)
        {
            let notice = "[server] has changed, and is not applied: restart needed";
            tracing::warn!(event = "restart_needed", "{notice}");
            report = format!("{report}\n{notice}");
        }
        ensure!(!config.problems.has_faults(), "{report}; not all could be applied: {}", config.problems);
        Ok(report)
    }

    /// A serving tenant whose new settings cannot be served is given its old ones.
    fn read_again(&self, old: &Manifest) -> Result<Reading> {
        let mut manifest = Manifest::read(old.path())?;
        let mut config = self.config(&manifest)?;
        let mut faulty = HashSet::new();
        for tenant in config.tenants.iter().filter(|tenant| !tenant.is_halted) {
            if !self.server.would_replace(tenant) {
                continue;
            }
            if !tenant.is_sound {
                faulty.insert(&*tenant.name);
            } else if let Err(fault) = http::check_site(tenant) {
                config.problems.report(
                    Weight::CostsTenant,
                    &tenant.declared.0,
                    format!("`{}`: {fault:#}", tenant.name),
                );
                faulty.insert(&*tenant.name);
            }
        }
        let mut kept = Vec::new();
        if !faulty.is_empty() || !config.is_complete {
            kept = manifest.keep_tenants_of(old, &faulty);
        }
        if !kept.is_empty() {
            config = Config { problems: config.problems, ..self.config(&manifest)? };
            let served = config.tenants.iter().filter(|tenant| tenant.is_served()).map(|tenant| &tenant.name);
            let served: HashSet<_> = served.collect();
            kept.retain(|name| served.contains(name));
        }
        config::assign_state(&mut config)?;
        Ok(Reading { manifest, config, kept })
    }

    fn config(&self, manifest: &Manifest) -> Result<Config> {
        let config = manifest.config(Some(&self.started.reach))?;
        ensure!(config.state == self.started.state, "`state_dir` has changed: restart needed");
        // Tenants are kept from the folders that the manifest names, so those must be the ones in use.
        ensure!(
            config.outputs() == self.started.outputs(),
            "the folder for profiles or for core dumps has changed: restart needed"
        );
        Ok(config)
    }

    /// Edits to the manifest since the last reload are left for the next.
    fn restart(&self, name: &str) -> Result<String> {
        let mut config = self.config(self.manifest.as_ref().context("there is no manifest")?)?;
        config::assign_state(&mut config)?;
        let tenant = config.tenants.into_iter().find(|tenant| tenant.name == name);
        let tenant = tenant.with_context(|| format!("the server has no tenant `{name}`"))?;
        ensure!(!tenant.is_halted, "`{name}` has `enabled = false`");
        ensure!(tenant.is_sound, "`{name}` is left as it was: {}", config.problems);
        http::check_site(&tenant).with_context(|| format!("`{name}` is left as it was"))?;
        self.server.restart(tenant);
        tracing::info!(tenant = name, event = "restarted", "restarted the tenant");
        Ok(format!("restarted {name}"))
    }
}

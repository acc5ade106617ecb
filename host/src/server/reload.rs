//! Reads the manifest again, applies it to the site registry, and reports the outcome to the log and to the operator.

use super::registry::SiteRegistry;
use super::reload_plan::{self, Change, Debouncer, Hold};
use crate::config::{self, Config, Manifest, Problems, Severity};
use crate::http;
use crate::telemetry::OPERATOR_ONLY;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::sync::Arc;

/// A change that the operator has asked for.
pub enum Command {
    Reload,
    /// Restart the tenant of this name.
    Restart(String),
}

pub struct Reloader {
    sites: Arc<SiteRegistry>,
    /// The manifest as it was last applied.
    manifest: Option<Manifest>,
    /// The configuration that the process started with. It keeps its tenants only if there is no manifest to read.
    initial: Config,
    debouncer: Debouncer,
}

/// A manifest that has been read and checked, but not applied yet.
struct Update {
    manifest: Manifest,
    config: Config,
    /// The names of the tenants that are held at their old settings.
    held: Vec<String>,
}

impl Reloader {
    /// Starts the sites of the initial configuration.
    pub fn start(sites: Arc<SiteRegistry>, mut initial: Config, manifest: Option<Manifest>) -> Self {
        log_problems(&initial.problems);
        let tenants = if manifest.is_some() { std::mem::take(&mut initial.tenants) } else { initial.tenants.clone() };
        sites.apply(sites.plan(tenants, true));
        let debouncer = Debouncer::new(manifest.as_ref().map(Manifest::fingerprint));
        Self { sites, manifest, initial, debouncer }
    }

    pub fn is_watching(&self) -> bool {
        self.initial.server.watch_manifest && self.manifest.is_some()
    }

    /// Reloads if the manifest's files have changed.
    pub fn poll_manifest(&mut self) {
        let on_disk = self.manifest.as_ref().and_then(|old| Manifest::read(old.path()).ok());
        if self.debouncer.should_reload(on_disk.map(|new| new.fingerprint())) {
            let _ = self.reload();
        }
    }

    /// Logs the outcome, and also returns it as text for the operator.
    pub fn execute(&mut self, command: &Command) -> Result<String> {
        match command {
            Command::Reload => self.reload(),
            Command::Restart(name) => self.restart(name).inspect_err(|error| {
                tracing::error!(target: OPERATOR_ONLY, tenant = name, event = "restart_failed", "{error:#}");
            }),
        }
    }

    fn reload(&mut self) -> Result<String> {
        let Some(old) = &self.manifest else {
            for tenant in &self.initial.tenants {
                self.sites.restart(tenant.clone());
            }
            tracing::info!(event = "restarted", "there is no manifest to read again, so PHP was restarted");
            return Ok(String::new());
        };
        let Update { manifest, config, held } = self
            .read_update(old)
            .context("the old manifest stays in force")
            .inspect_err(|error| tracing::error!(event = "reload_failed", "{error:#}"))?;
        self.manifest = Some(manifest);
        log_problems(&config.problems);
        let needs_restart = reload_plan::needs_restart(&self.initial, &config);
        if let Some(certificate) = config.certificate {
            self.sites.certificates.set_default(certificate);
        }
        let plan = self.sites.plan(config.tenants, config.is_complete);
        let added = plan.count(&[Change::Add]);
        let changed = plan.count(&[Change::Replace, Change::Reassign]);
        let removed = plan.removed.len();
        self.sites.apply(plan);

        let mut report = format!("reloaded: {added} added, {changed} changed, {removed} removed");
        tracing::info!(event = "reloaded", added, changed, removed, "{report}");
        for tenant in held {
            tracing::warn!(tenant, event = "settings_kept", "its new settings have a fault, so the old ones go on");
            report += &format!("; `{tenant}` keeps its old settings");
        }
        if needs_restart {
            let notice = "[server] has changed, and is not applied: restart needed";
            tracing::warn!(event = "restart_needed", "{notice}");
            report = format!("{report}\n{notice}");
        }
        ensure!(!config.problems.has_errors(), "{report}; not all could be applied: {}", config.problems);
        Ok(report)
    }

    /// Reads the manifest from disk, and puts back the old declaration of each tenant that is to be held.
    fn read_update(&self, old: &Manifest) -> Result<Update> {
        let mut manifest = Manifest::read(old.path())?;
        let mut config = self.resolve(&manifest)?;
        let mut to_hold = HashSet::new();
        for tenant in &config.tenants {
            let Some(running) = self.sites.find(&tenant.name) else { continue };
            let Some(reason) = reload_plan::hold(running.config(), tenant, http::check_site) else { continue };
            if let Hold::UnusableFiles(error) = reason {
                let message = format!("`{}`: {error:#}", tenant.name);
                config.problems.report(Severity::DisablesTenant, &tenant.declared.0, message);
            }
            to_hold.insert(&*tenant.name);
        }
        let mut held = Vec::new();
        if !to_hold.is_empty() || !config.is_complete {
            held = manifest.keep_tenants_of(old, &to_hold);
        }
        if !held.is_empty() {
            // The problems to report are those of the manifest as it was written.
            config = Config { problems: config.problems, ..self.resolve(&manifest)? };
            let served = config.tenants.iter().filter(|tenant| tenant.is_served());
            let served: HashSet<_> = served.map(|tenant| &tenant.name).collect();
            held.retain(|name| served.contains(name));
        }
        config::assign_state(&mut config)?;
        Ok(Update { manifest, config, held })
    }

    fn resolve(&self, manifest: &Manifest) -> Result<Config> {
        let config = manifest.config(Some(&self.initial.allowed_paths))?;
        reload_plan::ensure_same_folders(&self.initial, &config)?;
        Ok(config)
    }

    /// Uses the manifest as it was last applied, so edits made since then wait for the next reload.
    fn restart(&self, name: &str) -> Result<String> {
        let mut config = self.resolve(self.manifest.as_ref().context("there is no manifest")?)?;
        config::assign_state(&mut config)?;
        let tenant = config.tenants.into_iter().find(|tenant| tenant.name == name);
        let tenant = tenant.with_context(|| format!("the server has no tenant `{name}`"))?;
        ensure!(!tenant.is_halted, "`{name}` has `enabled = false`");
        ensure!(tenant.is_valid, "`{name}` is left as it was: {}", config.problems);
        http::check_site(&tenant).with_context(|| format!("`{name}` is left as it was"))?;
        self.sites.restart(tenant);
        tracing::info!(tenant = name, event = "restarted", "restarted the tenant");
        Ok(format!("restarted {name}"))
    }
}

fn log_problems(problems: &Problems) {
    for (severity, problem) in problems.lines() {
        match severity {
            Severity::Notice | Severity::Recoverable => tracing::warn!(event = "config_warning", "{problem}"),
            Severity::DisablesTenant | Severity::Fatal => tracing::error!(event = "manifest_problem", "{problem}"),
        }
    }
}

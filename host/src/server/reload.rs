//! Reads the manifest again, applies it to the site registry, and reports the outcome to the log and to the operator.

use super::reload_plan::{self, Change, Debouncer, Hold};
use super::state::Server;
use super::supervisor::SupervisorHandle;
use crate::capability::page_cache::announce_purge;
use crate::config::{self, Config, Manifest, Problems, Severity, SiteRecords};
use crate::http;
use crate::telemetry::OPERATOR_ONLY;
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use tokio::sync::oneshot;

/// A change that the operator has asked for.
pub enum Command {
    Reload,
    /// Restart the tenant of this name.
    Restart(String),
    /// The work of an API request, which sends its own reply.
    Call(Box<dyn FnOnce(&mut Reloader) + Send>),
}

impl SupervisorHandle {
    /// Runs `work` in its turn among the commands. It fails, with nothing done, if the server takes no more commands.
    pub async fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Reloader) -> T + Send + 'static) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.execute(Command::Call(Box::new(|reloader| drop(reply.send(work(reloader)))))).await?;
        Ok(outcome.await?)
    }
}

/// What a reload has done.
#[derive(Default, Serialize)]
pub struct Report {
    added: usize,
    changed: usize,
    removed: usize,
    /// The names of the tenants that are held at their old settings.
    held: Vec<String>,
    needs_restart: bool,
    /// Any errors concern what could not be applied.
    #[serde(skip)]
    pub problems: Problems,
}

const RESTART_NEEDED: &str = "[server] has changed, and is not applied: use `kraal serve --replace`";

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { added, changed, removed, held, .. } = self;
        write!(formatter, "reloaded: {added} added, {changed} changed, {removed} removed")?;
        held.iter().try_for_each(|tenant| write!(formatter, "; `{tenant}` keeps its old settings"))?;
        if self.needs_restart { write!(formatter, "\n{RESTART_NEEDED}") } else { Ok(()) }
    }
}

pub struct Reloader {
    pub(super) server: Arc<Server>,
    /// The manifest as it was last applied.
    pub(super) manifest: Option<Manifest>,
    /// The configuration that the process started with. It keeps its tenants only if there is no manifest to read.
    pub(super) initial: Config,
    pub(super) records: SiteRecords,
    debouncer: Debouncer,
    /// The tenants that the current command has restarted. A server that is starting meanwhile must do the same.
    pub(super) restarted: Vec<String>,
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
    pub fn start(server: Arc<Server>, mut initial: Config, manifest: Option<Manifest>) -> Self {
        log_problems(&initial.problems);
        let tenants = if manifest.is_some() { std::mem::take(&mut initial.tenants) } else { initial.tenants.clone() };
        server.sites.apply(server.sites.plan(tenants, true));
        let debouncer = Debouncer::new(manifest.as_ref().map(Manifest::fingerprint));
        let mut reloader = Self {
            server,
            manifest,
            records: SiteRecords::new(&initial.state, initial.records()),
            initial,
            debouncer,
            restarted: Vec::new(),
        };
        reloader.prepare_for_edits();
        reloader
    }

    fn prepare_for_edits(&mut self) {
        if self.initial.tenants_dir.is_some() {
            self.records.prefetch();
        }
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
    pub fn execute(&mut self, command: Command) -> Result<String> {
        match command {
            Command::Reload => {
                let report = self.reload()?;
                ensure!(!report.problems.has_errors(), "{report}; not all could be applied: {}", report.problems);
                Ok(report.to_string())
            }
            Command::Restart(name) => self.restart(&name).inspect_err(|error| {
                tracing::error!(target: OPERATOR_ONLY, tenant = name, event = "restart_failed", "{error:#}");
            }),
            Command::Call(work) => {
                work(self);
                Ok(String::new())
            }
        }
    }

    /// Fails if nothing is applied.
    pub fn reload(&mut self) -> Result<Report> {
        self.reload_from(|old| Manifest::read(old.path()))
    }

    /// `source` gets the manifest that is in force, and returns the one to apply.
    pub(super) fn reload_from(&mut self, source: fn(&Manifest) -> Result<Manifest, Problems>) -> Result<Report> {
        let Some(old) = &self.manifest else {
            for tenant in &self.initial.tenants {
                self.server.sites.restart(tenant.clone());
            }
            tracing::info!(event = "restarted", "there is no manifest to read again, so PHP was restarted");
            return Ok(Report::default());
        };
        let Update { manifest, config, held } = source(old)
            .map_err(anyhow::Error::from)
            .and_then(|new| self.check_update(old, new))
            .context("the old manifest stays in force")
            .inspect_err(|error| tracing::error!(event = "reload_failed", "{error:#}"))?;
        self.manifest = Some(manifest);
        log_problems(&config.problems);
        let needs_restart = reload_plan::needs_restart(&self.initial, &config);
        let sites = &self.server.sites;
        if let Some(certificate) = config.certificate {
            sites.certificates.set_default(certificate);
        }
        *self.server.api_token.write() = config.api_token;
        let plan = sites.plan(config.tenants, config.is_complete);
        let added = plan.count(&[Change::Add]);
        let changed = plan.count(&[Change::Replace, Change::Reassign]);
        let removed = plan.removed.len();
        sites.apply(plan);
        self.prepare_for_edits();

        let counts = Report { added, changed, removed, ..Report::default() };
        tracing::info!(event = "reloaded", added, changed, removed, "{counts}");
        for tenant in &held {
            tracing::warn!(tenant, event = "settings_kept", "its new settings have a fault, so the old ones go on");
        }
        if needs_restart {
            tracing::warn!(event = "restart_needed", "{RESTART_NEEDED}");
        }
        Ok(Report { held, needs_restart, problems: config.problems, ..counts })
    }

    /// Checks a manifest, and puts back the old declaration of each tenant that is to be held.
    fn check_update(&self, old: &Manifest, mut manifest: Manifest) -> Result<Update> {
        let mut config = self.resolve(&mut manifest)?;
        let mut to_hold = HashSet::new();
        for tenant in &config.tenants {
            let Some(running) = self.server.sites.find(&tenant.name) else { continue };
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
            config = Config { problems: config.problems, ..self.resolve(&mut manifest)? };
            let served = config.tenants.iter().filter(|tenant| tenant.is_served());
            let served: HashSet<_> = served.map(|tenant| &tenant.name).collect();
            held.retain(|name| served.contains(name));
        }
        config::assign_state(&mut config)?;
        Ok(Update { manifest, config, held })
    }

    fn resolve(&self, manifest: &mut Manifest) -> Result<Config> {
        let config = manifest.load(Some(&self.initial.allowed_paths))?;
        reload_plan::ensure_same_folders(&self.initial, &config)?;
        Ok(config)
    }

    /// Halts a tenant while its files are restored, unless it could not be started again afterwards.
    pub fn pause(&self, name: &str) -> Result<String> {
        let site = self.server.sites.find(name).with_context(|| format!("the server has no tenant `{name}`"))?;
        self.load_again(name)?;
        self.server.sites.put(config::Tenant { is_halted: true, ..site.config().clone() });
        tracing::info!(tenant = name, event = "paused", "paused the tenant for a restore");
        Ok(format!("paused {name}"))
    }

    /// Restarts a tenant after a restore. One that is suspended stays so.
    pub fn unpause(&mut self, name: &str) -> Result<String> {
        let (tenant, manifest) = self.load_again(name)?;
        self.start_again(tenant, manifest)
    }

    fn restart(&mut self, name: &str) -> Result<String> {
        let (tenant, manifest) = self.load_again(name)?;
        if let Some(reason) = config::unfinished_restore(&tenant) {
            bail!(reason);
        }
        ensure!(!tenant.is_halted, "`{name}` has `enabled = false`");
        self.start_again(tenant, manifest)
    }

    /// Uses the manifest as it was last applied, so edits made since then wait for the next reload.
    fn load_again(&self, name: &str) -> Result<(config::Tenant, Manifest)> {
        let mut fresh = self.manifest.as_ref().context("there is no manifest")?.copy(true);
        let mut config = self.resolve(&mut fresh)?;
        config::assign_state(&mut config)?;
        let tenant = config.tenants.into_iter().find(|tenant| tenant.name == name);
        let tenant = tenant.with_context(|| format!("the server has no tenant `{name}`"))?;
        ensure!(tenant.is_valid, "`{name}` is left as it was: {}", config.problems);
        Ok((tenant, fresh))
    }

    fn start_again(&mut self, tenant: config::Tenant, fresh: Manifest) -> Result<String> {
        let name = tenant.name.clone();
        if !tenant.is_halted {
            http::check_site(&tenant).with_context(|| format!("`{name}` is left as it was"))?;
            self.restarted.push(name.clone());
        }
        announce_purge(&tenant);
        self.server.sites.restart(tenant);
        if let Some(manifest) = &mut self.manifest {
            manifest.adopt(&name, fresh);
        }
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

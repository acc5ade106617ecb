//! Applies an edit of one tenant, with the result that a reload would have, but without visiting the other tenants.

use super::reload::Reloader;
use crate::config::{self, Edit, Manifest, Problem, Proposal, Refusal, Tenant};
use crate::http::{self, site::Site};
use crate::telemetry::OPERATOR_ONLY;
use anyhow::Context;
use serde::Serialize;
use serde_json::Value as Json;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// A tenant as the API shows it.
#[derive(Serialize)]
pub struct TenantSummary {
    pub name: String,
    hosts: Vec<String>,
    state: &'static str,
    managed: bool,
    declared_at: String,
    state_dir: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    declaration: Option<Json>,
}

#[derive(Serialize)]
pub struct Edited {
    #[serde(skip)]
    pub is_new: bool,
    /// `None` if it is removed.
    #[serde(flatten)]
    tenant: Option<TenantSummary>,
    warnings: Vec<Problem>,
}

impl Reloader {
    /// Up to `limit` tenants whose names sort after `after`.
    pub fn tenants_after(&self, after: &str, limit: usize) -> Vec<TenantSummary> {
        let sites = Vec::from_iter(self.server.sites.read().after(after).take(limit).cloned());
        sites.iter().map(|site| self.summarize(site.config())).collect()
    }

    pub fn tenant(&self, name: &str) -> Option<TenantSummary> {
        let declaration = self.manifest.as_ref().and_then(|manifest| manifest.declaration_of(name));
        Some(TenantSummary { declaration, ..self.summarize(self.server.sites.find(name)?.config()) })
    }

    fn summarize(&self, tenant: &Tenant) -> TenantSummary {
        let manifest = self.manifest.as_ref();
        let origin = manifest.and_then(|manifest| manifest.origin_of(&tenant.name));
        TenantSummary {
            name: tenant.name.clone(),
            hosts: tenant.hosts.iter().map(ToString::to_string).collect(),
            state: match tenant {
                Tenant { is_halted: true, .. } => "suspended",
                Tenant { is_valid: false, .. } => "invalid",
                _ => "enabled",
            },
            managed: manifest.is_some_and(|manifest| manifest.is_managed(&tenant.name)),
            declared_at: origin.unwrap_or(&tenant.declared.0).to_string(),
            state_dir: tenant.files.tmp.parent().unwrap_or(&tenant.files.tmp).display().to_string(),
            declaration: None,
        }
    }

    /// When this succeeds, the edit is on disk and in effect. When it fails, nothing has changed.
    pub fn edit(&mut self, name: &str, edit: Edit) -> Result<Edited, Refusal> {
        let sites = self.server.sites.clone();
        let manifest = self.manifest.as_mut().ok_or_else(|| Refusal::Conflict("there is no manifest".into()))?;
        let site = sites.find(name);
        let old = site.as_deref().map(Site::config);
        let files = manifest.lock_tenant_files()?;
        // A tenant that has vanished from a broken file is no longer declared, but still has its name.
        if let Some(old) = old.filter(|_| manifest.origin_of(name).is_none() && !manifest.is_managed(name)) {
            return Err(Refusal::by_hand(name, &old.declared.0));
        }
        let is_suspension = edit.is_suspension();
        let mut proposal = manifest.propose(&files, name, edit, Some(&self.initial.allowed_paths))?;
        check_files(&mut proposal);

        let mut new = proposal.effect.tenant.take();
        match (proposal.problems.has_errors(), old) {
            (false, _) => {
                self.records.reassign(name, old, new.as_mut(), || manifest.store(&files, &proposal, false))?
            }
            // The operator can always stop a tenant, even one whose secret or folder has gone since it started.
            (true, Some(old)) if is_suspension => {
                manifest.store(&files, &proposal, true)?;
                new = Some(Tenant { is_halted: true, ..old.clone() });
                proposal.effect.hidden.clear();
            }
            (true, _) => return Err(Refusal::Invalid(proposal.listed(true))),
        }
        drop(files);
        if let Some(tenant) = &mut new {
            config::halt_if_restoring(tenant, &mut proposal.problems);
        }
        let warnings = Vec::from_iter([false, true].into_iter().flat_map(|are_errors| proposal.listed(are_errors)));

        let mut may_have_ended_a_conflict = proposal.effect.had_conflict && !proposal.problems.has_errors();
        for (other, hidden) in proposal.effect.hidden {
            let Some(mut other) = sites.find(&other).map(|site| site.config().clone()) else { continue };
            may_have_ended_a_conflict |= !other.is_valid;
            other.files.hidden = hidden;
            sites.put(other);
        }
        let action = match (old, &new) {
            (_, None) => "removed",
            (None, _) => "added",
            (Some(old), Some(new)) if !old.is_halted && new.is_halted => "suspended",
            (Some(old), Some(new)) if old.is_halted && !new.is_halted => "resumed",
            _ => "changed",
        };
        match new {
            Some(tenant) => {
                sites.certificates.update(&tenant);
                sites.put(tenant);
            }
            None => sites.remove(name),
        }
        tracing::info!(target: OPERATOR_ONLY, tenant = name, event = "tenant_edited", action, "{action} the tenant");
        if may_have_ended_a_conflict {
            // The other party is served again, as it would be after a reload. A failure has been logged.
            let _ = self.reload_from(|manifest| Ok(manifest.copy(false)));
        }
        Ok(Edited { is_new: old.is_none(), tenant: self.tenant(name), warnings })
    }
}

/// Reports it if the tenant's files cannot be served. Those of a suspended tenant may still be on their way.
fn check_files(proposal: &mut Proposal) {
    let Some(tenant) = &proposal.effect.tenant else { return };
    if tenant.is_served()
        && !tenant.files.mounts.is_empty()
        && let Err(error) = http::check_site(tenant)
    {
        proposal.problems.add(&tenant.declared.0, error);
    }
}

/// Checks and stores an edit for a server that is not running. Call it as the server's user.
pub fn edit_without_server(path: &Path, name: &str, edit: Edit) -> Result<(), Refusal> {
    let load = || -> anyhow::Result<(config::Config, Manifest)> {
        let mut manifest = Manifest::read(path)?;
        Ok((manifest.load(None)?, manifest))
    };
    let (config, manifest) = load()?;
    if let Some(folder) = &config.tenants_dir {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created.with_context(|| format!("cannot create {}: set `tenants_dir`", folder.display()))?;
    }
    let files = manifest.lock_tenant_files()?;
    // Another command may have made a change before the lock was taken.
    let (mut config, mut manifest) = load()?;
    // This records the tenants that have gone since the server stopped, so that a new one does not get their state.
    config::assign_state(&mut config)?;
    let mut proposal = manifest.propose(&files, name, edit, None)?;
    check_files(&mut proposal);
    if proposal.problems.has_errors() {
        return Err(Refusal::Invalid(proposal.listed(true)));
    }
    manifest.store(&files, &proposal, false)
}

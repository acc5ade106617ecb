//! Changes one tenant's declaration in `tenants_dir`: first `propose`, which changes nothing, and then `store`.

#[cfg(test)]
mod tests;

use super::Manifest;
use super::catalog::Effect;
use super::declaration::check_name;
use super::tenant_files::{self, TenantFiles};
use crate::config::parse::{Line, Node, Origin, Problem, Problems, Value};
use crate::config::settings::allowed_paths::AllowedPaths;
use serde_json::{Value as Json, json};
use std::fmt;

pub enum Edit {
    /// A new tenant's declaration.
    Add(Json),
    /// A whole declaration, whether or not the tenant exists.
    Put(Json),
    /// A JSON merge patch (RFC 7396) of the declaration.
    Patch(Json),
    Remove,
}

impl Edit {
    pub fn enable(is_enabled: bool) -> Self {
        Self::Patch(json!({ "enabled": is_enabled }))
    }

    pub fn is_suspension(&self) -> bool {
        matches!(self, Self::Patch(patch) if *patch == json!({ "enabled": false }))
    }
}

/// Why nothing has changed.
#[derive(Debug)]
pub enum Refusal {
    NoTenant(String),
    /// The edit does not suit the manifest as it is, whatever its keys are.
    Conflict(String),
    Invalid(Vec<Problem>),
    Failed(anyhow::Error),
}

impl Refusal {
    pub fn by_hand(name: &str, place: impl fmt::Display) -> Self {
        Self::Conflict(format!("`{name}` is declared by hand, at {place}: edit that, and reload"))
    }

    fn without_folder() -> Self {
        Self::Conflict("there is no folder for declarations: set `tenants_dir` in [server]".into())
    }

    fn invalid(message: impl fmt::Display) -> Self {
        Self::Invalid(vec![Problem { key: None, message: message.to_string() }])
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// An edit that has been checked. It may be stored only if `problems` has no errors.
pub struct Proposal {
    pub effect: Effect,
    pub problems: Problems,
    name: String,
    /// The file's text, before and after.
    old: Option<String>,
    new: Option<String>,
    /// The new table, without `[defaults]`.
    table: Node,
}

impl Proposal {
    /// The errors, or else the warnings. They name keys, since whoever sent the declaration has seen no file.
    pub fn listed(&self, are_errors: bool) -> Vec<Problem> {
        self.problems.listed(are_errors, |origin| key_at(&self.table, origin))
    }
}

fn key_at(node: &Node, origin: &Origin) -> Option<String> {
    // A list of tables has the line of its first item.
    let has_tables =
        matches!(&node.value, Value::List(items) if items.first().is_some_and(|it| it.entries().is_some()));
    if node.origin == *origin && !has_tables {
        return Some(String::new());
    }
    let joined = |key: &dyn fmt::Display, node| {
        key_at(node, origin).map(|rest| if rest.is_empty() { key.to_string() } else { format!("{key}.{rest}") })
    };
    match &node.value {
        Value::Text(_) => None,
        Value::List(items) => items.iter().enumerate().find_map(|(index, item)| joined(&index, item)),
        Value::Table(entries) => entries.iter().find_map(|(key, entry)| joined(key, entry)),
    }
}

fn merge(target: &mut Json, patch: Json) {
    let Json::Object(changes) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, change) in changes {
        match change {
            Json::Null => drop(target.as_object_mut().and_then(|keys| keys.remove(&key))),
            change => merge(&mut target[key], change),
        }
    }
}

impl Manifest {
    /// Locks `tenants_dir`. The manifest must have been [loaded](Self::load).
    pub fn lock_tenant_files(&self) -> Result<TenantFiles, Refusal> {
        Ok(TenantFiles::lock(&self.catalog.as_ref().ok_or_else(Refusal::without_folder)?.tenants_dir)?)
    }

    /// Where a tenant is declared. It is known only if there is a `tenants_dir`.
    pub fn origin_of(&self, name: &str) -> Option<&Origin> {
        self.catalog.as_ref()?.origin_of(name)
    }

    /// The text of the tenant's file as it was last applied, if that file is the API's to change.
    fn managed_text(&self, name: &str) -> Option<&str> {
        let catalog = self.catalog.as_ref().filter(|catalog| !catalog.duplicates.contains(name))?;
        let path = tenant_files::path_of(&catalog.tenants_dir, name);
        let text = self.included.get(&path)?.as_deref().ok()?;
        let is_there = |origin: &Origin| matches!(origin, Origin::Included(line) if line.file == self.shown(&path));
        (self.is_managed_text(name, text) && catalog.origin_of(name).is_none_or(is_there)).then_some(text)
    }

    fn is_managed_text(&self, name: &str, text: &str) -> bool {
        let file = Node::from_toml(text, |_| Origin::Default, &mut Problems::default());
        let mut names = file.get("tenants").and_then(Node::entries).into_iter().flat_map(|tables| tables.keys());
        tenant_files::is_marked(text) && names.all(|other| other == name)
    }

    pub fn is_managed(&self, name: &str) -> bool {
        self.managed_text(name).is_some()
    }

    /// The keys of a tenant that the API manages.
    pub fn declaration_of(&self, name: &str) -> Option<Json> {
        tenant_files::parse(name, self.managed_text(name)?)
    }

    /// Checks an edit as a reload would check its result. `running` is what Landlock lets the server open.
    pub fn propose(
        &mut self,
        files: &TenantFiles,
        name: &str,
        edit: Edit,
        running: Option<&AllowedPaths>,
    ) -> Result<Proposal, Refusal> {
        match (check_name(name), &edit) {
            (Ok(()), _) => {}
            (Err(error), Edit::Add(_) | Edit::Put(_)) => return Err(Refusal::invalid(error)),
            (Err(_), Edit::Patch(_) | Edit::Remove) => return Err(Refusal::NoTenant(name.into())),
        }
        let catalog = self.catalog.as_ref().ok_or_else(Refusal::without_folder)?;
        let path = tenant_files::path_of(&catalog.tenants_dir, name);
        // The file may have been edited since the last reload, and such an edit must not be lost.
        let old = files.read(name)?;
        let applied = self.managed_text(name);
        let present = old.as_deref().or(applied);
        if matches!(edit, Edit::Add(_)) && (present.is_some() || catalog.origin_of(name).is_some()) {
            return Err(Refusal::Conflict(format!("there is already a tenant `{name}`")));
        }
        if let Some(origin) = catalog.origin_of(name).filter(|_| applied.is_none()) {
            return Err(Refusal::by_hand(name, origin));
        }
        let is_unmanaged = self.included.contains_key(&path) && applied.is_none();
        if is_unmanaged || present.is_some_and(|text| !self.is_managed_text(name, text)) {
            return Err(Refusal::by_hand(name, self.shown(&path).display()));
        }

        let new = match (edit, present) {
            (Edit::Add(keys) | Edit::Put(keys), _) => Some((json!({}), keys)),
            (_, None) => return Err(Refusal::NoTenant(name.into())),
            (Edit::Remove, _) => None,
            (Edit::Patch(patch), Some(text)) => {
                let broken = || Refusal::Conflict(format!("{} is broken: mend it", self.shown(&path).display()));
                Some((tenant_files::parse(name, text).ok_or_else(broken)?, patch))
            }
        };
        let new = new.map(|(mut keys, patch)| {
            merge(&mut keys, tenant_files::with_whole_directives(patch));
            tenant_files::render(name, &keys).map_err(Refusal::invalid)
        });
        let new = new.transpose()?;

        // What is checked is the very text that the next start will read.
        let mut problems = Problems::default();
        let file = self.shown(&path);
        let origin = |number| Origin::Included(Line { file: file.clone(), number });
        let table = new.as_ref().map(|text| Node::from_toml(text, origin, &mut problems));
        let table = table.map(|mut top| top.take("tenants").and_then(|mut all| all.take(name)).unwrap_or(top));
        let catalog = self.catalog.as_mut().ok_or_else(Refusal::without_folder)?;
        let effect = catalog.check(name, table.clone(), running, &mut problems);
        Ok(Proposal { effect, problems, name: name.into(), old, new, table: table.unwrap_or_else(Node::empty) })
    }

    /// Writes a proposal's file, for good. Unless `keeps_claims`, the tenant also takes the hosts and the paths that the
    /// proposal gives it.
    pub fn store(&mut self, files: &TenantFiles, proposal: &Proposal, keeps_claims: bool) -> Result<(), Refusal> {
        let Proposal { name, old, new, effect, .. } = proposal;
        let catalog = self.catalog.as_mut().ok_or_else(Refusal::without_folder)?;
        // The file may be in place even though its folder could not be synced.
        files.write(name, new.as_deref()).inspect_err(|_| drop(files.write(name, old.as_deref())))?;
        let path = tenant_files::path_of(&catalog.tenants_dir, name);
        match new {
            Some(text) => self.included.insert(path, Ok(text.clone())),
            None => self.included.remove(&path),
        };
        self.kept.remove(name);
        if !keeps_claims {
            catalog.replace(name, effect.listing.clone());
        }
        Ok(())
    }

    /// Takes what `newer`, a later load of the same files, has found out about one tenant.
    pub fn adopt(&mut self, name: &str, newer: Self) {
        if let (Some(catalog), Some(mut newer)) = (&mut self.catalog, newer.catalog) {
            catalog.replace(name, newer.replace(name, None));
        }
    }
}

//! A tenant's `backup` key, and what `kraal backup` and `kraal restore` need to know of a manifest as it is written.

use super::Manifest;
use super::builder::{Builder, LoadCache};
use super::claims::Claims;
use super::declaration::KEYS;
use super::secret::Variable;
use crate::config::parse::{Node, Optional, Problems, Scalar, Settings, Value, settings};
use crate::config::settings::Config;
use crate::config::settings::host_pattern::HostPattern;
use crate::config::settings::tenant::jobs::Arguments;
use anyhow::{Context, Result};
use serde_json::{Map, Value as Json};
use std::path::PathBuf;

settings! {
    pub struct BackupKeys {
        /// The site's database, as `mysql://USER:PASSWORD@HOST:PORT/NAME` or a secret that holds that, or `none`. By
        /// default it is looked for in wp-config.php and .env.
        database: Optional<Variable> = "",
        /// For another kind of database, a script that prints a dump of it, and the script's arguments.
        dump: Optional<Arguments> = "",
        /// The script that reads such a dump from standard input, and replaces the database with it.
        load: Optional<Arguments> = "",
    }
}

pub struct BackupSettings {
    pub has_no_database: bool,
    pub url: Option<String>,
    /// The scripts that dump and load.
    pub scripts: Option<(Vec<String>, Vec<String>)>,
}

const NO_DATABASE: &str = "none";

impl Builder<'_> {
    /// A server does not keep these settings. It only checks them, and hides their secret.
    pub(super) fn check_backup(&mut self, BackupKeys { database, dump, load }: &BackupKeys) {
        let origin = self.table.origin_of("backup");
        if dump.is_some() != load.is_some() {
            self.problems.add(origin, "`backup` needs both `dump` and `load`, or neither");
        }
        let Some(url) = database.as_ref().and_then(|variable| self.value(variable, origin)) else { return };
        let url = url.to_string_lossy().trim().to_ascii_lowercase();
        if url != NO_DATABASE && !url.starts_with("mysql://") && !url.starts_with("mariadb://") {
            self.problems.add(origin, "write `database` as `mysql://USER:PASSWORD@HOST:PORT/NAME`, or `none`");
        }
    }
}

impl Manifest {
    fn defaults_table(&self) -> Node {
        let mut defaults = self.top(&mut Problems::default()).take("defaults").unwrap_or_else(Node::empty);
        defaults.join_dotted_keys("ini");
        defaults
    }

    /// Each tenant's name, its own table, and that table with what it inherits.
    fn merged_tables(&self) -> impl Iterator<Item = (String, Node, Node)> {
        let problems = &mut Problems::default();
        let defaults = self.defaults_table();
        self.tables(&mut self.top(problems), problems).tables.into_iter().map(move |(name, mut own, _)| {
            own.join_dotted_keys("ini");
            let mut merged = own.clone();
            merged.inherit(&defaults, 2);
            (name, own, merged)
        })
    }

    pub fn written_defaults(&self) -> Map<String, Json> {
        keys_of(&self.defaults_table())
    }

    /// A tenant's own keys, and those together with the ones that it inherits.
    pub fn written_keys(&self, name: &str) -> Option<(Map<String, Json>, Map<String, Json>)> {
        self.merged_tables().find(|(other, ..)| other == name).map(|(_, own, all)| (keys_of(&own), keys_of(&all)))
    }

    /// The value of a secret that is written as `{ file }` or `{ from_env }`, unless it is not UTF-8.
    pub fn secret(&self, written: &Json) -> Result<Option<String>> {
        let text = |key: &str| written[key].as_str().filter(|text| !text.trim().is_empty());
        let variable = text("file").map(|path| Variable::File(path.into()));
        let variable = variable.or(text("from_env").map(|name| Variable::FromEnv(name.into())));
        Ok(variable.context("a secret has either `file` or `from_env`")?.value(self.folder())?.into_string().ok())
    }

    pub fn backup_settings(&self, name: &str) -> Result<BackupSettings> {
        let table = self.merged_tables().find(|(other, ..)| other == name).and_then(|(.., mut all)| all.take("backup"));
        let BackupKeys { database, dump, load } =
            BackupKeys::read(&table.unwrap_or_else(Node::empty), &mut Problems::default());
        let url = database.map(|variable| variable.value(self.folder())).transpose()?;
        let url = url.map(|url| url.to_string_lossy().trim().to_owned());
        let has_no_database = url.as_ref().is_some_and(|url| url.eq_ignore_ascii_case(NO_DATABASE));
        Ok(BackupSettings { has_no_database, url, scripts: dump.zip(load) })
    }

    /// The host paths that this tenant names, and those that the others name, each with the links on its way.
    pub fn named_paths(&self, config: &Config, name: &str) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (mut own, mut foreign) = (Vec::new(), Vec::new());
        let (folder, server, state) = (self.folder(), &config.server, &config.state);
        let (loaded, problems) = (&mut LoadCache::default(), &mut Problems::default());
        for (tenant, _, table) in self.merged_tables() {
            let paths = if tenant == name { &mut own } else { &mut foreign };
            let mut claims = Claims::default();
            Builder { table: &table, folder, server, state, loaded, claims: &mut claims, problems }.tenant(tenant);
            // A link in place of a writable folder is never followed out of its mount.
            claims.writable.clear();
            paths.extend(claims.paths().map(PathBuf::from));
        }
        (own, foreign)
    }
}

/// What a tenant's key is if neither the tenant nor `[defaults]` sets it.
pub fn default_of_tenant_key(name: &str) -> &'static str {
    KEYS.iter().copied().flatten().find(|key| key.name == name).map_or("", |key| key.default)
}

pub fn parse_host(text: &str) -> Result<HostPattern> {
    HostPattern::parse(text)
}

fn keys_of(table: &Node) -> Map<String, Json> {
    table.entries().into_iter().flatten().map(|(key, node)| (key.clone(), to_json(node))).collect()
}

fn to_json(node: &Node) -> Json {
    match &node.value {
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Table(_) => keys_of(node).into(),
    }
}

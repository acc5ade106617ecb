//! Reads a manifest and the files that it includes. `load` turns them into a `Config`: it builds each tenant from its
//! `declaration`, then checks all their host paths together in `isolation` and `roots`. `edit` changes one
//! tenant, and checks it against the `catalog` that the load has left.

mod backup;
mod builder;
mod catalog;
mod claims;
mod declaration;
mod edit;
mod fallback;
mod include;
mod ini;
mod isolation;
mod load;
mod log_dir;
mod path_index;
mod proxy;
mod roots;
mod schema;
mod secret;
mod tenant_files;
mod web_server;

pub use backup::{default_of_tenant_key, parse_host};
pub use edit::{Edit, Proposal, Refusal};
pub use schema::schema;

use super::env::variables;
use super::parse::values::Size;
use super::parse::{
    Key, Line, List, Node, Optional, Origin, Problems, Settings, ValueParser, is_table, settings, text_file,
};
use super::settings::resolved_path::ResolvedPath;
use super::settings::server::Server;
use super::settings::server::profiler::Profiler;
use super::settings::server::traces::Traces;
use super::settings::site::web::Web;
use super::settings::tenant::limits::MIN_MEMORY;
use super::system::container;
use catalog::Catalog;
use include::Include;
use parking_lot::Mutex;
use secret::Variable;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

settings! {
    pub struct TopLevelKeys {
        /// Files with more `[tenants.NAME]` tables. `*`, `?` and `[a-z]` match within a name.
        include: List<String> = "",
        /// The settings of the whole process.
        server: Section = "",
        /// Any tenant key, for the tenants that do not set it.
        defaults: Section = "",
        /// The sites, by name.
        tenants: Section = "",
    }
}

settings! {
    /// The keys of `[server]` that are not variables too.
    pub struct ManifestOnlyKeys {
        /// All that the process may ever open for tenants. By default, the manifest's folder and the paths that are
        /// named at the start.
        roots: List<PathBuf> = "",
        /// Holds each tenant's `/tmp` and its image.
        state_dir: PathBuf = "state",
        /// Holds the usage for billing and `sites.json`, which replicas must share. By default, `state_dir`.
        records_dir: Optional<PathBuf> = "",
        /// The size of all images in `state_dir`. Those that were loaded longest ago make room.
        image_budget: Size<0> = "2GiB",
        /// All tenants together. By default, 80% of the cgroup's memory or the machine's.
        memory: Optional<Size<MIN_MEMORY>> = "",
        /// Opens the API on the internal listener, to those who send this. It may be a secret.
        api_token: Optional<Variable> = "",
        /// The folder in which the API and `kraal tenant` store declarations. Its `.toml` files are included.
        tenants_dir: Optional<PathBuf> = "",
    }
}

const SERVER_KEYS: &[&[Key]] = &[Server::KEYS, Traces::KEYS, Profiler::KEYS, ManifestOnlyKeys::KEYS, Web::KEYS];

/// A table whose keys are read later, by the module that knows them.
pub struct Section;

impl ValueParser for Section {
    type Value = ();

    fn read(node: &Node, problems: &mut Problems) -> Option<()> {
        is_table(node, problems).then_some(())
    }

    fn schema() -> Json {
        json!({ "type": "object" })
    }
}

/// A manifest's files, as they were when they were read.
pub struct Manifest {
    /// The path as the operator wrote it, for messages.
    path: Arc<Path>,
    absolute: PathBuf,
    text: String,
    /// `text` as it was parsed to find the included files, if it has no errors. The first load takes it from here, since
    /// parsing a large manifest again would take long and leave the heap in fragments.
    parsed: Mutex<Option<Node>>,
    /// Each file's text, or why it cannot be read.
    included: BTreeMap<PathBuf, Result<String, String>>,
    /// Tenants' tables from the previous manifest, which stand in for tables that now have errors.
    kept: BTreeMap<String, Node>,
    /// Set by `load`, if there is a `tenants_dir`.
    catalog: Option<Catalog>,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, Problems> {
        Self::with_text(path, text_file::read(path).map_err(|error| unreadable(path, &error))?)
    }

    /// The manifest as it would be if the file at `path` had this text.
    pub fn with_text(path: &Path, text: String) -> Result<Self, Problems> {
        let mut manifest = Self::alone(path, text)?;
        // Problems are ignored here. They are found again, and reported, when the configuration is built.
        let (top, is_well_formed) = Problems::default().track(|problems| manifest.top(problems));
        let mut files: Vec<_> = manifest.includes(&top, &mut Problems::default()).1;
        files.sort();
        files.dedup();
        let read = |file: &Path| text_file::read(file).map_err(|error| error.to_string());
        manifest.included = files.into_iter().map(|file| (file.clone(), read(&file))).collect();
        manifest.parsed = is_well_formed.then_some(top).into();
        Ok(manifest)
    }

    fn alone(path: &Path, text: String) -> Result<Self, Problems> {
        let absolute = std::path::absolute(path).map_err(|error| unreadable(path, &error))?;
        Ok(Self {
            path: path.into(),
            absolute,
            text,
            parsed: Mutex::default(),
            included: BTreeMap::new(),
            kept: BTreeMap::new(),
            catalog: None,
        })
    }

    /// A copy to load again, with the same text. With `keeps_held`, held tenants also keep their old tables.
    pub fn copy(&self, keeps_held: bool) -> Self {
        Self {
            path: self.path.clone(),
            absolute: self.absolute.clone(),
            text: self.text.clone(),
            parsed: Mutex::default(),
            included: self.included.clone(),
            kept: if keeps_held { self.kept.clone() } else { BTreeMap::new() },
            catalog: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The state folder, even if the rest of the manifest is invalid.
    pub fn state(&self) -> PathBuf {
        self.folder().join(self.keys_despite_problems().state_dir)
    }

    fn keys_despite_problems(&self) -> ManifestOnlyKeys {
        let problems = &mut Problems::default();
        ManifestOnlyKeys::read(&server_table(&mut self.top(problems)), problems)
    }

    fn read_alone(path: &Path) -> Result<Self, Problems> {
        Self::alone(path, text_file::read(path).map_err(|error| unreadable(path, &error))?)
    }

    /// The state folder of the manifest at `path`. The files that it includes are not read.
    pub fn state_of(path: &Path) -> Result<PathBuf, Problems> {
        Ok(Self::read_alone(path)?.state())
    }

    /// The folder of the usage records, likewise.
    pub fn records_of(path: &Path) -> Result<PathBuf, Problems> {
        let manifest = Self::read_alone(path)?;
        let keys = manifest.keys_despite_problems();
        Ok(manifest.folder().join(keys.records_dir.unwrap_or(keys.state_dir)))
    }

    /// The internal listener's address, even if the rest of the manifest is invalid.
    pub fn internal_address(&self) -> Option<std::net::SocketAddr> {
        let problems = &mut Problems::default();
        Server::read(&with_variables::<Server>(&server_table(&mut self.top(problems)), problems), problems)
            .internal_addr
    }

    /// A checksum of the manifest and its included files, for noticing a change.
    pub fn fingerprint(&self) -> u32 {
        crc32fast::hash(format!("{:?}", (&self.text, &self.included)).as_bytes())
    }

    fn folder(&self) -> &Path {
        self.absolute.parent().unwrap_or(&self.absolute)
    }

    /// An included file's path, as messages show it.
    fn shown(&self, file: &Path) -> Arc<Path> {
        file.strip_prefix(self.folder()).map_or(file.into(), |inside| self.path.with_file_name(inside).into())
    }

    fn tenants_dir(&self, top: &Node) -> Option<ResolvedPath> {
        let written = ManifestOnlyKeys::read(top.get("server")?, &mut Problems::default()).tenants_dir?;
        Some(ResolvedPath::follow(&self.folder().join(written)))
    }

    fn top(&self, problems: &mut Problems) -> Node {
        let origin = |number| Origin::Manifest(Line { file: self.path.clone(), number });
        self.parsed.lock().take().unwrap_or_else(|| Node::from_toml(&self.text, origin, problems))
    }

    /// The patterns of `include` and `tenants_dir`, and the files that they match now.
    fn includes(&self, top: &Node, problems: &mut Problems) -> (Vec<Include>, Vec<PathBuf>) {
        let mut includes = Vec::new();
        let mut files = Vec::new();
        for (index, pattern) in TopLevelKeys::read(top, problems).include.iter().enumerate() {
            match Include::new(self.folder(), pattern).and_then(|include| Ok((include.files()?, include))) {
                Ok((matched, include)) => {
                    files.extend(matched);
                    includes.push(include);
                }
                Err(error) => {
                    problems.add(top.origin_of_item("include", index), format_args!("cannot use `{pattern}`: {error}"));
                }
            }
        }
        if let Some(include) = self.tenants_dir(top).map(Include::of_folder) {
            let origin = top.get("server").unwrap_or(top).origin_of("tenants_dir");
            let matched =
                include.files().map_err(|error| problems.add(origin, format_args!("cannot read it: {error}")));
            files.extend(matched.unwrap_or_default());
            includes.push(include);
        }
        let itself = ResolvedPath::follow(&self.absolute).end;
        files.retain(|file| *file != itself);
        (includes, files)
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Problems {
    let mut problems = Problems::default();
    let origin = Origin::Manifest(Line { file: path.into(), number: 0 });
    problems.add(&origin, format_args!("cannot read the manifest: {error}"));
    problems
}

fn server_table(top: &mut Node) -> Node {
    top.take("server").unwrap_or_else(Node::empty).with_defaults(container::defaults())
}

/// Parses one table as every kind of table that a manifest has.
#[cfg(feature = "fuzz")]
pub(super) fn read_as_every_table(table: &Node, problems: &mut Problems) {
    declaration::read(table, problems);
    let _ = (Server::read(table, problems), Traces::read(table, problems), Profiler::read(table, problems));
    let _ = (TopLevelKeys::read(table, problems), ManifestOnlyKeys::read(table, problems));
}

/// `[server]`, with the environment variables of `S` overriding its keys.
fn with_variables<S: Settings>(written: &Node, problems: &mut Problems) -> Node {
    let mut table = variables::table::<S>(problems);
    table.inherit(written, 1);
    table
}

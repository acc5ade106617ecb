//! Reads a manifest and the files that it includes, and makes a configuration of them.

mod boundaries;
mod declaration;
mod front;
mod include;
mod roots;
mod schema;
mod trail;
mod variable;

pub use schema::schema;

use super::form::{Form, Key, List, Optional, Settings, check_keys, is_table, settings};
use super::node::{Line, Node, Origin, Value};
use super::tenant::MIN_MEMORY;
use super::values::Size;
use super::{Config, Problems, Reach, Server, Tenant, Web, variables};
use super::{Profiler, Traces};
use boundaries::{Claims, Own};
use declaration::Builder;
use front::Loaded;
use include::Include;
use serde_json::{Value as Json, json};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{fs, io};
use trail::Trail;

settings! {
    pub struct Top {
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
    pub struct Premises {
        /// All that the process may ever open for tenants. By default, the manifest's folder and the paths that are
        /// named at the start.
        roots: List<PathBuf> = "",
        /// Holds each tenant's `/tmp` and its image.
        state_dir: PathBuf = "state",
        /// The size of all images there. Those that were loaded longest ago make room.
        image_budget: Size<0> = "2GiB",
        /// All tenants together. By default, 80% of the cgroup's memory or the machine's.
        memory: Optional<Size<MIN_MEMORY>> = "",
    }
}

const SERVER_KEYS: &[&[Key]] = &[Server::KEYS, Traces::KEYS, Profiler::KEYS, Premises::KEYS, Web::KEYS];

/// With a manifest, `h2_max_concurrent_streams` cannot follow one tenant's workers.
const H2_STREAMS: u32 = 128;

/// A table that is read later, by whoever knows its keys.
pub struct Section;

impl Form for Section {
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
    /// As the operator named it.
    path: Arc<Path>,
    absolute: PathBuf,
    text: String,
    included: Vec<(PathBuf, io::Result<String>)>,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let read = fs::read_to_string(path).and_then(|text| Ok((text, std::path::absolute(path)?)));
        let (text, absolute) = read.unwrap_or_else(|error| {
            let origin = Origin::Manifest(Line { file: path.into(), number: 0 });
            problems.add(&origin, format_args!("cannot read the manifest: {error}"));
            Default::default()
        });
        problems.tolerable()?;
        let mut manifest = Self { path: path.into(), absolute, text, included: Vec::new() };
        // What is wrong with these two is told later, with all else.
        let top = manifest.top(&mut Problems::default());
        let mut files: Vec<_> = manifest.includes(&top, &mut Problems::default()).1;
        files.sort();
        files.dedup();
        manifest.included = files.into_iter().map(|file| (file.clone(), fs::read_to_string(file))).collect();
        Ok(manifest)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whatever else is wrong with the manifest.
    pub fn state(&self) -> PathBuf {
        let problems = &mut Problems::default();
        self.folder().join(Premises::read(&server_table(&mut self.top(problems)), problems).state_dir)
    }

    /// The same.
    pub fn internal_address(&self) -> Option<std::net::SocketAddr> {
        let problems = &mut Problems::default();
        Server::read(&with_variables::<Server>(&server_table(&mut self.top(problems)), problems), problems)
            .internal_addr
    }

    /// Tells these files from any others.
    pub fn fingerprint(&self) -> u32 {
        crc32fast::hash(format!("{:?}", (&self.text, &self.included)).as_bytes())
    }

    fn folder(&self) -> &Path {
        self.absolute.parent().unwrap_or(&self.absolute)
    }

    fn top(&self, problems: &mut Problems) -> Node {
        Node::from_toml(&self.text, |number| Origin::Manifest(Line { file: self.path.clone(), number }), problems)
    }

    /// The patterns, and the files that they match now.
    fn includes(&self, top: &Node, problems: &mut Problems) -> (Vec<Include>, Vec<PathBuf>) {
        let (mut includes, mut files) = (Vec::new(), Vec::new());
        for (index, pattern) in Top::read(top, problems).include.iter().enumerate() {
            match Include::new(self.folder(), pattern).and_then(|include| Ok((include.files()?, include))) {
                Ok((matched, include)) => {
                    files.extend(matched);
                    includes.push(include);
                }
                Err(fault) => {
                    problems.add(top.origin_of_item("include", index), format_args!("cannot use `{pattern}`: {fault}"));
                }
            }
        }
        let itself = Trail::follow(&self.absolute).end;
        files.retain(|file| *file != itself);
        (includes, files)
    }

    /// Follows links and reads secrets anew. A server that is running passes what it can still reach.
    pub fn config(&self, running: Option<&Reach>) -> Result<Config, Problems> {
        let draft = self.draft(running)?;
        Ok(Config { problems: draft.problems.tolerable()?, ..draft })
    }

    /// The same, even with problems that stop the start, so that more can be looked for.
    pub fn draft(&self, running: Option<&Reach>) -> Result<Config, Problems> {
        let mut problems = Problems::default();
        problems.is_reload = running.is_some();
        let (mut top, is_well_formed) = problems.watch(|problems| self.top(problems));
        // What follows a slip in the syntax is often misread, and would be complained of for nothing.
        if !is_well_formed {
            return Err(problems);
        }
        check_keys(&top, &[Top::KEYS], &mut problems);
        let includes = self.includes(&top, &mut problems).0;
        let written = server_table(&mut top);
        check_keys(&written, SERVER_KEYS, &mut problems);
        let overridden = with_variables::<Server>(&written, &mut problems);
        let (mut server, premises) =
            (Server::read(&overridden, &mut problems), Premises::read(&written, &mut problems));
        let traces = Traces::read_if_on(&with_variables::<Traces>(&written, &mut problems), &mut problems);
        let certificate = server.review(&overridden, self.folder(), &mut problems);
        if server.h2_max_concurrent_streams == 0 {
            server.h2_max_concurrent_streams = H2_STREAMS;
        }
        let state = Trail::follow(&self.folder().join(&premises.state_dir));
        let profiler = self.profiler(&written, &state.end, &mut problems);
        server.core_dump_dir = server.core_dump_dir.map(|path| self.folder().join(path));

        let mut defaults = top.take("defaults").unwrap_or_else(Node::empty);
        defaults.join_dotted_keys("ini");
        let mut for_all = variables::table::<Web>(&mut problems);
        for_all.inherit(&written.only(Web::KEYS.iter().map(|key| key.name)), 1);
        Web::read(&for_all, &mut problems);
        defaults.inherit(&for_all, 1);
        declaration::read(&defaults, &mut problems);
        let (tables, is_complete) = self.tables(&mut top, &mut problems);
        if tables.is_empty() && includes.is_empty() {
            problems.add(&top.origin, "there is no tenant: add a table like [tenants.shop], with `hosts` and `dir`");
        }
        let (mut tenants, claims) = self.tenants(tables, &defaults, &server, &state.end, &mut problems);

        let manifests =
            self.included.iter().map(|file| &file.0).chain([&self.absolute]).map(|file| (file, "the manifest"));
        let keys = server.tls_cert.iter().chain(&server.tls_key).map(|file| (file, "the certificate"));
        let outputs = super::outputs(&server, profiler.as_ref());
        let outputs = Vec::from_iter(outputs.into_iter().map(|(_, path)| Trail::follow(path)));
        let files: Vec<_> =
            manifests.chain(keys).map(|(file, what)| (Trail::follow(&self.folder().join(file)), what)).collect();
        let own = Own { state: &state, files: &files, outputs: &outputs, includes: &includes };
        boundaries::check(&mut tenants, &claims, &own, &mut problems);
        let reach = roots::settle(self.folder(), &premises.roots, running, &own, &mut tenants, &claims, &mut problems);
        let memory = premises.memory.or(*DEFAULT_MEMORY);
        if memory.is_none() {
            problems.add_unplaced("cannot find out how much memory this machine has: set `memory` in [server]");
        }
        Ok(Config {
            server,
            traces,
            profiler,
            certificate,
            has_manifest: true,
            state: state.end,
            memory,
            image_budget: premises.image_budget,
            roots: premises.roots,
            reach,
            tenants,
            problems,
            is_complete,
        })
    }

    fn profiler(&self, written: &Node, state: &Path, problems: &mut Problems) -> Option<Profiler> {
        let written = with_variables::<Profiler>(written, problems);
        let profiler = Profiler::read_if_on(&written, state.join("profiles"), problems)?;
        if profiler.profiler_auth_token.is_none() {
            let fix = "any visitor could have a tenant profiled: set `profiler_auth_token`, or PROFILER_AUTH_TOKEN";
            problems.add(written.origin_of("profiler_enabled"), fix);
        }
        Some(Profiler {
            profiler_output_dir: profiler.profiler_output_dir.map(|path| self.folder().join(path)),
            ..profiler
        })
    }

    /// Each tenant's table and whether its file is sound, those of the manifest first; and whether all files are.
    fn tables(&self, top: &mut Node, problems: &mut Problems) -> (Vec<(String, Node, bool)>, bool) {
        let mut files = vec![(top.take("tenants"), true)];
        for (path, text) in &self.included {
            let file: Arc<Path> =
                path.strip_prefix(self.folder()).map_or(path.clone(), |inside| self.path.with_file_name(inside)).into();
            let origin = |number| Origin::Included(Line { file: file.clone(), number });
            files.push(problems.watch(|problems| {
                let text =
                    text.as_ref().map_err(|error| problems.add(&origin(0), format_args!("cannot read it: {error}")));
                let mut top = Node::from_toml(text.ok()?, origin, problems);
                let tenants = top.take("tenants").filter(|tenants| is_table(tenants, problems));
                for (key, node) in top.entries().into_iter().flatten() {
                    problems
                        .add(&node.origin, format_args!("cannot use `{key}`: write only [tenants.NAME] tables here"));
                }
                tenants
            }));
        }

        let is_complete = files.iter().all(|(_, is_sound)| *is_sound);
        let (mut tables, mut seen) = (Vec::<(String, Node, bool)>::new(), BTreeMap::<_, usize>::new());
        for (tenants, is_sound) in files {
            let Some(Node { value: Value::Table(tenants), .. }) = tenants else { continue };
            for (name, table) in tenants {
                match seen.entry(name.clone()) {
                    Entry::Occupied(first) => {
                        let (_, first, is_sound) = &mut tables[*first.get()];
                        *is_sound &= !first.origin.is_included();
                        problems.add_conflict(
                            &table.origin,
                            format_args!("`{name}` is declared at {} too: rename one", first.origin),
                        );
                    }
                    Entry::Vacant(place) => {
                        place.insert(tables.len());
                        tables.push((name, table, is_sound));
                    }
                }
            }
        }
        (tables, is_complete)
    }

    fn tenants(
        &self,
        tables: Vec<(String, Node, bool)>,
        defaults: &Node,
        server: &Server,
        state: &Path,
        problems: &mut Problems,
    ) -> (Vec<Tenant>, Vec<Claims>) {
        let (mut tenants, mut all_claims, mut owners) = (Vec::<Tenant>::new(), Vec::new(), HashMap::new());
        let (folder, loaded) = (self.folder(), &mut Loaded::default());
        for (name, mut table, is_in_sound_file) in tables {
            table.join_dotted_keys("ini");
            table.inherit(defaults, 2);
            let (mut claims, tenants_before) = (Claims::default(), tenants.len());
            let (mut tenant, is_sound) = problems.watch(|problems| {
                let mut tenant =
                    Builder { table: &table, folder, server, state, loaded, claims: &mut claims, problems }
                        .tenant(name);
                for (index, host) in std::mem::take(&mut tenant.hosts).into_iter().enumerate() {
                    match tenants.get_mut(*owners.entry(host.clone()).or_insert(tenants_before)) {
                        None => tenant.hosts.push(host),
                        Some(owner) => {
                            owner.is_sound &= !owner.declared.0.is_included();
                            let message =
                                format!("the tenant `{}` has the host `{host}` too: remove it from one", owner.name);
                            problems.add_conflict(table.origin_of_item("hosts", index), message);
                        }
                    }
                }
                tenant
            });
            tenant.is_sound = is_sound && is_in_sound_file;
            tenants.push(tenant);
            all_claims.push(claims);
        }
        (tenants, all_claims)
    }
}

fn server_table(top: &mut Node) -> Node {
    top.take("server").unwrap_or_else(Node::empty).with_defaults(super::container::defaults())
}

/// Reads a table as each of those that a manifest has.
#[cfg(feature = "fuzz")]
pub(super) fn read_alone(table: &Node, problems: &mut Problems) {
    declaration::read(table, problems);
    let _ = (Server::read(table, problems), Traces::read(table, problems), Profiler::read(table, problems));
    let _ = (Top::read(table, problems), Premises::read(table, problems));
}

/// `[server]`, with the variables of a group in place of its keys.
fn with_variables<S: Settings>(written: &Node, problems: &mut Problems) -> Node {
    let mut table = variables::table::<S>(problems);
    table.inherit(written, 1);
    table
}

/// Read once, before the server shuts itself out of the files that tell.
static DEFAULT_MEMORY: LazyLock<Option<u64>> = LazyLock::new(|| {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    Some(system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 5 * 4)
});

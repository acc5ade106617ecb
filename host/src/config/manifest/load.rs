//! Builds the `Config` that a manifest's files describe.

use super::builder::{Builder, LoadCache};
use super::catalog::{Catalog, Listing, Listings};
use super::claims::{Claims, Party, ServerPaths};
use super::isolation::Isolation;
use super::roots::Roots;
use super::secret::Variable;
use super::{Manifest, ManifestOnlyKeys, SERVER_KEYS, TopLevelKeys, declaration, server_table, with_variables};
use crate::config::env::variables;
use crate::config::parse::{Line, Node, Origin, Problems, Settings, Severity, Value, check_keys, is_table};
use crate::config::settings::allowed_paths::AllowedPaths;
use crate::config::settings::api_token::ApiToken;
use crate::config::settings::host_pattern::HostPattern;
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::server::Server;
use crate::config::settings::server::profiler::Profiler;
use crate::config::settings::server::traces::Traces;
use crate::config::settings::site::web::Web;
use crate::config::settings::tenant::Tenant;
use crate::config::settings::{Config, outputs};
use crate::config::state_folders::{IMAGES_FOLDER, TENANTS_FOLDER};
use crate::config::system::total_memory;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// The default for `h2_max_concurrent_streams`. With many tenants, it cannot be derived from one tenant's workers.
const H2_STREAMS: u32 = 128;

/// A tenant's name, its table, and whether its file is free of errors.
type TenantTable = (String, Node, bool);

pub(super) struct Tables {
    /// Those of the manifest itself come first.
    pub tables: Vec<TenantTable>,
    /// The included files that have errors.
    pub broken_files: Vec<Arc<Path>>,
    /// The names that are declared more than once.
    pub duplicates: HashSet<String>,
}

pub(super) fn host_conflict(owner: &str, host: &HostPattern) -> String {
    format!("the tenant `{owner}` has the host `{host}` too: remove it from one")
}

/// A change locks both `tenants_dir` and the state folder, and what is among the images may be deleted to make room.
fn is_in_use(tenants_dir: &Path, state: &Path) -> bool {
    tenants_dir == state || [IMAGES_FOLDER, TENANTS_FOLDER].iter().any(|own| tenants_dir.starts_with(state.join(own)))
}

impl Manifest {
    /// Builds the configuration, following links and reading secrets afresh. On a reload, `running` is what Landlock
    /// still lets the server open.
    pub fn config(&self, running: Option<&AllowedPaths>) -> Result<Config, Problems> {
        let config = self.config_with_problems(running)?;
        Ok(Config { problems: config.problems.unless_fatal()?, ..config })
    }

    /// Like `config`, for a manifest whose tenants will be edited: it keeps what an edit is checked against.
    pub fn load(&mut self, running: Option<&AllowedPaths>) -> Result<Config, Problems> {
        let (config, catalog) = self.build(running)?;
        self.catalog = catalog;
        Ok(Config { problems: config.problems.unless_fatal()?, ..config })
    }

    /// Like `config`, but succeeds despite fatal problems, unless the syntax is wrong, so that a check can look for
    /// more.
    pub fn config_with_problems(&self, running: Option<&AllowedPaths>) -> Result<Config, Problems> {
        Ok(self.build(running)?.0)
    }

    fn build(&self, running: Option<&AllowedPaths>) -> Result<(Config, Option<Catalog>), Problems> {
        let mut problems = Problems::default();
        problems.is_reload = running.is_some();
        let (mut top, is_well_formed) = problems.track(|problems| self.top(problems));
        // After a syntax error the rest is often misread, and would cause misleading errors.
        if !is_well_formed {
            return Err(problems);
        }
        check_keys(&top, &[TopLevelKeys::KEYS], &mut problems);
        let includes = self.includes(&top, &mut problems).0;
        let tenants_dir = self.tenants_dir(&top);
        let written = server_table(&mut top);
        check_keys(&written, SERVER_KEYS, &mut problems);
        let overridden = with_variables::<Server>(&written, &mut problems);
        let mut server = Server::read(&overridden, &mut problems);
        let manifest_only = ManifestOnlyKeys::read(&written, &mut problems);
        let traces = Traces::read_if_on(&with_variables::<Traces>(&written, &mut problems), &mut problems);
        let certificate = server.validate(&overridden, self.folder(), &mut problems);
        if server.h2_max_concurrent_streams == 0 {
            server.h2_max_concurrent_streams = H2_STREAMS;
        }
        let state = ResolvedPath::follow(&self.folder().join(&manifest_only.state_dir));
        if tenants_dir.as_ref().is_some_and(|folder| is_in_use(&folder.end, &state.end)) {
            let fix = "the server keeps other things there: name a folder of its own, like `tenants.d`";
            problems.add(written.origin_of("tenants_dir"), fix);
        }
        let records_dir = manifest_only.records_dir.as_ref().map(|it| ResolvedPath::follow(&self.folder().join(it)));
        let profiler = self.profiler(&written, &state.end, &mut problems);
        server.core_dump_dir = server.core_dump_dir.map(|path| self.folder().join(path));
        let token = manifest_only.api_token.as_ref();
        let api_token = token.and_then(|token| self.api_token(token, &written, &server, &mut problems));
        server.kubernetes_account_dir = self.folder().join(&server.kubernetes_account_dir);

        let mut defaults = top.take("defaults").unwrap_or_else(Node::empty);
        defaults.join_dotted_keys("ini");
        let mut for_all = variables::table::<Web>(&mut problems);
        for_all.inherit(&written.only(Web::KEYS.iter().map(|key| key.name)), 1);
        Web::read(&for_all, &mut problems);
        defaults.inherit(&for_all, 1);
        declaration::read(&defaults, &mut problems);
        let Tables { tables, broken_files, duplicates } = self.tables(&mut top, &mut problems);
        if tables.is_empty() && includes.is_empty() {
            problems.add(&top.origin, "there is no tenant: add a table like [tenants.shop], with `hosts` and `dir`");
        }
        let mut listings = tenants_dir.is_some().then(Listings::default);
        let (mut tenants, parties) = self.tenants(tables, &defaults, &server, &state.end, &mut listings, &mut problems);

        // `tenants_dir` is guarded as a whole, so a file that comes or goes there changes nothing for other tenants.
        let is_in_tenants_dir =
            |file: &Path| tenants_dir.as_ref().is_some_and(|dir| file.parent() == Some(&dir.end) && !file.is_symlink());
        let manifests = self.included.keys().filter(|file| !is_in_tenants_dir(file));
        let manifests = manifests.chain([&self.absolute]).map(|file| (file, "the manifest"));
        let token = if let Some(Variable::File(file)) = token { Some((file, "the API's token")) } else { None };
        let keys = server.tls_cert.iter().chain(&server.tls_key).map(|file| (file, "the certificate"));
        let credentials = server.kubernetes_credentials();
        let keys = keys.chain(credentials.iter().map(|path| (path, "the Kubernetes credentials")));
        let outputs = outputs(&server, profiler.as_ref());
        let outputs = outputs.into_iter().map(|(_, path)| ResolvedPath::follow(path)).chain(tenants_dir.clone());
        let outputs = outputs.chain(records_dir.clone());
        let files = manifests.chain(token).chain(keys);
        let files = files.map(|(file, what)| (ResolvedPath::follow(&self.folder().join(file)), what)).collect();
        let server_paths = ServerPaths { state: state.clone(), files, outputs: outputs.collect(), includes };
        let roots = Roots::new(self.folder(), &manifest_only.roots);
        let allowed = roots.allowed_paths(self.folder(), running, &server_paths, &mut tenants, &parties, &mut problems);
        let mut isolation = Isolation::new(server_paths, listings.is_some());
        parties.iter().for_each(|party| isolation.insert(party));
        isolation.check_all(&mut tenants, &parties, &mut problems);
        let memory = manifest_only.memory.or(total_memory().map(|bytes| bytes / 5 * 4));
        if memory.is_none() {
            problems.add_without_origin("cannot find out how much memory this machine has: set `memory` in [server]");
        }
        let tenants_dir = tenants_dir.map(|folder| folder.end);
        let catalog = tenants_dir.clone().zip(listings).map(|(tenants_dir, listings)| Catalog {
            tenants_dir,
            folder: self.folder().into(),
            state: state.end.clone(),
            server: server.clone(),
            defaults,
            roots,
            isolation,
            duplicates,
            listings,
        });
        let config = Config {
            server,
            traces,
            profiler,
            certificate,
            has_manifest: true,
            api_token,
            tenants_dir,
            records_dir: records_dir.map(|folder| folder.end),
            state: state.end,
            memory,
            image_budget: manifest_only.image_budget,
            roots: manifest_only.roots,
            allowed_paths: allowed,
            tenants,
            problems,
            is_complete: broken_files.is_empty(),
        };
        Ok((config, catalog))
    }

    /// A token that cannot be used leaves the API closed, and the tenants served.
    fn api_token(
        &self,
        token: &Variable,
        written: &Node,
        server: &Server,
        problems: &mut Problems,
    ) -> Option<ApiToken> {
        let origin = written.origin_of("api_token");
        if server.internal_addr.is_none() {
            problems.report(Severity::Notice, origin, "this has no effect, since there is no `internal_addr`");
        }
        let token = token.value(self.folder()).and_then(|text| ApiToken::new(text.as_bytes()));
        token.map_err(|error| problems.report(Severity::Recoverable, origin, error.context("the API is closed"))).ok()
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

    pub(super) fn tables(&self, top: &mut Node, problems: &mut Problems) -> Tables {
        let mut broken_files = Vec::new();
        let mut files = vec![(top.take("tenants"), true)];
        for (path, text) in &self.included {
            let file = self.shown(path);
            let origin = |number| Origin::Included(Line { file: file.clone(), number });
            let (tenants, is_valid) = problems.track(|problems| {
                let text =
                    text.as_ref().map_err(|error| problems.add(&origin(0), format_args!("cannot read it: {error}")));
                let mut top = Node::from_toml(text.ok()?, origin, problems);
                let tenants = top.take("tenants").filter(|tenants| is_table(tenants, problems));
                for (key, node) in top.entries().into_iter().flatten() {
                    problems
                        .add(&node.origin, format_args!("cannot use `{key}`: write only [tenants.NAME] tables here"));
                }
                tenants
            });
            files.push((tenants, is_valid));
            if !is_valid {
                broken_files.push(file);
            }
        }

        let mut tables = Vec::<TenantTable>::new();
        let mut duplicates = HashSet::new();
        let mut seen = BTreeMap::<_, usize>::new();
        for (tenants, is_valid) in files {
            let Some(Node { value: Value::Table(tenants), .. }) = tenants else { continue };
            for (name, table) in tenants {
                match seen.entry(name.clone()) {
                    Entry::Occupied(first) => {
                        let (_, first, is_valid) = &mut tables[*first.get()];
                        *is_valid &= !first.origin.is_included();
                        problems.add_conflict(
                            &table.origin,
                            format_args!("`{name}` is declared at {} too: rename one", first.origin),
                        );
                        duplicates.insert(name);
                    }
                    Entry::Vacant(place) => {
                        place.insert(tables.len());
                        tables.push((name, table, is_valid));
                    }
                }
            }
        }
        for (name, table) in &self.kept {
            let kept = (name.clone(), table.clone(), true);
            match seen.get(name) {
                Some(index) => tables[*index] = kept,
                None => tables.push(kept),
            }
        }
        Tables { tables, broken_files, duplicates }
    }

    fn tenants(
        &self,
        tables: Vec<TenantTable>,
        defaults: &Node,
        server: &Server,
        state: &Path,
        listings: &mut Option<Listings>,
        problems: &mut Problems,
    ) -> (Vec<Tenant>, Vec<Arc<Party>>) {
        let mut tenants = Vec::<Tenant>::with_capacity(tables.len());
        let mut parties = Vec::with_capacity(tables.len());
        let mut owners = HashMap::with_capacity(tables.len());
        let folder = self.folder();
        let loaded = &mut LoadCache::default();
        for (name, mut table, is_in_sound_file) in tables {
            table.join_dotted_keys("ini");
            table.inherit(defaults, 2);
            let mut claims = Claims::default();
            let tenants_before = tenants.len();
            let (mut tenant, is_valid) = problems.track(|problems| {
                let mut tenant =
                    Builder { table: &table, folder, server, state, loaded, claims: &mut claims, problems }
                        .tenant(name);
                let party = Arc::new(Party { name: tenant.name.clone(), declared: table.origin.clone(), claims });
                if let Some(listings) = listings {
                    listings.insert(Listing { party: party.clone(), hosts: tenant.hosts.clone() });
                }
                parties.push(party);
                for (index, host) in std::mem::take(&mut tenant.hosts).into_iter().enumerate() {
                    match tenants.get_mut(*owners.entry(host.clone()).or_insert(tenants_before)) {
                        None => tenant.hosts.push(host),
                        Some(owner) => {
                            owner.is_valid &= !owner.declared.0.is_included();
                            problems
                                .add_conflict(table.origin_of_item("hosts", index), host_conflict(&owner.name, &host));
                        }
                    }
                }
                tenant
            });
            tenant.is_valid = is_valid && is_in_sound_file;
            tenants.push(tenant);
        }
        (tenants, parties)
    }
}

//! Builds the `Config` that a manifest's files describe.

use super::builder::{Builder, LoadCache};
use super::isolation::{self, Claims, ServerPaths};
use super::{Manifest, ManifestOnlyKeys, SERVER_KEYS, TopLevelKeys, declaration, roots, server_table, with_variables};
use crate::config::env::variables;
use crate::config::parse::{Line, Node, Origin, Problems, Settings, Value, check_keys, is_table};
use crate::config::settings::allowed_paths::AllowedPaths;
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::server::Server;
use crate::config::settings::server::profiler::Profiler;
use crate::config::settings::server::traces::Traces;
use crate::config::settings::site::web::Web;
use crate::config::settings::tenant::Tenant;
use crate::config::settings::{Config, outputs};
use crate::config::system::total_memory;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

/// The default for `h2_max_concurrent_streams`. With many tenants, it cannot be derived from one tenant's workers.
const H2_STREAMS: u32 = 128;

/// A tenant's name, its table, and whether its file is free of errors.
type TenantTable = (String, Node, bool);

impl Manifest {
    /// Builds the configuration, following links and reading secrets afresh. On a reload, `running` is what Landlock
    /// still lets the server open.
    pub fn config(&self, running: Option<&AllowedPaths>) -> Result<Config, Problems> {
        let config = self.config_with_problems(running)?;
        Ok(Config { problems: config.problems.unless_fatal()?, ..config })
    }

    /// Like `config`, but succeeds despite fatal problems, unless the syntax is wrong, so that a check can look for
    /// more.
    pub fn config_with_problems(&self, running: Option<&AllowedPaths>) -> Result<Config, Problems> {
        let mut problems = Problems::default();
        problems.is_reload = running.is_some();
        let (mut top, is_well_formed) = problems.track(|problems| self.top(problems));
        // After a syntax error the rest is often misread, and would cause misleading errors.
        if !is_well_formed {
            return Err(problems);
        }
        check_keys(&top, &[TopLevelKeys::KEYS], &mut problems);
        let includes = self.includes(&top, &mut problems).0;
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
        let profiler = self.profiler(&written, &state.end, &mut problems);
        server.core_dump_dir = server.core_dump_dir.map(|path| self.folder().join(path));

        let mut defaults = top.take("defaults").unwrap_or_else(Node::empty);
        defaults.join_dotted_keys("ini");
        let mut for_all = variables::table::<Web>(&mut problems);
        for_all.inherit(&written.only(Web::KEYS.iter().map(|key| key.name)), 1);
        Web::read(&for_all, &mut problems);
        defaults.inherit(&for_all, 1);
        declaration::read(&defaults, &mut problems);
        let (tables, broken_files) = self.tables(&mut top, &mut problems);
        if tables.is_empty() && includes.is_empty() {
            problems.add(&top.origin, "there is no tenant: add a table like [tenants.shop], with `hosts` and `dir`");
        }
        let (mut tenants, claims) = self.tenants(tables, &defaults, &server, &state.end, &mut problems);

        let manifests =
            self.included.iter().map(|file| &file.0).chain([&self.absolute]).map(|file| (file, "the manifest"));
        let keys = server.tls_cert.iter().chain(&server.tls_key).map(|file| (file, "the certificate"));
        let outputs = outputs(&server, profiler.as_ref());
        let outputs = Vec::from_iter(outputs.into_iter().map(|(_, path)| ResolvedPath::follow(path)));
        let files: Vec<_> =
            manifests.chain(keys).map(|(file, what)| (ResolvedPath::follow(&self.folder().join(file)), what)).collect();
        let server_paths = ServerPaths { state: &state, files: &files, outputs: &outputs, includes: &includes };
        isolation::check(&mut tenants, &claims, &server_paths, &mut problems);
        let allowed = roots::allowed_paths_for(
            self.folder(),
            &manifest_only.roots,
            running,
            &server_paths,
            &mut tenants,
            &claims,
            &mut problems,
        );
        let memory = manifest_only.memory.or(total_memory().map(|bytes| bytes / 5 * 4));
        if memory.is_none() {
            problems.add_without_origin("cannot find out how much memory this machine has: set `memory` in [server]");
        }
        Ok(Config {
            server,
            traces,
            profiler,
            certificate,
            has_manifest: true,
            state: state.end,
            memory,
            image_budget: manifest_only.image_budget,
            roots: manifest_only.roots,
            allowed_paths: allowed,
            tenants,
            problems,
            is_complete: broken_files.is_empty(),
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

    /// Returns every tenant's table, those of the manifest first, and the included files that have errors.
    pub(super) fn tables(&self, top: &mut Node, problems: &mut Problems) -> (Vec<TenantTable>, Vec<Arc<Path>>) {
        let mut broken_files = Vec::new();
        let mut files = vec![(top.take("tenants"), true)];
        for (path, text) in &self.included {
            let file: Arc<Path> =
                path.strip_prefix(self.folder()).map_or(path.clone(), |inside| self.path.with_file_name(inside)).into();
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
        (tables, broken_files)
    }

    fn tenants(
        &self,
        tables: Vec<TenantTable>,
        defaults: &Node,
        server: &Server,
        state: &Path,
        problems: &mut Problems,
    ) -> (Vec<Tenant>, Vec<Claims>) {
        let mut tenants = Vec::<Tenant>::new();
        let mut all_claims = Vec::new();
        let mut owners = HashMap::new();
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
                for (index, host) in std::mem::take(&mut tenant.hosts).into_iter().enumerate() {
                    match tenants.get_mut(*owners.entry(host.clone()).or_insert(tenants_before)) {
                        None => tenant.hosts.push(host),
                        Some(owner) => {
                            owner.is_valid &= !owner.declared.0.is_included();
                            let message =
                                format!("the tenant `{}` has the host `{host}` too: remove it from one", owner.name);
                            problems.add_conflict(table.origin_of_item("hosts", index), message);
                        }
                    }
                }
                tenant
            });
            tenant.is_valid = is_valid && is_in_sound_file;
            tenants.push(tenant);
            all_claims.push(claims);
        }
        (tenants, all_claims)
    }
}

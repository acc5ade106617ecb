//! Checks that host paths keep tenants apart. No tenant may change another's files or the server's, or a link on the
//! way to them, and none may read what another writes.
//!
//! The same rules check all tenants at once, for a load, and one against the rest, for a change through the API.

use super::claims::{Claim, Party, ServerPaths};
use super::include::Include;
use super::path_index::PathIndex;
use crate::config::parse::{Origin, Problems};
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::tenant::Tenant;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, ptr};

/// A tenant, and the line on which it names a path.
type Claimant<'a> = (&'a Party, &'a Origin);

/// The paths of the server and of all tenants.
pub struct Isolation {
    state: PathBuf,
    includes: Vec<Include>,
    /// The server's files and folders, each with a description for messages.
    servers: Vec<(ResolvedPath, &'static str)>,
    /// Each folder's writer, with the folder's index in its claims.
    writable: PathIndex<(Arc<Party>, usize)>,
    /// The tenant whose secret a path is, or `None` if it is the server's.
    private: PathIndex<Option<Arc<Party>>>,
    /// Empty unless `is_for_changes`.
    dependents: Dependents,
    is_for_changes: bool,
}

/// Finds those whom a new writable folder or a new secret concerns.
#[derive(Default)]
struct Dependents {
    /// Indexes in `Isolation::servers`, by each link and end.
    servers: PathIndex<usize>,
    /// Tenants, by each link and end.
    paths: PathIndex<Arc<Party>>,
    mounts: PathIndex<Arc<Party>>,
}

impl Isolation {
    /// With `is_for_changes`, it also keeps what [`Self::check_one`] and [`Self::rehide`] need.
    pub fn new(ServerPaths { state, files, outputs, includes }: ServerPaths, is_for_changes: bool) -> Self {
        let mut servers = files;
        servers.extend(outputs.into_iter().map(|folder| (folder, "the server's folder")));
        servers.push((state.clone(), "the state folder"));
        let mut private = PathIndex::default();
        let mut dependents = Dependents::default();
        for (index, (resolved, _)) in servers.iter().enumerate() {
            private.insert(&resolved.end, None);
            for path in resolved.links_and_end().filter(|_| is_for_changes) {
                dependents.servers.insert(path, index);
            }
        }
        Self {
            state: state.end,
            includes,
            servers,
            writable: PathIndex::default(),
            private,
            dependents,
            is_for_changes,
        }
    }

    pub fn insert(&mut self, party: &Arc<Party>) {
        let claims = &party.claims;
        for (index, claim) in claims.writable.iter().enumerate() {
            self.writable.insert(&claim.resolved.end, (party.clone(), index));
        }
        claims.private().for_each(|path| self.private.insert(path, Some(party.clone())));
        if self.is_for_changes {
            let Dependents { paths, mounts, .. } = &mut self.dependents;
            claims.paths().for_each(|path| paths.insert(path, party.clone()));
            claims.mounts.iter().for_each(|(mount, _)| mounts.insert(&mount.resolved.end, party.clone()));
        }
    }

    pub fn remove(&mut self, party: &Arc<Party>) {
        let claims = &party.claims;
        let is_it = |other: &Arc<Party>| Arc::ptr_eq(other, party);
        for claim in &claims.writable {
            self.writable.remove(&claim.resolved.end, |(other, _)| is_it(other));
        }
        claims.private().for_each(|path| self.private.remove(path, |other| other.as_ref().is_some_and(is_it)));
        let Dependents { paths, mounts, .. } = &mut self.dependents;
        claims.paths().for_each(|path| paths.remove(path, is_it));
        claims.mounts.iter().for_each(|(mount, _)| mounts.remove(&mount.resolved.end, is_it));
    }

    /// Disables the tenants that break isolation. The server's files and all secrets are hidden from any mount that
    /// contains them. `parties` are those of `tenants`, and have been inserted.
    pub fn check_all(&self, tenants: &mut [Tenant], parties: &[Arc<Party>], problems: &mut Problems) {
        let mut check = Check::new(self, None, problems);
        check.server(&mut (0..self.servers.len()));
        for (tenant, party) in tenants.iter_mut().zip(parties) {
            check.claims_of(party);
            tenant.files.hidden = check.hide_from(party);
        }
        for tenant in tenants {
            tenant.is_valid &= !check.disabled.contains(&*tenant.name);
        }
    }

    /// Reports all that `check_all` would about a party that has been inserted. Returns the paths to hide from it.
    pub fn check_one(&self, party: &Party, problems: &mut Problems) -> Vec<PathBuf> {
        let Dependents { servers, paths, mounts } = &self.dependents;
        let mut check = Check::new(self, Some(party), problems);
        check.claims_of(party);
        let folders = || party.claims.writable.iter().map(|claim| &*claim.resolved.end);
        check.server(&mut folders().flat_map(|folder| servers.at_or_below(folder)).copied());
        let around = folders().flat_map(|folder| mounts.at_or_above(folder)).map(|(_, other)| other);
        for other in distinct(folders().flat_map(|folder| paths.at_or_below(folder)).chain(around)) {
            check.claims_of(other);
        }
        check.hide_from(party)
    }

    pub fn is_private(&self, path: &Path) -> bool {
        !self.private.at(path).is_empty()
    }

    /// `paths` have become private, or ceased to be. Checks the tenants other than `name` whose mounts overlap them,
    /// and returns all that is now to be hidden from each.
    pub fn rehide(&self, paths: &[&Path], name: &str, problems: &mut Problems) -> Vec<(String, Vec<PathBuf>)> {
        let mounts = &self.dependents.mounts;
        let overlapping = paths.iter().flat_map(|path| mounts.at_or_above(path).chain(mounts.below(path)));
        let mut check = Check::new(self, None, problems);
        let others = distinct(overlapping.map(|(_, other)| other)).filter(|other| other.name != name);
        others.map(|other| (other.name.clone(), check.hide_from(other))).collect()
    }

    /// The private paths inside a mount. A folder that holds many of them and nothing else, as one of included files or
    /// of secrets does, stands for them all, so that the list does not grow with the number of tenants.
    fn hidden_in(&self, mount: &Path) -> Vec<PathBuf> {
        const MANY: usize = 32;
        let mut by_folder = BTreeMap::<_, Vec<&Path>>::new();
        for (path, _) in self.private.paths_below(mount) {
            by_folder.entry(path.parent().unwrap_or(mount)).or_default().push(path);
        }
        let mut hidden = Vec::new();
        for (folder, paths) in by_folder {
            let is_private = |entry: io::Result<DirEntry>| entry.is_ok_and(|entry| self.is_private(&entry.path()));
            if folder != mount && paths.len() >= MANY && folder.read_dir().is_ok_and(|mut all| all.all(is_private)) {
                hidden.push(folder.to_owned());
            } else {
                hidden.extend(paths.into_iter().map(Path::to_owned));
            }
        }
        hidden
    }

    fn writers_at_or_above<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Path, Claimant<'a>)> {
        self.writable.at_or_above(path).map(writer)
    }

    fn writers_below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Path, Claimant<'a>)> {
        self.writable.below(path).map(writer)
    }
}

fn writer<'a>((folder, (party, index)): (&'a Path, &'a (Arc<Party>, usize))) -> (&'a Path, Claimant<'a>) {
    (folder, (party, &party.claims.writable[*index].origin))
}

fn distinct<'a>(parties: impl Iterator<Item = &'a Arc<Party>>) -> impl Iterator<Item = &'a Arc<Party>> {
    parties.map(|party| (&party.name, party)).collect::<BTreeMap<_, _>>().into_values()
}

struct Check<'a> {
    all: &'a Isolation,
    /// If it is set, violations in which this tenant has no part are left out.
    focus: Option<&'a Party>,
    problems: &'a mut Problems,
    disabled: HashSet<&'a str>,
    /// Thousands of tenants may share one folder of code. Only mounts that hold something private are remembered.
    hidden_by_mount: HashMap<&'a Path, Vec<PathBuf>>,
}

impl<'a> Check<'a> {
    fn new(all: &'a Isolation, focus: Option<&'a Party>, problems: &'a mut Problems) -> Self {
        Self { all, focus, problems, disabled: HashSet::new(), hidden_by_mount: HashMap::new() }
    }

    /// Reports a violation. It is unknown which of two tenants is wrong, so both are disabled. If only one is in an
    /// included file, the error is reported against that one, so that such a file never stops the start.
    fn report(&mut self, culprit: Claimant<'a>, other: Option<Claimant<'a>>, message: impl Display) {
        let is_included = |(party, _): &Claimant| party.declared.is_included();
        let included = other.filter(is_included);
        let mut blamed = included.filter(|_| !is_included(&culprit)).unwrap_or(culprit);
        if let Some(focus) = self.focus {
            let Some(own) = [culprit].into_iter().chain(other).find(|(party, _)| ptr::eq(*party, focus)) else {
                return;
            };
            blamed = own;
        }
        self.disabled.extend([blamed].into_iter().chain(included).map(|(party, _)| &*party.name));
        let origin = blamed.1.or_in_file_of(&blamed.0.declared);
        if other.is_some_and(|(other, _)| !ptr::eq(other, culprit.0)) {
            self.problems.add_conflict(origin, message);
        } else {
            self.problems.add(origin, message);
        }
    }

    /// Checks `include`, and the server's paths that have these indexes.
    fn server(&mut self, indexes: &mut dyn Iterator<Item = usize>) {
        let all = self.all;
        for (resolved, what) in indexes.map(|index| &all.servers[index]) {
            self.forbid_changes_to(resolved, what, None);
        }
        for include in &all.includes {
            self.forbid_additions_to(include);
        }
    }

    fn claims_of(&mut self, party: &'a Party) {
        for (claim, what) in party.claims.unchangeable() {
            self.forbid_changes_to(&claim.resolved, what, Some((party, &claim.origin)));
        }
        for socket in &party.claims.sockets {
            self.forbid_control(socket, party);
        }
        for claim in &party.claims.writable {
            self.forbid_relinking(&claim.resolved, (party, &claim.origin));
        }
        for (mount, _) in &party.claims.mounts {
            self.mount(mount, party);
        }
    }

    fn forbid_changes_to(&mut self, resolved: &'a ResolvedPath, what: &str, owner: Option<Claimant<'a>>) {
        for path in resolved.links_and_end() {
            for (_, writer) in self.all.writers_at_or_above(path) {
                let name = &writer.0.name;
                let path = path.display();
                let message =
                    format!("the tenant `{name}` could change {what} {path}: move that out of its writable folders");
                self.report(owner.unwrap_or(writer), Some(writer), message);
            }
        }
    }

    /// The control socket trusts the server's user, as whom a tenant connects. The state folder has that socket, and
    /// the tenants' `/tmp`, where they could link to it. A path through `/proc` can come to mean anything.
    fn forbid_control(&mut self, socket: &'a Claim, party: &'a Party) {
        let is_forbidden = |path: &Path| path.starts_with(&self.all.state) || path.starts_with("/proc");
        if socket.resolved.links_and_end().any(is_forbidden) {
            let message = "this could lead to the server's control socket: name one outside the state folder and /proc";
            self.report((party, &socket.origin), None, message);
        }
    }

    fn forbid_additions_to(&mut self, include: &'a Include) {
        self.forbid_changes_to(&include.fixed, "the manifest's `include`,", None);
        // An `include` may reach over all tenants' folders, of which only the focus's matter.
        let own =
            |party: &'a Party| party.claims.writable.iter().map(move |it| (&*it.resolved.end, (party, &it.origin)));
        let writers = match self.focus {
            Some(focus) => Vec::from_iter(own(focus).filter(|(folder, _)| *folder != include.fixed.end)),
            None => Vec::from_iter(self.all.writers_below(&include.fixed.end)),
        };
        for (folder, writer) in writers.into_iter().filter(|(folder, _)| include.can_match_in(folder)) {
            let message =
                format!("`include` would read what the tenant writes to {}: narrow its pattern", folder.display());
            self.report(writer, None, message);
        }
    }

    fn forbid_relinking(&mut self, resolved: &'a ResolvedPath, owner: Claimant<'a>) {
        for link in &resolved.links {
            for (_, writer) in self.all.writers_at_or_above(link) {
                let name = &writer.0.name;
                let link = link.display();
                let message =
                    format!("the tenant `{name}` could change the link {link}: name the folder that it leads to");
                self.report(owner, Some(writer), message);
            }
        }
    }

    /// Checks that no other tenant writes in or above a mount. The error is reported against the outer folder.
    fn mount(&mut self, mount: &'a Claim, party: &'a Party) {
        let all = self.all;
        let path = &mount.resolved.end;
        let owner = (party, &mount.origin);
        self.forbid_relinking(&mount.resolved, owner);
        let overlap = |(writer, _): Claimant, folder: &Path| {
            let writer = &writer.name;
            let owner = &party.name;
            let folder = folder.display();
            let path = path.display();
            format!(
                "`{writer}` writes to {folder}, which overlaps {path} of `{owner}`: give each tenant its own folder"
            )
        };
        for (folder, writer) in all.writers_at_or_above(path) {
            if !ptr::eq(writer.0, party) {
                self.report(writer, Some(owner), overlap(writer, folder));
            } else if folder != path {
                let path = path.display();
                self.report(
                    owner,
                    None,
                    format!("the tenant could swap {path} for a link: move it out of its writable folders"),
                );
            }
        }
        for (folder, writer) in all.writers_below(path).filter(|(_, writer)| !ptr::eq(writer.0, party)) {
            self.report(owner, Some(writer), overlap(writer, folder));
        }
    }

    /// Returns the private paths in a tenant's mounts, and checks that they can be hidden.
    fn hide_from(&mut self, party: &'a Party) -> Vec<PathBuf> {
        let mut hidden = Vec::new();
        for (mount, writable) in &party.claims.mounts {
            self.forbid_private(mount, party);
            let path = &*mount.resolved.end;
            if self.all.private.paths_below(path).next().is_some() {
                let start = hidden.len();
                hidden.extend_from_slice(self.hidden_by_mount.entry(path).or_insert_with(|| self.all.hidden_in(path)));
                self.forbid_unguarded(mount, writable, party, &hidden[start]);
            }
        }
        hidden
    }

    fn forbid_private(&mut self, mount: &'a Claim, party: &'a Party) {
        let path = &mount.resolved.end;
        let is_own = party.claims.private().any(|secret| path.starts_with(secret));
        if !is_own && self.all.private.at_or_above(path).next().is_some() {
            let message =
                format!("{} is the server's own, or another tenant's secret: name something else", path.display());
            self.report((party, &mount.origin), None, message);
        }
    }

    /// Only the mount's `own` writable folders are opened separately, which keeps a link in one from being raced to a
    /// hidden path. A folder that the tenant writes through another mount lacks that protection.
    fn forbid_unguarded(&mut self, mount: &'a Claim, own: &[PathBuf], party: &'a Party, hidden: &Path) {
        let path = &mount.resolved.end;
        let written = party.claims.writable.iter().map(|claim| &claim.resolved.end);
        let written = written.filter(|folder| folder.starts_with(path) && *folder != path);
        let unguarded = written.filter(|folder| !own.iter().any(|writable| folder.starts_with(path.join(writable))));
        if let Some(folder) = unguarded.min() {
            let hidden = hidden.display();
            let folder = folder.display();
            let message = format!(
                "this holds {hidden}, and {folder}, which the tenant writes by another path: name that in `writable`, or move one out"
            );
            self.report((party, &mount.origin), None, message);
        }
    }
}

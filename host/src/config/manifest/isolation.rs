//! Checks that host paths keep tenants apart. No tenant may change another's files or the server's, or a link on the
//! way to them, and none may read what another writes.

use super::include::Include;
use crate::config::parse::{Origin, Problems};
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::tenant::Tenant;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::fs::DirEntry;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// A host path, and the line that names it.
pub struct Claim {
    pub resolved: ResolvedPath,
    pub origin: Origin,
}

/// All the host paths of one tenant.
#[derive(Default)]
pub struct Claims {
    /// Each mount, and whether any part of it is writable.
    pub mounts: Vec<(Claim, bool)>,
    pub writable: Vec<Claim>,
    pub secrets: Vec<Claim>,
    pub sockets: Vec<Claim>,
    pub error_pages: Vec<Claim>,
}

/// The host paths of the server itself.
pub struct ServerPaths<'a> {
    pub state: &'a ResolvedPath,
    /// The manifest, its included files, and the server's certificate and key, each with a description for messages.
    pub files: &'a [(ResolvedPath, &'static str)],
    /// The folders for profiles and core dumps.
    pub outputs: &'a [ResolvedPath],
    pub includes: &'a [Include],
}

/// A tenant's index, and the line on which it names a path.
type Claimant<'a> = (usize, &'a Origin);

/// Values sorted by path, so that checking each of ten thousand tenants against all the others is quick.
struct PathIndex<'a, T>(BTreeMap<&'a Path, Vec<T>>);

impl<'a, T: Copy> PathIndex<'a, T> {
    fn of(entries: impl IntoIterator<Item = (&'a PathBuf, T)>) -> Self {
        let mut tree = BTreeMap::<_, Vec<_>>::new();
        for (path, value) in entries {
            tree.entry(path.as_path()).or_default().push(value);
        }
        Self(tree)
    }

    fn spread((path, values): (&&'a Path, &Vec<T>)) -> impl Iterator<Item = (&'a Path, T)> {
        values.iter().map(|value| (*path, *value))
    }

    fn at_or_above(&self, path: &Path) -> Vec<(&'a Path, T)> {
        path.ancestors().filter_map(|above| self.0.get_key_value(above)).flat_map(Self::spread).collect()
    }

    fn entries_below(&self, path: &Path) -> impl Iterator<Item = (&&'a Path, &Vec<T>)> {
        let after = self.0.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        after.take_while(move |(below, _)| below.starts_with(path))
    }

    fn below(&self, path: &Path) -> Vec<(&'a Path, T)> {
        self.entries_below(path).flat_map(Self::spread).collect()
    }
}

/// Disables the tenants that break isolation. The server's files and all secrets are hidden from any mount that
/// contains them.
pub fn check(tenants: &mut [Tenant], claims: &[Claims], server: &ServerPaths, problems: &mut Problems) {
    let of_all = |list: fn(&Claims) -> &[Claim]| {
        claims
            .iter()
            .enumerate()
            .flat_map(move |(number, claims)| list(claims).iter().map(move |claim| (number, claim)))
    };
    let writable = PathIndex::of(
        of_all(|claims| &claims.writable).map(|(number, claim)| (&claim.resolved.end, (number, &claim.origin))),
    );
    let secrets = of_all(|claims| &claims.secrets).map(|(number, claim)| (&claim.resolved.end, Some(number)));
    let folders = || {
        server
            .outputs
            .iter()
            .map(|resolved| (resolved, "the server's folder"))
            .chain([(server.state, "the state folder")])
    };
    let servers = || server.files.iter().map(|(resolved, what)| (resolved, *what)).chain(folders());
    let private = PathIndex::of(servers().map(|(resolved, _)| (&resolved.end, None)).chain(secrets));
    let mut check = Check { tenants, writable, problems };

    for (resolved, what) in servers() {
        check.forbid_changes_to(resolved, what, None);
    }
    for include in server.includes {
        check.forbid_additions_to(include);
    }
    for (number, claim) in of_all(|claims| &claims.secrets) {
        check.forbid_changes_to(&claim.resolved, "the secret", Some((number, &claim.origin)));
    }
    for (number, claim) in of_all(|claims| &claims.sockets) {
        check.forbid_changes_to(&claim.resolved, "the socket", Some((number, &claim.origin)));
    }
    for (number, claim) in of_all(|claims| &claims.error_pages) {
        check.forbid_changes_to(&claim.resolved, "the error pages in", Some((number, &claim.origin)));
    }
    for (number, claim) in of_all(|claims| &claims.writable) {
        check.forbid_relinking(&claim.resolved, (number, &claim.origin));
    }
    // Thousands of tenants may share one folder of code.
    let mut hidden_by_mount = HashMap::new();
    for (number, claims) in claims.iter().enumerate() {
        for (index, (mount, _)) in claims.mounts.iter().enumerate() {
            check.mount(mount, number);
            let hidden =
                hidden_by_mount.entry(&mount.resolved.end).or_insert_with_key(|path| hidden_in(path, &private));
            check.hide(mount, number, index, &private, hidden);
        }
    }
}

/// The private paths inside a mount. A folder that holds many of them and nothing else, as one of included files or
/// of secrets does, stands for them all, so that the list does not grow with the number of tenants.
fn hidden_in(mount: &Path, private: &PathIndex<Option<usize>>) -> Vec<PathBuf> {
    const MANY: usize = 32;
    let mut by_folder = BTreeMap::<_, Vec<&Path>>::new();
    for (path, _) in private.entries_below(mount) {
        by_folder.entry(path.parent().unwrap_or(mount)).or_default().push(path);
    }
    let mut hidden = Vec::new();
    for (folder, paths) in by_folder {
        let is_private = |entry: io::Result<DirEntry>| entry.is_ok_and(|entry| private.0.contains_key(&*entry.path()));
        if folder != mount && paths.len() >= MANY && folder.read_dir().is_ok_and(|mut all| all.all(is_private)) {
            hidden.push(folder.to_owned());
        } else {
            hidden.extend(paths.into_iter().map(Path::to_owned));
        }
    }
    hidden
}

struct Check<'a> {
    tenants: &'a mut [Tenant],
    writable: PathIndex<'a, Claimant<'a>>,
    problems: &'a mut Problems,
}

impl Check<'_> {
    /// Reports a violation. It is unknown which of two tenants is wrong, so both are disabled. If only one is in an
    /// included file, the error is reported against that one, so that such a file never stops the start.
    fn report(&mut self, culprit: Claimant, other: Option<Claimant>, message: impl Display) {
        let is_included = |party: &Claimant| self.tenants[party.0].declared.0.is_included();
        let included = other.filter(is_included);
        let (number, origin) = included.filter(|_| !is_included(&culprit)).unwrap_or(culprit);
        self.tenants[number].is_valid = false;
        if let Some((other, _)) = included {
            self.tenants[other].is_valid = false;
        }
        let origin = origin.or_in_file_of(&self.tenants[number].declared.0);
        if other.is_some_and(|(other, _)| other != culprit.0) {
            self.problems.add_conflict(origin, message);
        } else {
            self.problems.add(origin, message);
        }
    }

    fn name(&self, party: Claimant) -> String {
        self.tenants[party.0].name.clone()
    }

    fn forbid_changes_to(&mut self, resolved: &ResolvedPath, what: &str, owner: Option<Claimant>) {
        for path in resolved.links.iter().chain([&resolved.end]) {
            for (_, writer) in self.writable.at_or_above(path) {
                let name = self.name(writer);
                let path = path.display();
                let message =
                    format!("the tenant `{name}` could change {what} {path}: move that out of its writable folders");
                self.report(owner.unwrap_or(writer), Some(writer), message);
            }
        }
    }

    fn forbid_additions_to(&mut self, include: &Include) {
        self.forbid_changes_to(&include.fixed, "the manifest's `include`,", None);
        for (folder, writer) in self.writable.below(&include.fixed.end) {
            if include.can_match_in(folder) {
                let message =
                    format!("`include` would read what the tenant writes to {}: narrow its pattern", folder.display());
                self.report(writer, None, message);
            }
        }
    }

    fn forbid_relinking(&mut self, resolved: &ResolvedPath, owner: Claimant) {
        for link in &resolved.links {
            for (_, writer) in self.writable.at_or_above(link) {
                let name = self.name(writer);
                let link = link.display();
                let message =
                    format!("the tenant `{name}` could change the link {link}: name the folder that it leads to");
                self.report(owner, Some(writer), message);
            }
        }
    }

    /// Checks that no other tenant writes in or above a mount. The error is reported against the outer folder.
    fn mount(&mut self, mount: &Claim, number: usize) {
        let path = &mount.resolved.end;
        let owner = (number, &mount.origin);
        self.forbid_relinking(&mount.resolved, owner);
        let overlap = |check: &Self, writer, folder: &Path| {
            let writer = check.name(writer);
            let owner = check.name(owner);
            let folder = folder.display();
            let path = path.display();
            format!(
                "`{writer}` writes to {folder}, which overlaps {path} of `{owner}`: give each tenant its own folder"
            )
        };
        for (folder, writer) in self.writable.at_or_above(path) {
            if writer.0 != number {
                self.report(writer, Some(owner), overlap(self, writer, folder));
            } else if folder != path {
                let path = path.display();
                self.report(
                    owner,
                    None,
                    format!("the tenant could swap {path} for a link: move it out of its writable folders"),
                );
            }
        }
        for (folder, writer) in self.writable.below(path).into_iter().filter(|(_, writer)| writer.0 != number) {
            self.report(owner, Some(writer), overlap(self, writer, folder));
        }
    }

    /// Hides the private paths in a mount. `private` maps each to the tenant whose secret it is, or to `None` for the
    /// server's.
    fn hide(
        &mut self,
        mount: &Claim,
        number: usize,
        index: usize,
        private: &PathIndex<Option<usize>>,
        hidden: &[PathBuf],
    ) {
        let path = &mount.resolved.end;
        let holders = private.at_or_above(path);
        if !holders.is_empty() && holders.iter().all(|(_, owner)| *owner != Some(number)) {
            let message =
                format!("{} is the server's own, or another tenant's secret: name something else", path.display());
            self.report((number, &mount.origin), None, message);
        }
        // Only the mount's own writable folders are opened separately, which keeps a link in one from being raced to a
        // hidden path. A folder that the tenant writes through another mount lacks that protection.
        let own = &self.tenants[number].files.mounts[index].writable;
        let is_unguarded =
            |(folder, _): &(&Path, _)| !own.iter().any(|writable| folder.starts_with(path.join(writable)));
        let mut written = self.writable.below(path).into_iter().filter(|(_, writer)| writer.0 == number);
        if let Some(hidden) = hidden.first()
            && let Some((folder, _)) = written.find(is_unguarded)
        {
            let hidden = hidden.display();
            let folder = folder.display();
            let message = format!(
                "this holds {hidden}, and {folder}, which the tenant writes by another path: name that in `writable`, or move one out"
            );
            self.report((number, &mount.origin), None, message);
        }
        self.tenants[number].files.hidden.extend_from_slice(hidden);
    }
}

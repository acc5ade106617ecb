//! What must hold between the host paths of all tenants and of the server: no tenant can change another's files or the
//! server's, or a link on the way to any, and none can read what another writes.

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
    pub trail: ResolvedPath,
    pub origin: Origin,
}

/// All the host paths of one tenant.
#[derive(Default)]
pub struct Claims {
    /// Each with whether any of it is writable.
    pub mounts: Vec<(Claim, bool)>,
    pub writable: Vec<Claim>,
    pub secrets: Vec<Claim>,
    pub sockets: Vec<Claim>,
    pub error_pages: Vec<Claim>,
}

/// The server's own.
pub struct Own<'a> {
    pub state: &'a ResolvedPath,
    /// The manifest, the files that it includes, and the server's certificate and key; each with what it is.
    pub files: &'a [(ResolvedPath, &'static str)],
    /// The folders for profiles and core dumps.
    pub outputs: &'a [ResolvedPath],
    pub includes: &'a [Include],
}

/// A tenant's number, and its line.
type Party<'a> = (usize, &'a Origin);

/// Values by path, so that a check of each of ten thousand tenants against all others is quick.
struct Tree<'a, T>(BTreeMap<&'a Path, Vec<T>>);

impl<'a, T: Copy> Tree<'a, T> {
    fn of(entries: impl IntoIterator<Item = (&'a PathBuf, T)>) -> Self {
        let mut tree = BTreeMap::<_, Vec<_>>::new();
        entries.into_iter().for_each(|(path, value)| tree.entry(path.as_path()).or_default().push(value));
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

/// Disables the tenants at fault, and hides from the others what they hold of the server's own and of secrets.
pub fn check(tenants: &mut [Tenant], claims: &[Claims], own: &Own, problems: &mut Problems) {
    let of_all = |list: fn(&Claims) -> &[Claim]| {
        claims
            .iter()
            .enumerate()
            .flat_map(move |(number, claims)| list(claims).iter().map(move |claim| (number, claim)))
    };
    let writable =
        Tree::of(of_all(|claims| &claims.writable).map(|(number, claim)| (&claim.trail.end, (number, &claim.origin))));
    let secrets = of_all(|claims| &claims.secrets).map(|(number, claim)| (&claim.trail.end, Some(number)));
    let folders =
        || own.outputs.iter().map(|trail| (trail, "the server's folder")).chain([(own.state, "the state folder")]);
    let servers = || own.files.iter().map(|(trail, what)| (trail, *what)).chain(folders());
    let private = Tree::of(servers().map(|(trail, _)| (&trail.end, None)).chain(secrets));
    let mut check = Check { tenants, writable, problems };

    for (trail, what) in servers() {
        check.nobody_changes(trail, what, None);
    }
    own.includes.iter().for_each(|include| check.nobody_adds_to(include));
    for (number, claim) in of_all(|claims| &claims.secrets) {
        check.nobody_changes(&claim.trail, "the secret", Some((number, &claim.origin)));
    }
    for (number, claim) in of_all(|claims| &claims.sockets) {
        check.nobody_changes(&claim.trail, "the socket", Some((number, &claim.origin)));
    }
    for (number, claim) in of_all(|claims| &claims.error_pages) {
        check.nobody_changes(&claim.trail, "the error pages in", Some((number, &claim.origin)));
    }
    for (number, claim) in of_all(|claims| &claims.writable) {
        check.nobody_redirects(&claim.trail, (number, &claim.origin));
    }
    // Thousands of tenants may share one folder of code.
    let mut hidden_by_mount = HashMap::new();
    for (number, claims) in claims.iter().enumerate() {
        for (index, (mount, _)) in claims.mounts.iter().enumerate() {
            check.mount(mount, number);
            let hidden = hidden_by_mount.entry(&mount.trail.end).or_insert_with_key(|path| hidden_in(path, &private));
            check.hide(mount, number, index, &private, hidden);
        }
    }
}

/// The private paths inside a mount. A folder that holds many of them and nothing else, as one of included files or
/// of secrets does, stands for them all, so that the list does not grow with the number of tenants.
fn hidden_in(mount: &Path, private: &Tree<Option<usize>>) -> Vec<PathBuf> {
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
    writable: Tree<'a, Party<'a>>,
    problems: &'a mut Problems,
}

impl Check<'_> {
    /// Nothing tells which of two is in the wrong, so both are disabled. But if only one is of an included file, it
    /// takes the blame alone, so that such a file never stops the start.
    fn blame(&mut self, culprit: Party, other: Option<Party>, message: impl Display) {
        let is_included = |party: &Party| self.tenants[party.0].declared.0.is_included();
        let included = other.filter(is_included);
        let (number, origin) = included.filter(|_| !is_included(&culprit)).unwrap_or(culprit);
        included
            .map(|(other, _)| other)
            .into_iter()
            .chain([number])
            .for_each(|number| self.tenants[number].is_sound = false);
        let origin = origin.or_in_file_of(&self.tenants[number].declared.0);
        if other.is_some_and(|(other, _)| other != culprit.0) {
            self.problems.add_conflict(origin, message);
        } else {
            self.problems.add(origin, message);
        }
    }

    fn name(&self, party: Party) -> String {
        self.tenants[party.0].name.clone()
    }

    fn nobody_changes(&mut self, trail: &ResolvedPath, what: &str, owner: Option<Party>) {
        for path in trail.links.iter().chain([&trail.end]) {
            for (_, writer) in self.writable.at_or_above(path) {
                let (name, path) = (self.name(writer), path.display());
                let message =
                    format!("the tenant `{name}` could change {what} {path}: move that out of its writable folders");
                self.blame(owner.unwrap_or(writer), Some(writer), message);
            }
        }
    }

    fn nobody_adds_to(&mut self, include: &Include) {
        self.nobody_changes(&include.fixed, "the manifest's `include`,", None);
        for (folder, writer) in self.writable.below(&include.fixed.end) {
            if include.reaches_into(folder) {
                let message =
                    format!("`include` would read what the tenant writes to {}: narrow its pattern", folder.display());
                self.blame(writer, None, message);
            }
        }
    }

    fn nobody_redirects(&mut self, trail: &ResolvedPath, owner: Party) {
        for link in &trail.links {
            for (_, writer) in self.writable.at_or_above(link) {
                let (name, link) = (self.name(writer), link.display());
                let message =
                    format!("the tenant `{name}` could change the link {link}: name the folder that it leads to");
                self.blame(owner, Some(writer), message);
            }
        }
    }

    /// Of two folders that overlap, the outer is named as the mistake.
    fn mount(&mut self, mount: &Claim, number: usize) {
        let (path, owner) = (&mount.trail.end, (number, &mount.origin));
        self.nobody_redirects(&mount.trail, owner);
        let overlap = |check: &Self, writer, folder: &Path| {
            let (writer, owner, folder, path) =
                (check.name(writer), check.name(owner), folder.display(), path.display());
            format!(
                "`{writer}` writes to {folder}, which overlaps {path} of `{owner}`: give each tenant its own folder"
            )
        };
        for (folder, writer) in self.writable.at_or_above(path) {
            if writer.0 != number {
                self.blame(writer, Some(owner), overlap(self, writer, folder));
            } else if folder != path {
                let path = path.display();
                self.blame(
                    owner,
                    None,
                    format!("the tenant could swap {path} for a link: move it out of its writable folders"),
                );
            }
        }
        for (folder, writer) in self.writable.below(path).into_iter().filter(|(_, writer)| writer.0 != number) {
            self.blame(owner, Some(writer), overlap(self, writer, folder));
        }
    }

    /// `private` has the tenant of each secret.
    fn hide(&mut self, mount: &Claim, number: usize, index: usize, private: &Tree<Option<usize>>, hidden: &[PathBuf]) {
        let path = &mount.trail.end;
        let holders = private.at_or_above(path);
        if !holders.is_empty() && holders.iter().all(|(_, owner)| *owner != Some(number)) {
            let message =
                format!("{} is the server's own, or another tenant's secret: name something else", path.display());
            self.blame((number, &mount.origin), None, message);
        }
        // Only the mount's own writable folders are opened apart, so that no link in one can be raced to what is hidden.
        let own = &self.tenants[number].files.mounts[index].writable;
        let is_unguarded =
            |(folder, _): &(&Path, _)| !own.iter().any(|writable| folder.starts_with(path.join(writable)));
        if let Some((hidden, (folder, _))) = hidden
            .first()
            .zip(self.writable.below(path).into_iter().filter(|(_, writer)| writer.0 == number).find(is_unguarded))
        {
            let (hidden, folder) = (hidden.display(), folder.display());
            let message = format!(
                "this holds {hidden}, and {folder}, which the tenant writes by another path: name that in `writable`, or move one out"
            );
            self.blame((number, &mount.origin), None, message);
        }
        self.tenants[number].files.hidden.extend_from_slice(hidden);
    }
}

//! A tenant's mounts as one tree.
//!
//! cap-std confines each access to one mount, whatever happens on disk meanwhile. Links and `..` may lead from one
//! mount to another, so they are followed here, in the tenant's tree and never in the host's.

use super::disk::{Disk, Entry, Folders, Growth, Intent, TrackedFile, is_disk_full};
use super::mounts::{self, Mount, Source};
use super::open_options::FileOptions;
use super::temporary_records::Records;
use crate::config;
use cap_std::fs::{Dir, Metadata};
use rustix::io::Errno;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

/// How many components a path may visit, including those of links. It bounds how long a call holds a PHP thread.
const MAX_STEPS: usize = 256;

/// The file system as one tenant sees it.
pub struct Namespace {
    /// Sorted deepest first.
    pub(super) mounts: Vec<Mount>,
    pub opened: Instant,
    /// `None` without a manifest, where the whole state folder is temporary.
    pub(super) records: Option<Records>,
    /// False if the operator has mounted something else at `/tmp`.
    has_private_tmp: bool,
    pub(super) inherits_acls: bool,
    pub disk: Arc<Disk>,
}

/// Where a resolved path leads. A resolved path is absolute, and has no symbolic link or `..` in it.
pub enum Place<'a> {
    Beneath {
        dir: &'a Dir,
        path: &'a Path,
        writable: bool,
    },
    Device {
        writable: bool,
    },
    /// A folder that exists only because something is mounted below it.
    VirtualDir,
    Nowhere,
}

/// A file's metadata. A folder that exists only to hold mount points has none.
pub enum Node {
    Real(Metadata),
    VirtualDir,
}

impl Node {
    pub fn is_dir(&self) -> bool {
        match self {
            Self::Real(metadata) => metadata.is_dir(),
            Self::VirtualDir => true,
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::Real(metadata) if metadata.is_file())
    }
}

impl Namespace {
    pub fn open(config: &config::Files, disk: Arc<Disk>) -> anyhow::Result<Self> {
        let has_private_tmp = config.mounts.iter().all(|mount| mount.guest != Path::new("/tmp"));
        let records = disk.is_limited().then(|| Records::new(config.tmp.with_file_name("temporary")));
        let (mounts, inherits_acls) = (mounts::open(config)?, config.inherits_acls);
        Ok(Self { mounts, opened: Instant::now(), records, has_private_tmp, inherits_acls, disk })
    }

    /// Opens only the mounts that the configuration names, all read-only. It creates nothing on disk.
    pub fn for_reading(config: &config::Files) -> anyhow::Result<Self> {
        let mut config = config.clone();
        for mount in &mut config.mounts {
            mount.writable.clear();
        }
        let mounts = mounts::declared(&config)?;
        mounts::check_landlock(&config)?;
        let disk = Disk::unlimited();
        Ok(Self { mounts, opened: Instant::now(), records: None, has_private_tmp: false, inherits_acls: false, disk })
    }

    /// Returns how many file descriptors the mounts hold. The CA bundle's is shared by all tenants, and does not count.
    pub fn descriptors(&self) -> u64 {
        let has_own = |mount: &&Mount| match &mount.source {
            Source::Folder(_) | Source::Subfolder(_) => true,
            Source::File(dir, _) => Arc::strong_count(dir) == 1,
            Source::Tmp | Source::Device | Source::Hidden => false,
        };
        self.mounts.iter().filter(has_own).count() as u64
    }

    /// Lists the mounts that could contain `path` or lie below it. Comparing paths is slow, so it filters by first
    /// letter.
    fn mounts_near<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Mount> {
        let initial = |path: &Path| match path.as_os_str().as_bytes() {
            [b'/', letter, ..] if letter.is_ascii_alphanumeric() => Some(*letter),
            _ => None,
        };
        let wanted = initial(path);
        self.mounts.iter().filter(move |mount| initial(&mount.at).zip(wanted).is_none_or(|(own, wanted)| own == wanted))
    }

    /// Returns the innermost mount that contains `path`, and the path relative to that mount.
    pub(super) fn mount_of<'a>(&'a self, path: &'a Path) -> Option<(&'a Mount, &'a Path)> {
        let (mount, rest) =
            self.mounts_near(path).find_map(|mount| Some((mount, path.strip_prefix(&mount.at).ok()?)))?;
        Some((mount, if rest.as_os_str().is_empty() { Path::new(".") } else { rest }))
    }

    pub(super) fn mounts_below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Mount> {
        self.mounts_near(path).filter(move |mount| mount.at.starts_with(path) && mount.at != path)
    }

    pub fn place<'a>(&'a self, resolved: &'a Path) -> Place<'a> {
        let leads_to_mount = || self.mounts_below(resolved).any(|mount| !matches!(mount.source, Source::Hidden));
        match self.mount_of(resolved) {
            Some((Mount { source: Source::Folder(dir) | Source::Subfolder(dir), writable, .. }, path))
                if !leads_to_mount() || dir.is_dir(path) =>
            {
                Place::Beneath { dir, path, writable: *writable }
            }
            Some((Mount { source: Source::File(dir, path), writable, at, .. }, _)) if at == resolved => {
                Place::Beneath { dir, path, writable: *writable }
            }
            Some((Mount { source: Source::Tmp, .. }, path)) => match self.place(Path::new("/tmp")) {
                Place::Beneath { dir, path: top, writable } if top == Path::new(".") => {
                    Place::Beneath { dir, path, writable }
                }
                _ => Place::Nowhere,
            },
            Some((Mount { source: Source::Device, writable, at, .. }, _)) if at == resolved => {
                Place::Device { writable: *writable }
            }
            _ if leads_to_mount() => Place::VirtualDir,
            _ => Place::Nowhere,
        }
    }

    /// Follows links and `..`. The last name need not exist, and is followed only if `follow`.
    pub fn resolve(&self, path: &Path, follow: bool) -> Result<PathBuf> {
        Ok(self.walk(PathBuf::from("/"), path, follow)?.0)
    }

    /// Resolves `path` relative to the folder `resolved`, and returns the result with its metadata.
    pub fn find(&self, resolved: &Path, path: &Path) -> Result<(PathBuf, Node)> {
        let (found, node) = self.walk(resolved.to_owned(), path, true)?;
        let node = node.map_or_else(|| self.node(&found), Ok)?;
        Ok((found, node))
    }

    /// Resolves `path` one component at a time. Also returns the last component's metadata, if the walk has read it.
    fn walk(&self, mut resolved: PathBuf, path: &Path, follow: bool) -> Result<(PathBuf, Option<Node>)> {
        let names = |path: &Path| -> Vec<OsString> { path.iter().rev().map(OsString::from).collect() };
        let must_be_dir = has_trailing_slash(path);
        let mut pending = names(path);
        let mut last_seen = None;
        for _ in 0..MAX_STEPS {
            let Some(name) = pending.pop() else { return Ok((resolved, last_seen)) };
            last_seen = None;
            match name.as_bytes() {
                b"." => {}
                b".." => drop(resolved.pop()),
                b"/" => resolved = PathBuf::from("/"),
                _ if pending.is_empty() && !follow && !must_be_dir => resolved.push(name),
                _ => {
                    resolved.push(name);
                    match self.node(&resolved) {
                        Ok(Node::Real(metadata)) if metadata.is_symlink() => {
                            pending.extend(names(&self.link_target(&resolved)?));
                            resolved.pop();
                        }
                        Ok(node) if node.is_dir() || (pending.is_empty() && !must_be_dir) => last_seen = Some(node),
                        Ok(_) => return Err(Errno::NOTDIR.into()),
                        Err(error) if error.kind() == ErrorKind::NotFound && pending.is_empty() => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        Err(Errno::LOOP.into())
    }

    fn node(&self, resolved: &Path) -> Result<Node> {
        match self.place(resolved) {
            // `dir_metadata` takes one system call, where `symlink_metadata` takes three.
            Place::Beneath { dir, path, .. } if path == Path::new(".") => dir.dir_metadata().map(Node::Real),
            Place::Beneath { dir, path, .. } => dir.symlink_metadata(path).map(Node::Real),
            Place::Device { .. } => Ok(Node::Real(Metadata::from_just_metadata(resolved.metadata()?))),
            Place::VirtualDir => Ok(Node::VirtualDir),
            Place::Nowhere => Err(Errno::NOENT.into()),
        }
    }

    pub fn link_target(&self, resolved: &Path) -> Result<PathBuf> {
        match self.place(resolved) {
            Place::Beneath { dir, path, .. } => dir.read_link_contents(path),
            Place::Device { .. } | Place::VirtualDir => Err(Errno::INVAL.into()),
            Place::Nowhere => Err(Errno::NOENT.into()),
        }
    }

    /// The fast path: runs `read` on the whole path at once. That gives the same result as a walk, unless the path
    /// leaves its mount or other mounts cover part of it. Returns `None` if the caller must walk.
    fn try_without_walk<T>(&self, path: &Path, read: impl FnOnce(&Dir, &Path) -> Result<T>) -> Option<Result<T>> {
        if has_trailing_slash(path) || path.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let (mount, rest) = self.mount_of(path)?;
        let (Source::Folder(dir) | Source::Subfolder(dir)) = &mount.source else { return None };
        if self.mounts_below(&mount.at).any(|other| !matches!(other.source, Source::Subfolder(_))) {
            return None;
        }
        // When a path escapes the mount, cap-std returns an error that has no errno.
        Some(read(dir, rest)).filter(|result| result.as_ref().err().is_none_or(|error| error.raw_os_error().is_some()))
    }

    pub fn metadata(&self, path: &Path, follow: bool) -> Result<Node> {
        let quick = self
            .try_without_walk(path, |dir, rest| if follow { dir.metadata(rest) } else { dir.symlink_metadata(rest) });
        quick.map_or_else(|| self.node(&self.resolve(path, follow)?), |metadata| metadata.map(Node::Real))
    }

    /// Opens a regular file, a folder, or one of the mounted devices.
    pub fn open_file(&self, path: &Path, options: &FileOptions) -> Result<TrackedFile> {
        let changes = options.write || options.create || options.truncate || options.exclusive;
        let track = |(file, metadata): (File, Metadata), is_in_writable_mount| -> Result<TrackedFile> {
            let mut file = self.disk.track_known(file, &metadata, changes);
            file.is_in_writable_mount = is_in_writable_mount;
            file.charge_if_unlinked()?;
            Ok(file)
        };
        if !changes
            && let Some(result) =
                self.try_without_walk(path, |dir, path| options.open_existing(dir, path, options.follow))
        {
            return track(result?, self.mount_of(path).is_some_and(|(mount, _)| mount.writable));
        }
        if changes && has_trailing_slash(path) {
            return Err(Errno::ISDIR.into());
        }
        let (resolved, node) = self.walk(PathBuf::from("/"), path, options.follow && !options.exclusive)?;
        match self.place(&resolved) {
            Place::Beneath { dir, path, writable } if !changes => {
                track(options.open_existing(dir, path, false)?, writable)
            }
            Place::Beneath { dir, path, writable: true } => {
                let entry = entry(dir, path)?;
                let growth = if options.create { Growth::Name } else { Growth::Nothing };
                let may_copy = self.prepare_to_unshare(&resolved, node.as_ref());
                let intent = if options.truncate { Intent::Truncate } else { Intent::Write };
                let intent = (may_copy && !options.exclusive).then_some(intent);
                let mut options = *options;
                if let Some(acl) = self.default_acl(&entry.folder) {
                    options.mode = acl.mode(options.mode, false);
                    intent
                        .filter(|_| options.write)
                        .map(|intent| self.disk.take_over(&entry, intent, &acl))
                        .transpose()?;
                }
                let open = |exists| options.open_or_create(&entry.folder, entry.name.as_ref(), exists);
                let opened = self.disk.change_own_copy(&entry, growth, intent, open);
                let mut file = track(opened?, true)?;
                if !self.is_in_tmp(&resolved) {
                    self.disk.announce_change();
                    file.announces_changes = true;
                }
                Ok(file)
            }
            Place::Device { .. } if options.exclusive => Err(Errno::EXIST.into()),
            Place::Device { writable } if writable || !changes => {
                File::options().read(options.read).write(options.write).open(&resolved).map(TrackedFile::device)
            }
            Place::VirtualDir => Err(Errno::ISDIR.into()),
            Place::Nowhere if !options.create => Err(Errno::NOENT.into()),
            _ => Err(Errno::ROFS.into()),
        }
    }

    /// Returns whether a file may be replaced by a copy. A file that is itself a mount may not, because its folder is
    /// not the tenant's. If the file looks shared, a recount first checks whether its other links are the tenant's own.
    fn prepare_to_unshare(&self, resolved: &Path, node: Option<&Node>) -> bool {
        if matches!(node, Some(Node::Real(file)) if self.disk.is_shared(file)) {
            self.disk.count_now_if_cheap(self);
        }
        self.mount_of(resolved).is_some_and(|(mount, _)| mount.at != resolved)
    }

    /// Returns the metadata of the file that `path` leads to, if that is in a writable mount.
    pub fn metadata_if_writable(&self, path: &Path) -> Option<Metadata> {
        let resolved = self.resolve(path, true).ok()?;
        let (dir, path) = self.writable(&resolved).ok()?;
        dir.symlink_metadata(path).ok()
    }

    /// Runs a change to the attributes of the file that `path` leads to, if that is writable.
    pub fn change<T>(&self, path: &Path, change: impl FnOnce(&Dir, &Path) -> Result<T>) -> Result<T> {
        let (resolved, node) = self.walk(PathBuf::from("/"), path, true)?;
        let (dir, path) = self.writable(&resolved)?;
        if matches!(&node, Some(Node::Real(file)) if self.disk.is_shared(file))
            && self.prepare_to_unshare(&resolved, node.as_ref())
        {
            self.disk.change_own_copy(&entry(dir, path)?, Growth::Nothing, Some(Intent::SetAttributes), |_| Ok(()))?;
        }
        if let Some((entry, acl)) = self.under_acl(dir, path).filter(|_| self.prepare_to_unshare(&resolved, None)) {
            self.disk.take_over(&entry, Intent::SetAttributes, &acl)?;
        }
        change(dir, path).inspect(|_| self.announce_change_to(&resolved))
    }

    /// Whether the path is in the tenant's private `/tmp`, rather than in a mount below that.
    fn is_in_tmp(&self, resolved: &Path) -> bool {
        let is_tmp = |mount: &Mount| mount.at == Path::new("/tmp") || matches!(mount.source, Source::Tmp);
        self.has_private_tmp && self.mount_of(resolved).is_some_and(|(mount, _)| is_tmp(mount))
    }

    fn announce_change_to(&self, resolved: &Path) {
        if !self.is_in_tmp(resolved) {
            self.disk.announce_change();
        }
    }

    /// Runs and charges a change that creates or removes the directory entry `path`.
    pub fn change_name(
        &self,
        path: &Path,
        growth: Growth,
        change: impl FnOnce(&Dir, &OsStr) -> Result<()>,
    ) -> Result<()> {
        let resolved = self.resolve(path, false)?;
        let entry = self.changeable(&resolved)?;
        self.disk.change_names(&[&entry], growth, || change(&entry.folder, entry.name))?;
        self.announce_change_to(&resolved);
        Ok(())
    }

    /// Runs and charges a rename or a hard link. The old name must be writable too, or the new name would be a way to
    /// change a read-only file.
    pub fn change_names(
        &self,
        old: &Path,
        new: &Path,
        growth: Growth,
        change: impl FnOnce(&Dir, &OsStr, &Dir, &OsStr) -> Result<()>,
    ) -> Result<()> {
        let old_path = self.resolve(old, false)?;
        let new_path = self.resolve(new, false)?;
        let old = self.changeable(&old_path)?;
        let new = self.changeable(&new_path)?;
        self.disk.change_names(&[&old, &new], growth, || change(&old.folder, old.name, &new.folder, new.name))?;
        if let Some(acl) = self.default_acl(&new.folder) {
            acl.apply_to_moved(&new, &self.disk);
        }
        self.announce_change_to(&old_path);
        self.announce_change_to(&new_path);
        Ok(())
    }

    /// Opens the directory entry at `resolved`, if it is writable and is neither a mount point nor above one.
    fn changeable<'a>(&'a self, resolved: &'a Path) -> Result<Entry<'a>> {
        if self.mounts.iter().any(|mount| mount.at.starts_with(resolved)) {
            return Err(Errno::BUSY.into());
        }
        let (dir, path) = self.writable(resolved)?;
        entry(dir, path)
    }

    fn writable<'a>(&'a self, resolved: &'a Path) -> Result<(&'a Dir, &'a Path)> {
        match self.place(resolved) {
            Place::Beneath { dir, path, writable: true } => Ok((dir, path)),
            _ => Err(Errno::ROFS.into()),
        }
    }

    /// Lists the names that mounts add to a folder (with `true`) or hide from it (with `false`).
    pub(super) fn mounted_names<'a>(&'a self, resolved: &'a Path) -> impl Iterator<Item = (OsString, bool)> {
        self.mounts_below(resolved).filter_map(move |mount| {
            let name = mount.at.strip_prefix(resolved).ok()?.iter().next()?;
            let is_hidden = matches!(mount.source, Source::Hidden);
            (!is_hidden || mount.at.parent() == Some(resolved)).then(|| (name.to_owned(), !is_hidden))
        })
    }

    /// Removes a temporary file. The guest has given the path, so it is removed as the guest's own `unlink` would.
    pub(super) fn remove_temporary(&self, path: &Path) {
        let _ = self.change_name(path, Growth::Nothing, |dir, name| dir.remove_file(name));
    }

    /// Runs a change that may add to the tenant's disk. If that is full, it is counted again and the change is retried,
    /// since someone else may have removed files meanwhile.
    pub fn change_with_recount<T>(self: &Arc<Self>, change: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let mut result = change(self);
        if result.as_ref().is_err_and(is_disk_full) && self.disk.count_now_if_cheap(&**self) {
            result = change(self);
        }
        self.disk.refresh(self);
        result
    }

    /// Whether the path leads to a file or folder that the tenant could not have changed or made.
    pub fn is_read_only(&self, path: &Path) -> bool {
        let resolved = self.resolve(path, true).unwrap_or_else(|_| path.to_owned());
        matches!(self.place(&resolved), Place::Beneath { writable: false, .. })
    }

    /// Whether `resolved` is in a writable mount that lies strictly inside `folder`.
    pub fn is_in_writable_part_of(&self, folder: &Path, resolved: &Path) -> bool {
        self.mount_of(resolved).is_some_and(|(mount, _)| mount.writable && !folder.starts_with(&mount.at))
    }
}

impl Folders for Namespace {
    fn identity(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for origin in self.mounts.iter().filter_map(|mount| mount.origin.as_ref()) {
            origin.identity.hash(&mut hasher);
        }
        hasher.finish()
    }

    fn writable_mounts(&self) -> impl Iterator<Item = (&Dir, &Path)> {
        self.mounts.iter().filter(|mount| mount.writable).filter_map(|mount| match &mount.source {
            Source::Folder(dir) | Source::Subfolder(dir) => Some((dir, Path::new("."))),
            Source::File(dir, name) => Some((&**dir, name.as_path())),
            Source::Tmp | Source::Device | Source::Hidden => None,
        })
    }

    fn opened(&self) -> Instant {
        self.opened
    }

    fn remove_abandoned_files(&self) {
        if let Some(records) = &self.records {
            records.remove_abandoned(|path| self.remove_temporary(path));
        }
    }
}

pub(super) fn entry<'a>(dir: &Dir, path: &'a Path) -> Result<Entry<'a>> {
    let name = path.file_name().ok_or(Errno::ISDIR)?;
    Ok(Entry { folder: dir.open_dir(Path::new(".").join(path.parent().unwrap_or(path)))?, name })
}

fn has_trailing_slash(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    bytes.ends_with(b"/") || bytes.ends_with(b"/.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;
    use std::fs;
    use std::io::{Read, Write};
    use std::os::unix::fs::symlink;

    #[test]
    fn no_path_reads_outside_the_mounts_or_writes_outside_the_writable_ones() -> anyhow::Result<()> {
        let host = tempfile::tempdir()?;
        let at = |path: &str| host.path().join(path);
        fs::create_dir_all(at("site/data"))?;
        for (file, contents) in [("secret", "secret"), ("site/secret", "secret"), ("site/code", "code")] {
            fs::write(at(file), contents)?;
        }
        for (target, link) in [("..", "up"), ("../..", "out"), ("/", "root"), ("../code", "code"), ("loop", "loop")] {
            symlink(target, at("site/data").join(link))?;
        }
        symlink(host.path(), at("site/data/host"))?;
        symlink("secret", at("site/link"))?;
        let mounts = vec![config::Mount { host: at("site"), guest: "/app".into(), writable: vec!["data".into()] }];
        let hidden = vec![at("site/secret")];
        let files = Namespace::open(
            &config::Files { mounts, tmp: at("tmp"), hidden, ..Default::default() },
            Disk::unlimited(),
        )?;

        let reached_code = std::cell::Cell::new(0);
        property::check(
            "/app(/data)?(/(app|data|up|out|root|host|loop|site|\\.\\.|\\.|)){0,4}/(secret|link|code)",
            |path| {
                let mut contents = String::new();
                if let Ok(mut file) =
                    files.open_file(path.as_ref(), &FileOptions { read: true, follow: true, ..FileOptions::default() })
                {
                    file.file.read_to_string(&mut contents)?;
                }
                prop_assert_ne!(&contents, "secret");
                reached_code.set(reached_code.get() + u32::from(contents == "code"));
                if let Ok(mut file) =
                    files.open_file(path.as_ref(), &FileOptions { write: true, follow: true, ..FileOptions::default() })
                {
                    file.file.write_all(b"overwritten")?;
                }
                prop_assert_eq!(fs::read_to_string(at("site/code"))?, "code");
                Ok(())
            },
        );
        assert!(reached_code.get() > 10, "the paths hardly ever lead anywhere");
        Ok(())
    }
}

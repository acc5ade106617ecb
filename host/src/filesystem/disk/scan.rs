//! Walks a tenant's writable folders and adds up their bytes and names.

use super::{Folders, Inode, Usage, cost, has_one_name, inode};
use cap_std::fs::{Dir, Metadata};
use std::collections::{HashMap, HashSet};
use std::io::{Error, ErrorKind, Result};
use std::path::Path;

/// Each level of the walk holds a descriptor. No path is this deep, but a tenant can nest deeper by moving folders.
pub const MAX_DEPTH: usize = 256;

#[derive(Default)]
struct Scan {
    usage: Usage,
    /// The inodes that the walk could meet twice: mounts, and files with several hard links.
    seen: HashSet<Inode>,
    /// For each file with several hard links, how many of them the walk has met.
    links: HashMap<Inode, u64>,
}

/// Returns the usage, and the number of hard links of each file that has several in these folders.
pub fn run(files: &impl Folders) -> Result<(Usage, HashMap<Inode, u64>)> {
    let mut scan = Scan::default();
    let mut roots = Vec::new();
    for (dir, path) in files.writable_mounts() {
        let metadata = dir.symlink_metadata(path)?;
        if scan.seen.insert(inode(&metadata)) {
            scan.add_bytes(&metadata);
            if metadata.is_dir() {
                roots.push(dir);
            }
        }
    }
    for dir in roots {
        scan.walk(dir)?;
    }
    Ok((scan.usage, scan.links.into_iter().filter(|(_, names)| *names > 1).collect()))
}

/// Turns the error for an entry that need not be counted into `None`. Either the entry has just been removed, or the
/// server's user cannot read it, as with `lost+found`. A tenant cannot lock that user out, so such an entry is not its
/// own.
fn skip_if_inaccessible<T>(result: Result<T>) -> Result<Option<T>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    result.map(Some).or_else(|error| match error.kind() {
        NotFound | NotADirectory | PermissionDenied => Ok(None),
        _ => Err(error),
    })
}

impl Scan {
    fn add_bytes(&mut self, metadata: &Metadata) {
        self.usage.bytes = self.usage.bytes.saturating_add(cost(metadata.len()));
    }

    fn walk(&mut self, top: &Dir) -> Result<()> {
        let mut levels = vec![top.read_dir(Path::new("."))?];
        while let Some(level) = levels.last_mut() {
            let Some(entry) = level.next().transpose()? else {
                levels.pop();
                continue;
            };
            let Some(metadata) = skip_if_inaccessible(entry.metadata())? else { continue };
            self.usage.names += 1;
            if !has_one_name(&metadata) {
                *self.links.entry(inode(&metadata)).or_default() += 1;
            }
            if self.seen.contains(&inode(&metadata)) {
                continue;
            }
            self.add_bytes(&metadata);
            if !has_one_name(&metadata) {
                self.seen.insert(inode(&metadata));
            } else if metadata.is_dir() && levels.len() == MAX_DEPTH {
                return Err(Error::other(format!("they are more than {MAX_DEPTH} deep")));
            } else if metadata.is_dir() {
                levels.extend(skip_if_inaccessible(entry.open_dir().and_then(|folder| folder.entries()))?);
            }
        }
        Ok(())
    }
}

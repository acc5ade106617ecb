//! Counts what is in a tenant's writable folders.

use super::{Folders, Inode, Usage, cost, has_one_name, inode};
use cap_std::fs::{Dir, Metadata};
use std::collections::{HashMap, HashSet};
use std::io::{Error, ErrorKind, Result};
use std::path::Path;

/// Each level holds a descriptor. No path reaches this deep, but a tenant can get there by moving folders.
const MAX_DEPTH: usize = 256;

#[derive(Default)]
struct Census {
    usage: Usage,
    /// What could be met twice: mounts, and files with several names.
    seen: HashSet<Inode>,
    /// For each file with several names: how many of them have been met.
    links: HashMap<Inode, u64>,
}

/// Also gives the files that have several names in these folders, each with the number of those.
pub fn take(files: &impl Folders) -> Result<(Usage, HashMap<Inode, u64>)> {
    let mut census = Census::default();
    let mut tops = Vec::new();
    for (dir, path) in files.writable_mounts() {
        let metadata = dir.symlink_metadata(path)?;
        if census.seen.insert(inode(&metadata)) {
            census.add_bytes(&metadata);
            tops.extend(metadata.is_dir().then_some(dir));
        }
    }
    tops.into_iter().try_for_each(|dir| census.walk(dir))?;
    Ok((census.usage, census.links.into_iter().filter(|(_, names)| *names > 1).collect()))
}

/// What has just gone need not be counted. What the server's user cannot read, as `lost+found`, is not the tenant's,
/// which cannot lock a folder against that user.
fn unless_out_of_sight<T>(result: Result<T>) -> Result<Option<T>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    result.map(Some).or_else(|error| match error.kind() {
        NotFound | NotADirectory | PermissionDenied => Ok(None),
        _ => Err(error),
    })
}

impl Census {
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
            let Some(metadata) = unless_out_of_sight(entry.metadata())? else { continue };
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
                levels.extend(unless_out_of_sight(entry.open_dir().and_then(|folder| folder.entries()))?);
            }
        }
        Ok(())
    }
}

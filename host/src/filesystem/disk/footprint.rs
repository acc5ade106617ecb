//! Measures the space that a folder takes, as `du` does, for billing. It is slow on purpose.

use super::scan::MAX_DEPTH;
use super::{Inode, has_one_name, inode};
use crate::filesystem::host_path::open_without_links;
use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use std::collections::HashSet;
use std::io::{ErrorKind, Result};
use std::ops::AddAssign;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A walk ends after this many names, so that one folder cannot keep all others from being measured.
const MAX_NAMES: u64 = 10_000_000;

/// After working for `SLICE`, a walk rests `REST_RATIO` times as long. So it takes 2% of a thread, and of a disk.
const SLICE: Duration = Duration::from_millis(10);
const REST_RATIO: u32 = 49;

/// A disk that has stalled once must not stop the walks for hours.
const MAX_REST: Duration = Duration::from_secs(10);

/// The time that walks have taken since their last rest.
#[derive(Default)]
pub struct Pace(Duration);

impl Pace {
    /// Counts the time `since` as work, rests if that is due, and returns when the work goes on.
    fn rest(&mut self, since: Instant) -> Instant {
        self.0 += since.elapsed();
        if self.0 >= SLICE {
            std::thread::sleep((std::mem::take(&mut self.0) * REST_RATIO).min(MAX_REST));
        }
        Instant::now()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    pub bytes: u64,
    /// Whether something could not be read, or there was too much to count.
    pub is_partial: bool,
}

impl AddAssign for Footprint {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.is_partial = self.is_partial || other.is_partial;
    }
}

impl Footprint {
    /// Measures the file or folder at a canonical path, without the paths in `hidden`. No link is followed.
    pub fn of(path: &Path, hidden: &[PathBuf], pace: &mut Pace) -> Self {
        let mut since = Instant::now();
        let hidden = hidden.iter().filter_map(|path| path.symlink_metadata().ok());
        let seen = hidden.map(|metadata| inode(&Metadata::from_just_metadata(metadata))).collect();
        let mut walk = Walk { total: Self::default(), seen };
        let parent = walk.check(open_without_links(path.parent().unwrap_or(path)));
        let top = parent.and_then(|parent| walk.visit(&parent, path.file_name().map_or(".".as_ref(), Path::new)));
        let mut levels = Vec::from_iter(top);
        let mut names = 0;
        while let Some((folder, entries)) = levels.last_mut() {
            since = pace.rest(since);
            let Some(entry) = entries.next().and_then(|entry| walk.check(entry)) else {
                levels.pop();
                continue;
            };
            let inner = walk.visit(folder, entry.file_name().as_ref());
            levels.extend(inner);
            names += 1;
            if levels.len() > MAX_DEPTH || names == MAX_NAMES {
                walk.total.is_partial = true;
                levels.truncate(if names == MAX_NAMES { 0 } else { MAX_DEPTH });
            }
        }
        pace.rest(since);
        walk.total
    }
}

struct Walk {
    total: Footprint,
    /// What is not to be counted: hidden paths, and files that were met under another name.
    seen: HashSet<Inode>,
}

impl Walk {
    /// Something that has just been removed takes no space. Any other error leaves the total short.
    fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.total.is_partial |= error.kind() != ErrorKind::NotFound).ok()
    }

    /// Counts one name. If that is a folder, returns it with its entries.
    fn visit(&mut self, folder: &Dir, name: &Path) -> Option<(Dir, cap_std::fs::ReadDir)> {
        let metadata = self.check(folder.symlink_metadata(name)).filter(|file| !self.seen.contains(&inode(file)))?;
        if !has_one_name(&metadata) {
            self.seen.insert(inode(&metadata));
        }
        self.total.bytes = self.total.bytes.saturating_add(metadata.blocks().saturating_mul(512));
        let inner = self.check(metadata.is_dir().then(|| folder.open_dir_nofollow(name))?)?;
        let entries = self.check(inner.entries())?;
        Some((inner, entries))
    }
}

//! The files that an image has been made from, so that it is not used once one has changed.
//!
//! They are its scripts, and all that it has read or looked for where the tenant cannot write. What else it has read is
//! the application's data, which changes all the time.

use super::files::{Namespace, Node};
use super::quota::Share;
use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Each is looked at whenever the image is checked.
pub const MAX_SOURCES: usize = 30_000;

/// What the host holds for each, beside its path.
pub const BYTES_FOR_A_PATH: usize = 128;

/// The default of `opcache.file_update_protection`.
const YOUNG_SECONDS: i64 = 2;

/// All that changes with a file's contents. None for a path that names nothing.
type Stamp = Option<(u64, u64, [i64; 4])>;

fn stamp(files: &Namespace, path: &[u8]) -> Stamp {
    let Ok(Node::Real(file)) = files.metadata(OsStr::from_bytes(path).as_ref(), true) else { return None };
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    Some((file.ino(), file.size(), times))
}

/// When the file was put there or last changed, which no copying can date back.
pub fn changed_at(files: &Namespace, path: &[u8]) -> Option<i64> {
    stamp(files, path).map(|(.., times)| times[2])
}

#[derive(Default, Deserialize, Serialize)]
pub struct Sources(BTreeMap<Vec<u8>, Source>);

#[derive(Deserialize, Serialize)]
struct Source {
    stamp: Stamp,
    is_script: bool,
    /// Whether the next image can compile it by its path.
    is_reusable: bool,
}

impl Sources {
    pub fn are_unchanged(&self, files: &Namespace) -> bool {
        self.0.iter().all(|(path, source)| stamp(files, path) == source.stamp)
    }

    pub fn reusable_scripts(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.0.iter().filter(|(_, source)| source.is_reusable).map(|(path, _)| path)
    }

    /// Those that were too young for opcache at `time` are left out.
    pub fn cached_scripts(&self, time: i64) -> impl Iterator<Item = &Vec<u8>> {
        let is_old =
            move |path: &&Vec<u8>| self.0[*path].stamp.is_some_and(|(.., times)| times[0] + YOUNG_SECONDS < time);
        self.reusable_scripts().filter(is_old)
    }

    /// What the host holds for them.
    pub fn bytes(&self) -> u64 {
        self.0.keys().map(|path| (path.len() + BYTES_FOR_A_PATH) as u64).sum()
    }
}

/// Those of an instance that is to become an image.
pub struct Recording {
    /// None once there have been too many.
    seen: Option<Sources>,
    charge: Share,
}

impl Recording {
    pub fn new(charge: Share) -> Self {
        Self { seen: Some(Sources::default()), charge }
    }

    /// Call it before the guest looks at the path, so that a change in between shows.
    pub(super) fn note(&mut self, files: &Namespace, path: &[u8]) {
        let Some(Sources(seen)) = &mut self.seen else { return };
        let is_full = seen.len() == MAX_SOURCES;
        match seen.get_mut(path) {
            // An application may look for a cache, write it, and only then include it.
            Some(source) if !source.is_script && !files.is_read_only(OsStr::from_bytes(path).as_ref()) => {
                source.stamp = stamp(files, path);
            }
            Some(_) => {}
            None if is_full || self.charge.grow((path.len() + BYTES_FOR_A_PATH) as u64).is_err() => self.seen = None,
            None => drop(
                seen.insert(path.to_vec(), Source { stamp: stamp(files, path), is_script: false, is_reusable: false }),
            ),
        }
    }

    pub(super) fn note_script(&mut self, files: &Namespace, path: &[u8], is_reusable: bool) {
        if self.seen.as_ref().is_some_and(|seen| !seen.0.contains_key(path)) {
            self.note(files, path);
        }
        if let Some(source) = self.seen.as_mut().and_then(|seen| seen.0.get_mut(path)) {
            (source.is_script, source.is_reusable) = (true, is_reusable);
        }
    }

    pub fn reusable_scripts(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.seen.iter().flat_map(Sources::reusable_scripts)
    }

    /// None if there were too many to keep. It may take long.
    pub fn finish(self, files: &Namespace, begun: i64) -> Option<Sources> {
        let mut sources = self.seen?;
        // A script that the application has made and removed again cannot come back.
        sources.0.retain(|path, source| {
            let is_fleeting =
                || source.stamp.is_none_or(|(.., times)| times[2] >= begun) && stamp(files, path).is_none();
            files.is_read_only(OsStr::from_bytes(path).as_ref()) || source.is_script && !is_fleeting()
        });
        Some(sources)
    }
}

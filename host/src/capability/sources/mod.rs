//! The files that an image has been made from, so that it is not used once one has changed.
//!
//! They are its scripts, and all that its boot has read or looked for. In a writable folder only what the boot can have
//! learnt counts: a log that it only writes to is no source, nor are the contents of a folder that it has not listed.

mod preloading;
mod recording;
mod rewrites;

pub use super::wit::scripts::Code;
pub use preloading::Preloading;
pub use recording::Recording;
pub use rewrites::Rewrites;

use super::descriptors::KeptDescriptor;
use super::files::Reopening;
use crate::context::TenantContext;
use crate::filesystem::{How, Namespace, Node};
use crate::runtime::State;
use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Each is looked at whenever the image is checked.
pub const MAX_SOURCES: usize = 30_000;

/// What the host holds for each, beside its path.
pub const BYTES_FOR_A_PATH: usize = 128;

/// The default of `opcache.file_update_protection`.
const YOUNG_SECONDS: i64 = 2;

/// How much a call tells the guest about a path, from least to most.
#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd, Serialize)]
pub enum Look {
    /// Whether it exists, and where it leads if it is a link. PHP asks this of each part of every path that it opens.
    Presence,
    /// Also a file's size and times.
    Metadata,
    /// Also a file's bytes, or a folder's names.
    Contents,
}

/// The inode, size and times: all that changes with a file's contents. None for a path that names nothing.
type Stamp = Option<(u64, u64, [i64; 4])>;

/// The stamp of something of which only the existence matters.
const PRESENT: Stamp = Some((0, 0, [0; 4]));

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// It changes when the result of such a look would.
fn stamp(files: &Namespace, path: &[u8], look: Look) -> Stamp {
    let Ok(Node::Real(file)) = files.metadata(as_path(path), look != Look::Presence) else { return None };
    let shows_changes = match look {
        Look::Presence => file.is_symlink(),
        Look::Metadata => file.is_file(),
        Look::Contents => file.is_file() || file.is_dir(),
    };
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    if shows_changes { Some((file.ino(), file.size(), times)) } else { PRESENT }
}

/// When the file was put there or last changed, which no copying can date back.
pub fn changed_at(files: &Namespace, path: &[u8]) -> Option<i64> {
    stamp(files, path, Look::Contents).map(|(.., times)| times[2])
}

/// A hash of a path with its links followed, so that all the ways to name a file give the same.
type PathHash = u32;

/// Those of the path itself and of its folder, whose names a change to the path may change.
fn hashes(files: &Namespace, path: &[u8]) -> [PathHash; 2] {
    let resolved = files.resolve(as_path(path), true).unwrap_or_else(|_| as_path(path).to_owned());
    let folder = resolved.parent().unwrap_or(resolved.as_path());
    [resolved.as_path(), folder].map(|path| crc32fast::hash(path.as_os_str().as_bytes()))
}

#[derive(Default, Deserialize, Serialize)]
pub struct Sources(BTreeMap<Vec<u8>, Source>);

#[derive(Deserialize, Serialize)]
struct Source {
    stamp: Stamp,
    look: Look,
    kind: Kind,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
enum Kind {
    /// It is reusable if the next image can compile it by its path.
    Script { is_reusable: bool },
    /// Anything else that the tenant cannot change.
    ReadOnly,
    /// Anything else that it can. A database is a file that has been opened to be both read and written,
    /// or that the boot has left open for writing.
    Data { hash: PathHash, is_database: bool },
}

/// How an image stands to the tenant's files, from best to worst.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    Fresh,
    /// Only files that the application keeps rewriting have changed. The image may serve while another is made.
    Behind,
    Stale,
}

impl Sources {
    pub fn freshness(&self, files: &Namespace, context: &TenantContext) -> Freshness {
        let mut freshness = Freshness::Fresh;
        for (path, source) in &self.0 {
            if stamp(files, path, source.look) == source.stamp {
                continue;
            }
            match source.kind {
                Kind::Data { hash, .. } if context.scripts.lock().rewrites.is_busy(hash) => {
                    freshness = Freshness::Behind
                }
                _ => return Freshness::Stale,
            }
        }
        freshness
    }

    /// From now on, counts how often the tenant rewrites those that it can.
    pub fn watch(&self, context: &TenantContext) {
        let data = self.0.values().filter_map(|source| match source.kind {
            Kind::Data { hash, is_database } => Some((hash, is_database)),
            Kind::Script { .. } | Kind::ReadOnly => None,
        });
        context.scripts.lock().rewrites.watch(data);
    }

    fn reusable(&self) -> impl Iterator<Item = (&Vec<u8>, &Source)> {
        self.0.iter().filter(|(_, source)| source.kind == Kind::Script { is_reusable: true })
    }

    pub fn reusable_scripts(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.reusable().map(|(path, _)| path)
    }

    /// Those that were too young for opcache at `time` are left out.
    pub fn cached_scripts(&self, time: i64) -> impl Iterator<Item = &Vec<u8>> {
        let is_old = move |stamp: Stamp| stamp.is_some_and(|(.., times)| times[0] + YOUNG_SECONDS < time);
        self.reusable().filter(move |(_, source)| is_old(source.stamp)).map(|(path, _)| path)
    }

    /// What the host holds for them.
    pub fn bytes(&self) -> u64 {
        self.0.keys().map(|path| (path.len() + BYTES_FOR_A_PATH) as u64).sum()
    }
}

/// The file calls report here before they act, so that a change in between shows. Paths are absolute.
impl State {
    pub fn note_look(&mut self, path: &[u8], look: Look) {
        if let Some(recording) = &mut self.recording {
            recording.note_look(&self.files, path, look);
        }
    }

    pub fn note_open(&mut self, path: &[u8], how: &How) {
        let reads = how.read && !how.truncate && !how.exclusive;
        self.note_look(path, if reads { Look::Contents } else { Look::Presence });
        if how.write || how.truncate {
            self.note_write(path, reads);
        }
    }

    /// For a path that is made, removed or renamed, or is given other times.
    pub fn note_change(&mut self, path: &[u8]) {
        self.note_write(path, false);
    }

    /// Requests write to a file that the boot has left open without opening it, so it is treated as a database.
    pub fn note_kept_files(&mut self, descriptors: &[Option<KeptDescriptor>]) {
        for descriptor in descriptors.iter().flatten() {
            if let KeptDescriptor::File(Reopening { path, write: true, .. }) = descriptor {
                self.note_write(path, true);
            }
        }
    }

    fn note_write(&mut self, path: &[u8], is_database: bool) {
        if let Some(recording) = &mut self.recording {
            recording.note_write(hashes(&self.files, path), is_database);
        } else if !self.context.scripts.lock().rewrites.is_empty() {
            let [own, folder] = hashes(&self.files, path);
            let rewrites = &mut self.context.scripts.lock().rewrites;
            rewrites.count(own, is_database);
            rewrites.count(folder, false);
        }
    }
}

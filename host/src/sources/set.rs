//! The sources of one image, and whether they have changed since it was made.

use super::Rewrites;
use super::stamp::{Observed, PathHash, Stamp, stamp};
use crate::filesystem::Namespace;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The most sources that an image may have. Each costs a `stat` whenever the image is checked.
pub const MAX_SOURCES: usize = 30_000;

/// The host's overhead for each source, beyond its path.
pub const BYTES_FOR_A_PATH: usize = 128;

/// The default of `opcache.file_update_protection`.
const YOUNG_SECONDS: i64 = 2;

#[derive(Default, Deserialize, Serialize)]
pub struct Sources(pub(super) BTreeMap<Vec<u8>, Source>);

#[derive(Deserialize, Serialize)]
pub(super) struct Source {
    pub stamp: Stamp,
    pub observed: Observed,
    pub kind: Kind,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) enum Kind {
    /// A script is reusable if the next image can compile it given only its path.
    Script { is_reusable: bool },
    /// Any other file that the tenant cannot change.
    ReadOnly,
    /// Any other file that the tenant can change. It is a database if it has been opened for both reading and writing,
    /// or if the boot has left it open for writing.
    Data { hash: PathHash, is_database: bool },
}

/// How well an image matches the tenant's files, from best to worst.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    Fresh,
    /// Only files that the application keeps rewriting have changed. The image may serve while another is made.
    Behind,
    Stale,
}

impl Sources {
    pub fn compare_with(&self, files: &Namespace, rewrites: &Mutex<Rewrites>) -> Freshness {
        let mut freshness = Freshness::Fresh;
        for (path, source) in &self.0 {
            if stamp(files, path, source.observed) == source.stamp {
                continue;
            }
            match source.kind {
                Kind::Data { hash, .. } if rewrites.lock().is_busy(hash) => freshness = Freshness::Behind,
                _ => return Freshness::Stale,
            }
        }
        freshness
    }

    /// Starts counting how often the tenant rewrites those sources that it can write to.
    pub fn count_rewrites_in(&self, rewrites: &Mutex<Rewrites>) {
        let data = self.0.values().filter_map(|source| match source.kind {
            Kind::Data { hash, is_database } => Some((hash, is_database)),
            Kind::Script { .. } | Kind::ReadOnly => None,
        });
        rewrites.lock().watch(data);
    }

    fn reusable(&self) -> impl Iterator<Item = (&Vec<u8>, &Source)> {
        self.0.iter().filter(|(_, source)| source.kind == Kind::Script { is_reusable: true })
    }

    pub fn reusable_scripts(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.reusable().map(|(path, _)| path)
    }

    /// The scripts in the image's opcache: the reusable ones, but for those that were too young to cache at `time`.
    pub fn cached_scripts(&self, time: i64) -> impl Iterator<Item = &Vec<u8>> {
        let is_old = move |stamp: Stamp| stamp.is_some_and(|(.., times)| times[0] + YOUNG_SECONDS < time);
        self.reusable().filter(move |(_, source)| is_old(source.stamp)).map(|(path, _)| path)
    }

    /// The memory that the host needs for the list.
    pub fn bytes(&self) -> u64 {
        self.0.keys().map(|path| (path.len() + BYTES_FOR_A_PATH) as u64).sum()
    }
}

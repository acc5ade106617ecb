//! The sources of one image, and whether they have changed since it was made.

use super::Rewrites;
use super::stamp::{Look, PathHash, Stamp, stamp};
use crate::filesystem::Namespace;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each is looked at whenever the image is checked.
pub const MAX_SOURCES: usize = 30_000;

/// What the host holds for each, beside its path.
pub const BYTES_FOR_A_PATH: usize = 128;

/// The default of `opcache.file_update_protection`.
const YOUNG_SECONDS: i64 = 2;

#[derive(Default, Deserialize, Serialize)]
pub struct Sources(pub(super) BTreeMap<Vec<u8>, Source>);

#[derive(Deserialize, Serialize)]
pub(super) struct Source {
    pub stamp: Stamp,
    pub look: Look,
    pub kind: Kind,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) enum Kind {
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
    pub fn compare_with(&self, files: &Namespace, rewrites: &Mutex<Rewrites>) -> Freshness {
        let mut freshness = Freshness::Fresh;
        for (path, source) in &self.0 {
            if stamp(files, path, source.look) == source.stamp {
                continue;
            }
            match source.kind {
                Kind::Data { hash, .. } if rewrites.lock().is_busy(hash) => freshness = Freshness::Behind,
                _ => return Freshness::Stale,
            }
        }
        freshness
    }

    /// From now on, counts how often the tenant rewrites those that it can.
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

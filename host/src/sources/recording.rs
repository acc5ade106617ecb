//! Gathers the sources of an instance that is to become an image.

use super::set::{Kind, Source};
use super::stamp::{Observed, PathHash, as_path, hashes, stamp};
use super::{BYTES_FOR_A_PATH, MAX_SOURCES, Preloading, Sources};
use crate::filesystem::{Namespace, Node};
use crate::limits::quota::Permit;
use std::collections::BTreeMap;

pub struct Recording {
    /// `None` once there have been too many sources to keep.
    seen: Option<Sources>,
    /// The paths that the instance has itself changed, each with whether it is a database.
    written: BTreeMap<PathHash, bool>,
    charge: Permit,
    pub preloading: Preloading,
}

impl Recording {
    pub fn new(charge: Permit) -> Self {
        Self { seen: Some(Sources::default()), written: BTreeMap::new(), charge, preloading: Preloading::default() }
    }

    pub fn note_read(&mut self, files: &Namespace, path: &[u8], observed: Observed) {
        let Some(Sources(seen)) = &mut self.seen else { return };
        if let Some(source) = seen.get_mut(path) {
            let Kind::Data { hash, .. } = source.kind else { return };
            // An application may look for a cache, write it, and only then include it.
            if observed > source.observed || self.written.contains_key(&hash) {
                source.observed = if observed > source.observed { observed } else { source.observed };
                source.stamp = stamp(files, path, source.observed);
            }
            return;
        }
        if seen.len() == MAX_SOURCES || self.charge.grow((path.len() + BYTES_FOR_A_PATH) as u64).is_err() {
            self.seen = None;
            return;
        }
        let (observed, kind) = if files.is_read_only(as_path(path)) {
            (Observed::Contents, Kind::ReadOnly)
        } else {
            (observed, Kind::Data { hash: hashes(files, path)[0], is_database: false })
        };
        seen.insert(path.to_vec(), Source { stamp: stamp(files, path, observed), observed, kind });
    }

    pub fn note_write(&mut self, [own, folder]: [PathHash; 2], is_database: bool) {
        if self.written.len() < MAX_SOURCES {
            *self.written.entry(own).or_default() |= is_database;
            self.written.entry(folder).or_default();
        }
    }

    pub fn note_script(&mut self, files: &Namespace, path: &[u8], is_reusable: bool) {
        self.note_read(files, path, Observed::Contents);
        if let Some(source) = self.seen.as_mut().and_then(|seen| seen.0.get_mut(path)) {
            source.kind = Kind::Script { is_reusable };
        }
    }

    pub fn reusable_scripts(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.seen.iter().flat_map(Sources::reusable_scripts)
    }

    /// Returns the image's sources, or `None` if there were too many. Data files count only if the application
    /// `has_booted`. This checks many files, so it may take long.
    pub fn finish(self, files: &Namespace, begun: i64, has_booted: bool) -> Option<Sources> {
        let mut sources = self.seen?;
        sources.0.retain(|path, source| match &mut source.kind {
            Kind::ReadOnly => true,
            // A script that the application has made and removed again cannot come back.
            Kind::Script { .. } => {
                source.stamp.is_some_and(|(.., times)| times[2] < begun)
                    || stamp(files, path, Observed::Contents).is_some()
                    || files.is_read_only(as_path(path))
            }
            Kind::Data { hash, is_database } => {
                let Some(was_database) = self.written.get(&*hash) else { return has_booted };
                // The boot's own writes must not make its image stale.
                *is_database = *was_database;
                let was_read = source.observed == Observed::Contents;
                if !was_read {
                    source.observed = Observed::Presence;
                }
                source.stamp = stamp(files, path, source.observed);
                // A log may come and go, but requests rely on the folder or the link that the boot has written through.
                has_booted && (was_read || is_folder_or_link(files, path))
            }
        });
        Some(sources)
    }
}

fn is_folder_or_link(files: &Namespace, path: &[u8]) -> bool {
    matches!(files.metadata(as_path(path), false), Ok(Node::Real(file)) if file.is_dir() || file.is_symlink())
}

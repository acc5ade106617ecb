//! Observes an instance's file calls, to learn an image's sources or to count how often they are rewritten.

use super::stamp::{Observed, hashes};
use super::{Recording, Rewrites};
use crate::descriptor::{KeptDescriptor, Reopening};
use crate::filesystem::{FileOptions, Namespace};
use parking_lot::Mutex;

/// File calls report here before they act, so that a change in between is noticed. Paths are absolute.
pub struct SourceTracker<'a> {
    pub files: &'a Namespace,
    /// Only an instance that is to become an image has one.
    pub recording: Option<&'a mut Recording>,
    pub rewrites: &'a Mutex<Rewrites>,
}

impl SourceTracker<'_> {
    pub fn note_read(&mut self, path: &[u8], observed: Observed) {
        if let Some(recording) = &mut self.recording {
            recording.note_read(self.files, path, observed);
        }
    }

    pub fn note_open(&mut self, path: &[u8], options: &FileOptions) {
        let reads = options.read && !options.truncate && !options.exclusive;
        self.note_read(path, if reads { Observed::Contents } else { Observed::Presence });
        if options.write || options.truncate {
            self.note_write(path, reads);
        }
    }

    /// Notes that a path is created, removed or renamed, or is given other times.
    pub fn note_change(&mut self, path: &[u8]) {
        self.note_write(path, false);
    }

    /// Treats the files that the boot has left open for writing as databases, since requests write to them without
    /// opening them.
    pub fn note_kept_files(&mut self, descriptors: &[Option<KeptDescriptor>]) {
        for descriptor in descriptors.iter().flatten() {
            if let KeptDescriptor::File(Reopening { path, write: true, .. }) = descriptor {
                self.note_write(path, true);
            }
        }
    }

    fn note_write(&mut self, path: &[u8], is_database: bool) {
        if let Some(recording) = &mut self.recording {
            recording.note_write(hashes(self.files, path), is_database);
        } else if !self.rewrites.lock().is_empty() {
            let [own, folder] = hashes(self.files, path);
            let rewrites = &mut self.rewrites.lock();
            rewrites.count(own, is_database);
            rewrites.count(folder, false);
        }
    }
}

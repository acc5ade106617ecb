//! What a tenant's instances say about its scripts: which have changed, and which they have had to compile.

use crate::filesystem::Namespace;
use crate::limits::quota::Permit;
use crate::sources::{BYTES_FOR_A_PATH, Code, MAX_SOURCES, Recording};
use crate::wit::scripts;
use parking_lot::Mutex;
use std::collections::{BTreeSet, VecDeque};
use wasmtime::component::HasData;

/// How many announcements are kept. An instance that has missed more is told that every script has changed.
const MAX_KEPT: usize = 256;
const MAX_PATH_BYTES: usize = 1024;

/// The paths that the tenant's instances have announced as changed, latest first. An empty path means all scripts.
#[derive(Default)]
pub struct Announcements {
    latest: VecDeque<Vec<u8>>,
    /// How many announcements there have ever been.
    pub count: u64,
}

/// The scripts that the tenant's next image is to have.
pub struct Compiled {
    pub paths: BTreeSet<Vec<u8>>,
    /// Whether a path has been added since this flag was last cleared.
    pub has_additions: bool,
    charge: Permit,
}

impl Compiled {
    pub fn new(charge: Permit) -> Self {
        Self { paths: BTreeSet::new(), has_additions: false, charge }
    }

    pub fn take(&mut self) -> BTreeSet<Vec<u8>> {
        self.charge.set(0);
        self.has_additions = false;
        std::mem::take(&mut self.paths)
    }

    fn add(&mut self, path: Vec<u8>) {
        if self.paths.len() < MAX_SOURCES / 2
            && !self.paths.contains(&path)
            && self.charge.grow((path.len() + BYTES_FOR_A_PATH) as u64).is_ok()
        {
            self.paths.insert(path);
            self.has_additions = true;
        }
    }
}

pub struct ScriptsView<'a> {
    pub announcements: &'a Mutex<Announcements>,
    pub changes_seen: &'a mut u64,
    pub compiled: &'a Mutex<Compiled>,
    pub recording: Option<&'a mut Recording>,
    pub files: &'a Namespace,
}

pub struct HasScripts;

impl HasData for HasScripts {
    type Data<'a> = ScriptsView<'a>;
}

impl scripts::Host for ScriptsView<'_> {
    fn announce(&mut self, path: Vec<u8>) {
        let announcements = &mut *self.announcements.lock();
        if announcements.latest.len() == MAX_KEPT {
            announcements.latest.pop_back();
        }
        announcements.latest.push_front(if path.len() <= MAX_PATH_BYTES { path } else { Vec::new() });
        announcements.count += 1;
    }

    fn changes(&mut self) -> Vec<Vec<u8>> {
        let announcements = self.announcements.lock();
        match usize::try_from(announcements.count - std::mem::replace(self.changes_seen, announcements.count)) {
            Ok(missed @ ..=MAX_KEPT) => announcements.latest.iter().take(missed).cloned().collect(),
            _ => vec![Vec::new()],
        }
    }

    fn compiled(&mut self, path: Vec<u8>, is_reusable: bool) {
        // A script inside a phar depends on the phar's file.
        let file = path.strip_prefix(b"phar://").map_or(&path[..], |inner| {
            inner.windows(6).position(|part| part == b".phar/").map_or(inner, |at| &inner[..at + 5])
        });
        match &mut self.recording {
            _ if path.len() > MAX_PATH_BYTES || !file.starts_with(b"/") => {}
            Some(recording) => recording.note_script(self.files, file, is_reusable),
            None if is_reusable => self.compiled.lock().add(path),
            None => {}
        }
    }

    fn is_warm_up(&mut self) -> bool {
        self.recording.as_ref().is_some_and(|recording| recording.preloading.is_warm_up)
    }

    fn note_code(&mut self, loaded: Code) {
        if let Some(recording) = &mut self.recording {
            recording.preloading.add(loaded);
        }
    }

    fn code_to_preload(&mut self) -> Vec<Code> {
        self.recording.as_ref().map(|recording| recording.preloading.code.clone()).unwrap_or_default()
    }

    fn preloading_failed(&mut self, place: u32) {
        if let Some(recording) = &mut self.recording {
            recording.preloading.note_failure(place as usize);
        }
    }
}

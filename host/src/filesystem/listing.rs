//! An open directory, whose listing is the names on disk with mount points added and hidden names removed.

use super::namespace::{Namespace, Place};
use crate::limits::quota::Permit;
use cap_std::fs::ReadDir;
use parking_lot::Mutex;
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// How many names one call returns.
const BATCH: usize = 256;

pub struct Listing {
    names: Mutex<Box<dyn Iterator<Item = Result<OsString>> + Send>>,
    _open_file: Permit,
}

impl Listing {
    pub fn open(files: &Namespace, path: &Path, open_file: Permit) -> Result<Self> {
        let resolved = files.resolve(path, true)?;
        let on_disk: Option<ReadDir> = match files.place(&resolved) {
            Place::Beneath { dir, path, .. } => Some(dir.read_dir(path)?),
            Place::VirtualDir => None,
            Place::Device { .. } => return Err(Errno::NOTDIR.into()),
            Place::Nowhere => return Err(Errno::NOENT.into()),
        };
        let mounted: BTreeMap<_, _> = files.mounted_names(&resolved).collect();
        let shown: Vec<_> = mounted.iter().filter(|(_, shown)| **shown).map(|(name, _)| Ok(name.clone())).collect();
        let on_disk = on_disk.into_iter().flatten().map(|entry| Ok(entry?.file_name()));
        let on_disk = on_disk.filter(move |name| !name.as_ref().is_ok_and(|name| mounted.contains_key(name)));
        Ok(Self { names: Mutex::new(Box::new(shown.into_iter().chain(on_disk))), _open_file: open_file })
    }

    pub fn next_names(&self) -> Result<Vec<Vec<u8>>> {
        self.names.lock().by_ref().take(BATCH).map(|name| name.map(OsString::into_vec)).collect()
    }
}

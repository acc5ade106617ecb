//! A tenant's files: access, locks, modes, SQLite, temporary files, and folders that are replaced or full.

mod access;
mod full_disk;
mod hard_links;
mod locks;
mod modes;
mod replaced_folders;
mod sqlite;
mod temporary_files;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The sorted names in a folder. A folder that does not exist has none.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A file's permission bits, in octal.
fn mode_of(path: &Path) -> String {
    format!("{:o}", path.symlink_metadata().unwrap().mode() & 0o7777)
}

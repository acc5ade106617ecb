//! Creates files and folders with the mode that was asked for, although the process's umask makes everything private.
//!
//! Each guest applies a umask of its own, so the host must not apply another.

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, Metadata, MetadataExt, Permissions, PermissionsExt};
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

const GROUP_AND_OTHERS: u32 = 0o077;

/// A new folder inherits this bit from its parent, and a change of mode must keep it.
const SET_GROUP_ID: u32 = 0o2000;

/// The mode of the folders that the server creates for other users to read.
const OPEN_FOLDER: u32 = 0o755;

/// Whether the umask has removed permissions. Under a default ACL the kernel ignores the umask, and its mode is kept.
fn was_masked(made: &Metadata, wanted: u32) -> bool {
    wanted & GROUP_AND_OTHERS != 0 && made.mode() & GROUP_AND_OTHERS == 0
}

/// Gives a newly created file the `wanted` mode. Failure is ignored, since file systems such as FAT have no modes.
pub fn lift_umask(file: &File, made: &Metadata, wanted: u32) {
    if was_masked(made, wanted) {
        let _ = file.set_permissions(std::fs::Permissions::from_mode(wanted));
    }
}

pub fn create_folder(dir: &Dir, path: &Path, mode: u32) -> Result<()> {
    dir.create_dir_with(path, DirBuilder::new().mode(mode))?;
    let folder = dir.open_dir(path)?;
    let made = folder.dir_metadata()?;
    if was_masked(&made, mode) {
        let _ = folder.set_permissions(".", Permissions::from_mode(mode | made.mode() & SET_GROUP_ID));
    }
    Ok(())
}

/// Creates the missing folders of a relative path, readable by everyone.
pub fn create_open_folders(dir: &Dir, path: &Path) -> Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|above| above != &Path::new("") && !dir.is_dir(above)).collect();
    for folder in missing.into_iter().rev() {
        match create_folder(dir, folder, OPEN_FOLDER) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

//! Creates files and folders that are not to be private, as the process's umask would make them.
//!
//! A tenant's have the mode that it asks for, since each guest applies a umask of its own.

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, Metadata, MetadataExt, Permissions, PermissionsExt};
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

const GROUP_AND_OTHERS: u32 = 0o077;

/// A new folder inherits this from the one that it is in.
const SET_GROUP_ID: u32 = 0o2000;

/// The mode of the folders that the server makes for others to see into.
const OPEN_FOLDER: u32 = 0o755;

/// Under a default ACL the kernel ignores the umask, and its choice of mode stands.
fn was_masked(made: &Metadata, wanted: u32) -> bool {
    wanted & GROUP_AND_OTHERS != 0 && made.mode() & GROUP_AND_OTHERS == 0
}

/// For a file that has just been created. It is no less usable where the file system refuses, as FAT does.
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

/// Makes each folder of a relative path that is missing, such that anyone may look into it.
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

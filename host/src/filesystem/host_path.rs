//! Opens a host path that the manifest has named, outside any tenant's tree.

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use std::io::Result;
use std::path::Path;

/// Opens the folder at a canonical path. It was checked as that path, so a link that has appeared on it is an error.
pub fn open_without_links(path: &Path) -> Result<Dir> {
    let root = Dir::open_ambient_dir("/", cap_std::ambient_authority())?;
    path.iter().skip(1).try_fold(root, |folder, name| folder.open_dir_nofollow(name))
}

//! What disk accounting needs to know of the folders that it counts.

use cap_std::fs::Dir;
use std::path::Path;
use std::time::Instant;

/// One opening of a tenant's folders.
pub trait Folders: Send + Sync + 'static {
    /// Differs between two openings unless they have found the same folders.
    fn identity(&self) -> u64;

    fn opened(&self) -> Instant;

    /// Each writable mount, as a folder and a name in it.
    fn writable_mounts(&self) -> impl Iterator<Item = (&Dir, &Path)>;

    /// Removes the temporary files of processes that have been killed.
    fn remove_abandoned_files(&self);
}

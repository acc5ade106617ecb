//! What disk accounting needs to know of the folders that it counts.

use cap_std::fs::Dir;
use std::path::Path;
use std::time::Instant;

/// One opening of a tenant's folders.
pub trait Folders: Send + Sync + 'static {
    /// A hash that is equal for two openings only if they found the same folders on the host.
    fn identity(&self) -> u64;

    fn opened(&self) -> Instant;

    /// Lists each writable mount, as an open folder and a name in it.
    fn writable_mounts(&self) -> impl Iterator<Item = (&Dir, &Path)>;

    /// Removes the temporary files that killed processes have left behind.
    fn remove_abandoned_files(&self);
}

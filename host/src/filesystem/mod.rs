//! A tenant's files on the host: its mounts joined into one tree, and the disk space that they use.

mod acl;
mod cached;
pub mod disk;
mod host_path;
mod listing;
mod log_file;
pub mod modes;
mod mounts;
pub mod namespace;
mod open_options;
mod origin;
mod replacement;
mod spool;
mod temporary;
mod temporary_records;

pub use disk::{Disk, TrackedFile};
pub use listing::Listing;
pub use log_file::append_to_host_log;
pub use modes::create_open_folders;
pub use mounts::SESSIONS;
pub use namespace::{Namespace, Node};
pub use open_options::FileOptions;
pub use replacement::Replacement;
pub use spool::{BodyStorage, Spool};
pub use temporary::TemporaryFiles;

//! An instance's file descriptors: its open files, folders, sockets and standard streams.

mod file;
mod inbox;
mod kept;
mod socket;
mod table;

pub use file::{LockTarget, OpenFile, Reopening, WHOLE_FILE};
pub use inbox::{Arrival, Inbox};
pub use kept::KeptDescriptor;
pub use socket::{Names, Socket};
pub use table::{Descriptor, Descriptors, MAX_DESCRIPTORS, count, read_buffer, transferable};

//! An instance's file descriptors: its open files, folders, sockets and standard streams.

mod file;
mod kept;
mod socket;
mod table;

pub use file::{LockTarget, OpenFile, Reopening, WHOLE_FILE};
pub use kept::KeptDescriptor;
pub use socket::Socket;
pub use table::{Descriptor, Descriptors, MAX_DESCRIPTORS, count, read_buffer, transferable};

//! What becomes of descriptors in an image. A file is opened again for each copy, or else fails when it is used. A
//! connection reads as closed by its peer, which clients know how to recover from.

use super::{Descriptor, Descriptors, OpenFile, Reopening};
use crate::filesystem::Namespace;
use crate::limits::quota::Permit;
use crate::wit::process::Level;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Deserialize, Serialize)]
pub enum KeptDescriptor {
    Output,
    Errors,
    File(Reopening),
    Closed,
    Lost,
}

impl Descriptors {
    /// The table as an image stores it, and a description of each descriptor that the image's copies cannot get back.
    pub fn keep(&self) -> (Vec<Option<KeptDescriptor>>, Vec<String>) {
        let mut lost = Vec::new();
        let mut keep = |descriptor: &Descriptor| {
            let (kept, description) = match descriptor {
                Descriptor::Log(Level::Info) => return KeptDescriptor::Output,
                Descriptor::Log(_) => return KeptDescriptor::Errors,
                Descriptor::Standard(_) | Descriptor::Closed => return KeptDescriptor::Closed,
                Descriptor::Lost => return KeptDescriptor::Lost,
                Descriptor::File(file) => match file.reopening() {
                    Ok(reopening) => return KeptDescriptor::File(reopening),
                    Err(description) => (KeptDescriptor::Lost, description),
                },
                Descriptor::Socket(socket) => (KeptDescriptor::Closed, socket.describe()),
                Descriptor::Directory(_) => (KeptDescriptor::Lost, "a folder that is being read".to_owned()),
            };
            lost.push(description);
            kept
        };
        (self.0.iter().map(|descriptor| descriptor.as_deref().map(&mut keep)).collect(), lost)
    }

    /// The table for a new copy of an image. `take_permit` counts one more open file against the tenant.
    pub fn restore(
        kept: &[Option<KeptDescriptor>],
        files: &Arc<Namespace>,
        take_permit: impl Fn() -> Option<Permit>,
        keeps_history: bool,
    ) -> Self {
        let reopen = |file: &Reopening| OpenFile::reopen(files, file, take_permit()?, keeps_history).ok();
        let restore = |kept: &KeptDescriptor| match kept {
            KeptDescriptor::Output => Descriptor::Log(Level::Info),
            KeptDescriptor::Errors => Descriptor::Log(Level::Warning),
            KeptDescriptor::File(file) => reopen(file).map_or(Descriptor::Lost, Descriptor::File),
            KeptDescriptor::Closed => Descriptor::Closed,
            KeptDescriptor::Lost => Descriptor::Lost,
        };
        Self::of(kept.iter().map(|kept| kept.as_ref().map(restore).map(Arc::new)))
    }
}

//! What becomes of descriptors in an image. A file is opened again for each copy, or else fails when it is used. A
//! connection reads as closed by its peer, which clients know how to recover from.

use super::{Descriptor, Descriptors};
use crate::capability::files::Reopening;
use crate::capability::wit::process::Level;
use crate::network::Resolved;
use crate::runtime::State;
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
    /// Also describes each that a copy cannot have.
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
}

impl State {
    /// The names that the instance has looked up. An image with any is made again when the server starts again, so that
    /// it does not keep an address for longer than a worker would.
    pub fn keep_resolved(&mut self) -> Resolved {
        if !self.resolved.is_empty() {
            self.holdings.tie_to_process();
        }
        self.resolved.clone()
    }

    /// Also restores the names that the image's boot has looked up.
    pub fn restore_descriptors(&mut self, kept: &[Option<KeptDescriptor>]) {
        // What the last copy had open must not count against this one.
        self.descriptors = Descriptors::default();
        self.resolved = self.memory.image().resolved.clone();
        let restore = |kept: &KeptDescriptor| match kept {
            KeptDescriptor::Output => Descriptor::Log(Level::Info),
            KeptDescriptor::Errors => Descriptor::Log(Level::Warning),
            KeptDescriptor::File(file) => self.reopen(file).map_or(Descriptor::Lost, Descriptor::File),
            KeptDescriptor::Closed => Descriptor::Closed,
            KeptDescriptor::Lost => Descriptor::Lost,
        };
        self.descriptors = Descriptors::of(kept.iter().map(|kept| kept.as_ref().map(restore).map(Arc::new)));
    }
}

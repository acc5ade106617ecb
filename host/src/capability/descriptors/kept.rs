//! What becomes of descriptors in an image. A file is opened again for each copy, and all else reads as closed.

use super::{Descriptor, Descriptors};
use crate::capability::State;
use crate::capability::files::Reopening;
use crate::capability::wit::process::Level;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Deserialize, Serialize)]
pub enum KeptDescriptor {
    Output,
    Errors,
    File(Reopening),
    Closed,
}

impl Descriptors {
    /// Also describes each that will read as closed.
    pub fn keep(&self) -> (Vec<Option<KeptDescriptor>>, Vec<String>) {
        let mut lost = Vec::new();
        let mut keep = |descriptor: &Descriptor| {
            let kept = match descriptor {
                Descriptor::Log(Level::Info) => Ok(KeptDescriptor::Output),
                Descriptor::Log(_) => Ok(KeptDescriptor::Errors),
                Descriptor::File(file) => file.reopening().map(KeptDescriptor::File),
                Descriptor::Socket(socket) => Err(socket.describe()),
                Descriptor::Directory(_) => Err("a folder that is being read".to_owned()),
                Descriptor::Standard(_) | Descriptor::Closed | Descriptor::Lost => Ok(KeptDescriptor::Closed),
            };
            kept.map_err(|what| lost.push(what)).unwrap_or(KeptDescriptor::Closed)
        };
        (self.0.iter().map(|descriptor| descriptor.as_deref().map(&mut keep)).collect(), lost)
    }
}

impl State {
    pub(in crate::capability) fn restore_descriptors(&mut self, kept: &[Option<KeptDescriptor>]) {
        // What the last copy had open must not count against this one.
        self.descriptors = Descriptors::default();
        let restore = |kept: &KeptDescriptor| match kept {
            KeptDescriptor::Output => Descriptor::Log(Level::Info),
            KeptDescriptor::Errors => Descriptor::Log(Level::Warning),
            KeptDescriptor::File(file) => self.reopen(file).map_or(Descriptor::Closed, Descriptor::File),
            KeptDescriptor::Closed => Descriptor::Closed,
        };
        self.descriptors = Descriptors::of(kept.iter().map(|kept| kept.as_ref().map(restore).map(Arc::new)));
    }
}

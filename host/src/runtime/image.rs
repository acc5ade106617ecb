//! All that an instance starts from: its memory, and the host's state that belongs with that memory.

use crate::descriptor::KeptDescriptor;
use crate::memory::MemoryImage;
use crate::network::Resolved;
use crate::shared_state::Pinned;
use std::ops::Range;
use std::sync::Arc;

pub struct Image {
    pub(super) memory: Arc<MemoryImage>,
    /// The size of the image that all tenants share and that this one has grown from, or else its own size.
    pub common_size: usize,
    /// The memory that a rewind leaves as it is: opcache's arena, which PHP-FPM too keeps between requests.
    pub lasting: Range<usize>,
    /// The descriptors that were open, by number. `None` for just the standard streams.
    pub descriptors: Option<Vec<Option<KeptDescriptor>>>,
    /// The names that the application has looked up while it booted. Outbound rules know addresses by them.
    pub resolved: Resolved,
    /// Keeps alive the shared objects that the memory has handles to.
    pub pinned: Option<Pinned>,
}

impl Image {
    /// An image that has memory and nothing else.
    pub(super) fn new(memory: MemoryImage) -> Self {
        Self {
            common_size: memory.size,
            memory: Arc::new(memory),
            lasting: 0..0,
            descriptors: None,
            resolved: Resolved::default(),
            pinned: None,
        }
    }
}

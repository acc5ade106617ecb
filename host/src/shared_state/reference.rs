//! Reference counting for shared objects.

use std::sync::Weak;

pub type Id = u64;

/// Holds the objects, and frees each when its last reference is dropped.
pub trait Owner: Send + Sync {
    fn release(&self, id: Id);
}

/// Keeps an object alive. Each object has one, which its holders share through an `Arc`.
pub struct Reference {
    pub id: Id,
    pub(super) owner: Weak<dyn Owner>,
}

impl Drop for Reference {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.upgrade() {
            owner.release(self.id);
        }
    }
}

//! A first-in, first-out queue of requests, limited by their number and by the size of their bodies.
//!
//! The first `queue_capacity` requests each have a slot. Later ones are *parked* until a slot is free, within
//! `queue_max_waiting` and `queue_max_waiting_bytes`.

use super::refusal::ShedReason;
use crate::config::Web;
use std::collections::VecDeque;

pub struct BoundedQueue<T> {
    /// Sorted by id, since ids only rise.
    entries: VecDeque<Entry<T>>,
    last_id: u64,
    parked_bytes: u64,
    capacity: usize,
    max_parked: usize,
    max_parked_bytes: u64,
}

struct Entry<T> {
    id: u64,
    body_bytes: u64,
    request: T,
}

impl<T> BoundedQueue<T> {
    pub fn new(web: &Web) -> Self {
        Self {
            entries: VecDeque::new(),
            last_id: 0,
            parked_bytes: 0,
            capacity: web.queue_capacity as usize,
            max_parked: if web.queue_wait_timeout_ms == 0 { 0 } else { web.queue_max_waiting as usize },
            max_parked_bytes: web.queue_max_waiting_bytes,
        }
    }

    /// The number of requests, including the parked ones.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Appends a request, and returns the id by which it can be removed.
    pub fn push(&mut self, request: T, body_bytes: u64) -> Result<u64, ShedReason> {
        match self.entries.len().checked_sub(self.capacity) {
            None => {}
            Some(_) if self.max_parked == 0 => return Err(ShedReason::QueueFull),
            Some(parked) if parked >= self.max_parked => return Err(ShedReason::WaitingFull),
            Some(_) if self.parked_bytes + body_bytes > self.max_parked_bytes => return Err(ShedReason::WaitingBytes),
            Some(_) => self.parked_bytes += body_bytes,
        }
        self.last_id += 1;
        self.entries.push_back(Entry { id: self.last_id, body_bytes, request });
        Ok(self.last_id)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.remove_at(0)
    }

    pub fn remove(&mut self, id: u64) -> Option<T> {
        self.remove_at(self.entries.binary_search_by_key(&id, |entry| entry.id).ok()?)
    }

    fn remove_at(&mut self, index: usize) -> Option<T> {
        // Either the request was parked itself, or its slot passes to the first request that is.
        if let Some(unparked) = self.entries.get(index.max(self.capacity)) {
            self.parked_bytes -= unparked.body_bytes;
        }
        self.entries.remove(index).map(|entry| entry.request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn requests_leave_in_order_and_the_parked_stay_within_their_limits() {
        property::check(prop::collection::vec((0..5, 0..8u64), 0..60), |steps| {
            let web = config::Tenant::bare("").web;
            let mut queue =
                BoundedQueue::new(&Web { queue_capacity: 2, queue_max_waiting: 3, queue_max_waiting_bytes: 9, ..web });
            let mut model: Vec<(u64, u64)> = Vec::new();
            for (kind, size) in steps {
                let parked: u64 = model.iter().skip(2).map(|(_, bytes)| bytes).sum();
                prop_assert_eq!(queue.parked_bytes, parked);
                match kind {
                    0 => prop_assert_eq!(queue.pop(), (!model.is_empty()).then(|| model.remove(0).1)),
                    1 if let Some((id, bytes)) = model.pop() => prop_assert_eq!(queue.remove(id), Some(bytes)),
                    _ => {
                        let id = queue.push(size, size);
                        prop_assert_eq!(id.is_ok(), model.len() < 2 || model.len() < 5 && parked + size <= 9);
                        model.extend(id.map(|id| (id, size)));
                    }
                }
            }
            Ok(())
        });
    }
}

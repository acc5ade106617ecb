//! The requests that wait for an instance, in the order of their arrival.
//!
//! The first so many have a slot. The rest are parked until one frees, and have limits of their own.

use crate::config::{Limit, Web};
use std::collections::VecDeque;

pub struct Queue<T> {
    /// By ticket, which only rises. Each has the size of its body.
    waiting: VecDeque<(u64, u64, T)>,
    last_ticket: u64,
    parked_bytes: u64,
    slots: usize,
    max_parked: usize,
    max_parked_bytes: u64,
}

impl<T> Queue<T> {
    pub fn new(web: &Web) -> Self {
        Self {
            waiting: VecDeque::new(),
            last_ticket: 0,
            parked_bytes: 0,
            slots: web.queue_capacity as usize,
            max_parked: if web.queue_wait_timeout_ms == 0 { 0 } else { web.queue_max_waiting as usize },
            max_parked_bytes: web.queue_max_waiting_bytes,
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Gives a ticket, or the setting to raise.
    pub fn push(&mut self, request: T, bytes: u64) -> Result<u64, Limit> {
        match self.waiting.len().checked_sub(self.slots) {
            None => {}
            Some(_) if self.max_parked == 0 => return Err(Limit::QueueCapacity),
            Some(parked) if parked >= self.max_parked => return Err(Limit::QueueMaxWaiting),
            Some(_) if self.parked_bytes + bytes > self.max_parked_bytes => return Err(Limit::QueueMaxWaitingBytes),
            Some(_) => self.parked_bytes += bytes,
        }
        self.last_ticket += 1;
        self.waiting.push_back((self.last_ticket, bytes, request));
        Ok(self.last_ticket)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.remove(0)
    }

    pub fn withdraw(&mut self, ticket: u64) -> Option<T> {
        self.remove(self.waiting.binary_search_by_key(&ticket, |(ticket, ..)| *ticket).ok()?)
    }

    fn remove(&mut self, index: usize) -> Option<T> {
        // It was parked itself, or frees a slot for the first that is.
        self.parked_bytes -= self.waiting.get(index.max(self.slots)).map_or(0, |(_, bytes, _)| *bytes);
        self.waiting.remove(index).map(|(.., request)| request)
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
                Queue::new(&Web { queue_capacity: 2, queue_max_waiting: 3, queue_max_waiting_bytes: 9, ..web });
            let mut model: Vec<(u64, u64)> = Vec::new();
            for (kind, size) in steps {
                let parked: u64 = model.iter().skip(2).map(|(_, bytes)| bytes).sum();
                prop_assert_eq!(queue.parked_bytes, parked);
                match kind {
                    0 => prop_assert_eq!(queue.pop(), (!model.is_empty()).then(|| model.remove(0).1)),
                    1 if let Some((ticket, bytes)) = model.pop() => {
                        prop_assert_eq!(queue.withdraw(ticket), Some(bytes))
                    }
                    _ => {
                        let ticket = queue.push(size, size);
                        prop_assert_eq!(ticket.is_ok(), model.len() < 2 || model.len() < 5 && parked + size <= 9);
                        model.extend(ticket.map(|ticket| (ticket, size)));
                    }
                }
            }
            Ok(())
        });
    }
}

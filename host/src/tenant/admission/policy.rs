//! The admission policy: which requests are queued or refused, and which of the queued start or time out.

use super::budget::WaitBudget;
use super::queue::BoundedQueue;
use super::refusal::ShedReason;
use super::stats::QueueStats;
use crate::config::Web;
use std::time::Duration;
use tokio::time::Instant;

/// The requests, of type `T`, that wait for an instance. Each leaves exactly once, and none starts past its deadline.
pub struct AdmissionQueue<T> {
    waiting: BoundedQueue<Waiting<T>>,
    budget: WaitBudget,
    starts: u64,
    last_start: Instant,
    last_timeout: Option<Instant>,
}

struct Waiting<T> {
    request: T,
    arrived_at: Instant,
    deadline: Option<Instant>,
}

/// Identifies a queued request.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    id: u64,
    /// When to call [`AdmissionQueue::expire`]. With `None`, the request may wait for ever.
    pub deadline: Option<Instant>,
}

/// What to do with the request at the head of the queue.
#[derive(Debug, PartialEq)]
pub enum Dequeued<T> {
    Start { request: T, waited: Duration },
    Refuse(Expired<T>),
}

/// A request that has used up its wait budget.
#[derive(Debug, PartialEq)]
pub struct Expired<T> {
    pub request: T,
    /// Whether it waited for the longest possible budget, and no request at all started in that time.
    pub is_wait_wasted: bool,
}

impl<T> AdmissionQueue<T> {
    pub fn new(web: &Web, now: Instant) -> Self {
        Self {
            waiting: BoundedQueue::new(web),
            budget: WaitBudget::new(Duration::from_millis(web.queue_wait_timeout_ms.into()), now),
            starts: 0,
            last_start: now,
            last_timeout: None,
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// How many requests have started so far.
    pub fn starts(&self) -> u64 {
        self.starts
    }

    /// When a request last timed out, unless another has started since.
    pub fn last_timeout(&self) -> Option<Instant> {
        self.last_timeout
    }

    pub fn stats(&self) -> QueueStats {
        let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u64::MAX);
        QueueStats {
            depth: self.len().min(self.waiting.capacity()) as u64,
            capacity: self.waiting.capacity() as u64,
            budget_us: micros(self.budget.current()),
            ceiling_us: micros(self.budget.ceiling()),
        }
    }

    /// Queues a request that arrives now, or says why it is refused.
    pub fn enqueue(&mut self, request: T, body_bytes: u64, now: Instant) -> Result<Ticket, ShedReason> {
        let deadline = self.budget.grant(now, self.waiting.len() == 0).map(|budget| now + budget);
        let id = self.waiting.push(Waiting { request, arrived_at: now, deadline }, body_bytes)?;
        Ok(Ticket { id, deadline })
    }

    /// Removes the oldest request, for an instance that is free to start it now.
    pub fn dequeue(&mut self, now: Instant) -> Option<Dequeued<T>> {
        let waiting = self.waiting.pop()?;
        if waiting.deadline.is_some_and(|deadline| now >= deadline) {
            return Some(Dequeued::Refuse(self.time_out(waiting, now)));
        }
        self.budget.record_start();
        self.starts += 1;
        self.last_start = now;
        self.last_timeout = None;
        Some(Dequeued::Start { request: waiting.request, waited: now - waiting.arrived_at })
    }

    /// Removes a request whose deadline has come, unless it has already left the queue.
    pub fn expire(&mut self, ticket: Ticket, now: Instant) -> Option<Expired<T>> {
        let waiting = self.waiting.remove(ticket.id)?;
        Some(self.time_out(waiting, now))
    }

    /// Records that a client has disconnected before its response began. Returns its request, if that was still queued.
    pub fn abandon(&mut self, ticket: Ticket) -> Option<T> {
        self.budget.record_abandoned();
        let waiting = self.waiting.remove(ticket.id)?;
        self.budget.record_start();
        Some(waiting.request)
    }

    /// Removes the oldest request, which no instance will ever start.
    pub fn discard(&mut self) -> Option<T> {
        self.waiting.pop().map(|waiting| waiting.request)
    }

    fn time_out(&mut self, Waiting { request, arrived_at, .. }: Waiting<T>, now: Instant) -> Expired<T> {
        self.last_timeout = Some(now);
        let is_wait_wasted = self.last_start <= arrived_at && now - arrived_at >= self.budget.ceiling();
        Expired { request, is_wait_wasted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config, property};
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    const SECOND: Duration = Duration::from_secs(1);

    /// A queue with two slots, and room for two parked requests with ten bytes between them.
    fn queue<T>(queue_wait_timeout_ms: u32, now: Instant) -> AdmissionQueue<T> {
        let web = Web {
            queue_capacity: 2,
            queue_max_waiting: 2,
            queue_max_waiting_bytes: 10,
            queue_wait_timeout_ms,
            ..config::Tenant::bare("").web
        };
        AdmissionQueue::new(&web, now)
    }

    #[test]
    fn a_refusal_names_the_limit_that_was_reached() {
        let now = Instant::now();
        let mut queue = queue(1000, now);
        let refusals = [99, 99, 10, 1, 0, 0].map(|bytes| queue.enqueue((), bytes, now).err());
        assert_eq!(refusals, [None, None, None, Some(ShedReason::WaitingBytes), None, Some(ShedReason::WaitingFull)]);
        assert_eq!((queue.len(), queue.stats().depth), (4, 2));
    }

    #[test]
    fn with_no_wait_budget_nothing_is_parked_and_nothing_times_out() {
        let now = Instant::now();
        let mut queue = queue(0, now);
        let deadlines = [(); 3].map(|()| queue.enqueue((), 0, now).map(|ticket| ticket.deadline));
        assert_eq!(deadlines, [Ok(None), Ok(None), Err(ShedReason::QueueFull)]);
        assert_eq!(queue.dequeue(now + 999 * SECOND), Some(Dequeued::Start { request: (), waited: 999 * SECOND }));
    }

    #[test]
    fn a_wait_is_wasted_only_if_no_request_started_during_it() {
        let now = Instant::now();
        let mut queue = queue(2000, now);
        let [_, overtaken] = [(); 2].map(|()| queue.enqueue((), 0, now).unwrap());
        queue.dequeue(now + SECOND);
        let stuck = queue.enqueue((), 0, now + SECOND).unwrap();
        assert!(!queue.expire(overtaken, now + 2 * SECOND).unwrap().is_wait_wasted);
        assert!(queue.expire(stuck, now + 3 * SECOND).unwrap().is_wait_wasted);
        assert_eq!(queue.last_timeout(), Some(now + 3 * SECOND));

        queue.enqueue((), 0, now + 3 * SECOND).unwrap();
        queue.dequeue(now + 3 * SECOND);
        assert_eq!((queue.starts(), queue.last_timeout()), (2, None));
    }

    #[test]
    fn each_request_leaves_once_and_starts_in_order_and_before_its_deadline() {
        property::check(prop::collection::vec((0..7, 0..400u64, 0..6usize), 0..80), |steps| {
            let mut now = Instant::now();
            let mut queue = queue(1000, now);
            let mut issued = Vec::new();
            let mut queued = BTreeMap::new();
            for (request, (kind, millis, pick)) in steps.into_iter().enumerate() {
                now += Duration::from_millis(millis);
                match (kind, issued.iter().rev().nth(pick).copied()) {
                    (0 | 1, _) => {
                        let expected = queued.pop_first().map(|(request, deadline)| (request, now < deadline));
                        let dequeued = queue.dequeue(now).map(|dequeued| match dequeued {
                            Dequeued::Start { request, .. } => (request, true),
                            Dequeued::Refuse(expired) => (expired.request, false),
                        });
                        prop_assert_eq!(dequeued, expected);
                    }
                    (2, Some((request, ticket))) => {
                        prop_assert_eq!(queue.abandon(ticket), queued.remove(&request).map(|_| request));
                    }
                    (3, Some((request, ticket))) => {
                        let expired = queue.expire(ticket, now).map(|expired| expired.request);
                        prop_assert_eq!(expired, queued.remove(&request).map(|_| request));
                    }
                    _ => match queue.enqueue(request, 0, now) {
                        Ok(ticket) => {
                            let deadline = ticket.deadline.unwrap();
                            prop_assert!(now < deadline && deadline <= now + SECOND);
                            queued.insert(request, deadline);
                            issued.push((request, ticket));
                        }
                        Err(reason) => prop_assert_eq!((reason, queued.len()), (ShedReason::WaitingFull, 4)),
                    },
                }
                prop_assert!(queue.len() == queued.len() && queue.len() <= 4);
            }
            Ok(())
        });
    }
}

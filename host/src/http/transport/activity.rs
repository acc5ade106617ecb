//! Tracks what a connection is doing, so that one which makes no progress can be timed out or evicted.
//!
//! A request is in flight from the arrival of its head until the last of its response has been handed to the socket.

use bytes::Bytes;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use tokio::time::Instant;

/// Responses that share an HTTP/2 connection take turns, so each may wait for up to this many write timeouts.
const MAX_WRITE_TIMEOUTS: u32 = 8;

pub struct Activity {
    requests: Mutex<Requests>,
    is_socket_full: AtomicBool,
    is_delimited_by_close: AtomicBool,
}

struct Requests {
    in_flight: Vec<Progress>,
    /// How many requests the connection has had. This is also the ID of the latest.
    total: u64,
    idle_since: Instant,
    has_partial_head: bool,
}

/// The progress of one request in flight.
struct Progress {
    id: u64,
    /// How many chunks of the response hyper has been given, and has not written yet.
    unsent_chunks: usize,
    /// When hyper last wrote a chunk, or was given one while it had none.
    last_write: Instant,
    /// Woken when hyper has written a chunk.
    write_waker: Option<Waker>,
    /// Set while the server waits for more of the request's body: since when the client has sent nothing.
    silent_since: Option<Instant>,
}

/// What the server is waiting for the client to send.
#[derive(Clone, Copy)]
pub enum Awaiting {
    FirstRequest,
    NextRequest,
    Body,
}

pub enum Phase {
    /// There has been no request yet.
    New {
        since: Instant,
    },
    Idle {
        since: Instant,
    },
    /// A request is in flight. There is a deadline while a response is waiting for the client to read it.
    Busy {
        write_deadline: Option<Instant>,
    },
}

impl Activity {
    pub fn new() -> Arc<Self> {
        let requests = Mutex::new(Requests {
            in_flight: Vec::new(),
            total: 0,
            idle_since: Instant::now(),
            has_partial_head: false,
        });
        Arc::new(Self { requests, is_socket_full: false.into(), is_delimited_by_close: false.into() })
    }

    /// Restarts the timeout for the first request, which does not include the TLS handshake.
    pub fn finish_handshake(&self) {
        self.requests.lock().idle_since = Instant::now();
    }

    /// Records that part of a head has arrived. After an idle period, the time for that head starts now.
    pub fn note_partial_head(&self) {
        let requests = &mut *self.requests.lock();
        if !std::mem::replace(&mut requests.has_partial_head, true) && requests.total > 0 {
            requests.idle_since = Instant::now();
        }
    }

    pub fn has_partial_head(&self) -> bool {
        self.requests.lock().has_partial_head
    }

    pub fn set_socket_full(&self, is_full: bool) {
        self.is_socket_full.store(is_full, Relaxed);
    }

    /// Records that a response has begun whose end is marked only by closing the connection, as in HTTP/1.0.
    pub fn set_delimited_by_close(&self) {
        self.is_delimited_by_close.store(true, Relaxed);
    }

    pub fn is_delimited_by_close(&self) -> bool {
        self.is_delimited_by_close.load(Relaxed)
    }

    pub fn begin_request(self: &Arc<Self>) -> Arc<InFlight> {
        let requests = &mut *self.requests.lock();
        requests.total += 1;
        requests.has_partial_head = false;
        let id = requests.total;
        let last_write = requests.idle_since;
        requests.in_flight.push(Progress { id, unsent_chunks: 0, last_write, write_waker: None, silent_since: None });
        Arc::new(InFlight { activity: self.clone(), id })
    }

    fn update<R>(&self, id: u64, update: impl FnOnce(&mut Progress) -> R) -> Option<R> {
        self.requests.lock().in_flight.iter_mut().find(|progress| progress.id == id).map(update)
    }

    /// Returns what the server is waiting for, and since when. Returns None if it is working on a request, or the end
    /// of a response is still in a buffer.
    pub fn awaiting(&self) -> Option<(Awaiting, Instant)> {
        if self.is_socket_full.load(Relaxed) {
            return None;
        }
        let requests = self.requests.lock();
        let mut silences = requests.in_flight.iter().map(|progress| progress.silent_since);
        match silences.next() {
            None if requests.total == 0 => Some((Awaiting::FirstRequest, requests.idle_since)),
            None => Some((Awaiting::NextRequest, requests.idle_since)),
            Some(first) => Some((Awaiting::Body, silences.try_fold(first?, |latest, since| Some(latest.max(since?)))?)),
        }
    }

    /// Some response must make progress within `write_timeout`, and each of them within a multiple of that.
    pub fn phase(&self, write_timeout: Duration) -> Phase {
        let requests = self.requests.lock();
        if requests.in_flight.is_empty() {
            let since = requests.idle_since;
            return if requests.total == 0 { Phase::New { since } } else { Phase::Idle { since } };
        }
        let writing = requests.in_flight.iter().filter(|progress| progress.unsent_chunks > 0);
        let last_writes = writing.map(|progress| progress.last_write);
        let count = u32::try_from(last_writes.clone().count()).unwrap_or(u32::MAX).min(MAX_WRITE_TIMEOUTS);
        let for_each = last_writes.clone().min().map(|oldest| oldest + write_timeout * count);
        let for_any = last_writes.max().map(|newest| newest + write_timeout);
        Phase::Busy { write_deadline: for_each.min(for_any) }
    }
}

/// Keeps a request in flight until it is dropped. The response's body and each of its unsent chunks hold it.
pub struct InFlight {
    activity: Arc<Activity>,
    id: u64,
}

impl InFlight {
    pub fn body_tracker(&self) -> BodyTracker {
        BodyTracker { activity: self.activity.clone(), id: self.id }
    }

    /// Wraps a chunk of the response. hyper drops a chunk once it has written it, which is how progress is seen.
    pub fn track_chunk(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        self.activity.update(self.id, |progress| {
            if progress.unsent_chunks == 0 {
                progress.last_write = Instant::now();
            }
            progress.unsent_chunks += 1;
        });
        Bytes::from_owner(UnsentChunk { bytes, request: self.clone() })
    }

    /// Is ready when hyper has written all chunks that it was given.
    pub fn poll_sent(&self, cx: &Context) -> Poll<()> {
        let unsent = self.activity.update(self.id, |progress| {
            progress.write_waker = Some(cx.waker().clone());
            progress.unsent_chunks
        });
        if unsent > Some(0) { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let requests = &mut *self.activity.requests.lock();
        requests.in_flight.retain(|progress| progress.id != self.id);
        requests.idle_since = Instant::now();
    }
}

struct UnsentChunk {
    bytes: Bytes,
    request: Arc<InFlight>,
}

impl AsRef<[u8]> for UnsentChunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for UnsentChunk {
    fn drop(&mut self) {
        self.request.activity.update(self.request.id, |progress| {
            progress.unsent_chunks -= 1;
            progress.last_write = Instant::now();
            if let Some(waker) = progress.write_waker.take() {
                waker.wake();
            }
        });
    }
}

/// An extension of a request that has a body. The code that reads the body reports its waits for the client here.
#[derive(Clone)]
pub struct BodyTracker {
    activity: Arc<Activity>,
    id: u64,
}

/// The wait lasts until this guard is dropped.
pub struct BodyWait<'a>(&'a BodyTracker);

impl BodyTracker {
    /// `behind` is how far the client lags behind the minimum upload rate. That time counts as silence too.
    pub fn begin_wait(&self, behind: Duration) -> BodyWait<'_> {
        self.activity.update(self.id, |progress| progress.silent_since = Instant::now().checked_sub(behind));
        BodyWait(self)
    }
}

impl Drop for BodyWait<'_> {
    fn drop(&mut self) {
        self.0.activity.update(self.0.id, |progress| progress.silent_since = None);
    }
}

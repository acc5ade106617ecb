//! What a connection is doing, so that one that does nothing can be closed.
//!
//! A request is in flight from its head until the last of its response has been handed to the socket.

use crate::capability::http::Body;
use crate::capability::http::body::PART_BYTES;
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;

const MAX_TURNS: u32 = 8;

pub struct Activity(Mutex<Flights>);

struct Flights {
    all: Vec<Progress>,
    begun: u64,
    idle_since: Instant,
}

struct Progress {
    flight: u64,
    /// The parts that hyper holds, and since when none has gone.
    unsent: usize,
    since: Instant,
}

pub enum Standing {
    /// There has been no request yet.
    New(Instant),
    Idle(Instant),
    /// If a response waits for the client, when its patience ends.
    Busy(Option<Instant>),
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Flights { all: Vec::new(), begun: 0, idle_since: Instant::now() })))
    }

    pub fn begin(self: &Arc<Self>) -> Arc<Flight> {
        let flights = &mut *self.0.lock();
        flights.begun += 1;
        flights.all.push(Progress { flight: flights.begun, unsent: 0, since: flights.idle_since });
        Arc::new(Flight { activity: self.clone(), number: flights.begun })
    }

    /// One response must move within `patience`. Those that take turns with it have a few times that.
    pub fn standing(&self, patience: Duration) -> Standing {
        let flights = self.0.lock();
        let waiting = flights.all.iter().filter(|progress| progress.unsent > 0).map(|progress| progress.since);
        let count = u32::try_from(waiting.clone().count()).unwrap_or(u32::MAX).min(MAX_TURNS);
        let (oldest, newest) = (waiting.clone().min(), waiting.max());
        match (flights.begun, flights.all.len()) {
            (0, _) => Standing::New(flights.idle_since),
            (_, 0) => Standing::Idle(flights.idle_since),
            _ => Standing::Busy(
                oldest.zip(newest).map(|(oldest, newest)| (oldest + patience * count).min(newest + patience)),
            ),
        }
    }
}

pub struct Flight {
    activity: Arc<Activity>,
    number: u64,
}

impl Flight {
    fn change(&self, change: impl FnOnce(&mut Progress)) {
        self.activity.0.lock().all.iter_mut().find(|progress| progress.flight == self.number).map(change);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let flights = &mut *self.activity.0.lock();
        flights.all.retain(|progress| progress.flight != self.number);
        flights.idle_since = Instant::now();
    }
}

/// A part of a response, which hyper drops once it has written it.
struct Unsent(Bytes, Arc<Flight>);

impl Unsent {
    fn track(bytes: Bytes, flight: &Arc<Flight>) -> Bytes {
        flight.change(|progress| {
            if progress.unsent == 0 {
                progress.since = Instant::now();
            }
            progress.unsent += 1;
        });
        Bytes::from_owner(Self(bytes, flight.clone()))
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.1.change(|progress| (progress.unsent, progress.since) = (progress.unsent - 1, Instant::now()));
    }
}

/// A body as hyper takes it, in parts so small that a client that reads at all shows progress.
pub struct Outgoing {
    ready: Bytes,
    rest: Option<futures_util::stream::BoxStream<'static, io::Result<Bytes>>>,
    flight: Arc<Flight>,
}

impl Outgoing {
    pub fn new(body: Body, flight: Arc<Flight>) -> Self {
        match body {
            Body::Whole(ready) => Self { ready, rest: None, flight },
            Body::Stream(rest) => Self { ready: Bytes::new(), rest: Some(rest), flight },
        }
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while self.ready.is_empty() {
            let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
            match ready!(rest.poll_next_unpin(context)).transpose()? {
                Some(bytes) => self.ready = bytes,
                None => self.rest = None,
            }
        }
        let length = self.ready.len().min(PART_BYTES);
        Poll::Ready(Some(Ok(Frame::data(Unsent::track(self.ready.split_to(length), &self.flight)))))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.rest.is_none() { SizeHint::with_exact(self.ready.len() as u64) } else { SizeHint::new() }
    }
}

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
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use tokio::time::Instant;

const MAX_TURNS: u32 = 8;

pub struct Activity {
    flights: Mutex<Flights>,
    is_socket_full: AtomicBool,
    is_delimited_by_close: AtomicBool,
}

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
    /// Who waits for all of them to have gone.
    flusher: Option<Waker>,
    /// While the server waits for more of the request's body: since when the client has been silent.
    silent_since: Option<Instant>,
}

/// What a connection needs from its client before the server has anything to do for it.
#[derive(Clone, Copy)]
pub enum Awaiting {
    FirstRequest,
    NextRequest,
    Body,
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
        let flights = Mutex::new(Flights { all: Vec::new(), begun: 0, idle_since: Instant::now() });
        Arc::new(Self { flights, is_socket_full: false.into(), is_delimited_by_close: false.into() })
    }

    /// The time for the first request starts now.
    pub fn note_handshake(&self) {
        self.flights.lock().idle_since = Instant::now();
    }

    pub fn note_socket_full(&self, is_full: bool) {
        self.is_socket_full.store(is_full, Relaxed);
    }

    /// A response has begun whose end only the close of the connection will tell.
    pub fn note_delimited_by_close(&self) {
        self.is_delimited_by_close.store(true, Relaxed);
    }

    pub fn is_delimited_by_close(&self) -> bool {
        self.is_delimited_by_close.load(Relaxed)
    }

    pub fn begin(self: &Arc<Self>) -> Arc<Flight> {
        let flights = &mut *self.flights.lock();
        flights.begun += 1;
        let since = flights.idle_since;
        flights.all.push(Progress { flight: flights.begun, unsent: 0, since, flusher: None, silent_since: None });
        Arc::new(Flight { activity: self.clone(), number: flights.begun })
    }

    fn change<R>(&self, flight: u64, change: impl FnOnce(&mut Progress) -> R) -> Option<R> {
        self.flights.lock().all.iter_mut().find(|progress| progress.flight == flight).map(change)
    }

    /// Also since when. None if a request is being answered, or the end of a response is still in a buffer.
    pub fn awaiting(&self) -> Option<(Awaiting, Instant)> {
        if self.is_socket_full.load(Relaxed) {
            return None;
        }
        let flights = self.flights.lock();
        let mut silences = flights.all.iter().map(|progress| progress.silent_since);
        match silences.next() {
            None if flights.begun == 0 => Some((Awaiting::FirstRequest, flights.idle_since)),
            None => Some((Awaiting::NextRequest, flights.idle_since)),
            Some(first) => Some((Awaiting::Body, silences.try_fold(first?, |latest, since| Some(latest.max(since?)))?)),
        }
    }

    /// One response must move within `patience`. Those that take turns with it have a few times that.
    pub fn standing(&self, patience: Duration) -> Standing {
        let flights = self.flights.lock();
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
        self.activity.change(self.number, change);
    }

    pub fn receiving(&self) -> Receiving {
        Receiving { activity: self.activity.clone(), flight: self.number }
    }

    /// Ready when hyper has written all the parts that it was given.
    fn poll_sent(&self, cx: &Context) -> Poll<()> {
        let unsent = self.activity.change(self.number, |progress| {
            progress.flusher = Some(cx.waker().clone());
            progress.unsent
        });
        if unsent > Some(0) { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// An extension of a request that has a body, by which its reader says when it waits for the client.
#[derive(Clone)]
pub struct Receiving {
    activity: Arc<Activity>,
    flight: u64,
}

/// The wait lasts until this is dropped.
pub struct BodyWait<'a>(&'a Receiving);

impl Receiving {
    /// `arrears` is how far the client is behind the least rate, which counts as silence.
    pub fn wait(&self, arrears: Duration) -> BodyWait<'_> {
        self.activity.change(self.flight, |progress| progress.silent_since = Instant::now().checked_sub(arrears));
        BodyWait(self)
    }
}

impl Drop for BodyWait<'_> {
    fn drop(&mut self) {
        self.0.activity.change(self.0.flight, |progress| progress.silent_since = None);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let flights = &mut *self.activity.flights.lock();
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
        self.1.change(|progress| {
            progress.unsent -= 1;
            progress.since = Instant::now();
            if let Some(flusher) = progress.flusher.take() {
                flusher.wake();
            }
        });
    }
}

/// A body as hyper takes it, in parts so small that a client that reads at all shows progress.
pub struct Outgoing {
    ready: Bytes,
    rest: Option<futures_util::stream::BoxStream<'static, io::Result<Bytes>>>,
    /// What has broken off the stream. hyper drops what it holds at an error, so this waits until that has been sent.
    failure: Option<io::Error>,
    flight: Arc<Flight>,
}

impl Outgoing {
    pub fn new(body: Body, flight: Arc<Flight>) -> Self {
        match body {
            Body::Whole(ready) => Self { ready, rest: None, failure: None, flight },
            Body::Stream(rest) => Self { ready: Bytes::new(), rest: Some(rest), failure: None, flight },
        }
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.failure.is_some() {
            ready!(self.flight.poll_sent(cx));
            return Poll::Ready(self.failure.take().map(Err));
        }
        while self.ready.is_empty() {
            let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
            match ready!(rest.poll_next_unpin(cx)) {
                Some(Ok(bytes)) => self.ready = bytes,
                Some(Err(error)) => {
                    // The head is not among the parts, so hyper gets a turn to send it even if there are none.
                    self.failure = Some(error);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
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

//! Buffers output that PHP has written and the client has yet to read.
//!
//! A window of it is kept in memory. The rest is spooled to disk, so that PHP can finish and free its instance. If
//! spooling is off or the disk has no room, PHP is held to the client's pace.

use super::body::{Body, ChargedBytes, first_part, spawn_read_range};
use crate::filesystem::{BodyStorage, Spool};
use crate::wit::Error;
use bytes::Bytes;
use futures_util::future::poll_fn;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

/// The window's size in slots. A write takes one slot for each `SLOT_BYTES`, rounded up.
const WINDOW: usize = 64;
const SLOT_BYTES: usize = 16 << 10;

/// The host's overhead for a write that is kept in memory.
const BYTES_FOR_A_WRITE: usize = 128;

enum Part {
    Buffered(Bytes),
    Spooled(Arc<Spool>, Range<u64>),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Open,
    Complete,
    Aborted,
    ReaderGone,
}

#[derive(Default)]
struct Pipe {
    parts: VecDeque<Part>,
    slots_taken: usize,
    stage: Stage,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

fn wake(waiting: &mut Option<Waker>) {
    if let Some(waker) = waiting.take() {
        waker.wake();
    }
}

impl Pipe {
    fn push(&mut self, part: Part) {
        match (self.parts.back_mut(), part) {
            _ if self.stage != Stage::Open => {}
            (Some(Part::Spooled(last, before)), Part::Spooled(spool, range)) if Arc::ptr_eq(last, &spool) => {
                before.end = range.end;
            }
            (_, Part::Buffered(bytes)) if bytes.is_empty() => {}
            (_, part) => {
                self.slots_taken += part.slots();
                self.parts.push_back(part);
            }
        }
        wake(&mut self.reader);
    }

    fn end(&mut self, stage: Stage) {
        if self.stage == Stage::Open {
            self.stage = stage;
        }
        wake(&mut self.reader);
        wake(&mut self.writer);
    }

    fn poll_part(&mut self, cx: &Context) -> Poll<io::Result<Option<Part>>> {
        let Some(mut part) = self.parts.pop_front() else {
            self.reader = Some(cx.waker().clone());
            return match self.stage {
                Stage::Open => Poll::Pending,
                Stage::Complete => Poll::Ready(Ok(None)),
                Stage::Aborted | Stage::ReaderGone => Poll::Ready(Err(io::Error::other("PHP did not finish"))),
            };
        };
        if let Part::Spooled(spool, range) = &mut part {
            let mut rest = range.clone();
            *range = first_part(&mut rest);
            if !rest.is_empty() {
                self.parts.push_front(Part::Spooled(spool.clone(), rest));
            }
        }
        self.slots_taken -= part.slots();
        if self.slots_taken < WINDOW {
            wake(&mut self.writer);
        }
        Poll::Ready(Ok(Some(part)))
    }
}

impl Part {
    fn slots(&self) -> usize {
        if let Self::Buffered(bytes) = self { bytes.len().div_ceil(SLOT_BYTES) } else { 0 }
    }
}

/// PHP's end of the pipe. Dropping it without `complete` aborts the response.
pub struct Writer {
    pipe: Arc<Mutex<Pipe>>,
    /// The current spool, which is freed once the client has read it all. `None` if spooling is off or has failed.
    spool: Option<Weak<Spool>>,
}

pub fn open(start: Bytes, may_spool: bool) -> (Writer, Body) {
    let pipe = Arc::<Mutex<Pipe>>::default();
    pipe.lock().push(Part::Buffered(start));
    let parts = stream::try_unfold(Reader { pipe: pipe.clone() }, async |reader| {
        Ok::<_, io::Error>(reader.next().await?.map(|bytes| (bytes, reader)))
    });
    (Writer { pipe, spool: may_spool.then(Weak::new) }, Body::Stream(parts.boxed()))
}

/// A future that is ready when PHP may write again. It fails if the client has disconnected.
pub struct Writable {
    pipe: Arc<Mutex<Pipe>>,
    has_backpressure: bool,
}

impl Future for Writable {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let pipe = &mut *self.pipe.lock();
        if pipe.stage != Stage::Open {
            return Poll::Ready(Err(Error::BrokenPipe));
        } else if !self.has_backpressure || pipe.slots_taken < WINDOW {
            return Poll::Ready(Ok(()));
        }
        pipe.writer = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Writer {
    /// Queues `bytes`, and returns what PHP must wait for before it writes more.
    pub fn write(&mut self, bytes: Vec<u8>, storage: BodyStorage) -> Writable {
        Writable { has_backpressure: !self.put(bytes, storage), pipe: self.pipe.clone() }
    }

    /// Queues `bytes`. Returns true if PHP need not wait for the client, however slow that is.
    fn put(&mut self, bytes: Vec<u8>, storage: BodyStorage) -> bool {
        let size = (bytes.len() + BYTES_FOR_A_WRITE) as u64;
        let has_slot = self.pipe.lock().slots_taken < WINDOW;
        let mut charge = has_slot.then(|| storage.quotas.buffers.take(size).ok()).flatten();
        if charge.is_none() {
            if let Some(part) = self.spooled(&bytes, storage) {
                self.pipe.lock().push(part);
                return true;
            }
            charge = storage.quotas.memory.take_for(size, storage.log, "a part of a response");
        }
        match charge {
            Some(charge) => self.pipe.lock().push(Part::Buffered(ChargedBytes { bytes, charge }.into())),
            None => self.pipe.lock().end(Stage::Aborted),
        }
        self.spool.is_some()
    }

    fn spooled(&mut self, bytes: &[u8], storage: BodyStorage) -> Option<Part> {
        let spool = self.spool.take()?.upgrade().or_else(|| storage.spool_for_response().map(Arc::new))?;
        let range = spool.write(bytes, storage)?;
        self.spool = Some(Arc::downgrade(&spool));
        Some(Part::Spooled(spool, range))
    }

    pub fn complete(self) {
        self.pipe.lock().end(Stage::Complete);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.pipe.lock().end(Stage::Aborted);
    }
}

struct Reader {
    pipe: Arc<Mutex<Pipe>>,
}

impl Reader {
    async fn next(&self) -> io::Result<Option<Bytes>> {
        Ok(match poll_fn(|cx| self.pipe.lock().poll_part(cx)).await? {
            Some(Part::Buffered(bytes)) => Some(bytes),
            Some(Part::Spooled(spool, range)) => Some(spawn_read_range(spool, range).await?.into()),
            None => None,
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let pipe = &mut *self.pipe.lock();
        pipe.end(Stage::ReaderGone);
        pipe.parts.clear();
        pipe.slots_taken = 0;
    }
}

//! Output that has left PHP and that the client has yet to take.
//!
//! A window of it is kept in memory. The rest goes to disk, so that PHP can end and free its instance. Where that is not
//! wanted or there is no room, PHP goes at the client's pace.

use super::body::{Body, Charged, first_part, read_elsewhere};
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

/// A write takes a place in the window for each `PLACE_BYTES`, or part of that.
const WINDOW: usize = 64;
const PLACE_BYTES: usize = 16 << 10;

/// What a write in memory takes beside its bytes.
const BYTES_FOR_A_WRITE: usize = 128;

enum Part {
    Held(Bytes),
    Spooled(Arc<Spool>, Range<u64>),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Open,
    Complete,
    BrokenOff,
    Unwanted,
}

#[derive(Default)]
struct Pipe {
    parts: VecDeque<Part>,
    places_taken: usize,
    stage: Stage,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Pipe {
    fn push(&mut self, part: Part) {
        match (self.parts.back_mut(), part) {
            _ if self.stage != Stage::Open => {}
            (Some(Part::Spooled(last, before)), Part::Spooled(spool, range)) if Arc::ptr_eq(last, &spool) => {
                before.end = range.end;
            }
            (_, Part::Held(bytes)) if bytes.is_empty() => {}
            (_, part) => {
                self.places_taken += part.places();
                self.parts.push_back(part);
            }
        }
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn end(&mut self, stage: Stage) {
        if self.stage == Stage::Open {
            self.stage = stage;
        }
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }

    fn poll_part(&mut self, cx: &Context) -> Poll<io::Result<Option<Part>>> {
        let Some(mut part) = self.parts.pop_front() else {
            self.reader = Some(cx.waker().clone());
            return match self.stage {
                Stage::Open => Poll::Pending,
                Stage::Complete => Poll::Ready(Ok(None)),
                Stage::BrokenOff | Stage::Unwanted => Poll::Ready(Err(io::Error::other("PHP did not finish"))),
            };
        };
        if let Part::Spooled(spool, range) = &mut part {
            let mut rest = range.clone();
            *range = first_part(&mut rest);
            if !rest.is_empty() {
                self.parts.push_front(Part::Spooled(spool.clone(), rest));
            }
        }
        self.places_taken -= part.places();
        self.writer.take_if(|_| self.places_taken < WINDOW).into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(Some(part)))
    }
}

impl Part {
    fn places(&self) -> usize {
        if let Self::Held(bytes) = self { bytes.len().div_ceil(PLACE_BYTES) } else { 0 }
    }
}

/// Dropped without `complete`, it breaks off the response.
pub struct Writer {
    pipe: Arc<Mutex<Pipe>>,
    /// It goes when the client has caught up. None if there is to be none.
    spool: Option<Weak<Spool>>,
}

pub fn open(start: Bytes, may_spool: bool) -> (Writer, Body) {
    let pipe = Arc::<Mutex<Pipe>>::default();
    pipe.lock().push(Part::Held(start));
    let parts = stream::try_unfold(Reader { pipe: pipe.clone() }, async |reader| {
        Ok::<_, io::Error>(reader.next().await?.map(|bytes| (bytes, reader)))
    });
    (Writer { pipe, spool: may_spool.then(Weak::new) }, Body::Stream(parts.boxed()))
}

/// Ready when PHP may write again, or the client has gone.
pub struct Room {
    pipe: Arc<Mutex<Pipe>>,
    keeps_pace: bool,
}

impl Future for Room {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let pipe = &mut *self.pipe.lock();
        if pipe.stage != Stage::Open {
            return Poll::Ready(Err(Error::BrokenPipe));
        } else if !self.keeps_pace || pipe.places_taken < WINDOW {
            return Poll::Ready(Ok(()));
        }
        pipe.writer = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Writer {
    /// Gives what PHP must then wait for.
    pub fn write(&mut self, bytes: Vec<u8>, storage: BodyStorage) -> Room {
        Room { keeps_pace: !self.put(bytes, storage), pipe: self.pipe.clone() }
    }

    /// True if PHP need not wait for the client, however slow.
    fn put(&mut self, bytes: Vec<u8>, storage: BodyStorage) -> bool {
        let (size, has_place) = ((bytes.len() + BYTES_FOR_A_WRITE) as u64, self.pipe.lock().places_taken < WINDOW);
        let mut charge = has_place.then(|| storage.quotas.buffers.take(size).ok()).flatten();
        if charge.is_none() {
            if let Some(part) = self.spooled(&bytes, storage) {
                self.pipe.lock().push(part);
                return true;
            }
            charge = storage.quotas.memory.take_for(size, storage.log, "a part of a response");
        }
        match charge {
            Some(charge) => self.pipe.lock().push(Part::Held(Charged { bytes, charge }.into())),
            None => self.pipe.lock().end(Stage::BrokenOff),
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
        self.pipe.lock().end(Stage::BrokenOff);
    }
}

struct Reader {
    pipe: Arc<Mutex<Pipe>>,
}

impl Reader {
    async fn next(&self) -> io::Result<Option<Bytes>> {
        Ok(match poll_fn(|cx| self.pipe.lock().poll_part(cx)).await? {
            Some(Part::Held(bytes)) => Some(bytes),
            Some(Part::Spooled(spool, range)) => Some(read_elsewhere(spool, range).await?.into()),
            None => None,
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let pipe = &mut *self.pipe.lock();
        pipe.end(Stage::Unwanted);
        pipe.parts.clear();
        pipe.places_taken = 0;
    }
}

//! A response's body as hyper takes it, in chunks so small that any client which reads at all shows progress.

use crate::exchange::Body;
use crate::exchange::body::PART_BYTES;
use crate::http::transport::activity::InFlight;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::body::{Frame, SizeHint};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub struct TrackedBody {
    buffer: Bytes,
    rest: Option<BoxStream<'static, io::Result<Bytes>>>,
    /// The error that ended the stream. hyper discards its buffer at an error, so this is held back until that is sent.
    error: Option<io::Error>,
    request: Arc<InFlight>,
}

impl TrackedBody {
    pub fn new(body: Body, request: Arc<InFlight>) -> Self {
        match body {
            Body::Whole(buffer) => Self { buffer, rest: None, error: None, request },
            Body::Stream(rest) => Self { buffer: Bytes::new(), rest: Some(rest), error: None, request },
        }
    }
}

impl hyper::body::Body for TrackedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.error.is_some() {
            ready!(self.request.poll_sent(cx));
            return Poll::Ready(self.error.take().map(Err));
        }
        while self.buffer.is_empty() {
            let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
            match ready!(rest.poll_next_unpin(cx)) {
                Some(Ok(bytes)) => self.buffer = bytes,
                Some(Err(error)) => {
                    // The head is not tracked as a chunk, so yield once to let hyper send it.
                    self.error = Some(error);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                None => self.rest = None,
            }
        }
        let length = self.buffer.len().min(PART_BYTES);
        let chunk = self.buffer.split_to(length);
        Poll::Ready(Some(Ok(Frame::data(self.request.track_chunk(chunk)))))
    }

    fn is_end_stream(&self) -> bool {
        self.buffer.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.rest.is_none() { SizeHint::with_exact(self.buffer.len() as u64) } else { SizeHint::new() }
    }
}

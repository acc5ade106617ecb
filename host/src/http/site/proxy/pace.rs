//! Keeps the reading of an upstream from holding up other tenants on an HTTP thread.
//!
//! hyper parses for as long as it has input and nothing to hand over. A daemon can keep that up without end, with
//! interim responses or with the padding of a chunk's size.

use crate::http::transport::fairness::{Fairness, FairnessWaiter};
use futures_util::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A connection yields its thread once it has read this much.
const BYTES_PER_TURN: usize = 32 << 10;

/// Polls an upstream's connection within the budget that the site's own connections share.
pub async fn in_turns(fairness: Arc<Fairness>, connection: impl Future) {
    let (mut connection, mut waiter) = (pin!(connection), FairnessWaiter::default());
    poll_fn(|cx| {
        ready!(waiter.poll_turn(Some(fairness.clone()), cx));
        connection.as_mut().poll(cx).map(drop)
    })
    .await;
}

pub struct Paced<S> {
    stream: S,
    /// How much it has read since it last yielded.
    bytes: usize,
}

impl<S> Paced<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, bytes: 0 }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Paced<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.bytes >= BYTES_PER_TURN {
            self.bytes = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.bytes += buffer.filled().len() - before;
        outcome
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Paced<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::task::Waker;
    use tokio::io::AsyncReadExt;

    #[test]
    fn a_stream_that_is_always_ready_is_read_whole_in_several_turns() {
        let sent = Vec::from_iter((0..=u8::MAX).cycle().take(10 * BYTES_PER_TURN));
        let (mut stream, mut received) = (Paced::new(&sent[..]), Vec::new());
        let mut turns = 1;
        {
            let mut reading = pin!(async {
                let mut part = [0; 1024];
                while let Ok(length @ 1..) = stream.read(&mut part).await {
                    received.extend_from_slice(&part[..length]);
                }
            });
            while reading.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                turns += 1;
            }
        }
        assert!(turns == 11 && received == sent, "{turns}");
    }
}

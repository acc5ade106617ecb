//! A client's TCP socket, which reports to its connection's `Activity` when it is full, and can close with a reset.

use crate::exchange::zero_copy;
use crate::http::transport::activity::Activity;
use rustix::fs::sendfile;
use rustix::net::sockopt::set_socket_linger;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use std::io::{ErrorKind, IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

pub struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    /// In HTTP/1.0 a streamed response ends when the connection does, so only a reset shows that it was cut short.
    /// While this is set, the kernel sends one for any close without a shutdown before it, even if this process is
    /// killed.
    resets_on_close: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, activity: Arc<Activity>) -> Self {
        Self { stream, activity, resets_on_close: false }
    }

    /// Sends the parts up to the first that is also in a file, or that one if none precedes it. Tokio would call
    /// `writev`, which reaches the socket through the kernel's file layer and its checks.
    fn send(&self, parts: &[IoSlice]) -> rustix::io::Result<usize> {
        let in_file = parts.iter().enumerate().find_map(|(index, part)| Some((index, zero_copy::file_of(part)?)));
        let (parts, more) = match in_file {
            None => (parts, SendFlags::empty()),
            Some((index, _)) if parts[..index].iter().any(|part| !part.is_empty()) => {
                (&parts[..index], SendFlags::MORE)
            }
            Some((index, (file, mut offset))) => {
                return sendfile(&self.stream, file, Some(&mut offset), parts[index].len());
            }
        };
        sendmsg(&self.stream, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL | more)
    }

    fn poll_send(&self, cx: &mut Context, parts: &[IoSlice]) -> Poll<Result<usize>> {
        let send = || Ok(self.send(parts)?);
        loop {
            ready!(self.stream.poll_write_ready(cx))?;
            match self.stream.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<Result<usize>> {
        if !self.resets_on_close && self.activity.is_delimited_by_close() {
            set_socket_linger(&self.stream, Some(Duration::ZERO))?;
            self.resets_on_close = true;
        }
        let written = self.poll_send(cx, parts);
        self.activity.set_socket_full(written.is_pending());
        written
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
        if self.resets_on_close {
            set_socket_linger(&self.stream, None)?;
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

//! Percent-encodes the bytes of an HTTP/1 request's target that nginx and Apache accept raw, but hyper rejects.
//!
//! A change to any byte outside a target could desynchronize the connection, so only hyper decides where a request ends.
//! It is given nothing past the end of a head until it has said how long that request's body is. If it does not say, as
//! for a chunked body, an upgrade or HTTP/2, the rest of the connection passes through untouched.

use crate::http::transport::activity::Activity;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use percent_encoding::percent_encode_byte;
use std::io::{BufRead, IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Where the next byte from the client belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Position {
    /// Blank lines may come before a request.
    #[default]
    BetweenRequests,
    Method,
    Path,
    Query,
    /// In the version or a header.
    InLine,
    LineStart,
    AfterHead,
    Body {
        remaining: u64,
    },
    Unknown,
}

impl Position {
    /// Moves over the start of `input`, which is not empty. Returns how many bytes pass as they are, and whether the
    /// byte after them is to be encoded.
    fn advance(&mut self, input: &[u8]) -> (usize, bool) {
        let mut passed = 0;
        while let rest @ [first, ..] = &input[passed..] {
            let up_to = |end: u8, next: Self, same: Self| {
                let length = { rest }.skip_until(end).unwrap_or(rest.len());
                (length, if rest[length - 1] == end { next } else { same })
            };
            let (length, next) = match (*self, first) {
                (Self::AfterHead, _) if passed > 0 => break,
                (Self::AfterHead | Self::Unknown, _) => (rest.len(), Self::Unknown),
                (Self::Body { remaining }, _) => {
                    let length = rest.len().min(remaining.try_into().unwrap_or(usize::MAX));
                    (length, Self::in_body(remaining - length as u64))
                }
                // hyper recognizes HTTP/2 by its preface, which has a blank line in it and must not be split there.
                (Self::BetweenRequests, _) if rest.starts_with(b"PRI ") => (rest.len(), Self::Unknown),
                (Self::BetweenRequests, b'\r' | b'\n') | (Self::LineStart, b'\r') => (1, *self),
                (Self::BetweenRequests | Self::Method, _) => up_to(b' ', Self::Path, Self::Method),
                (Self::Path | Self::Query, b' ') => (1, Self::InLine),
                (Self::Path, b'?') => (1, Self::Query),
                (Self::Path, b'<' | b'>' | b'`') | (Self::Query, b'<' | b'>' | b'"') => return (passed, true),
                (Self::Path | Self::Query, 0x80..) => match first_character(rest) {
                    Some(character) => (character.len_utf8(), *self),
                    None => return (passed, true),
                },
                (Self::Path | Self::Query, _) => (1, *self),
                (Self::LineStart, b'\n') => (1, Self::AfterHead),
                (Self::LineStart | Self::InLine, _) => up_to(b'\n', Self::LineStart, Self::InLine),
            };
            passed += length;
            *self = next;
        }
        (passed, false)
    }

    fn in_body(remaining: u64) -> Self {
        if remaining == 0 { Self::BetweenRequests } else { Self::Body { remaining } }
    }

    fn is_in_head(self) -> bool {
        matches!(self, Self::Method | Self::Path | Self::Query | Self::InLine | Self::LineStart)
    }
}

fn first_character(bytes: &[u8]) -> Option<char> {
    bytes[..bytes.len().min(4)].utf8_chunks().next()?.valid().chars().next()
}

/// The means by which hyper's service tells a [`TargetEncoder`] where each request ends.
#[derive(Clone, Default)]
pub struct Boundaries(Arc<Mutex<Position>>);

impl Boundaries {
    /// Call it as soon as hyper has parsed a head, with the body's length if that is known.
    pub fn head_was_parsed(&self, body_length: Option<u64>) {
        let position = &mut *self.0.lock();
        *position =
            body_length.filter(|_| *position == Position::AfterHead).map_or(Position::Unknown, Position::in_body);
    }
}

pub struct TargetEncoder<S> {
    stream: S,
    boundaries: Boundaries,
    activity: Arc<Activity>,
    /// The rest of an escape, which comes before `held`.
    escape: &'static [u8],
    /// The rest of one read from the client, which hyper has not been given yet.
    held: Bytes,
}

impl<S> TargetEncoder<S> {
    pub fn new(stream: S, boundaries: Boundaries, activity: Arc<Activity>) -> Self {
        Self { stream, boundaries, activity, escape: &[], held: Bytes::new() }
    }

    /// Returns how many bytes of `input` to give to hyper, and how many of them are used up.
    fn scan(&mut self, input: &[u8]) -> (usize, usize) {
        let mut position = self.boundaries.0.lock();
        let (passed, must_encode) = position.advance(input);
        if position.is_in_head() {
            self.activity.note_partial_head();
        }
        if must_encode {
            self.escape = percent_encode_byte(input[passed]).as_bytes();
        }
        (passed, passed + usize::from(must_encode))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TargetEncoder<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        let start = buffer.filled().len();
        if self.escape.is_empty() && self.held.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            let input = &buffer.filled()[start..];
            let (passed, used) = self.scan(input);
            self.held = Bytes::copy_from_slice(&input[used..]);
            buffer.set_filled(start + passed);
        }
        // An escape is always inside a head. Without one, more is given only if this call has given nothing yet, so that
        // it never goes past the end of a head.
        while buffer.remaining() > 0 && (!self.escape.is_empty() || buffer.filled().len() == start) {
            let (now, later) = self.escape.split_at(self.escape.len().min(buffer.remaining()));
            buffer.put_slice(now);
            self.escape = later;
            let input = self.held.slice(..self.held.len().min(buffer.remaining()));
            if input.is_empty() {
                break;
            }
            let (passed, used) = self.scan(&input);
            buffer.put_slice(&input[..passed]);
            self.held.advance(used);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TargetEncoder<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use http_body_util::{BodyExt, Empty};
    use hyper::body::{Body, Incoming};
    use hyper::service::service_fn;
    use hyper::{Request, Response};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use hyper_util::server::conn::auto::Builder;
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    /// The decoded target and the body of each request that hyper finds in `bytes`, which arrive `step` at a time.
    async fn requests_in(bytes: &[u8], step: usize) -> Vec<(Vec<u8>, Vec<u8>)> {
        let (client, server) = tokio::io::duplex(step);
        let (boundaries, seen) = (Boundaries::default(), Arc::new(Mutex::new(Vec::new())));
        let stream = TokioIo::new(TargetEncoder::new(server, boundaries.clone(), Activity::new()));
        let service = service_fn(|request: Request<Incoming>| {
            boundaries.head_was_parsed(request.body().size_hint().exact());
            let seen = seen.clone();
            async move {
                let target = percent_decode_str(&request.uri().to_string()).collect();
                let body = request.into_body().collect().await?.to_bytes().to_vec();
                seen.lock().push((target, body));
                Ok::<_, hyper::Error>(Response::new(Empty::<Bytes>::new()))
            }
        });
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().half_close(true);
        let (mut responses, mut requests) = tokio::io::split(client);
        let mut ignored = Vec::new();
        let send = async { requests.write_all(bytes).await.and(requests.shutdown().await) };
        let _ = tokio::join!(http.serve_connection(stream, service), send, responses.read_to_end(&mut ignored));
        seen.lock().clone()
    }

    #[test]
    fn only_targets_change_however_requests_are_framed_and_split() {
        let target = prop::string::bytes_regex("(?-u)/([a?\"<>`\\xe9\\xff]|\\xc3\\xa9){0,8}").expect("a pattern");
        let body = "(GET /<\\?\" HTTP/1\\.1|\r\n|\n|<){0,6}";
        let request = (target, body, "\r\n|\n", "(\r\n)?");
        let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
        property::check((prop::collection::vec(request, 1..4), body, 1..200usize), |(requests, chunk, step)| {
            let (mut bytes, mut expected) = (Vec::new(), Vec::new());
            for (target, body, end, blank) in requests {
                let rest = format!(" HTTP/1.1{end}A: <{end}Content-Length: {}{end}{end}{body}{blank}", body.len());
                bytes.extend([b"POST ", &target[..], rest.as_bytes()].concat());
                expected.push((target, body.into_bytes()));
            }
            let head = "POST /< HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n";
            bytes.extend(format!("{head}{:x}\r\n<{chunk}\r\n0\r\n\r\n", chunk.len() + 1).bytes());
            expected.push((b"/<".to_vec(), format!("<{chunk}").into_bytes()));
            prop_assert_eq!(runtime.block_on(requests_in(&bytes, step)), expected);
            Ok(())
        });
    }
}

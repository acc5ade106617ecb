//! A response on its way from PHP to the client.
//!
//! Output is buffered until a flush or a size limit. Until then a failure can still change the status, and the body can
//! be compressed. After that it streams, and a failure aborts it, so that the client cannot mistake a part for the
//! whole.
//!
//! A script's `Content-Length` is binding, as it is behind nginx: more output is dropped, and less aborts the response.

use super::body::{Body, ChargedBytes};
use super::pipe::{self, Writable};
use crate::filesystem::BodyStorage;
use crate::limits::quota::Permit;
use crate::wit::Error;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use std::mem;
use std::sync::Arc;
use tokio::sync::oneshot;

pub const MAX_WHOLE_BYTES: usize = 3 << 20;

/// What a `HeaderMap` takes for each header, beyond its text.
const BYTES_FOR_A_HEADER: usize = 128;

/// A script may print this much past its `Content-Length`. After that it is told that its client has gone.
const MAX_SURPLUS_BYTES: u64 = 64 << 10;

/// The `Retry-After` of a 503.
pub const RETRY_SECONDS: HeaderValue = HeaderValue::from_static("5");

/// PHP's response, or the status of an error page that the server is to send in its place.
pub type Reply = Result<hyper::Response<Body>, StatusCode>;

/// For how many seconds a page is fresh, and for how many more it may be served while it is renewed. As an extension of
/// a response, it is what the script has granted the page cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetime {
    pub fresh: u32,
    pub stale: u32,
}

/// The extension of a response whose script has failed or been stopped, which its status does not always show.
#[derive(Clone)]
pub struct Failed;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Fine,
    Failed,
    TimedOut,
    Cancelled,
}

/// A response of which nothing has been sent yet.
pub struct Buffered {
    reply: oneshot::Sender<Reply>,
    head: Option<hyper::Response<()>>,
    /// The length of the body, if the head says it.
    length: Option<u64>,
    output: ChargedBytes,
    outcome: Outcome,
    lifetime: Option<Lifetime>,
    is_head: bool,
}

pub struct Stream {
    pipe: pipe::Writer,
    /// What is left of the declared length.
    remaining: Option<u64>,
    is_events: bool,
    has_failed: bool,
}

pub enum Response {
    Buffered(Box<Buffered>),
    Streaming(Stream),
    /// The client has all that was declared, and the script has printed this much more.
    Satisfied {
        surplus: u64,
    },
    Over,
}

/// What has become of a write.
pub enum Written {
    /// The data was buffered or dropped.
    Unsent,
    /// The data has completed the declared length.
    Last,
    Sent(Writable),
}

impl Response {
    pub fn new(is_head: bool, charge: Permit) -> (Self, oneshot::Receiver<Reply>) {
        let (reply, receiver) = oneshot::channel();
        let output = ChargedBytes { bytes: Vec::new(), charge };
        let buffered =
            Buffered { reply, head: None, length: None, output, outcome: Outcome::Fine, lifetime: None, is_head };
        (Self::Buffered(Box::new(buffered)), receiver)
    }

    pub fn set_head(&mut self, mut head: hyper::Response<()>, storage: BodyStorage) {
        let Self::Buffered(buffered) = self else { return };
        if buffered.head.is_none() {
            let bytes =
                head.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + BYTES_FOR_A_HEADER);
            let Some(charge) = storage.quotas.memory.take_for(bytes.sum::<usize>() as u64, storage.log, "a response")
            else {
                return self.refuse(StatusCode::INTERNAL_SERVER_ERROR);
            };
            head.extensions_mut().insert(Arc::new(charge));
            let has_no_body =
                buffered.is_head || matches!(head.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
            let declared =
                head.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
            buffered.length = if has_no_body { Some(0) } else { declared };
            buffered.head = Some(head);
        }
    }

    /// Returns false if it is too late, because the head has been sent.
    pub fn keep_for(&mut self, lifetime: Lifetime) -> bool {
        let Self::Buffered(buffered) = self else { return false };
        buffered.lifetime = Some(lifetime);
        true
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Buffered(_))
    }

    /// Whether the response is a stream of server-sent events, which may never end.
    pub fn is_event_stream(&self) -> bool {
        matches!(self, Self::Streaming(Stream { is_events: true, .. }))
    }

    pub fn mark_cancelled(&mut self) {
        self.record_outcome(Outcome::Cancelled);
    }

    pub fn mark_failed(&mut self) {
        self.record_outcome(Outcome::Failed);
    }

    pub fn mark_timed_out(&mut self) {
        self.record_outcome(Outcome::TimedOut);
    }

    /// The first cause of a failure decides the status. Only a shutdown overrides it, since the client should retry then.
    fn record_outcome(&mut self, outcome: Outcome) {
        match self {
            Self::Buffered(buffered) if buffered.outcome == Outcome::Fine || outcome == Outcome::Cancelled => {
                buffered.outcome = outcome
            }
            Self::Streaming(stream) => stream.has_failed = true,
            _ => {}
        }
    }

    pub fn write(&mut self, mut data: Vec<u8>, flush: bool, storage: BodyStorage) -> Result<Written, Error> {
        if let Self::Buffered(buffered) = self {
            let ChargedBytes { bytes, charge } = &mut buffered.output;
            let total = bytes.len() + data.len();
            let is_far_over =
                buffered.length.is_some_and(|length| total as u64 > length.saturating_add(MAX_SURPLUS_BYTES));
            if !flush && !is_far_over && total <= MAX_WHOLE_BYTES && charge.grow(data.len() as u64).is_ok() {
                if bytes.is_empty() {
                    *bytes = data
                } else {
                    bytes.extend(data)
                }
                return Ok(Written::Unsent);
            }
            self.start_streaming(storage.config.spool_limit() > 0);
        }
        let mut dropped = data.len() as u64;
        let mut written = Written::Unsent;
        if let Self::Streaming(Stream { pipe, remaining, is_events, .. }) = self {
            dropped = remaining.map_or(0, |remaining| dropped.saturating_sub(remaining));
            if let Some(remaining) = remaining {
                data.truncate(usize::try_from(*remaining).unwrap_or(usize::MAX));
                *remaining -= data.len() as u64;
            }
            let room = pipe.write(data, storage);
            if *remaining != Some(0) {
                return Ok(Written::Sent(room));
            }
            // A script that sends events ends only when a write fails. After a HEAD it may print too little to reach
            // the limit on surplus, so it is told at once.
            let is_endless = *is_events;
            self.finish();
            if is_endless {
                return Err(Error::BrokenPipe);
            }
            *self = Self::Satisfied { surplus: 0 };
            written = Written::Last;
        }
        if let Self::Satisfied { surplus } = self {
            *surplus = surplus.saturating_add(dropped);
            if *surplus > MAX_SURPLUS_BYTES {
                return Err(Error::BrokenPipe);
            }
        }
        Ok(written)
    }

    fn start_streaming(&mut self, has_spool: bool) {
        let Self::Buffered(mut buffered) = mem::replace(self, Self::Over) else { return };
        let head = buffered.take_head();
        let text = |name| head.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_events = text("content-type").to_ascii_lowercase().starts_with("text/event-stream");
        // Events that a client cannot keep up with are better held back at their source than piled up.
        let is_live = is_events || text("x-accel-buffering").eq_ignore_ascii_case("no");
        let remaining = buffered.trim_output();
        let (pipe, body) = pipe::open(buffered.output.into(), has_spool && !is_live);
        let _ = buffered.reply.send(Ok(head.map(|()| body)));
        *self = Self::Streaming(Stream { pipe, remaining, is_events, has_failed: false });
    }

    pub fn finish(&mut self) {
        // A body that is too short must be aborted, and only a stream can be.
        if matches!(self, Self::Buffered(buffered) if buffered.is_short()) {
            self.start_streaming(false);
        }
        match mem::replace(self, Self::Over) {
            Self::Buffered(mut buffered) => {
                let mut head = buffered.take_head();
                buffered.trim_output();
                if !buffered.is_head {
                    head.headers_mut().remove(header::CONTENT_LENGTH);
                }
                let Buffered { reply, output, .. } = *buffered;
                let _ = reply.send(Ok(head.map(|()| Body::Whole(output.into()))));
            }
            Self::Streaming(
                Stream { pipe, remaining: Some(0), .. } | Stream { pipe, remaining: None, has_failed: false, .. },
            ) => {
                pipe.complete();
            }
            Self::Streaming(_) | Self::Satisfied { .. } | Self::Over => {}
        }
    }

    /// Answers `status` in PHP's place or, if the head has been sent, aborts the response.
    pub fn refuse(&mut self, status: StatusCode) {
        if let Self::Buffered(buffered) = mem::replace(self, Self::Over) {
            let had_failed = status == StatusCode::GATEWAY_TIMEOUT && buffered.outcome == Outcome::Failed;
            let _ = buffered.reply.send(Err(if had_failed { StatusCode::INTERNAL_SERVER_ERROR } else { status }));
        }
    }
}

impl Buffered {
    /// Whether there is less output than was declared. A 503 or a 504 for a script that was stopped never counts as
    /// short.
    fn is_short(&self) -> bool {
        matches!(self.outcome, Outcome::Fine | Outcome::Failed)
            && self.length.is_some_and(|length| (self.output.bytes.len() as u64) < length)
    }

    /// Drops the output past the declared length, and returns how much of that length is still missing.
    fn trim_output(&mut self) -> Option<u64> {
        let length = self.length?;
        self.output.bytes.truncate(usize::try_from(length).unwrap_or(usize::MAX));
        Some(length - self.output.bytes.len() as u64)
    }

    fn take_head(&mut self) -> hyper::Response<()> {
        let mut head = self.head.take().unwrap_or_default();
        match self.outcome {
            Outcome::Cancelled => {
                *head.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
                if !head.headers().contains_key(header::RETRY_AFTER) {
                    head.headers_mut().insert(header::RETRY_AFTER, RETRY_SECONDS);
                }
            }
            Outcome::TimedOut => *head.status_mut() = StatusCode::GATEWAY_TIMEOUT,
            Outcome::Failed if head.status() == StatusCode::OK => {
                *head.status_mut() = StatusCode::INTERNAL_SERVER_ERROR
            }
            Outcome::Failed | Outcome::Fine => {}
        }
        if self.outcome != Outcome::Fine {
            head.extensions_mut().insert(Failed);
        } else if let Some(lifetime) = self.lifetime {
            head.extensions_mut().insert(lifetime);
        }
        head
    }
}

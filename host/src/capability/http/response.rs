//! A response on its way from PHP to the client.
//!
//! Output is held until a flush or a size limit. Until then a failure can still change the status, and the body can be
//! compressed. After that it streams.

use super::body::{Body, Charged};
use super::pipe;
use crate::capability::Grants;
use crate::capability::quota::Share;
use crate::capability::wit::Error;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use std::mem;
use std::sync::Arc;
use tokio::sync::oneshot;

pub const MAX_WHOLE_BYTES: usize = 3 << 20;

/// What a map of headers takes for each, beside its text.
const BYTES_FOR_A_HEADER: usize = 128;

/// When a client may try again after a 503.
pub const RETRY_SECONDS: HeaderValue = HeaderValue::from_static("5");

/// PHP's response, or the status of one that the server is to make.
pub type Reply = Result<hyper::Response<Body>, StatusCode>;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Outcome {
    Fine,
    Failed,
    TimedOut,
    Cancelled,
}

pub struct Held {
    reply: oneshot::Sender<Reply>,
    head: Option<hyper::Response<()>>,
    output: Charged,
    outcome: Outcome,
    is_head: bool,
}

pub enum Response {
    Held(Box<Held>),
    Streaming { pipe: pipe::Writer, has_flushed: bool },
    Over,
}

impl Response {
    pub fn new(is_head: bool, charge: Share) -> (Self, oneshot::Receiver<Reply>) {
        let (reply, receiver) = oneshot::channel();
        let output = Charged { bytes: Vec::new(), charge };
        (Self::Held(Box::new(Held { reply, head: None, output, outcome: Outcome::Fine, is_head })), receiver)
    }

    pub fn set_head(&mut self, mut head: hyper::Response<()>, grants: &Grants) {
        let Self::Held(held) = self else { return };
        if held.head.is_none() {
            let bytes =
                head.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + BYTES_FOR_A_HEADER);
            let Some(charge) = grants.memory.take_for(bytes.sum::<usize>() as u64, &grants.log, "a response") else {
                return self.refuse(StatusCode::INTERNAL_SERVER_ERROR);
            };
            head.extensions_mut().insert(Arc::new(charge));
            held.head = Some(head);
        }
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held(_))
    }

    /// Whether the script has chosen to stream, and has not finished.
    pub fn has_flushed(&self) -> bool {
        matches!(self, Self::Streaming { has_flushed: true, .. })
    }

    pub fn mark_cancelled(&mut self) {
        self.worsen(Outcome::Cancelled);
    }

    pub fn mark_failed(&mut self) {
        self.worsen(Outcome::Failed);
    }

    pub fn mark_timed_out(&mut self) {
        self.worsen(Outcome::TimedOut);
    }

    fn worsen(&mut self, outcome: Outcome) {
        if let Self::Held(held) = self
            && outcome > held.outcome
        {
            held.outcome = outcome;
        }
    }

    /// Returns what to wait for, if the data is to be sent now.
    pub fn write(
        &mut self,
        data: Vec<u8>,
        flush: bool,
        grants: &Grants,
    ) -> Option<impl Future<Output = Result<(), Error>> + use<>> {
        if let Self::Held(held) = self {
            let Charged { bytes, charge } = &mut held.output;
            if !flush && bytes.len() + data.len() <= MAX_WHOLE_BYTES && charge.grow(data.len() as u64).is_ok() {
                if bytes.is_empty() {
                    *bytes = data
                } else {
                    bytes.extend(data)
                }
                return None;
            }
            self.start_streaming(grants);
        }
        let Self::Streaming { pipe, has_flushed } = self else { return None };
        *has_flushed |= flush;
        Some(pipe.write(data, grants))
    }

    fn start_streaming(&mut self, grants: &Grants) {
        let Self::Held(mut held) = mem::replace(self, Self::Over) else { return };
        let head = held.take_head();
        let text = |name| head.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        // Events that a client cannot keep up with are better held back at their source than piled up.
        let is_live = text("content-type").to_ascii_lowercase().starts_with("text/event-stream")
            || text("x-accel-buffering").eq_ignore_ascii_case("no");
        let may_spool = !is_live && grants.config.spool_limit() > 0;
        let (pipe, body) = pipe::open(held.output.into(), text("content-length").parse().ok(), may_spool);
        let _ = held.reply.send(Ok(head.map(|()| body)));
        *self = Self::Streaming { pipe, has_flushed: false };
    }

    pub fn finish(&mut self) {
        match mem::replace(self, Self::Over) {
            Self::Held(mut held) => {
                let mut head = held.take_head();
                if !held.is_head {
                    head.headers_mut().remove(header::CONTENT_LENGTH);
                }
                let Held { reply, output, .. } = *held;
                let _ = reply.send(Ok(head.map(|()| Body::Whole(output.into()))));
            }
            Self::Streaming { pipe, .. } => pipe.complete(),
            Self::Over => {}
        }
    }

    /// Answers `status` in PHP's place or, if it is too late for that, breaks off.
    pub fn refuse(&mut self, status: StatusCode) {
        if let Self::Held(held) = mem::replace(self, Self::Over) {
            let _ = held.reply.send(Err(status));
        }
    }
}

impl Held {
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
        head
    }
}

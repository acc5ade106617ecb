//! A response on its way from PHP to the client.
//!
//! Output is held until a flush or a size limit. Until then a failure can still change the status, and PHP need not
//! wait for the client. After that it streams, and PHP goes at the client's pace.

use crate::capability::quota::Share;
use crate::capability::wit::Error;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::{StatusCode, header};
use std::{io, mem};
use tokio::sync::{mpsc, oneshot};

const MAX_HELD_BYTES: usize = 3 << 20;

/// How many writes may be unread before the next one waits.
const MAX_UNREAD_WRITES: usize = 4;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// PHP's response, or the status of one that the server is to make.
pub type Reply = Result<hyper::Response<Body>, StatusCode>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// Output that is charged to the tenant until the client has it.
struct Output {
    bytes: Vec<u8>,
    charges: [Share; 2],
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Outcome {
    Fine,
    Failed,
    TimedOut,
}

pub struct Held {
    reply: oneshot::Sender<Reply>,
    head: Option<hyper::Response<()>>,
    output: Output,
    outcome: Outcome,
    is_head: bool,
}

pub enum Response {
    Held(Box<Held>),
    /// Dropped without `complete`, it breaks off the connection, so that the client cannot take a part for the whole.
    Streaming {
        parts: mpsc::Sender<Bytes>,
        complete: oneshot::Sender<()>,
    },
    Over,
}

impl Response {
    pub fn new(is_head: bool, charges: [Share; 2]) -> (Self, oneshot::Receiver<Reply>) {
        let (reply, receiver) = oneshot::channel();
        let output = Output { bytes: Vec::new(), charges };
        (Self::Held(Box::new(Held { reply, head: None, output, outcome: Outcome::Fine, is_head })), receiver)
    }

    pub fn set_head(&mut self, head: hyper::Response<()>) {
        if let Self::Held(held) = self {
            held.head.get_or_insert(head);
        }
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held(_))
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
    pub fn write(&mut self, data: Vec<u8>, flush: bool) -> Option<impl Future<Output = Result<(), Error>> + use<>> {
        if let Self::Held(held) = self {
            let Output { bytes, charges } = &mut held.output;
            if !flush
                && bytes.len() + data.len() <= MAX_HELD_BYTES
                && charges.iter_mut().all(|charge| charge.grow(data.len() as u64))
            {
                if bytes.is_empty() {
                    *bytes = data
                } else {
                    bytes.extend(data)
                }
                return None;
            }
            self.start_streaming();
        }
        let Self::Streaming { parts, .. } = self else { return None };
        let parts = parts.clone();
        Some(async move { parts.send(data.into()).await.map_err(|_| Error::BrokenPipe) })
    }

    fn start_streaming(&mut self) {
        let Self::Held(mut held) = mem::replace(self, Self::Over) else { return };
        let (parts, mut unread) = mpsc::channel(MAX_UNREAD_WRITES);
        let (complete, completed) = oneshot::channel();
        let head = held.take_head();
        let ending = stream::once(completed).filter_map(async |ending| Some(Err(io::Error::other(ending.err()?))));
        let body = stream::iter([Bytes::from_owner(held.output)])
            .chain(stream::poll_fn(move |context| unread.poll_recv(context)));
        let body = StreamBody::new(body.map(|part| Ok(Frame::data(part))).chain(ending)).boxed_unsync();
        let _ = held.reply.send(Ok(head.map(|()| body)));
        *self = Self::Streaming { parts, complete };
    }

    pub fn finish(&mut self) {
        match mem::replace(self, Self::Over) {
            Self::Held(mut held) => {
                let mut head = held.take_head();
                if !held.is_head {
                    head.headers_mut().remove(header::CONTENT_LENGTH);
                }
                let Held { reply, output, .. } = *held;
                let _ = reply.send(Ok(head.map(|()| full(Bytes::from_owner(output)))));
            }
            Self::Streaming { complete, .. } => drop(complete.send(())),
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
            Outcome::TimedOut => *head.status_mut() = StatusCode::GATEWAY_TIMEOUT,
            Outcome::Failed if head.status() == StatusCode::OK => {
                *head.status_mut() = StatusCode::INTERNAL_SERVER_ERROR
            }
            Outcome::Failed | Outcome::Fine => {}
        }
        head
    }
}

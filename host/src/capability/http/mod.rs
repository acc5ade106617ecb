//! One request and its response, as PHP sees them.

pub mod body;
pub(super) mod head;
mod pipe;
mod response;

pub use body::Body;
pub use response::{MAX_WHOLE_BYTES, RETRY_SECONDS, Reply};

use super::files::Spool;
use super::profiles::{Profiling, Subject};
use super::quota::Share;
use super::tasks::wait;
use super::traces::{Trace, Tracing};
use super::wit::{self, Error};
use super::{Grants, Host, State};
use crate::telemetry::tenant_log;
use body::{Charged, first_part, read_range};
use hyper::StatusCode;
use response::Response;
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::oneshot;
use wasmtime::Result;
use wasmtime::component::Accessor;

/// What PHP has yet to read of a request's body. All of it has arrived.
#[derive(Default)]
pub enum RequestBody {
    #[default]
    Empty,
    Held(Charged),
    Spooled(Box<Spool>, Range<u64>),
}

impl RequestBody {
    pub fn length(&self) -> u64 {
        match self {
            Self::Empty => 0,
            Self::Held(held) => held.bytes.len() as u64,
            Self::Spooled(_, rest) => rest.end - rest.start,
        }
    }

    /// What has been read to its end no longer counts against the tenant.
    fn read(&mut self) -> std::io::Result<Vec<u8>> {
        match std::mem::take(self) {
            Self::Empty => Ok(Vec::new()),
            Self::Held(held) => Ok(held.bytes),
            Self::Spooled(spool, mut rest) => {
                let part = read_range((*spool).as_ref(), first_part(&mut rest))?;
                if !rest.is_empty() {
                    *self = Self::Spooled(spool, rest);
                }
                Ok(part)
            }
        }
    }
}

pub struct Request {
    pub id: String,
    /// As `wit/` describes them.
    pub variables: Vec<u8>,
    pub body: RequestBody,
    pub is_head: bool,
    pub trace: Option<Arc<Trace>>,
    pub subject: Option<Arc<Subject>>,
}

pub struct Exchange {
    pub id: String,
    variables: Vec<u8>,
    body: RequestBody,
    pub(super) response: Response,
    pub(super) tracing: Option<Tracing>,
    pub(super) profiling: Option<Profiling>,
    /// What admitted the request, held until its task ends.
    _admission: [Share; 2],
}

impl Exchange {
    pub fn new(request: Request, grants: &Grants, admission: [Share; 2]) -> (Self, oneshot::Receiver<Reply>) {
        let Request { id, variables, body, is_head, trace, subject } = request;
        let (response, reply) = Response::new(is_head, grants.buffers.empty_share());
        let (tracing, profiling) = (trace.map(Tracing::new), subject.map(Profiling::new));
        (Self { id, variables, body, response, tracing, profiling, _admission: admission }, reply)
    }

    pub fn trace(&self) -> Option<Arc<Trace>> {
        self.tracing.as_ref().map(|tracing| tracing.trace.clone())
    }

    pub fn refuse(mut self, status: StatusCode) {
        self.response.refuse(status);
    }
}

impl wit::http::Host for State {
    fn variables(&mut self) -> Result<Vec<u8>> {
        Ok(std::mem::take(&mut self.tasks.exchange()?.variables))
    }

    fn request_id(&mut self) -> Result<String> {
        Ok(self.tasks.exchange()?.id.clone())
    }

    fn read_body(&mut self) -> Result<Result<Vec<u8>, Error>> {
        let Exchange { body, response, .. } = self.tasks.exchange()?;
        Ok(body.read().inspect_err(|_| response.refuse(StatusCode::INTERNAL_SERVER_ERROR)).map_err(Error::from))
    }

    fn respond(&mut self, status: u16, lines: Vec<Vec<u8>>) -> Result<()> {
        let response = &mut self.tasks.exchange()?.response;
        match head::parse(status, &lines) {
            Ok(head) => response.set_head(head, &self.grants),
            Err(problem) => {
                response.refuse(StatusCode::INTERNAL_SERVER_ERROR);
                tenant_log!(self.grants.log, ERROR, event = "bad_response", "{problem}");
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.tasks.exchange()?.response.finish();
        Ok(())
    }
}

impl<T> wit::http::HostWithStore<T> for Host {
    async fn write(accessor: &Accessor<T, Self>, data: Vec<u8>, flush: bool, share: bool) -> Result<Result<(), Error>> {
        let sending = accessor.with(|mut access| -> Result<_> {
            let State { tasks, grants, .. } = access.get();
            let sending = tasks.exchange()?.response.write(data, flush, grants);
            if sending.is_some() {
                tasks.extend_for_stream(grants.config.limits.stream_time)?;
            }
            Ok(sending)
        })?;
        match sending {
            Some(sending) => wait(accessor, share, sending).await,
            None => Ok(Ok(())),
        }
    }
}

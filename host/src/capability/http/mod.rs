//! One request and its response, as PHP sees them.

pub mod body;
pub mod head;
mod pipe;
mod response;

pub use body::Body;
pub use response::{MAX_WHOLE_BYTES, RETRY_SECONDS, Reply};

use super::Host;
use super::profiles::{Profiling, Subject};
use super::spans::{Trace, Tracing};
use super::tasks::{wait, wait_off_the_clock};
use super::wit::{self, Error};
use crate::context::TenantContext;
use crate::filesystem::Spool;
use crate::limits::quota::Permit;
use crate::runtime::State;
use crate::telemetry::tenant_log;
use body::{Charged, first_part, read_range};
use futures_util::future::poll_immediate;
use hyper::StatusCode;
use pipe::Room;
use response::{Response, Written};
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

/// Called when a script begins to wait for its client to take more of a download.
pub type OnSlowClient = Arc<dyn Fn() + Send + Sync>;

pub struct Exchange {
    pub id: String,
    variables: Vec<u8>,
    body: RequestBody,
    pub response: Response,
    pub tracing: Option<Tracing>,
    pub profiling: Option<Profiling>,
    pub on_slow_client: Option<OnSlowClient>,
    /// What admitted the request, held until its task ends.
    _admission: [Permit; 2],
}

impl Exchange {
    pub fn new(request: Request, context: &TenantContext, admission: [Permit; 2]) -> (Self, oneshot::Receiver<Reply>) {
        let Request { id, variables, body, is_head, trace, subject } = request;
        let (response, reply) = Response::new(is_head, context.quotas.buffers.empty_permit());
        let (tracing, profiling) = (trace.map(Tracing::new), subject.map(Profiling::new));
        (Self { id, variables, body, response, tracing, profiling, on_slow_client: None, _admission: admission }, reply)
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
            Ok(head) => response.set_head(head, &self.context),
            Err(problem) => {
                response.refuse(StatusCode::INTERNAL_SERVER_ERROR);
                tenant_log!(self.context.log, ERROR, event = "bad_response", "{problem}");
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
        let written = accessor.with(|mut access| -> Result<_> {
            let State { tasks, context, .. } = access.get();
            let written = tasks.exchange()?.response.write(data, flush, context);
            if matches!(written, Ok(Written::Last | Written::Sent(_))) {
                tasks.extend_for_stream(&context.config.limits)?;
            }
            Ok(written)
        })?;
        match written {
            Ok(Written::Sent(mut room)) => match poll_immediate(&mut room).await {
                Some(result) => Ok(result),
                // Boxed, so that the writes that do not wait need not carry the room for this.
                None => Box::pin(await_client(accessor, share, room)).await,
            },
            Ok(Written::Unsent | Written::Last) => Ok(Ok(())),
            Err(error) => Ok(Err(error)),
        }
    }
}

/// Waits until the client has taken enough. For a download, only the connection's write timeout bounds that.
async fn await_client<T>(accessor: &Accessor<T, Host>, share: bool, mut room: Room) -> Result<Result<(), Error>> {
    let is_download = accessor.with(|mut access| -> Result<_> {
        let exchange = access.get().tasks.exchange()?;
        let is_download = !exchange.response.is_event_stream();
        if is_download && let Some(on_slow_client) = exchange.on_slow_client.take() {
            on_slow_client();
        }
        Ok(is_download)
    })?;
    loop {
        let result = if is_download {
            wait_off_the_clock(accessor, share, &mut room).await?
        } else {
            wait(accessor, share, &mut room).await?
        };
        if !matches!(result, Err(Error::Interrupted)) {
            return Ok(result);
        }
        // A function like `readfile` goes on writing when its time is up, and none of that may pile up.
        let is_overdue = accessor.with(|mut access| -> Result<_> {
            let tasks = &mut access.get().tasks;
            let is_overdue = tasks.passed_limit().is_some();
            if is_overdue {
                tasks.exchange()?.response.refuse(StatusCode::GATEWAY_TIMEOUT);
            }
            Ok(is_overdue)
        })?;
        if is_overdue {
            return Ok(result);
        }
    }
}

//! A request on its way into PHP, and its response on the way out. The HTTP server and the guest meet here.

pub mod body;
pub mod head;
mod pipe;
mod response;
pub mod zero_copy;

pub use body::Body;
pub use pipe::Writable;
pub use response::{Failed, Lifetime, MAX_WHOLE_BYTES, RETRY_SECONDS, Reply, Written};

use crate::filesystem::Spool;
use crate::limits::TenantQuotas;
use crate::limits::quota::Permit;
use crate::telemetry::profiles::{RequestProfile, TaskProfile};
use crate::telemetry::traces::{TaskTrace, Trace};
use body::{ChargedBytes, first_part, read_range};
use hyper::StatusCode;
use response::Response;
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::oneshot;

/// The part of a request's body that PHP has yet to read. The whole body has arrived before PHP starts.
#[derive(Default)]
pub enum RequestBody {
    #[default]
    Empty,
    Buffered(ChargedBytes),
    Spooled(Box<Spool>, Range<u64>),
}

impl RequestBody {
    pub fn length(&self) -> u64 {
        match self {
            Self::Empty => 0,
            Self::Buffered(buffered) => buffered.bytes.len() as u64,
            Self::Spooled(_, rest) => rest.end - rest.start,
        }
    }

    /// Returns the next part. Once the last has been read, the body no longer counts against the tenant.
    pub fn read(&mut self) -> std::io::Result<Vec<u8>> {
        match std::mem::take(self) {
            Self::Empty => Ok(Vec::new()),
            Self::Buffered(buffered) => Ok(buffered.bytes),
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
    /// The CGI variables, encoded as `wit/http.wit` describes.
    pub variables: Vec<u8>,
    pub body: RequestBody,
    pub is_head: bool,
    pub trace: Option<Arc<Trace>>,
    pub profile: Option<Arc<RequestProfile>>,
}

/// Called when a script begins to wait for its client to take more of a download.
pub type OnSlowClient = Arc<dyn Fn() + Send + Sync>;

pub struct Exchange {
    pub id: String,
    pub variables: Vec<u8>,
    pub body: RequestBody,
    pub response: Response,
    pub tracing: Option<TaskTrace>,
    pub profiling: Option<TaskProfile>,
    pub on_slow_client: Option<OnSlowClient>,
    /// The permits that admitted the request, which are held until its task ends.
    _admission: [Permit; 2],
}

impl Exchange {
    /// Also returns the receiver of the response.
    pub fn open(request: Request, quotas: &TenantQuotas, admission: [Permit; 2]) -> (Self, oneshot::Receiver<Reply>) {
        let Request { id, variables, body, is_head, trace, profile } = request;
        let (response, reply) = Response::new(is_head, quotas.buffers.empty_permit());
        let tracing = trace.map(TaskTrace::new);
        let profiling = profile.map(TaskProfile::new);
        (Self { id, variables, body, response, tracing, profiling, on_slow_client: None, _admission: admission }, reply)
    }

    pub fn trace(&self) -> Option<Arc<Trace>> {
        self.tracing.as_ref().map(|tracing| tracing.trace.clone())
    }

    pub fn refuse(mut self, status: StatusCode) {
        self.response.refuse(status);
    }
}

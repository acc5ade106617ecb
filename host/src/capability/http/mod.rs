//! One request and its response, as PHP sees them.

mod head;
mod response;

pub use response::{Body, Reply, full};

use super::quota::{Quota, Share};
use super::tasks::wait;
use super::wit::{self, Error};
use super::{Grants, Host, State};
use crate::telemetry::tenant_log;
use bytes::Bytes;
use futures_util::future::poll_fn;
use futures_util::stream::{BoxStream, StreamExt};
use hyper::StatusCode;
use response::Response;
use std::task::{Context, Poll, ready};
use tokio::sync::oneshot;
use wasmtime::Result;
use wasmtime::component::Accessor;

/// A request's body. Its error is the status with which to refuse the request.
pub type RequestBody = BoxStream<'static, Result<Bytes, StatusCode>>;

pub struct Request {
    pub id: String,
    /// As `wit/` describes them.
    pub variables: Vec<u8>,
    pub body: RequestBody,
    pub is_head: bool,
}

pub struct Exchange {
    pub(super) id: String,
    variables: Vec<u8>,
    body: RequestBody,
    pub(super) response: Response,
    /// What admitted the request, held until its task ends.
    _admission: [Share; 2],
}

impl Exchange {
    pub fn new(request: Request, grants: &Grants, admission: [Share; 2]) -> (Self, oneshot::Receiver<Reply>) {
        let Request { id, variables, body, is_head } = request;
        let (response, reply) = Response::new(is_head, [&grants.held_output, &grants.memory].map(Quota::empty_share));
        (Self { id, variables, body, response, _admission: admission }, reply)
    }

    pub fn refuse(mut self, status: StatusCode) {
        self.response.refuse(status);
    }

    fn poll_body(&mut self, context: &mut Context) -> Poll<Result<Vec<u8>, Error>> {
        loop {
            match ready!(self.body.poll_next_unpin(context)) {
                None => return Poll::Ready(Ok(Vec::new())),
                Some(Ok(part)) if part.is_empty() => {}
                Some(Ok(part)) => return Poll::Ready(Ok(part.into())),
                Some(Err(status)) => {
                    self.response.refuse(status);
                    return Poll::Ready(Err(Error::ConnectionAborted));
                }
            }
        }
    }
}

impl wit::http::Host for State {
    fn variables(&mut self) -> Result<Vec<u8>> {
        Ok(std::mem::take(&mut self.tasks.exchange()?.variables))
    }

    fn request_id(&mut self) -> Result<String> {
        Ok(self.tasks.exchange()?.id.clone())
    }

    fn respond(&mut self, status: u16, lines: Vec<Vec<u8>>) -> Result<()> {
        let response = &mut self.tasks.exchange()?.response;
        match head::parse(status, &lines) {
            Ok(head) => response.set_head(head),
            Err(problem) => {
                response.refuse(StatusCode::INTERNAL_SERVER_ERROR);
                tenant_log!(
                    self.grants.log,
                    ERROR,
                    request_id = self.tasks.request_id(),
                    event = "bad_response",
                    "{problem}"
                );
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
    async fn read_body(accessor: &Accessor<T, Self>, share: bool) -> Result<Result<Vec<u8>, Error>> {
        let id = accessor.with(|mut access| access.get().tasks.current_id())?;
        let next_part = poll_fn(|context| {
            accessor.with(|mut access| match access.get().tasks.exchange_of(id) {
                Ok(exchange) => exchange.poll_body(context),
                Err(_) => Poll::Ready(Err(Error::BadDescriptor)),
            })
        });
        wait(accessor, share, next_part).await
    }

    async fn write(accessor: &Accessor<T, Self>, data: Vec<u8>, flush: bool, share: bool) -> Result<Result<(), Error>> {
        let sending = accessor.with(|mut access| -> Result<_> {
            let State { tasks, grants, .. } = access.get();
            let sending = tasks.exchange()?.response.write(data, flush);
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

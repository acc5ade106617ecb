//! Streams a request's body to the upstream, and times the wait for the head of the response.

use super::Failure;
use crate::config::Limit;
use crate::context::TenantContext;
use crate::http::request::body::Upload;
use crate::http::transport::activity::BodyTracker;
use crate::telemetry::Counter;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::http::request::Parts;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::timeout;

/// Whom the request is waiting for.
#[derive(Clone, Copy)]
enum Waiting {
    Upstream,
    Client,
    /// The body has been refused with this status.
    Nobody(StatusCode),
}

/// Holds the upstream to `limits.request_time`. As for PHP, the time that the client takes for its body does not count:
/// the clock starts again with each part of that.
pub struct Clock(watch::Sender<Waiting>);

impl Clock {
    /// Returns the status to answer with, once the time is up or the body has been refused.
    pub async fn run_out(&self, context: &TenantContext) -> StatusCode {
        let limit = context.config.limits.request_time.unwrap_or(Duration::MAX);
        let mut waiting = self.0.subscribe();
        loop {
            let time = match *waiting.borrow_and_update() {
                Waiting::Upstream => limit,
                Waiting::Client => Duration::MAX,
                Waiting::Nobody(status) => return status,
            };
            if timeout(time, waiting.changed()).await.is_err() {
                context.account.add(Counter::Cancelled, "timeout", 1);
                context.log.limit_reached(Limit::RequestTime, "a request that was passed on got no answer in time");
                return StatusCode::GATEWAY_TIMEOUT;
            }
        }
    }

    /// hyper fails in the same way whether the client or the upstream has broken the exchange.
    pub fn blame(&self, error: hyper::Error) -> Failure {
        if let Waiting::Nobody(status) = *self.0.borrow() { status.into() } else { Failure::upstream(error) }
    }
}

struct Forwarding {
    upload: Upload,
    tracker: Option<BodyTracker>,
    time_left: Duration,
    length: u64,
    is_query: bool,
    context: Arc<TenantContext>,
    waiting: watch::Sender<Waiting>,
}

impl Forwarding {
    fn check(&self, length: u64) -> Result<(), StatusCode> {
        let config = &self.context.config;
        let for_query = self.is_query.then_some(config.web.max_query_body);
        for (setting, limit) in [(Limit::Body, config.limits.body), (Limit::MaxQueryBody, for_query)] {
            if let Some(limit) = limit.filter(|limit| length > *limit) {
                self.context.log.limit_reached(setting, format_args!("refused a body of more than {limit} bytes"));
                return Err(StatusCode::PAYLOAD_TOO_LARGE);
            }
        }
        Ok(())
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, StatusCode> {
        let chunk = self.upload.next_chunk(&mut self.time_left, self.tracker.as_ref(), &self.context).await?;
        let length = chunk.as_ref().map_or(0, Bytes::len) as u64;
        self.length += length;
        self.context.account.add(Counter::Network, "requests", length);
        self.check(self.length).map(|()| chunk)
    }

    /// An error breaks the connection off, so that the upstream cannot mistake a part of the body for the whole.
    async fn next_frame(mut self) -> io::Result<Option<(Frame<Bytes>, Self)>> {
        self.waiting.send_replace(Waiting::Client);
        let chunk = self.next_chunk().await;
        self.waiting.send_replace(chunk.as_ref().map_or_else(|status| Waiting::Nobody(*status), |_| Waiting::Upstream));
        Ok(chunk.map_err(|_| io::ErrorKind::ConnectionAborted)?.map(|chunk| (Frame::data(chunk), self)))
    }
}

/// The body is read only as fast as the upstream takes it. One that is declared too long is refused here.
pub fn stream(
    upload: Upload,
    head: &Parts,
    context: &Arc<TenantContext>,
) -> Result<(UnsyncBoxBody<Bytes, io::Error>, Clock), StatusCode> {
    let clock = Clock(watch::Sender::new(Waiting::Upstream));
    let declared = upload.length();
    if declared == Some(0) {
        return Ok((UnsyncBoxBody::default(), clock));
    }
    let forwarding = Forwarding {
        time_left: upload.max_pause(),
        upload,
        tracker: head.extensions.get().cloned(),
        length: 0,
        is_query: head.method == "QUERY",
        context: context.clone(),
        waiting: clock.0.clone(),
    };
    forwarding.check(declared.unwrap_or(0))?;
    Ok((StreamBody::new(futures_util::stream::try_unfold(forwarding, Forwarding::next_frame)).boxed_unsync(), clock))
}

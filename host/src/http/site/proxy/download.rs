//! Streams the body of an upstream's response, as fast as the client takes it.

use super::permits::Permits;
use crate::config::{Limit, Upstream};
use crate::exchange::Body;
use crate::http::site::Site;
use crate::telemetry::{in_request, request_id};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

/// Dropping it closes the upstream's connection.
pub struct Download {
    site: Arc<Site>,
    upstream: Upstream,
    request_id: String,
    body: Incoming,
    /// What is left of `limits.stream_time`. Only waiting for the upstream uses it up.
    time_left: Duration,
    cut_off: BoxFuture<'static, ()>,
    _connection: AbortOnDropHandle<()>,
    _permits: Permits,
}

impl Download {
    /// Returns None if there is no body.
    pub fn new(
        site: &Arc<Site>,
        upstream: &Upstream,
        body: Incoming,
        is_endless: bool,
        connection: AbortOnDropHandle<()>,
        permits: Permits,
    ) -> Option<Self> {
        let watched = site.clone();
        (!body.is_end_stream()).then(|| Self {
            site: site.clone(),
            upstream: upstream.clone(),
            request_id: request_id().unwrap_or_default(),
            body,
            time_left: site.config().limits.stream_time.unwrap_or(Duration::MAX),
            cut_off: Box::pin(async move { watched.cut_off(is_endless).await }),
            _connection: connection,
            _permits: permits,
        })
    }

    pub fn into_body(self) -> Body {
        Body::Stream(futures_util::stream::try_unfold(self, Self::next_chunk).boxed())
    }

    async fn next_chunk(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let start = Instant::now();
        let frame = tokio::select! {
            biased;
            () = &mut self.cut_off => return Err(io::ErrorKind::ConnectionAborted.into()),
            frame = timeout(self.time_left, self.body.frame()) => frame,
        };
        self.time_left = self.time_left.saturating_sub(start.elapsed());
        match frame {
            Ok(None) => return Ok(None),
            // Trailers are dropped.
            Ok(Some(Ok(frame))) if !self.time_left.is_zero() => {
                return Ok(Some((frame.into_data().unwrap_or_default(), self)));
            }
            Ok(Some(Err(error))) => {
                in_request(&self.request_id, || self.site.report_upstream(&self.upstream, &error.into()));
            }
            _ => in_request(&self.request_id, || {
                self.site.tenant.context.log.limit_reached(Limit::StreamTime, "aborted a response that was passed on");
            }),
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}

//! A request's body. All of it is read before PHP starts, so that a slow client holds no instance.

use crate::config::Limit;
use crate::context::TenantContext;
use crate::exchange::RequestBody;
use crate::exchange::body::ChargedBytes;
use crate::filesystem::{Namespace, Spool};
use crate::http::transport::activity::BodyTracker;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{StatusCode, Version, header};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// A larger body is spooled to disk, this much at a time.
const MAX_BUFFERED_BYTES: usize = 256 << 10;

/// A client that sends more slowly than this uses up its timeout, as one that pauses does.
const MIN_BYTES_PER_SECOND: u32 = 512;

/// How long to keep reading and discarding a body that was not needed.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// A request's body, before it has been read.
///
/// If it is dropped unread, it is discarded in the background, like nginx's lingering close. Closing a socket with
/// unread data would reset the connection, and the client might never see the response.
pub struct Upload {
    incoming: Option<Incoming>,
    lingers: bool,
    max_pause: Duration,
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut incoming) = self.incoming.take().filter(|incoming| self.lingers && !incoming.is_end_stream()) {
            tokio::spawn(timeout(LINGER_TIMEOUT, async move { while let Some(Ok(_)) = incoming.frame().await {} }));
        }
    }
}

impl Upload {
    pub fn new(head: &Parts, incoming: Incoming, max_pause: Duration) -> Self {
        let lingers = head.version != Version::HTTP_2 && !head.headers.contains_key(header::EXPECT);
        Self { incoming: Some(incoming), lingers, max_pause }
    }

    /// Reads the whole body into memory or onto disk. Returns None if the request has none.
    pub async fn read(
        &mut self,
        head: &Parts,
        context: &Arc<TenantContext>,
        files: &Arc<Namespace>,
    ) -> Result<Option<RequestBody>, StatusCode> {
        if head.method == "QUERY" && !head.headers.contains_key(header::CONTENT_TYPE) {
            return Err(StatusCode::BAD_REQUEST);
        }
        let Some(incoming) = self.incoming.as_mut().filter(|incoming| !incoming.is_end_stream()) else {
            return Ok(head.headers.contains_key(header::CONTENT_LENGTH).then_some(RequestBody::Empty));
        };
        let declared = incoming.size_hint().lower();
        check_length(declared, head, context)?;
        if declared > MAX_BUFFERED_BYTES as u64 && !context.body_storage().could_spool(declared) {
            return Err(StatusCode::INSUFFICIENT_STORAGE);
        }
        // Few requests have a body, so this future is boxed rather than made part of every request's.
        Box::pin(receive(self, head, context, files)).await.map(Some)
    }

    /// The length of what is still unread, if the client has declared one.
    pub fn length(&self) -> Option<u64> {
        let unread = self.incoming.as_ref().filter(|incoming| !incoming.is_end_stream());
        unread.map_or(Some(0), |incoming| incoming.size_hint().exact())
    }

    pub fn max_pause(&self) -> Duration {
        self.max_pause
    }

    /// Waits for the next part of the body, for at most `time_left`. That starts at [`Self::max_pause`], and the client
    /// earns it back by sending.
    pub async fn next_chunk(
        &mut self,
        time_left: &mut Duration,
        tracker: Option<&BodyTracker>,
        context: &TenantContext,
    ) -> Result<Option<Bytes>, StatusCode> {
        let Some(incoming) = &mut self.incoming else { return Ok(None) };
        let deadline = Instant::now() + *time_left;
        let wait = tracker.map(|tracker| tracker.begin_wait(self.max_pause - *time_left));
        let frame = timeout_at(deadline, incoming.frame()).await;
        drop(wait);
        let frame = frame.map_err(|_| {
            context.log.limit_reached(Limit::BodyTimeoutSeconds, "refused a body that came too slowly");
            StatusCode::REQUEST_TIMEOUT
        })?;
        let Some(frame) = frame else {
            self.incoming = None;
            return Ok(None);
        };
        let chunk: Bytes = frame.map_err(|_| StatusCode::BAD_REQUEST)?.into_data().unwrap_or_default();
        let earned = Duration::from_secs(chunk.len() as u64) / MIN_BYTES_PER_SECOND;
        *time_left = (deadline.saturating_duration_since(Instant::now()) + earned).min(self.max_pause);
        Ok(Some(chunk))
    }

    /// For a request that the server makes itself.
    pub fn none() -> Self {
        Self { incoming: None, lingers: false, max_pause: Duration::ZERO }
    }

    /// Whether the request is known to have no body.
    pub fn is_empty(&self) -> bool {
        self.incoming.as_ref().is_none_or(Incoming::is_end_stream)
    }
}

fn check_length(length: u64, head: &Parts, context: &TenantContext) -> Result<(), StatusCode> {
    let config = &context.config;
    let limits = [
        (Limit::Body, config.limits.body),
        (Limit::MaxQueryBody, (head.method == "QUERY").then_some(config.web.max_query_body)),
        (config.spool_setting(), Some(config.spool_limit().max(MAX_BUFFERED_BYTES as u64))),
    ];
    for (setting, limit) in limits {
        if let Some(limit) = limit.filter(|limit| length > *limit) {
            context.log.limit_reached(setting, format_args!("refused a body of more than {limit} bytes"));
            return Err(StatusCode::PAYLOAD_TOO_LARGE);
        }
    }
    Ok(())
}

async fn receive(
    upload: &mut Upload,
    head: &Parts,
    context: &Arc<TenantContext>,
    files: &Arc<Namespace>,
) -> Result<RequestBody, StatusCode> {
    let mut buffer = ChargedBytes { bytes: Vec::new(), charge: context.quotas.buffers.empty_permit() };
    let mut spool = None;
    let mut length = 0;
    let mut time_left = upload.max_pause;
    while let Some(chunk) = upload.next_chunk(&mut time_left, head.extensions.get(), context).await? {
        length += chunk.len() as u64;
        check_length(length, head, context)?;

        let has_room = buffer.charge.grow(chunk.len() as u64).is_ok();
        buffer.bytes.extend_from_slice(&chunk);
        if !has_room || buffer.bytes.len() > MAX_BUFFERED_BYTES {
            spool = Some(flush_to_spool(spool, &mut buffer, context, files).await?);
        }
    }
    Ok(match spool {
        None => RequestBody::Buffered(buffer),
        spool => RequestBody::Spooled(flush_to_spool(spool, &mut buffer, context, files).await?, 0..length),
    })
}

/// Moves the buffered bytes to the spool file, which is created on the first call.
async fn flush_to_spool(
    spool: Option<Box<Spool>>,
    buffer: &mut ChargedBytes,
    context: &Arc<TenantContext>,
    files: &Arc<Namespace>,
) -> Result<Box<Spool>, StatusCode> {
    context.disk.await_count(files).await;
    let bytes = std::mem::take(&mut buffer.bytes);
    let context = context.clone();
    let written = tokio::task::spawn_blocking(move || {
        let spool = spool.or_else(|| context.body_storage().spool_for_request().map(Box::new))?;
        spool.write(&bytes, context.body_storage()).map(|_| spool)
    });
    let spool = written.await.ok().flatten().ok_or(StatusCode::INSUFFICIENT_STORAGE)?;
    buffer.charge.set(0);
    Ok(spool)
}

//! A request's body. All of it is read before PHP starts, so that a slow client holds no instance.

use crate::capability::http::RequestBody;
use crate::capability::http::body::Charged;
use crate::config::Limit;
use crate::context::TenantContext;
use crate::filesystem::{Namespace, Spool};
use crate::http::transport::activity::Receiving;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{StatusCode, Version, header};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// More goes to disk, this much at a time.
const MAX_HELD_BYTES: usize = 256 << 10;

/// A client that sends less than this in a second uses up its time as one that pauses does.
const LEAST_BYTES_A_SECOND: u32 = 512;

/// How long to go on reading a body that nobody wants.
const LINGER: Duration = Duration::from_secs(2);

/// To close a connection with data unread would reset it, and the client might never see its answer.
pub struct Upload {
    incoming: Option<Incoming>,
    lingers: bool,
    patience: Duration,
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut incoming) = self.incoming.take().filter(|incoming| self.lingers && !incoming.is_end_stream()) {
            tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = incoming.frame().await {} }));
        }
    }
}

impl Upload {
    pub fn new(head: &Parts, incoming: Incoming, patience: Duration) -> Self {
        let lingers = head.version != Version::HTTP_2 && !head.headers.contains_key(header::EXPECT);
        Self { incoming: Some(incoming), lingers, patience }
    }

    /// None if the request has no body.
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
        if declared > MAX_HELD_BYTES as u64 && !Spool::could_take(declared, context) {
            return Err(StatusCode::INSUFFICIENT_STORAGE);
        }
        // Few requests have a body, and all would carry the room for this.
        let body = Box::pin(receive(incoming, self.patience, head, context, files)).await?;
        self.incoming = None;
        Ok(Some(body))
    }
}

fn check_length(length: u64, head: &Parts, context: &TenantContext) -> Result<(), StatusCode> {
    let config = &context.config;
    let limits = [
        (Limit::Body, config.limits.body),
        (Limit::MaxQueryBody, (head.method == "QUERY").then_some(config.web.max_query_body)),
        (config.spool_setting(), Some(config.spool_limit().max(MAX_HELD_BYTES as u64))),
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
    incoming: &mut Incoming,
    patience: Duration,
    head: &Parts,
    context: &Arc<TenantContext>,
    files: &Arc<Namespace>,
) -> Result<RequestBody, StatusCode> {
    let mut held = Charged { bytes: Vec::new(), charge: context.quotas.buffers.empty_permit() };
    let (mut spool, mut length, mut time_left) = (None, 0, patience);
    loop {
        let deadline = Instant::now() + time_left;
        let wait = head.extensions.get::<Receiving>().map(|receiving| receiving.wait(patience - time_left));
        let frame = timeout_at(deadline, incoming.frame()).await;
        drop(wait);
        let frame = frame.map_err(|_| {
            context.log.limit_reached(Limit::BodyTimeoutSeconds, "refused a body that came too slowly");
            StatusCode::REQUEST_TIMEOUT
        })?;
        let Some(frame) = frame else { break };
        let part: Bytes = frame.map_err(|_| StatusCode::BAD_REQUEST)?.into_data().unwrap_or_default();
        let earned = Duration::from_secs(part.len() as u64) / LEAST_BYTES_A_SECOND;
        time_left = (deadline.saturating_duration_since(Instant::now()) + earned).min(patience);
        length += part.len() as u64;
        check_length(length, head, context)?;

        let has_room = held.charge.grow(part.len() as u64).is_ok();
        held.bytes.extend_from_slice(&part);
        if !has_room || held.bytes.len() > MAX_HELD_BYTES {
            spool = Some(put_on_disk(spool, &mut held, context, files).await?);
        }
    }
    Ok(match spool {
        None => RequestBody::Held(held),
        spool => RequestBody::Spooled(put_on_disk(spool, &mut held, context, files).await?, 0..length),
    })
}

async fn put_on_disk(
    spool: Option<Box<Spool>>,
    held: &mut Charged,
    context: &Arc<TenantContext>,
    files: &Arc<Namespace>,
) -> Result<Box<Spool>, StatusCode> {
    context.disk.await_count(files).await;
    let (bytes, context) = (std::mem::take(&mut held.bytes), context.clone());
    let written = tokio::task::spawn_blocking(move || {
        let spool = spool.or_else(|| Spool::for_request(&context).map(Box::new))?;
        spool.append(&bytes, &context).map(|_| spool)
    });
    let spool = written.await.ok().flatten().ok_or(StatusCode::INSUFFICIENT_STORAGE)?;
    held.charge.set(0);
    Ok(spool)
}

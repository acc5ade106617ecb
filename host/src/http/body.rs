//! A request's body. A small one is read before PHP starts; the rest of a large one, as PHP asks for it.

use crate::capability::Grants;
use crate::capability::http::RequestBody;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use std::time::Duration;

/// Up to this size, a slow client holds no instance.
const READ_AHEAD_BYTES: usize = 256 << 10;
const READ_AHEAD_TIME: Duration = Duration::from_secs(30);

/// Returns the body, and its length if that is known by now.
pub async fn begin(incoming: Incoming, grants: &Grants) -> Result<(RequestBody, Option<u64>), StatusCode> {
    if incoming.is_end_stream() {
        return Ok((stream::empty().boxed(), None));
    }
    let (limit, log) = (grants.config.limits.body, grants.log.clone());
    let too_large = move || {
        log.limit_reached("limits.body", format_args!("refused a body of more than {limit} bytes"));
        StatusCode::PAYLOAD_TOO_LARGE
    };
    let declared = incoming.size_hint().exact();
    if declared.is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let limited = Limited::new(incoming, limit.try_into().unwrap_or(usize::MAX));
    let mut rest = limited
        .map_err(move |error| if error.is::<LengthLimitError>() { too_large() } else { StatusCode::BAD_REQUEST })
        .into_data_stream()
        .fuse();

    let mut start = Vec::new();
    let read_ahead = async {
        while start.len() < READ_AHEAD_BYTES
            && let Some(part) = rest.next().await
        {
            start.extend_from_slice(&part?);
        }
        Ok::<_, StatusCode>(())
    };
    tokio::time::timeout(READ_AHEAD_TIME, read_ahead).await.map_err(|_| StatusCode::REQUEST_TIMEOUT)??;
    let length = declared.or(rest.is_done().then_some(start.len() as u64));
    Ok((stream::iter([Ok(Bytes::from(start))]).chain(rest).boxed(), length))
}

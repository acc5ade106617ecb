//! The HTTPS client for talking to the certificate authority.

use crate::network::Network;
use crate::network::dial::Dialer;
use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use chrono::DateTime;
use futures_util::future::{BoxFuture, FutureExt};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::RETRY_AFTER;
use hyper::{Request, Response, StatusCode};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Let's Encrypt's longest rate limits last a week.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(7 * 24);

/// The parts of a response that `instant_acme` does not expose.
#[derive(Clone, Copy)]
pub struct ResponseInfo {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

/// Clones share `last_response`, so the caller can see what the clone inside `instant_acme` has received.
#[derive(Clone)]
pub struct Client {
    dialer: Dialer,
    last_response: Arc<Mutex<Option<ResponseInfo>>>,
}

impl Client {
    pub fn new(network: Arc<Network>) -> Result<Self> {
        Ok(Self { dialer: Dialer::secure(network, "http/1.1")?, last_response: Arc::default() })
    }

    /// Returns None if the last request got no response.
    pub fn last_response(&self) -> Option<ResponseInfo> {
        *self.last_response.lock()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.last_response()?.retry_after
    }

    pub async fn get_json(&self, url: &str) -> Result<serde_json::Value> {
        let response = self.send(Request::get(url).body(BodyWrapper::default())?).await?;
        ensure!(response.status().is_success(), "{url} has answered {}", response.status());
        Ok(serde_json::from_slice(response.body())?)
    }

    async fn send(&self, request: Request<BodyWrapper<Bytes>>) -> Result<Response<Bytes>> {
        *self.last_response.lock() = None;
        let exchange = async {
            let (head, body) = self.dialer.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| anyhow!(error))?;
            anyhow::Ok(Response::from_parts(head, body.to_bytes()))
        };
        let mut response =
            tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.context("the authority does not answer")??;
        // The header is taken out, since `instant_acme` panics on a number too large for the clock.
        let header = response.headers_mut().remove(RETRY_AFTER);
        let retry_after = header.and_then(|value| parse_retry_after(value.to_str().ok()?, SystemTime::now()));
        *self.last_response.lock() = Some(ResponseInfo { status: response.status(), retry_after });
        Ok(response)
    }
}

/// The header holds a number of seconds, or a date.
fn parse_retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let wait = match text.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => SystemTime::from(DateTime::parse_from_rfc2822(text).ok()?).duration_since(now).unwrap_or_default(),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

impl HttpClient for Client {
    fn request(&self, request: Request<BodyWrapper<Bytes>>) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let client = self.clone();
        let send = async move {
            let response = client.send(request).await.map_err(|error| Error::Other(format!("{error:#}").into()))?;
            Ok(response.map(Full::new).into())
        };
        send.boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use chrono::Utc;
    use proptest::prelude::*;

    #[test]
    fn retry_after_means_the_same_as_seconds_and_as_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        property::check(0..1_000_000u64, |seconds| {
            let wait = Duration::from_secs(seconds);
            let date = DateTime::<Utc>::from(now + wait).format("%a, %d %b %Y %H:%M:%S GMT").to_string();
            for text in [seconds.to_string(), date] {
                prop_assert_eq!(parse_retry_after(&text, now), Some(wait.min(MAX_RETRY_AFTER)));
            }
            Ok(())
        });
    }
}

//! Recognizes the handshake of RFC 6455, and then copies bytes in both directions without reading them.
//!
//! No other protocol may be switched to. In a tunnel that spoke HTTP, such as `h2c`, a client could ask for any path.

use super::heads::items;
use super::permits::Permits;
use crate::config::Limit;
use crate::http::site::Site;
use crate::telemetry::Counter;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{self, HeaderName};
use hyper::http::request::Parts;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{HeaderMap, Method};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use sha1::{Digest, Sha1};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::{Instant, sleep, timeout};

/// The buffer for each direction.
pub const BUFFER_BYTES: usize = 8 << 10;

/// When one direction has ended, the other has this long to deliver its last frames.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

/// RFC 6455 appends this to the client's key.
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

pub struct Handshake {
    client: OnUpgrade,
    /// The `Sec-WebSocket-Accept` by which the upstream shows that it has understood.
    accept: String,
}

fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}

impl Handshake {
    /// hyper offers an upgrade only in HTTP/1.1.
    pub fn of(head: &Parts) -> Option<Self> {
        let client = head.extensions.get::<OnUpgrade>().filter(|_| head.method == Method::GET)?;
        let key = head.headers.get(header::SEC_WEBSOCKET_KEY)?;
        let accept = BASE64_STANDARD.encode(Sha1::new().chain_update(key).chain_update(KEY_SUFFIX).finalize());
        (lists(&head.headers, header::CONNECTION, "upgrade") && lists(&head.headers, header::UPGRADE, "websocket"))
            .then(|| Self { client: client.clone(), accept })
    }

    /// `headers` are those of a 101.
    pub fn is_accepted_by(&self, headers: &HeaderMap) -> bool {
        lists(headers, header::UPGRADE, "websocket")
            && headers.get(header::SEC_WEBSOCKET_ACCEPT).is_some_and(|accept| *accept == self.accept)
    }

    /// Runs until either side closes, or nothing has passed for `limits.stream_time`.
    pub async fn tunnel(self, site: Arc<Site>, server: Upgraded, _permits: Permits) {
        let Ok(Ok(client)) = timeout(LINGER_TIMEOUT, self.client).await else { return };
        let context = &site.tenant.context;
        let last_active = Mutex::new(Instant::now());
        let count = |flow, bytes: usize| {
            context.account.add(Counter::Network, flow, bytes as u64);
            *last_active.lock() = Instant::now();
        };
        let (from_client, to_client) = split(TokioIo::new(client));
        let (from_server, to_server) = split(TokioIo::new(server));
        let both_ways = async {
            let mut inward = pin!(copy(from_client, to_server, |bytes| count("requests", bytes)));
            let mut outward = pin!(copy(from_server, to_client, |bytes| count("responses", bytes)));
            let _ = tokio::select! {
                _ = &mut inward => timeout(LINGER_TIMEOUT, outward).await,
                _ = &mut outward => timeout(LINGER_TIMEOUT, inward).await,
            };
        };
        let silence = async {
            let limit = context.config.limits.stream_time.unwrap_or(Duration::MAX);
            let time_left = || limit.checked_sub(last_active.lock().elapsed());
            while let Some(time) = time_left() {
                sleep(time).await;
            }
        };
        tokio::select! {
            () = both_ways => {}
            () = silence => context.log.limit_reached(Limit::StreamTime, "closed a WebSocket that was silent for so long"),
            () = site.cut_off(true) => {}
        }
    }
}

/// Reads no more until what it has read has been written, and passes the end of the stream on.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    count: impl Fn(usize),
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        to.write_all(&buffer[..length]).await?;
        to.flush().await?;
        count(length);
    }
    to.shutdown().await
}

//! Drives one connection: its TLS handshake, HTTP/1.1 or HTTP/2, its timeouts, and its graceful shutdown.

mod body;
mod detached;
mod eviction;
mod info;
mod socket;
mod target_encoding;
mod timeouts;
mod tunnel;

pub use eviction::ConnectionTable;
pub use info::ConnectionInfo;

use super::fairness::FairnessWaiter;
use crate::config;
use crate::exchange::Body;
use crate::http::Response;
use crate::telemetry::PerSecond;
use body::TrackedBody;
use detached::DetachedRequests;
use eviction::TrackedConnection;
use futures_util::FutureExt;
use futures_util::future::poll_fn;
use hyper::body::{Body as _, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Version, header};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use socket::Socket;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;
use target_encoding::{Boundaries, TargetEncoder};
use timeouts::{Action, ConnectionState, MIN_CHECK_INTERVAL, Timeouts};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// The most that hyper buffers for a connection or a stream, and therefore the largest request head in HTTP/1.1.
pub const MAX_BUFFER_BYTES: usize = 64 << 10;

const CONNECTION_WINDOW: u32 = 8 << 20;
const STREAM_WINDOW: u32 = 4 << 20;

/// When the server drains, connections stay open for this long, in case a request is already on its way.
const DRAIN_GRACE_PERIOD: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Protocol {
    Plain,
    Tls(TlsAcceptor),
}

/// A new connection, with its permit under the connection limit.
pub struct Accepted {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub protocol: Protocol,
    pub permit: OwnedSemaphorePermit,
}

/// Serves the connections of a group of listeners, and holds the settings and the state that those share.
pub struct ConnectionDriver {
    http: Builder<TokioExecutor>,
    timeouts: Timeouts,
    /// With fewer free permits than this, idle connections lose their longer timeout.
    scarce_below: usize,
    /// Cancelling this shuts all connections down gracefully.
    pub draining: CancellationToken,
    /// When another server took over. Connections then close only as their clients move on to that.
    replaced_at: OnceLock<Instant>,
    pub(super) open: Arc<ConnectionTable>,
    pub detached: Arc<DetachedRequests>,
    logged_timeouts: PerSecond,
}

impl ConnectionDriver {
    pub fn new(config: &config::Server) -> Arc<Self> {
        Self::with(config, Arc::default(), DetachedRequests::new(config.max_connections))
    }

    /// Makes a driver for tenants' connections to their own sites. It shares this one's limits, but does not drain.
    pub fn for_self_calls(&self, config: &config::Server) -> Arc<Self> {
        Self::with(config, self.open.clone(), self.detached.clone())
    }

    fn with(config: &config::Server, open: Arc<ConnectionTable>, detached: Arc<DetachedRequests>) -> Arc<Self> {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().header_read_timeout(None).max_buf_size(MAX_BUFFER_BYTES).title_case_headers(true);
        http.http2()
            .timer(TokioTimer::new())
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_stream_window_size(STREAM_WINDOW)
            .max_send_buf_size(MAX_BUFFER_BYTES)
            .max_concurrent_streams(config.h2_max_concurrent_streams)
            .max_pending_accept_reset_streams(config.h2_max_pending_reset as usize)
            .max_header_list_size(config.h2_max_header_list_bytes)
            .keep_alive_interval(Some(config.h2_keepalive_interval_secs).filter(|interval| !interval.is_zero()))
            .keep_alive_timeout(config.h2_keepalive_timeout_secs);
        Arc::new(Self {
            http,
            timeouts: Timeouts {
                header: config.header_timeout_seconds,
                idle: config.idle_timeout_seconds.max(config.header_timeout_seconds),
                write: config.write_timeout_seconds,
            },
            scarce_below: config.max_connections as usize / 2,
            draining: CancellationToken::new(),
            replaced_at: OnceLock::new(),
            open,
            detached,
            logged_timeouts: PerSecond::default(),
        })
    }

    /// Begins to drain for a server that has been replaced. The caller must add `Connection: close` to responses.
    pub fn drain_for_successor(&self) {
        self.replaced_at.get_or_init(Instant::now);
        self.draining.cancel();
    }

    /// Serves a TCP connection until it closes, and passes each of its requests to `handler`.
    pub async fn serve<F: Future<Output = Response> + Send + 'static>(
        self: Arc<Self>,
        accepted: Accepted,
        handler: impl Fn(Request<Incoming>, Arc<ConnectionInfo>) -> F + Send + 'static,
    ) {
        let Accepted { stream, peer, protocol, permit } = accepted;
        let Ok(local) = stream.local_addr() else { return };
        let info = ConnectionInfo::new(peer, local, None);
        let _registration = self.open.register(&info.tracked);
        let socket = Socket::new(stream, info.tracked.activity.clone());
        self.serve_stream(socket, info, protocol, permit.semaphore(), handler).await;
    }

    /// Serves any kind of stream. `permits` is only read, to see whether connections are scarce.
    pub async fn serve_stream<F: Future<Output = Response> + Send + 'static>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        info: ConnectionInfo,
        protocol: Protocol,
        permits: &Semaphore,
        handler: impl Fn(Request<Incoming>, Arc<ConnectionInfo>) -> F + Send + 'static,
    ) {
        let peer = info.peer;
        let info = ConnectionInfo { evictable: Some(self.open.clone()), ..info };
        let Protocol::Tls(acceptor) = protocol else { return self.serve_http(stream, info, permits, handler).await };
        let serve_tls = async {
            let handshake = tokio::select! {
                biased;
                handshake = timeout(self.timeouts.header, acceptor.accept(stream)) => handshake,
                () = info.tracked.evicted.notified() => return,
            };
            match handshake {
                Ok(Ok(stream)) => {
                    info.tracked.activity.finish_handshake();
                    let server_name = stream.get_ref().1.server_name().map(str::to_owned);
                    let info = ConnectionInfo { is_tls: true, server_name, ..info };
                    self.serve_http(Box::new(stream), info, permits, handler).await;
                }
                Ok(Err(error)) => tracing::debug!(client = %peer, "a TLS handshake failed: {error}"),
                Err(_) => self.log_timeout(peer, "header_timeout_seconds", "a TLS handshake took too long"),
            }
        };
        // The future is large, and is boxed so that the task of a plain connection does not reserve space for it.
        Box::pin(serve_tls).await;
    }

    async fn serve_http<F: Future<Output = Response> + Send + 'static>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        info: ConnectionInfo,
        permits: &Semaphore,
        handler: impl Fn(Request<Incoming>, Arc<ConnectionInfo>) -> F + Send + 'static,
    ) {
        let info = Arc::new(info);
        let TrackedConnection { activity, charge, evicted, .. } = &*info.tracked;
        let boundaries = Boundaries::default();
        let stream = TargetEncoder::new(stream, boundaries.clone(), activity.clone());
        let service = service_fn({
            let info = info.clone();
            let detached = self.detached.clone();
            move |mut request: Request<Incoming>| {
                info.is_http_2.store(request.version() == Version::HTTP_2, Relaxed);
                let stays_http_1 =
                    request.version() != Version::HTTP_2 && !request.headers().contains_key(header::UPGRADE);
                boundaries.head_was_parsed(request.body().size_hint().exact().filter(|_| stays_http_1));
                let activity = &info.tracked.activity;
                let in_flight = activity.begin_request();
                if !request.body().is_end_stream() {
                    request.extensions_mut().insert(in_flight.body_tracker());
                }
                let http_10_activity = (request.version() == Version::HTTP_10).then(|| activity.clone());
                let method = request.method().clone();
                detached.wrap(&method, handler(request, info.clone())).map(move |response| {
                    if let Some(activity) = http_10_activity
                        && matches!(response.body(), Body::Stream(_))
                        && !response.headers().contains_key(header::CONTENT_LENGTH)
                    {
                        activity.set_delimited_by_close();
                    }
                    Ok::<_, Infallible>(response.map(|body| TrackedBody::new(body, in_flight)))
                })
            }
        });
        let mut connection = pin!(self.http.serve_connection_with_upgrades(TokioIo::new(stream), service));
        let mut timer = pin!(sleep_until(Instant::now() + self.timeouts.shortest()));
        let mut drain = pin!(self.draining.cancelled().then(|()| tokio::time::sleep(DRAIN_GRACE_PERIOD)).fuse());
        let mut waiter = FairnessWaiter::default();
        let mut closing_since = None;
        let mut was_polled = false;
        loop {
            let poll_fairly = poll_fn(|cx| {
                let fairness = charge.lock().as_ref().map(|charge| charge.fairness.clone());
                was_polled = waiter.poll_turn(fairness, cx).is_ready();
                if was_polled { connection.as_mut().poll(cx) } else { Poll::Pending }
            });
            let action = tokio::select! {
                biased;
                outcome = poll_fairly => {
                    let Err(error) = outcome else { break };
                    return tracing::debug!(client = %info.peer, "a connection ended: {error}");
                }
                () = &mut drain, if closing_since.is_none() => match self.replaced_at.get() {
                    Some(_) => self.check_timeouts(&info, permits, closing_since),
                    None => Action::ShutDown,
                },
                () = &mut timer => self.check_timeouts(&info, permits, closing_since),
                () = evicted.notified() => {
                    // A connection that is still waiting to be polled may have a request that has yet to be read.
                    if was_polled && activity.awaiting().is_some() { Action::Close } else { continue }
                }
            };
            match action {
                Action::CheckAgainAt(time) => timer.as_mut().reset(time),
                Action::ShutDown => {
                    connection.as_mut().graceful_shutdown();
                    closing_since = Some(Instant::now());
                    timer.as_mut().reset(Instant::now() + MIN_CHECK_INTERVAL);
                }
                Action::Close => return,
                Action::TimeOut { limit, message } => return self.log_timeout(info.peer, limit, message),
            }
        }
        tunnel::run(&info).await;
    }

    fn check_timeouts(&self, info: &ConnectionInfo, permits: &Semaphore, closing_since: Option<Instant>) -> Action {
        let state = ConnectionState {
            phase: info.tracked.activity.phase(self.timeouts.write),
            closing_since,
            replaced_at: self.replaced_at.get().copied(),
            is_http_2: info.is_http_2.load(Relaxed),
            is_rejected: info.is_rejected.load(Relaxed),
            may_idle_long: !info.tracked.activity.has_partial_head()
                && permits.available_permits() >= self.scarce_below,
        };
        self.timeouts.check(state, Instant::now())
    }

    /// Any client can cause timeouts, so only one each second is logged as a warning.
    fn log_timeout(&self, client: SocketAddr, limit: &str, message: &str) {
        let event = "client_timed_out";
        if self.logged_timeouts.count() == 1 {
            tracing::warn!(event, limit, %client, "{message}");
        } else {
            tracing::debug!(event, limit, %client, "{message}");
        }
    }
}

//! One connection: its TLS handshake, HTTP/1.1 or HTTP/2, its timeouts, and its end when the server stops.

mod detached;
mod eviction;
mod info;
mod socket;

pub use eviction::Occupants;
pub use info::ConnectionInfo;

use super::activity::{Activity, Outgoing, Standing};
use super::fairness::Waiting;
use super::listener::{Accepted, Protocol};
use crate::capability::http::Body;
use crate::config;
use crate::http::Response;
use detached::Detached;
use eviction::Occupant;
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
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

/// The most that hyper holds for a connection or a stream, and so the largest head in HTTP/1.1.
pub const MAX_BUFFER_BYTES: usize = 64 << 10;

const CONNECTION_WINDOW: u32 = 8 << 20;
const STREAM_WINDOW: u32 = 4 << 20;

/// A browser has only one HTTP/2 connection to a site, so that is kept longer, unless connections are scarce.
const H2_IDLE: Duration = Duration::from_secs(60);

/// When the server stops, a client that is about to send a request has this long. It is then told to close.
const LAST_CALL: Duration = Duration::from_millis(250);

/// The least time between two looks at a connection that has a request.
const LEAST_PAUSE: Duration = Duration::from_millis(500);

/// What the connections of one entrance have in common.
pub struct ConnectionSettings {
    http: Builder<TokioExecutor>,
    header_timeout: Duration,
    write_timeout: Duration,
    /// With fewer free, connections are scarce.
    reserve: usize,
    pub draining: CancellationToken,
    pub occupants: Arc<Occupants>,
    pub detached: Arc<Detached>,
    /// The second in which a client's fault was last logged above DEBUG.
    last_complaint: AtomicU64,
    started: Instant,
}

impl ConnectionSettings {
    pub fn new(config: &config::Server) -> Arc<Self> {
        Self::with(config, Arc::default(), Detached::new(config.max_connections))
    }

    /// For the connections of tenants that call themselves. These are not closed when the server begins to stop.
    pub fn for_own_calls(&self, config: &config::Server) -> Arc<Self> {
        Self::with(config, self.occupants.clone(), self.detached.clone())
    }

    fn with(config: &config::Server, occupants: Arc<Occupants>, detached: Arc<Detached>) -> Arc<Self> {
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
            header_timeout: config.header_timeout_seconds,
            write_timeout: config.write_timeout_seconds,
            reserve: config.max_connections as usize / 2,
            draining: CancellationToken::new(),
            occupants,
            detached,
            last_complaint: AtomicU64::new(u64::MAX),
            started: Instant::now(),
        })
    }

    pub async fn serve<F>(
        self: Arc<Self>,
        accepted: Accepted,
        answer: impl Fn(Request<Incoming>, Arc<ConnectionInfo>) -> F + Send + 'static,
    ) where
        F: Future<Output = Response> + Send + 'static,
    {
        let Accepted { stream, peer, protocol, permit } = accepted;
        let Ok(local) = stream.local_addr() else { return };
        let link = ConnectionInfo::new(peer, local, None);
        let _listing = self.occupants.list(&link.occupant);
        let socket = Socket::new(stream, link.occupant.activity.clone());
        self.serve_stream(socket, link, protocol, permit.semaphore(), answer).await;
    }

    /// `room` is what is left for more connections.
    pub async fn serve_stream<F>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        link: ConnectionInfo,
        protocol: Protocol,
        room: &Semaphore,
        answer: impl Fn(Request<Incoming>, Arc<ConnectionInfo>) -> F + Send + 'static,
    ) where
        F: Future<Output = Response> + Send + 'static,
    {
        let peer = link.peer;
        let link = ConnectionInfo { rivals: Some(self.occupants.clone()), ..link };
        let Protocol::Tls(acceptor) = protocol else { return self.speak(stream, link, room, answer).await };
        // Boxed, so that a plain connection does not carry the room for all this.
        let secured = async {
            let handshake = tokio::select! {
                biased;
                handshake = timeout(self.header_timeout, acceptor.accept(stream)) => handshake,
                () = link.occupant.evicted.notified() => return,
            };
            match handshake {
                Ok(Ok(stream)) => {
                    link.occupant.activity.note_handshake();
                    let server_name = stream.get_ref().1.server_name().map(str::to_owned);
                    self.speak(Box::new(stream), ConnectionInfo { is_tls: true, server_name, ..link }, room, answer)
                        .await;
                }
                Ok(Err(error)) => tracing::debug!(client = %peer, "a TLS handshake failed: {error}"),
                Err(_) => self.complain(peer, "header_timeout_seconds", "a TLS handshake took too long"),
            }
        };
        Box::pin(secured).await;
    }

    async fn speak<F>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        link: ConnectionInfo,
        room: &Semaphore,
        answer: impl Fn(Request<Incoming>, Arc<ConnectionInfo>) -> F + Send + 'static,
    ) where
        F: Future<Output = Response> + Send + 'static,
    {
        let link = Arc::new(link);
        let Occupant { activity, seat, evicted, .. } = &*link.occupant;
        let service = service_fn({
            let link = link.clone();
            let detached = self.detached.clone();
            move |mut request: Request<Incoming>| {
                link.is_h2.store(request.version() == Version::HTTP_2, Relaxed);
                let activity = &link.occupant.activity;
                let flight = activity.begin();
                if !request.body().is_end_stream() {
                    request.extensions_mut().insert(flight.receiving());
                }
                let without_chunks = (request.version() == Version::HTTP_10).then(|| activity.clone());
                let method = request.method().clone();
                detached.protect(&method, answer(request, link.clone())).map(move |response| {
                    if let Some(activity) = without_chunks
                        && matches!(response.body(), Body::Stream(_))
                        && !response.headers().contains_key(header::CONTENT_LENGTH)
                    {
                        activity.note_delimited_by_close();
                    }
                    Ok::<_, Infallible>(response.map(|body| Outgoing::new(body, flight)))
                })
            }
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let mut alarm = pin!(sleep_until(Instant::now() + self.header_timeout.min(self.write_timeout)));
        let mut last_call = pin!(self.draining.cancelled().then(|()| tokio::time::sleep(LAST_CALL)));
        let (mut closing_since, mut waiting) = (None, Waiting::default());
        let mut has_had_turn = false;
        loop {
            let in_turn = poll_fn(|cx| {
                let turns = seat.lock().as_ref().map(|(_, turns)| turns.clone());
                has_had_turn = waiting.poll_turn(turns, cx).is_ready();
                if has_had_turn { connection.as_mut().poll(cx) } else { Poll::Pending }
            });
            let verdict = tokio::select! {
                biased;
                ended = in_turn => {
                    return ended.unwrap_or_else(|error| tracing::debug!(client = %link.peer, "a connection ended: {error}"));
                }
                () = &mut last_call, if closing_since.is_none() => Verdict::Close,
                () = &mut alarm => self.judge(activity, &link, room, closing_since),
                () = evicted.notified() => Verdict::DropIfIdle,
            };
            match verdict {
                Verdict::Until(time) => alarm.as_mut().reset(time),
                Verdict::Close => {
                    connection.as_mut().graceful_shutdown();
                    closing_since = Some(Instant::now());
                    alarm.as_mut().reset(Instant::now() + LEAST_PAUSE);
                }
                // A connection that has not had its turn may have a request that has yet to be read.
                Verdict::DropIfIdle if !has_had_turn || activity.awaiting().is_none() => {}
                Verdict::Drop | Verdict::DropIfIdle => return,
            }
        }
    }

    fn judge(
        &self,
        activity: &Activity,
        link: &ConnectionInfo,
        room: &Semaphore,
        closing_since: Option<Instant>,
    ) -> Verdict {
        let now = Instant::now();
        let next_look = now + self.header_timeout.min(self.write_timeout).max(LEAST_PAUSE);
        if link.is_dismissed.load(Relaxed) {
            return if closing_since.is_some() { Verdict::Drop } else { Verdict::Close };
        }
        let may_idle_long = link.is_h2.load(Relaxed) && room.available_permits() >= self.reserve;
        let (deadline, verdict, fault) = match (activity.standing(self.write_timeout), closing_since) {
            (Standing::New(since), _) => {
                let fault = ("header_timeout_seconds", "a client sent no request in time");
                (since + self.header_timeout, Verdict::Drop, Some(fault))
            }
            (Standing::Idle(since), None) if may_idle_long => (since + H2_IDLE, Verdict::Close, None),
            (Standing::Idle(since), None) => (since + self.header_timeout, Verdict::Close, None),
            // The end of a response may still be in a buffer.
            (Standing::Idle(since), Some(closing)) => (since.max(closing) + self.header_timeout, Verdict::Drop, None),
            (Standing::Busy(Some(deadline)), _) => {
                (deadline, Verdict::Drop, Some(("write_timeout_seconds", "a client did not read its response")))
            }
            (Standing::Busy(None), _) => return Verdict::Until(next_look),
        };
        if now < deadline {
            return Verdict::Until(deadline.min(next_look));
        }
        fault.into_iter().for_each(|(limit, message)| self.complain(link.peer, limit, message));
        verdict
    }

    /// Anyone can cause these, so only one a second is a warning.
    fn complain(&self, client: SocketAddr, limit: &str, message: &str) {
        let (event, second) = ("client_timed_out", self.started.elapsed().as_secs());
        if self.last_complaint.swap(second, Relaxed) == second {
            tracing::debug!(event, limit, %client, "{message}");
        } else {
            tracing::warn!(event, limit, %client, "{message}");
        }
    }
}

enum Verdict {
    Until(Instant),
    /// Once the requests in flight have their answers.
    Close,
    Drop,
    DropIfIdle,
}

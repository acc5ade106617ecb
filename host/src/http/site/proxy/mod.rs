//! Passes the paths of a tenant's `proxy` on to an *upstream*: a server that the operator names, or the tenant's daemon.
//!
//! Each request gets a connection of its own, so nothing that one client sends can be taken for another's request or
//! response. The upstream is assumed to be hostile.
//!
//! - `route` finds a path's route, and `heads` rewrites the heads in both directions. Neither does any I/O.
//! - `permits` counts a request against the tenant's limits, `connect` reaches the upstream, and `pace` shares the
//!   thread that reads it.
//! - `upload` and `download` stream the bodies, and `websocket` what follows a 101.

mod connect;
mod download;
mod heads;
mod pace;
mod permits;
mod route;
mod upload;
mod websocket;

pub use route::Matched;

use super::access::basic_auth;
use super::access::deny_rules::Verdict;
use super::authorize::{Authorized, Target};
use super::disk::Stop;
use super::layout::Folders;
use super::state::Site;
use crate::config::{self, Upstream};
use crate::exchange::Body;
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::http::transport::connection::MAX_BUFFER_BYTES;
use crate::http::{Response, redirect};
use crate::telemetry::traces::attribute;
use crate::telemetry::{in_request, tenant_log};
use connect::Outages;
use hyper::StatusCode;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use pace::Paced;
use permits::{Permits, Turns};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

/// The most headers in an upstream's response.
const MAX_HEADERS: usize = 256;

/// How often a request to a tenant that has been replaced or stopped checks whether it may go on.
const CUT_OFF_INTERVAL: Duration = Duration::from_millis(250);

/// What a site with routes keeps between requests.
pub struct ProxyState {
    turns: Turns,
    outages: Outages,
}

impl ProxyState {
    pub fn new(config: &config::Tenant) -> Option<Box<Self>> {
        let state = || Box::new(Self { turns: Turns::new(&config.limits), outages: Outages::default() });
        (!config.site.proxy.is_empty()).then(state)
    }
}

/// Why a request has got no response from its upstream.
enum Failure {
    /// The request has been refused, or has run into a limit, which has been logged.
    Refused(StatusCode),
    Upstream(anyhow::Error),
    /// This server is draining, and has stopped its daemons. The client's next connection reaches one that has them.
    DaemonHasMoved,
}

impl From<StatusCode> for Failure {
    fn from(status: StatusCode) -> Self {
        Self::Refused(status)
    }
}

impl Failure {
    fn upstream(error: impl Into<anyhow::Error>) -> Self {
        Self::Upstream(error.into())
    }
}

impl Site {
    /// Applies the passwords and the deny rules to a path that is to be passed on. If it is denied, and a script answers
    /// such requests, that script is returned.
    pub(super) async fn authorize_passing_on(
        self: &Arc<Self>,
        request: &RequestContext,
        path: &UrlPath,
    ) -> Result<Option<Authorized>, StatusCode> {
        let user = basic_auth::check(&self.tenant, &self.passwords, &path.segments, &request.head.headers).await?;
        let folders = self.current_folders(request).await?;
        let deny_rules = &folders.layout.deny_rules;
        let Verdict::Denied(pattern) = deny_rules.check_path(path, self.config(), &self.tenant.context.log)? else {
            return Ok(None);
        };
        let target = Target::Script(deny_rules.fallback(path, pattern)?);
        Ok(Some(Authorized { target, query: None, user, effects: None, folders, grounds: Default::default() }))
    }

    async fn current_folders(self: &Arc<Self>, request: &RequestContext) -> Result<Folders, StatusCode> {
        let changes = self.tenant.context.disk.changes();
        let mut folders = self.folders(changes, false);
        if matches!(folders, Err(Stop::WouldBlock)) {
            let (site, id) = (self.clone(), request.id.clone());
            let work = self.disk_threads.run(move || in_request(&id, || site.folders(changes, true)));
            folders = work.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        }
        folders
            .map_err(|stop| if let Stop::Refused(status) = stop { status } else { StatusCode::INTERNAL_SERVER_ERROR })
    }

    /// Returns the upstream's response to a request that has been authorized.
    pub(super) async fn pass_on(
        self: &Arc<Self>,
        request: &RequestContext,
        upload: Upload,
        matched: Matched<'_>,
    ) -> Result<Response, StatusCode> {
        let upstream = &matched.route.upstream;
        if let Some(trace) = &request.trace
            && let Some(span) = &mut *trace.root.lock()
        {
            span.annotate([attribute("kraal.upstream", upstream.to_string())]);
        }
        let outcome = tokio::select! {
            biased;
            outcome = self.exchange(request, upload, matched) => outcome,
            () = self.cut_off(false) => Err(StatusCode::SERVICE_UNAVAILABLE.into()),
        };
        outcome.or_else(|failure| match failure {
            Failure::Refused(status) => Err(status),
            Failure::DaemonHasMoved => {
                // With two slashes at its start, or a backslash, a path would name another site.
                let path = request.head.uri.path().trim_start_matches('/').replace('\\', "%5C");
                let query = request.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
                redirect(StatusCode::TEMPORARY_REDIRECT, format!("/{path}{query}"))
            }
            Failure::Upstream(error) => {
                self.report_upstream(upstream, &error);
                Err(StatusCode::BAD_GATEWAY)
            }
        })
    }

    async fn exchange(
        self: &Arc<Self>,
        request: &RequestContext,
        upload: Upload,
        matched: Matched<'_>,
    ) -> Result<Response, Failure> {
        let context = &self.tenant.context;
        let upstream = &matched.route.upstream;
        let state = self.proxy.as_deref().ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        if heads::has_looped(&request.head.headers, &context.config.name) {
            self.report_upstream(upstream, &anyhow::anyhow!("it leads back to this tenant"));
            return Err(StatusCode::LOOP_DETECTED.into());
        }
        let handshake = websocket::Handshake::of(&request.head).filter(|_| upload.length() == Some(0));
        let head = heads::for_upstream(request, &matched, &context.config.name, upload.length(), handshake.is_some())?;
        let (body, clock) = upload::stream(upload, &request.head, context)?;
        let mut permits = match handshake {
            Some(_) => Permits::for_websocket(self)?,
            None => Permits::for_request(self, &state.turns).await?,
        };

        let send = async {
            let stream = Paced::new(connect::to(upstream, context, &state.outages).await?);
            let mut http = http1::Builder::new();
            http.title_case_headers(true).max_headers(MAX_HEADERS);
            http.max_buf_size(MAX_BUFFER_BYTES).max_header_size(MAX_BUFFER_BYTES);
            let (mut sender, connection) = http.handshake(TokioIo::new(stream)).await.map_err(Failure::upstream)?;
            let connection = pace::in_turns(self.fairness.clone(), connection.with_upgrades());
            let connection = AbortOnDropHandle::new(tokio::spawn(connection));
            let response = sender.send_request(head.map(|()| body)).await;
            Ok::<_, Failure>((response.map_err(|error| clock.blame(error))?, connection))
        };
        let (mut answer, connection) = tokio::select! {
            biased;
            sent = send => sent?,
            status = clock.run_out(context) => return Err(status.into()),
        };

        let mut response = heads::for_client(&answer, &request.head.method).map_err(Failure::Upstream)?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            let handshake = handshake.filter(|handshake| handshake.is_accepted_by(answer.headers()));
            let unasked = || Failure::Upstream(anyhow::anyhow!("its 101 does not answer a WebSocket handshake"));
            let handshake = handshake.ok_or_else(unasked)?;
            let server = hyper::upgrade::on(&mut answer).await.map_err(Failure::upstream)?;
            heads::mark_upgrade(response.headers_mut());
            permits.shrink_to_tunnel();
            request.connection.continue_with(handshake.tunnel(self.clone(), server, permits));
        } else {
            let is_endless = heads::is_event_stream(answer.headers());
            if is_endless {
                permits.move_to_websockets(context);
            }
            let download = download::Download::new(self, upstream, answer.into_body(), is_endless, connection, permits);
            *response.body_mut() = download.map_or_else(Body::default, download::Download::into_body);
        }
        Ok(response)
    }

    fn report_upstream(&self, upstream: &Upstream, error: &anyhow::Error) {
        let (log, upstream) = (&self.tenant.context.log, upstream.to_string());
        tenant_log!(log, ERROR, event = "upstream_failed", upstream, "a request to {upstream} has failed: {error:#}");
    }

    /// Returns when the operator has ended what is still being passed on, by disabling the tenant.
    ///
    /// What `is_endless` would never finish by itself, and its client reconnects. So that also ends when the server
    /// stops or the tenant is removed, and `limits.stream_time` after its settings have been replaced.
    async fn cut_off(&self, is_endless: bool) {
        let context = &self.tenant.context;
        self.tenant.closed().await;
        let closed = Instant::now();
        let is_outdated = || {
            context.capabilities.stopping.ends_event_streams()
                || context.account.removal_mark().is_some()
                || context.config.limits.stream_time.is_some_and(|time| closed.elapsed() > time)
        };
        while !(self.tenant.is_halted() || is_endless && is_outdated()) {
            sleep(CUT_OFF_INTERVAL).await;
        }
    }
}

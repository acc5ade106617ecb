//! Starts the listeners and the tenants, picks a tenant for each request, and stops gracefully.

use super::listener::{self, Ends};
use super::site::Site;
use super::{internal, refusal, request_id};
use crate::capability::http::Body;
use crate::capability::sockets::Network;
use crate::config::{self, Config, HostPattern};
use crate::runtime::Runtime;
use crate::tenant::Shared;
use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, pending, ready};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode, Version};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// How long requests in flight, and then worker scripts, have to end once the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(25);

/// The longest name that DNS can carry, and a port.
const MAX_AUTHORITY_BYTES: usize = 260;

/// Serves until `stop`. PHP runs on `php_threads`, so that a busy tenant delays no accept and no probe.
pub async fn serve(config: Config, php_threads: Handle, stop: impl Future<Output = ()>) -> Result<()> {
    let public = bind(config.server.listen_addr, "listen_addr")?;
    let internal = config.server.internal_addr.map(|address| bind(address, "internal_addr")).transpose()?;
    let (address, internal_address) =
        (public.local_addr()?, internal.as_ref().map(TcpListener::local_addr).transpose()?);
    let network = Arc::new(Network::new(config.server.resolvers, internal_address));
    let shared = Shared { runtime: Arc::new(Runtime::pooled()?), network, threads: php_threads };
    let sites = Arc::new(Sites::open(config.tenants, &shared)?);

    let draining = CancellationToken::new();
    if let Some(listener) = internal {
        let draining = draining.clone();
        let answer =
            move |request: Request<Incoming>, _| ready(internal::answer(request.uri().path(), draining.is_cancelled()));
        tokio::spawn(listener::accept(listener, answer, pending()));
    }
    let answering = sites.clone();
    let answer = move |request, ends| answering.clone().answer(request, ends);
    let accepting = tokio::spawn(listener::accept(public, answer, draining.clone().cancelled_owned()));
    let internal_address = internal_address.map(tracing::field::display);
    tracing::info!(event = "listening", %address, internal_address, tenants = sites.all.len(), "listening on http://{address}");

    stop.await;
    tracing::info!("Received shutdown signal, draining connections");
    draining.cancel();
    let drained = async {
        let _ = accepting.await;
        join_all(sites.all.iter().map(|site| site.tenant.stop())).await;
    };
    if tokio::time::timeout(DRAIN_TIME, drained).await.is_err() {
        tracing::warn!("Drain timeout reached, cancelling in-flight requests");
    }
    tracing::info!("Server stopped");
    Ok(())
}

fn bind(address: SocketAddr, key: &str) -> Result<TcpListener> {
    let variable = key.to_uppercase();
    listener::bind(address)
        .with_context(|| format!("cannot listen on {address}: choose another with {variable} or `{key}`"))
}

struct Sites {
    all: Vec<Arc<Site>>,
    /// `None` for a tenant that could not be opened.
    by_host: HashMap<HostPattern, Option<Arc<Site>>>,
}

impl Sites {
    /// One tenant's missing folder does not stop the others.
    fn open(tenants: Vec<config::Tenant>, shared: &Shared) -> Result<Self> {
        let (mut all, mut by_host, mut faults) = (Vec::new(), HashMap::new(), Vec::new());
        for tenant in tenants {
            let (name, hosts) = (tenant.name.clone(), tenant.hosts.clone());
            let site = Site::open(tenant, shared)
                .map(Arc::new)
                .map_err(|fault| faults.push((name, format!("{fault:#}"))))
                .ok();
            by_host.extend(hosts.into_iter().map(|host| (host, site.clone())));
            all.extend(site);
        }
        let listed = || faults.iter().map(|(tenant, fault)| format!("\n  {tenant}: {fault}")).collect::<String>();
        ensure!(!all.is_empty(), "no tenant can be served:{}", listed());
        for (tenant, fault) in faults {
            tracing::error!(tenant, event = "tenant_disabled", "this tenant answers 503: {fault}");
        }
        Ok(Self { all, by_host })
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, ends: Ends) -> Response<Body> {
        let id = request_id::choose(request.headers());
        let id_header = HeaderValue::from_str(&id);
        let mut response = self.dispatch(request, id, ends).await.unwrap_or_else(refusal);
        response.headers_mut().insert(header::SERVER, HeaderValue::from_static("kraal"));
        response.headers_mut().extend(id_header.map(|id| (request_id::HEADER, id)));
        response
    }

    async fn dispatch(&self, request: Request<Incoming>, id: String, ends: Ends) -> Result<Response<Body>, StatusCode> {
        if request.method() == Method::CONNECT {
            return Err(StatusCode::NOT_IMPLEMENTED);
        }
        let authority = authority(&request)?;
        let host = authority.as_ref().map_or("", Authority::host);
        let site =
            HostPattern::matching(host).find_map(|pattern| self.by_host.get(&pattern)).ok_or(StatusCode::NOT_FOUND)?;
        site.as_ref().ok_or(StatusCode::SERVICE_UNAVAILABLE)?.answer(request, authority, id, ends).await
    }
}

/// The one host that a request is for. Only HTTP/1.0 may name none.
fn authority(request: &Request<Incoming>) -> Result<Option<Authority>, StatusCode> {
    let mut headers = request.headers().get_all(header::HOST).iter();
    let named = match (headers.next(), headers.next()) {
        (None, _) if request.version() == Version::HTTP_10 => return Ok(None),
        (Some(value), None) if value.len() <= MAX_AUTHORITY_BYTES => Authority::try_from(value.as_bytes()).ok(),
        _ => None,
    };
    let is_sound = |named: &Authority| {
        let has_sound_port =
            named.port().is_some() || named.as_str().strip_suffix(':').unwrap_or(named.as_str()) == named.host();
        has_sound_port
            && !named.as_str().contains('@')
            && request.uri().authority().is_none_or(|target| target == named)
    };
    named.filter(is_sound).map(Some).ok_or(StatusCode::BAD_REQUEST)
}

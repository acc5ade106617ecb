//! Finds the site for each request, and does what is the same for all sites: IDs, tracing, metrics and the access log.

use super::registry::{SiteRegistry, Sites};
use crate::config::{self, Config, Framing, Tls};
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::request::metrics::RequestMetrics;
use crate::http::request::profiling::Triggers;
use crate::http::request::span::RequestSpan;
use crate::http::request::{access_log, authority, client, combined_log, id};
use crate::http::site::{Site, header_rules, response_headers};
use crate::http::transport::connection::{ConnectionInfo, MAX_BUFFER_BYTES};
use crate::http::{Response, plain_text, status_response};
use crate::telemetry::{Account, enter_request};
use crate::tenant::OVERLOADED;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode, Version};
use opentelemetry_sdk::trace::Sampler;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use tokio_util::task::TaskTracker;

pub struct Dispatcher {
    config: config::Server,
    sites: Arc<SiteRegistry>,
    https_port: OnceLock<u16>,
    /// None unless requests are traced.
    sampler: Option<Sampler>,
    exports_spans: bool,
    /// None unless profiling is on.
    pub profile_triggers: Option<Triggers>,
    /// Counts the requests that reach no site. With no manifest, it is the account of the only tenant.
    pub unrouted: Arc<Account>,
    total_requests: AtomicU64,
    in_flight: TaskTracker,
    is_draining: AtomicBool,
}

impl Dispatcher {
    pub(super) fn new(config: &Config, sites: Arc<SiteRegistry>) -> anyhow::Result<Arc<Self>> {
        let only_tenant = config.tenants.first().filter(|_| !config.has_manifest);
        let triggers = config.profiler.as_ref().map(|settings| Triggers::new(settings, config.has_manifest));
        Ok(Arc::new(Self {
            config: config.server.clone(),
            sites,
            https_port: OnceLock::new(),
            sampler: config.traces.trace_context.then(|| config.traces.sampler()),
            exports_spans: config.traces.otel_enabled,
            profile_triggers: triggers.transpose()?,
            unrouted: Account::of(only_tenant.map_or("", |tenant| &tenant.name)),
            total_requests: AtomicU64::new(0),
            in_flight: TaskTracker::new(),
            is_draining: AtomicBool::new(false),
        }))
    }

    /// Sets the port that redirects to HTTPS lead to.
    pub(super) fn set_https_port(&self, port: u16) {
        self.https_port.get_or_init(|| port);
    }

    /// From now on, each HTTP/1 response closes its connection.
    pub(super) fn begin_drain(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub fn is_tracing(&self) -> bool {
        self.sampler.is_some()
    }

    pub fn total_requests(&self) -> u64 {
        self.total_requests.load(Relaxed)
    }

    pub(super) fn requests_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// If the client disconnects, this future is dropped, and the log entry, span and metrics record that as they drop.
    pub(super) async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        connection: Arc<ConnectionInfo>,
    ) -> Response {
        self.total_requests.fetch_add(1, Relaxed);
        let _in_flight = self.in_flight.token();
        let span = self.sampler.as_ref().map(|sampler| RequestSpan::continue_or_start(request.headers(), sampler));
        let trace = span.as_ref().map(|span| span.0.clone());
        let id = id::choose(request.headers(), span.as_ref().filter(|_| self.exports_spans));
        enter_request(Some(&id));
        let config::Server { trusted_proxies, forwarding_headers, access_log, .. } = &self.config;
        let client = client::identify(
            connection.peer,
            connection.is_tls,
            request.headers(),
            trusted_proxies,
            *forwarding_headers,
        );
        let mut log_entry = access_log::Entry::begin(*access_log, &request, &id, client.address.ip(), trace.as_ref());
        let (head, incoming) = request.into_parts();
        let upload = Upload::new(&head, incoming, self.config.body_timeout_seconds);
        let https_port = self.https_port.get().copied();
        let mut request =
            RequestContext { head, id, authority: None, client, connection, https_port, trace, wants_profile: None };

        let site = self.route(&mut request);
        let account = site.as_ref().map_or(&self.unrouted, |site| &site.tenant.context.account);
        let mut metrics = RequestMetrics::begin(account.clone(), &request.head.method);
        let mut response = match &site {
            Ok(site) => {
                let name = &site.config().name;
                if let Some(entry) = &mut log_entry {
                    entry.tenant = Some(name.clone());
                }
                if let Some(triggers) = &self.profile_triggers {
                    request.wants_profile = triggers.take(&mut request.head, name);
                }
                // This comes after the profiler's token has been taken out of the request.
                if site.config().log_dir.is_some() {
                    metrics.log_entry = combined_log::Entry::begin(&site.tenant.context.account, &request);
                }
                if let (Some(span), Some(spans)) = (&span, &site.tenant.context.telemetry.spans) {
                    span.record(&request, spans);
                }
                match self.sites.certificates.acme.challenge_response(request.head.uri.path(), site.config()).await {
                    Some(key_authorization) => plain_text(StatusCode::OK, key_authorization),
                    None => site.answer(&request, upload).await,
                }
            }
            Err(status) => reject(*status, &request),
        };

        response_headers::fit_to_request(&mut response, request.head.method == Method::HEAD);
        response.headers_mut().insert(header::SERVER, HeaderValue::from_static("kraal"));
        if let Ok(id) = HeaderValue::try_from(&request.id) {
            response.headers_mut().insert(id::HEADER, id);
        }
        match &site {
            Ok(site) => header_rules::apply(site.config(), &request, &mut response),
            Err(OVERLOADED) => self.apply_header_rules_of_host(&request, &mut response),
            Err(_) => {}
        }
        if self.is_draining() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            close_connection_after(&mut response, &request);
        }
        if let Some(entry) = &mut log_entry {
            entry.status = Some(response.status());
        }
        if let Some(span) = span {
            span.end(&mut response);
        }
        metrics.end(&mut response);
        response
    }

    /// For a request that has a site, but was refused on its way there.
    fn apply_header_rules_of_host(&self, request: &RequestContext, response: &mut Response) {
        if let Some(site) = self.sites.read().by_host(request.authority.as_ref().map_or("", Authority::host)) {
            header_rules::apply(site.config(), request, response);
        }
    }

    /// Sets the request's authority, finds its site, and charges the connection to that site.
    fn route(&self, request: &mut RequestContext) -> Result<Arc<Site>, StatusCode> {
        let head = &request.head;
        if head.method == Method::CONNECT {
            return Err(StatusCode::NOT_IMPLEMENTED);
        }
        // hyper checks the size of a head only between reads, so a larger one can get through.
        let head_bytes: usize = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        if head.version != Version::HTTP_2 && head_bytes > MAX_BUFFER_BYTES {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        let sites = self.sites.read();
        let site_of = |host: &str| sites.by_host(host).map(Arc::as_ptr);
        request.authority = authority::parse(&mut request.head, |one, other| site_of(one) == site_of(other))?;
        let site =
            sites.by_host(request.authority.as_ref().map_or("", Authority::host)).ok_or(StatusCode::NOT_FOUND)?;
        if is_misdirected(&request.connection, site, &sites) {
            return Err(StatusCode::MISDIRECTED_REQUEST);
        }
        if let Err(limit) = request.connection.charge_to_site(&site.clients, &site.fairness) {
            let message = "refused a client: the tenant has its share of the connections";
            site.tenant.context.log.limit_reached(limit, message);
            return Err(OVERLOADED);
        }
        Ok(site.clone())
    }
}

/// A tenant's call to itself may reach only that tenant, and a TLS connection only the sites that use its certificate.
fn is_misdirected(connection: &ConnectionInfo, site: &Arc<Site>, sites: &Sites) -> bool {
    if connection.caller.as_ref().is_some_and(|caller| *caller != site.config().name) {
        return true;
    }
    if !connection.is_tls {
        return false;
    }
    // None stands for the server's default certificate, which all sites without one of their own share.
    let certificate_owner = |site: &Arc<Site>| (site.config().tls != Tls::ServerDefault).then_some(Arc::as_ptr(site));
    let named_in_handshake = sites.by_host(connection.server_name.as_deref().unwrap_or_default());
    named_in_handshake.and_then(certificate_owner) != certificate_owner(site)
}

/// Answers a request that has reached no site.
fn reject(status: StatusCode, request: &RequestContext) -> Response {
    let mut response = status_response(status);
    response_headers::add_security_headers(response.headers_mut(), Framing::SameOrigin);
    if request.connection.reject_if_uncharged() {
        close_connection_after(&mut response, request);
    }
    response
}

fn close_connection_after(response: &mut Response, request: &RequestContext) {
    if request.head.version != Version::HTTP_2 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
}

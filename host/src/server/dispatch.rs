//! What happens to each request before and after its site has it.

use super::Server;
use crate::config::{self, Framing, Tls};
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::request::metrics::Tally;
use crate::http::request::span::RequestSpan;
use crate::http::request::{access_log, client, id};
use crate::http::site::{Site, response_headers};
use crate::http::transport::connection::{ConnectionInfo, MAX_BUFFER_BYTES};
use crate::http::{Response, plain_text, refusal};
use crate::telemetry::enter_request;
use crate::tenant::OVERLOADED;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode, Version};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The longest name that DNS can carry, and a port.
const MAX_AUTHORITY_BYTES: usize = 260;

impl Server {
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>, link: Arc<ConnectionInfo>) -> Response {
        self.requests.fetch_add(1, Relaxed);
        let _in_flight = self.in_flight.token();
        let span = self.sampler.as_ref().map(|sampler| RequestSpan::continue_or_start(request.headers(), sampler));
        let trace = span.as_ref().map(|span| span.0.clone());
        let id = id::choose(request.headers(), span.as_ref().filter(|_| self.exporter.is_some()));
        enter_request(Some(&id));
        let config::Server { trusted_proxies, forwarding_headers, .. } = &self.config;
        let client = client::identify(link.peer, link.is_tls, request.headers(), trusted_proxies, *forwarding_headers);
        let mut entry = access_log::Entry::begin(self.config.access_log, &request, &id, client.address.ip());
        entry.iter_mut().for_each(|entry| entry.trace = trace.clone());
        let (head, incoming) = request.into_parts();
        let upload = Upload::new(&head, incoming, self.config.body_timeout_seconds);
        let https_port = self.https_port.get().copied();
        let mut call =
            RequestContext { head, id, authority: None, client, link, https_port, trace, wants_profile: None };

        let site = self.site_for(&mut call);
        let account = site.as_ref().map_or(&self.strays, |site| &site.tenant.context.account);
        let tally = Tally::begin(account.clone(), &call.head.method);
        let mut response = match site {
            Ok(site) => {
                entry.iter_mut().for_each(|entry| entry.tenant = Some(site.config().name.clone()));
                call.wants_profile =
                    self.profiler.as_ref().and_then(|it| it.triggers.take(&mut call.head, &site.config().name));
                span.as_ref().zip(site.tenant.context.post.as_ref()).inspect(|(span, post)| span.record(&call, post));
                match self.acme.proof(call.head.uri.path(), &site) {
                    Some(proof) => plain_text(StatusCode::OK, proof),
                    None => site.answer(&call, upload).await,
                }
            }
            Err(status) => {
                let mut response = refusal(status);
                response_headers::add_security_headers(response.headers_mut(), Framing::SameOrigin);
                if call.link.dismiss_if_uncounted() {
                    close_after(&mut response, &call);
                }
                response
            }
        };
        response_headers::fit_to_request(&mut response, call.head.method == Method::HEAD);
        response.headers_mut().insert(header::SERVER, HeaderValue::from_static("kraal"));
        response.headers_mut().extend(HeaderValue::try_from(&call.id).map(|id| (id::HEADER, id)));
        if self.is_draining() {
            close_after(&mut response, &call);
        }
        entry.iter_mut().for_each(|entry| entry.status = Some(response.status()));
        span.into_iter().for_each(|span| span.end(&mut response));
        tally.end(&mut response);
        response
    }

    fn site_for(&self, call: &mut RequestContext) -> Result<Arc<Site>, StatusCode> {
        if call.head.method == Method::CONNECT {
            return Err(StatusCode::NOT_IMPLEMENTED);
        }
        // hyper looks at the size of a head only between reads.
        let head_bytes: usize = call.head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        if call.head.version != Version::HTTP_2 && head_bytes > MAX_BUFFER_BYTES {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        call.authority = authority(&call.head)?;
        let (sites, link) = (self.sites.read(), &call.link);
        let site = sites.for_host(call.authority.as_ref().map_or("", Authority::host)).ok_or(StatusCode::NOT_FOUND)?;
        if link.caller.as_ref().is_some_and(|caller| *caller != site.config().name) {
            return Err(StatusCode::MISDIRECTED_REQUEST);
        } else if link.is_tls {
            // The server's own certificate is all of theirs who have none.
            let has_own = |site: &&Arc<Site>| site.config().tls != Tls::Servers;
            let holder = sites.for_host(link.server_name.as_deref().unwrap_or_default()).filter(has_own);
            if holder.map(Arc::as_ptr) != Some(site).filter(has_own).map(Arc::as_ptr) {
                return Err(StatusCode::MISDIRECTED_REQUEST);
            }
        }
        link.count_against(&site.clients, &site.turns).map_err(|setting| {
            site.tenant
                .context
                .log
                .limit_reached(setting, "refused a client: the tenant has its share of the connections");
            OVERLOADED
        })?;
        Ok(site.clone())
    }
}

fn close_after(response: &mut Response, call: &RequestContext) {
    if call.head.version != Version::HTTP_2 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
}

/// The one host that a request is for. Only HTTP/1.0 may name none.
fn authority(head: &Parts) -> Result<Option<Authority>, StatusCode> {
    let mut headers = head.headers.get_all(header::HOST).iter();
    let named = match (headers.next(), headers.next(), head.version) {
        (None, _, Version::HTTP_10) => return Ok(None),
        (None, _, Version::HTTP_2) => head.uri.authority().cloned(),
        (Some(value), None, _) => Authority::try_from(value.as_bytes()).ok(),
        _ => None,
    };
    let is_sound = |named: &Authority| {
        let has_sound_port =
            named.port().is_some() || named.as_str().strip_suffix(':').unwrap_or(named.as_str()) == named.host();
        has_sound_port
            && named.as_str().len() <= MAX_AUTHORITY_BYTES
            && !named.as_str().contains('@')
            && head.uri.authority().is_none_or(|target| target == named)
    };
    named.filter(is_sound).map(Some).ok_or(StatusCode::BAD_REQUEST)
}

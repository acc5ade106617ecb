//! A request's way through a site: rate limit, redirects, authorization, the file or the script, and compression.

use super::access::basic_auth;
use super::authorize::{Authorized, Target};
use super::compression::{self, Accepted};
use super::header_rules::cors;
use super::htaccess::{Effects, Maker};
use super::page_cache::{self, ScriptRun};
use super::proxy::Matched;
use super::routing::redirect_for;
use super::state::Site;
use super::static_file::{Content, FileRequest};
use super::throttle::rate_limit::RateLimit;
use super::{cache_control, response_headers, sendfile};
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::http::{Response, redirect, status_response, with_body};
use crate::telemetry::Counter;
use crate::tenant::OVERLOADED;
use hyper::{HeaderMap, StatusCode, header};
use std::sync::Arc;

impl Site {
    pub async fn answer(self: &Arc<Self>, request: &RequestContext, upload: Upload) -> Response {
        let config = self.config();
        let arrived = tokio::time::Instant::now();
        let limited = |limit: &RateLimit| limit.refusal(request.client.address.ip(), &self.tenant.context);
        if let Some(mut response) = self.rate_limit.as_ref().and_then(limited) {
            self.tenant.context.account.count(Counter::RateLimited);
            response_headers::add_security_headers(response.headers_mut(), config.web.frame_options);
            self.refusal_delay.wait(arrived).await;
            return response;
        }
        let accepted = Accepted::of(&request.head.headers, &config.web);
        let mut response = match (self.respond(request, upload, accepted).await, &config.site.basic_auth) {
            (Err(StatusCode::UNAUTHORIZED), Some(auth)) => basic_auth::challenge(auth),
            (outcome, _) => outcome.unwrap_or_else(status_response),
        };
        if response.status() == OVERLOADED {
            self.refusal_delay.wait(arrived).await;
        }
        if config.site.basic_auth.is_some() && request.head.headers.contains_key(header::AUTHORIZATION) {
            cache_control::keep_private(response.headers_mut());
        }
        response_headers::use_error_page(&mut response, &config.site.error_pages);
        response_headers::add_security_headers(response.headers_mut(), config.web.frame_options);
        self.compressor.apply(&mut response, accepted, &self.tenant).await;
        response
    }

    async fn respond(
        self: &Arc<Self>,
        request: &RequestContext,
        upload: Upload,
        accepted: Accepted,
    ) -> Result<Response, StatusCode> {
        let context = &*self.tenant.context;
        let head = &request.head;
        if !context.config.is_served() {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        if let Some(response) = cors::preflight(&context.config, request) {
            return Ok(response);
        }
        let path = UrlPath::parse(head.uri.path())?;
        if let Some((status, url)) = redirect_for(&context.config, request, &path) {
            return redirect(status, url);
        }
        if let Some(matched) = Matched::find(&context.config.site.proxy, &path) {
            return match Box::pin(self.authorize_passing_on(request, &path)).await? {
                None => Box::pin(self.pass_on(request, upload, matched)).await,
                Some(fallback) => Box::pin(self.serve(request, upload, accepted, fallback, None)).await,
            };
        }
        if let Some(hit) = self.recall_page(request, &upload) {
            let effects = hit.effects.as_deref();
            let accepted = effects.map_or(accepted, |effects| self.accepted_under(effects, accepted));
            let response = self.send_hit(&hit, request, accepted).await;
            return match effects {
                None => Ok(response),
                Some(effects) => self.apply_effects(effects, response, Maker::Script, request),
            };
        }
        let mut authorized = self.authorize(request, path).await?;
        match authorized.effects.take() {
            None => self.serve(request, upload, accepted, authorized, None).await,
            // Boxed, so that it does not enlarge the future of every request.
            Some(effects) => Box::pin(self.serve_with(request, upload, accepted, authorized, &effects)).await,
        }
    }

    /// Serves a request on which `.htaccess` files have an effect.
    async fn serve_with(
        self: &Arc<Self>,
        request: &RequestContext,
        upload: Upload,
        accepted: Accepted,
        authorized: Authorized,
        effects: &Arc<Effects>,
    ) -> Result<Response, StatusCode> {
        let maker = authorized.target.maker();
        let accepted = self.accepted_under(effects, accepted);
        let response = self.serve(request, upload, accepted, authorized, Some(effects)).await?;
        self.apply_effects(effects, response, maker, request)
    }

    pub(super) fn file_request<'a>(&'a self, request: &'a RequestContext, accepted: Accepted) -> FileRequest<'a> {
        let (head, may_sendfile) = (&request.head, request.connection.is_plain_http_1());
        FileRequest { head, accepted, may_sendfile, files: &self.static_files, context: &self.tenant.context }
    }

    fn accepted_under(&self, effects: &Effects, accepted: Accepted) -> Accepted {
        if effects.may_set_encoding() { Accepted::of(&HeaderMap::new(), &self.config().web) } else { accepted }
    }

    fn apply_effects(
        &self,
        effects: &Effects,
        mut response: Response,
        maker: Maker,
        request: &RequestContext,
    ) -> Result<Response, StatusCode> {
        let is_compressed = response.headers().contains_key(header::CONTENT_ENCODING)
            && (maker == Maker::File || page_cache::has_handled(&response));
        if effects.apply(&mut response, maker, request).is_err() {
            self.report_too_costly(request.head.uri.path().as_bytes());
            return Err(StatusCode::INTERNAL_SERVER_ERROR);
        }
        sendfile::remove_headers(response.headers_mut());
        if is_compressed {
            compression::vary(response.headers_mut());
        }
        if effects.is_authenticated() {
            cache_control::keep_private(response.headers_mut());
        }
        Ok(response)
    }

    async fn serve(
        self: &Arc<Self>,
        request: &RequestContext,
        upload: Upload,
        accepted: Accepted,
        Authorized { target, query, user, folders, grounds, .. }: Authorized,
        effects: Option<&Arc<Effects>>,
    ) -> Result<Response, StatusCode> {
        let head = &request.head;
        match target {
            Target::File(content) => {
                let file = self.file_request(request, accepted);
                match effects.and_then(|effects| effects.error()) {
                    None => file.answer(content).await,
                    Some(status) => Box::pin(error_document(file, content, status)).await,
                }
            }
            Target::Script(script) => {
                let run = ScriptRun { script, query, user, effects: effects.cloned(), folders, grounds };
                let response = self.run_script(request, upload, accepted, run).await?;
                self.send_named_file(response, request, accepted).await
            }
            Target::Folder => {
                let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
                let folder = head.uri.path().trim_start_matches('/').replace('\\', "%5C");
                redirect(StatusCode::MOVED_PERMANENTLY, format!("/{folder}/{query}"))
            }
            Target::Status(status, None) => Ok(status_response(status)),
            Target::Status(status, Some(text)) => Ok(with_body(status, "text/html; charset=utf-8", text)),
        }
    }
}

/// Sends a file as the page for an error. The request's conditions and range were about something else.
async fn error_document(file: FileRequest<'_>, content: Content, status: StatusCode) -> Result<Response, StatusCode> {
    let head = hyper::Request::new(()).into_parts().0;
    let mut response = FileRequest { head: &head, ..file }.answer(content).await?;
    *response.status_mut() = status;
    for name in [header::ETAG, header::LAST_MODIFIED, header::CACHE_CONTROL, header::ACCEPT_RANGES] {
        response.headers_mut().remove(name);
    }
    Ok(response)
}

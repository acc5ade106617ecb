//! A request's way through a site: rate limit, redirects, authorization, the file or the script, and compression.

use super::access::basic_auth;
use super::authorize::{Authorized, Target};
use super::compression::Accepted;
use super::routing::redirect_for;
use super::state::Site;
use super::static_file::FileRequest;
use super::throttle::rate_limit::RateLimit;
use super::{php, response_headers};
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::http::{Response, redirect, status_response};
use crate::telemetry::Counter;
use crate::tenant::OVERLOADED;
use hyper::{StatusCode, header};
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
            basic_auth::keep_private(response.headers_mut());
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
        let path = UrlPath::parse(head.uri.path())?;
        if let Some((status, url)) = redirect_for(&context.config, request, &path) {
            return redirect(status, url);
        }
        let Authorized { target, query, folders } = self.authorize(request, path).await?;
        match target {
            Target::File(content) => {
                FileRequest { head, accepted, files: &self.static_files, context }.answer(content).await
            }
            Target::Script(script) => {
                let query = query.as_deref().or(head.uri.query()).unwrap_or_default();
                php::run(&self.tenant, &self.disk_threads, request, upload, query, &script, folders).await
            }
            Target::Folder => {
                let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
                let folder = head.uri.path().trim_start_matches('/').replace('\\', "%5C");
                redirect(StatusCode::MOVED_PERMANENTLY, format!("/{folder}/{query}"))
            }
        }
    }
}

//! A tenant as a web site: each request goes to a file or to PHP, unless one of the site's rules answers first.

mod basic_auth;
mod cgi;
pub mod compression;
mod denial;
mod disk;
pub mod htaccess;
pub mod layout;
mod private_files;
mod rate_limit;
mod refusal_delay;
pub mod response_headers;
mod route;
pub mod static_file;
mod target;
mod warmup;

use super::request::body::Upload;
use super::request::context::RequestContext;
use super::request::url_path::UrlPath;
use super::transport::fairness::Fairness;
use super::{Response, redirect, refusal};
use crate::capability::http;
use crate::config::{self, Certificate, HostPattern, Redirect};
use crate::filesystem::Namespace;
use crate::limits::quota::Quota;
use crate::telemetry::profiles::export;
use crate::telemetry::{Counter, in_request, tenant_log, text};
use crate::tenant::{OVERLOADED, ProcessContext, Tenant};
use basic_auth::Gate;
use compression::{Accepted, Compressor};
use disk::{DiskThreads, Stop};
use htaccess::Budget;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, header};
use layout::Layout;
use parking_lot::RwLock;
use rate_limit::RateLimit;
use refusal_delay::Pace;
use route::Script;
use static_file::{Asking, StaticFiles};
use std::sync::Arc;
use target::{Resolution, Resolver, Target};

pub struct Site {
    pub tenant: Tenant,
    /// Its part of the server's connections.
    pub clients: Arc<Quota>,
    pub turns: Arc<Fairness>,
    pub certificate: RwLock<Option<Certificate>>,
    /// The last that could be read.
    layout: RwLock<Option<Arc<Layout>>>,
    disk_threads: DiskThreads,
    static_files: StaticFiles,
    htaccess: Arc<htaccess::Cache>,
    rate_limit: Option<RateLimit>,
    gate: Gate,
    compressor: Compressor,
    pace: Pace,
}

/// A tenant's open folders, and what was read from them.
struct Folders {
    layout: Arc<Layout>,
    files: Arc<Namespace>,
}

impl Site {
    pub fn start(config: config::Tenant, shared: &Arc<ProcessContext>, all_clients: &Arc<Quota>) -> Arc<Self> {
        // Until the first request, a layout serves only to say how many deny rules there are.
        let (layout, fault) = match config.is_served().then(|| Layout::inspect(&config)).transpose() {
            Ok(layout) => (layout.filter(|layout| layout.denials.rule_count() > 0), None),
            Err(fault) => (None, Some(fault)),
        };
        let disk_threads = DiskThreads::new();
        let tenant = Tenant::start(config, shared, warmup::requests);
        let site = Self {
            clients: tenant.part_of(all_clients),
            turns: Fairness::new(),
            certificate: RwLock::default(),
            layout: RwLock::new(layout.map(Arc::new)),
            static_files: StaticFiles::new(&tenant.context, disk_threads.clone()),
            disk_threads,
            htaccess: htaccess::Cache::new(&tenant.context),
            rate_limit: RateLimit::new(&tenant.context),
            gate: Gate::default(),
            compressor: Compressor::new(),
            pace: Pace::default(),
            tenant,
        };
        fault.into_iter().for_each(|fault| _ = site.disabled_by(fault));
        Arc::new(site)
    }

    pub fn config(&self) -> &config::Tenant {
        &self.tenant.context.config
    }

    fn disabled_by(&self, fault: anyhow::Error) -> StatusCode {
        tenant_log!(self.tenant.context.log, ERROR, event = "tenant_disabled", "this tenant answers 503: {fault:#}");
        StatusCode::SERVICE_UNAVAILABLE
    }

    /// `changes` is the count of the tenant's changes, from before the call.
    fn folders(&self, changes: u64, may_wait: bool) -> Result<Folders, Stop> {
        let earlier = self.layout.read().clone();
        let earlier = match (earlier.as_ref().and_then(|layout| layout.files_if_current(changes, may_wait)), earlier) {
            (Some(files), Some(layout)) => return Ok(Folders { layout, files }),
            _ if !may_wait => return Err(Stop::WouldWait),
            (_, earlier) => earlier,
        };
        let files = self.tenant.files().map_err(|fault| self.disabled_by(fault))?;
        let layout = Layout::read(self.config(), &files, changes, earlier.as_deref());
        let layout = Arc::new(layout.map_err(|fault| self.disabled_by(fault))?);
        *self.layout.write() = Some(layout.clone());
        Ok(Folders { layout, files })
    }

    /// How many rules the tenant's `.oxphpdeny` had when it was last read.
    pub fn deny_rules(&self) -> usize {
        self.layout.read().as_ref().map_or(0, |layout| layout.denials.rule_count())
    }

    pub async fn answer(self: &Arc<Self>, call: &RequestContext, upload: Upload) -> Response {
        let (config, arrived) = (self.config(), tokio::time::Instant::now());
        let limited = |limit: &RateLimit| limit.refusal(call.client.address.ip(), &self.tenant.context);
        if let Some(mut response) = self.rate_limit.as_ref().and_then(limited) {
            self.tenant.context.account.count(Counter::RateLimited);
            response_headers::add_security_headers(response.headers_mut(), config.web.frame_options);
            self.pace.hold_refusal(arrived).await;
            return response;
        }
        let accepted = Accepted::of(&call.head.headers, &config.web);
        let mut response = match (self.respond(call, upload, accepted).await, &config.site.basic_auth) {
            (Err(StatusCode::UNAUTHORIZED), Some(auth)) => basic_auth::challenge(auth),
            (outcome, _) => outcome.unwrap_or_else(refusal),
        };
        if response.status() == OVERLOADED {
            self.pace.hold_refusal(arrived).await;
        }
        if config.site.basic_auth.is_some() && call.head.headers.contains_key(header::AUTHORIZATION) {
            basic_auth::keep_private(response.headers_mut());
        }
        response_headers::use_error_page(&mut response, &config.site.error_pages);
        response_headers::add_security_headers(response.headers_mut(), config.web.frame_options);
        self.compressor.apply(&mut response, accepted, &self.tenant).await;
        response
    }

    async fn respond(
        self: &Arc<Self>,
        call: &RequestContext,
        upload: Upload,
        accepted: Accepted,
    ) -> Result<Response, StatusCode> {
        let (context, head) = (&*self.tenant.context, &call.head);
        if !context.config.is_served() {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        let path = UrlPath::parse(head.uri.path())?;
        if let Some((status, url)) = self.redirection(call, &path) {
            return redirect(status, url);
        }
        self.gate.check(&self.tenant, &path.segments, &head.headers).await?;
        let (Resolution { target, query, aliases }, folders) = match self.resolve(call, &path, false, Budget::small()) {
            Ok(resolved) => resolved,
            // Few requests come here, and all would carry the room for it.
            Err(stop) => Box::pin(self.resolve_elsewhere(call, path, stop)).await?,
        };
        for alias in &aliases {
            self.gate.check(&self.tenant, alias, &head.headers).await?;
        }
        match target? {
            Target::File(content) => {
                Asking { head, accepted, files: &self.static_files, context }.answer(content).await
            }
            Target::Script(script) => {
                let query = query.as_deref().or(head.uri.query()).unwrap_or_default();
                self.run(call, upload, query, &script, folders).await
            }
            Target::Folder => {
                let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
                let folder = head.uri.path().trim_start_matches('/').replace('\\', "%5C");
                redirect(StatusCode::MOVED_PERMANENTLY, format!("/{folder}/{query}"))
            }
        }
    }

    fn resolve(
        &self,
        call: &RequestContext,
        path: &UrlPath,
        may_wait: bool,
        budget: Budget,
    ) -> Result<(Resolution, Folders), Stop> {
        let Self { static_files, htaccess, .. } = self;
        let context = &*self.tenant.context;
        let changes = context.disk.changes();
        let folders = self.folders(changes, may_wait)?;
        let layout = &*folders.layout;
        let view = layout.view(&folders.files, changes, may_wait);
        let resolution = Resolver { call, context, layout, view, static_files, htaccess, budget }.resolve(path)?;
        Ok((resolution, folders))
    }

    /// Does what an HTTP thread must not: waiting on one of the threads for the tenant's disk, and long work on the
    /// tenant's share of PHP's threads.
    async fn resolve_elsewhere(
        self: &Arc<Self>,
        call: &RequestContext,
        path: UrlPath,
        stop: Stop,
    ) -> Result<(Resolution, Folders), StatusCode> {
        let attempt = |budget: Budget| {
            let (site, call, path) = (self.clone(), call.clone(), path.clone());
            move || in_request(&call.id, || site.resolve(&call, &path, true, budget))
        };
        let mut outcome = Err(stop);
        if matches!(outcome, Err(Stop::WouldWait)) {
            let work = self.disk_threads.run(attempt(Budget::small()));
            outcome = work.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        }
        if matches!(outcome, Err(Stop::TooCostly)) {
            let _admission = self.tenant.admit()?;
            let work = attempt(Budget::large());
            let task = self.tenant.run_queue().spawn(async move { work() });
            outcome = task.fallible().await.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        }
        outcome.map_err(|stop| {
            if let Stop::Refused(status) = stop {
                return status;
            }
            let (event, url) = ("htaccess_too_costly", path.absolute());
            let message = "a request is denied, since its .htaccess files take too long: simplify their patterns";
            tenant_log!(self.tenant.context.log, WARN, event, path = text(&url), "{message}");
            StatusCode::FORBIDDEN
        })
    }

    fn redirection(&self, call: &RequestContext, path: &UrlPath) -> Option<(StatusCode, String)> {
        let config = self.config();
        let by_rule = |Redirect { host, mapping, status }: &Redirect| {
            let asked = call.authority.as_ref().map_or("", Authority::host);
            let is_for_host = host.as_ref().is_none_or(|host| HostPattern::matching(asked).any(|found| found == *host));
            let url = mapping.apply(&String::from_utf8_lossy(&path.absolute()), call.head.uri.query());
            Some((*status, url.filter(|_| is_for_host)?))
        };
        // Whoever issues a certificate must get its proof before there is one.
        let is_proof = || path.segments.starts_with(".well-known/acme-challenge");
        let to_https = (config.web.https_redirect && !is_proof()).then(|| call.to_https()).flatten();
        to_https.or_else(|| config.site.redirects.iter().find_map(by_rule))
    }

    async fn run(
        &self,
        call: &RequestContext,
        mut upload: Upload,
        query: &str,
        script: &Script,
        Folders { layout, files }: Folders,
    ) -> Result<Response, StatusCode> {
        let body = upload.read(&call.head, &self.tenant.context, &files).await?;
        let length = body.as_ref().map(http::RequestBody::length);
        if let Some(length) = length {
            self.tenant.context.account.add(Counter::Network, "requests", length);
        }
        let Layout { router, denials, .. } = &*layout;
        let site = &self.config().site;
        let mut target = call.head.uri.path_and_query().map_or("/", |target| target.as_str());
        // `parse_url` would take the first segment of `//a/admin` for a host, and so find a path that was not judged.
        while target.starts_with("//") && (site.basic_auth.is_some() || site.deny.len() + denials.rule_count() > 0) {
            target = &target[1..];
        }
        let variables = cgi::variables(call, (target, query), length, script, router.root());
        let (id, is_head) = (call.id.clone(), call.head.method == Method::HEAD);
        let subject = self.tenant.context.profiles.as_ref().map(|allotment| export::subject(call, allotment));
        let (body, trace) = (body.unwrap_or_default(), call.trace.clone());
        let reply =
            self.tenant.serve(http::Request { id, variables, body, is_head, trace, subject: subject.clone() }).await;
        subject.inspect(|subject| subject.note_status(reply.as_ref().map_or_else(|status| *status, Response::status)));
        let response = reply?;
        // A deploy can take the script away while the request waits.
        if response.status() == StatusCode::INTERNAL_SERVER_ERROR {
            let file = script.file.clone();
            let is_gone = Box::pin(self.disk_threads.run(move || files.metadata(&file, true).is_err()));
            if is_gone.await.unwrap_or(false) {
                return Err(StatusCode::NOT_FOUND);
            }
        }
        Ok(response)
    }
}

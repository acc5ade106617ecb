//! A tenant as a web site: each request goes to a file or to PHP, unless one of the site's rules answers first.

use super::basic_auth::{self, Gate};
use super::body::Upload;
use super::call::Call;
use super::compression::{Accepted, Compressor};
use super::denial::{Denials, Verdict};
use super::pace::Pace;
use super::rate_limit::RateLimit;
use super::route::{Route, Router, Script};
use super::static_file::{Asking, Cache};
use super::turns::Turns;
use super::url_path::UrlPath;
use super::{Response, finish, gateway, profiler, redirect, refusal, warmup};
use crate::capability::files::Namespace;
use crate::capability::http;
use crate::capability::quota::Quota;
use crate::config::{self, Certificate, HostPattern, Redirect, Rewrite, deny};
use crate::telemetry::{Counter, tenant_log};
use crate::tenant::{OVERLOADED, Shared, Tenant};
use anyhow::Result;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, header};
use parking_lot::RwLock;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

pub struct Site {
    pub tenant: Tenant,
    /// Its part of the server's connections.
    pub clients: Arc<Quota>,
    pub turns: Arc<Turns>,
    pub certificate: RwLock<Option<Certificate>>,
    /// From the first request that finds the tenant's files in order.
    layout: OnceLock<Box<Layout>>,
    cache: Arc<Cache>,
    rate_limit: Option<RateLimit>,
    gate: Gate,
    compressor: Compressor,
    pace: Pace,
}

struct Layout {
    router: Router,
    denials: Denials,
}

impl Layout {
    fn new(tenant: &config::Tenant, files: &Namespace) -> Result<Box<Self>> {
        let router = Router::new(tenant, files)?;
        Ok(Box::new(Self { denials: Denials::new(tenant, &router, files)?, router }))
    }
}

/// Says what keeps a tenant's folders from being served, and changes nothing.
pub fn check_site(tenant: &config::Tenant) -> Result<()> {
    Layout::new(tenant, &Namespace::for_reading(&tenant.files)?).map(drop)
}

impl Site {
    pub fn start(config: config::Tenant, shared: &Arc<Shared>, all_clients: &Arc<Quota>) -> Arc<Self> {
        let fault = config.is_served().then(|| check_site(&config).err()).flatten();
        let tenant = Tenant::start(config, shared, warmup::requests);
        let site = Self {
            clients: Quota::tenants_part(all_clients),
            turns: Turns::new(),
            certificate: RwLock::default(),
            layout: OnceLock::new(),
            cache: Cache::new(&tenant.grants),
            rate_limit: RateLimit::new(&tenant.grants),
            gate: Gate::default(),
            compressor: Compressor::new(),
            pace: Pace::default(),
            tenant,
        };
        fault.into_iter().for_each(|fault| _ = site.disabled_by(fault));
        Arc::new(site)
    }

    pub fn config(&self) -> &config::Tenant {
        &self.tenant.grants.config
    }

    fn disabled_by(&self, fault: anyhow::Error) -> StatusCode {
        tenant_log!(self.tenant.grants.log, ERROR, event = "tenant_disabled", "this tenant answers 503: {fault:#}");
        StatusCode::SERVICE_UNAVAILABLE
    }

    fn files(&self) -> Result<Arc<Namespace>, StatusCode> {
        self.tenant.files().map_err(|fault| self.disabled_by(fault))
    }

    fn layout(&self) -> Result<&Layout, StatusCode> {
        if let Some(layout) = self.layout.get() {
            return Ok(layout);
        }
        let layout = Layout::new(self.config(), &*self.files()?).map_err(|fault| self.disabled_by(fault))?;
        Ok(self.layout.get_or_init(|| layout))
    }

    /// How many rules the tenant's `.oxphpdeny` has.
    pub fn deny_rules(&self) -> Option<usize> {
        self.layout().ok().map(|layout| layout.denials.rule_count())
    }

    pub async fn answer(&self, call: &Call, upload: Upload) -> Response {
        let (config, arrived) = (self.config(), tokio::time::Instant::now());
        let limited = |limit: &RateLimit| limit.refusal(call.client.address.ip(), &self.tenant.grants);
        if let Some(mut response) = self.rate_limit.as_ref().and_then(limited) {
            self.tenant.grants.account.count(Counter::RateLimited);
            finish::add_security_headers(response.headers_mut(), config.web.frame_options);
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
        finish::use_error_page(&mut response, &config.site.error_pages);
        finish::add_security_headers(response.headers_mut(), config.web.frame_options);
        self.compressor.apply(&mut response, accepted, &self.tenant).await;
        response
    }

    async fn respond(&self, call: &Call, upload: Upload, accepted: Accepted) -> Result<Response, StatusCode> {
        let (grants, head) = (&*self.tenant.grants, &call.head);
        if !grants.config.is_served() {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        let mut path = UrlPath::parse(head.uri.path())?;
        if let Some((status, url)) = self.redirection(call, &path) {
            return redirect(status, url);
        }
        let Layout { router, denials } = self.layout()?;
        self.gate.check(&self.tenant, &path.segments, &head.headers).await?;
        let mut verdict = denials.judge(&path, &grants.config, &grants.log)?;
        let rewritten =
            matches!(verdict, Verdict::Pass).then(|| self.rewritten(&path, head.uri.query(), router)).flatten();
        let mut query = head.uri.query().unwrap_or_default();
        if let Some(url) = &rewritten {
            let new_path;
            (new_path, query) = url.split_once('?').unwrap_or((url, ""));
            path = UrlPath::parse(new_path)?;
            self.gate.check(&self.tenant, &path.segments, &head.headers).await?;
            verdict = denials.judge(&path, &grants.config, &grants.log)?;
        }

        let asking = Asking { head, accepted, cache: &self.cache, grants };
        let may_be_cached =
            matches!(verdict, Verdict::Pass) && path.has_extension() && grants.config.site.basic_auth.is_none();
        if let Some(response) = may_be_cached.then(|| asking.answer_from_cache(&path.segments)).flatten() {
            return Ok(response);
        }
        let files = self.files()?;
        let route = match verdict {
            Verdict::Pass => router.route(&files, &path),
            Verdict::ToEntry => router.to_entry(&path),
            Verdict::Denied(pattern) => Some(Route::Script(denials.fallback(&path, pattern)?)),
        };
        let route = route.ok_or(StatusCode::NOT_FOUND)?;
        let only_reads = head.method == Method::GET || head.method == Method::HEAD;
        if grants.config.site.adds_slashes && only_reads && rewritten.is_none() && route.is_index_of(&path) {
            let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let folder = head.uri.path().trim_start_matches('/').replace('\\', "%5C");
            return redirect(StatusCode::MOVED_PERMANENTLY, format!("/{folder}/{query}"));
        }
        let script = match route {
            Route::File { name, resolved } => {
                for name in [&*name, resolved.strip_prefix(router.root()).unwrap_or(&name)] {
                    self.gate.check(&self.tenant, name, &head.headers).await?;
                }
                return Box::pin(asking.answer(&files, &name, &resolved)).await;
            }
            Route::Script(script) => self.cleared(script, &path, call).await?,
        };
        self.run(call, upload, query, &script, files).await
    }

    fn redirection(&self, call: &Call, path: &UrlPath) -> Option<(StatusCode, String)> {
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

    fn rewritten(&self, path: &UrlPath, query: Option<&str>, router: &Router) -> Option<String> {
        let exists = || self.files().is_ok_and(|files| files.find(router.root(), &path.segments).is_ok());
        self.config().site.rewrites.iter().find_map(|Rewrite { mapping, if_missing }| {
            mapping.apply(&String::from_utf8_lossy(&path.absolute()), query).filter(|_| !if_missing || !exists())
        })
    }

    /// A path can reach a script, or a route in it, without naming it. So what routing has found is judged too.
    async fn cleared(&self, script: Script, path: &UrlPath, call: &Call) -> Result<Script, StatusCode> {
        let (Layout { router, denials }, grants) = (self.layout()?, &self.tenant.grants);
        if script.denied.is_some() {
            return Ok(script);
        }
        let relative = |url| Path::new(OsStr::from_bytes(url)).strip_prefix("/").unwrap_or(Path::new(""));
        let names = [relative(&script.name), script.file.strip_prefix(router.root()).unwrap_or(relative(&script.name))];
        // Frameworks take what follows the script's name for a route, slash or not.
        let route = path.segments.as_os_str().as_bytes().strip_prefix(&script.name[1..]).unwrap_or_default();
        let route = route.strip_prefix(b"/").unwrap_or(route);
        if let Ok(Some(rule)) = deny::judge(&grants.config.site.deny, route, path.ends_in_slash, None)
            && rule.action == deny::Action::Deny
        {
            grants.account.count(Counter::PathDenied);
            return denials.fallback(path, rule.text.clone());
        }
        for name in names.into_iter().chain([OsStr::from_bytes(route).as_ref()]) {
            self.gate.check(&self.tenant, name, &call.head.headers).await?;
        }
        let pattern = names.iter().find_map(|name| denials.glob_against(name, path, &grants.config, &grants.log));
        pattern.map_or(Ok(script), |pattern| denials.fallback(path, pattern))
    }

    async fn run(
        &self,
        call: &Call,
        mut upload: Upload,
        query: &str,
        script: &Script,
        files: Arc<Namespace>,
    ) -> Result<Response, StatusCode> {
        let body = upload.read(&call.head, &self.tenant.grants, &files).await?;
        let length = body.as_ref().map(http::RequestBody::length);
        if let Some(length) = length {
            self.tenant.grants.account.add(Counter::Network, "requests", length);
        }
        let (Layout { router, denials }, site) = (self.layout()?, &self.config().site);
        let mut target = call.head.uri.path_and_query().map_or("/", |target| target.as_str());
        // `parse_url` would take the first segment of `//a/admin` for a host, and so find a path that was not judged.
        while target.starts_with("//") && (site.basic_auth.is_some() || site.deny.len() + denials.rule_count() > 0) {
            target = &target[1..];
        }
        let variables = gateway::variables(call, (target, query), length, script, router.root());
        let (id, is_head) = (call.id.clone(), call.head.method == Method::HEAD);
        let subject = self.tenant.grants.profiles.as_ref().map(|allotment| profiler::subject(call, allotment));
        let (body, trace) = (body.unwrap_or_default(), call.trace.clone());
        let reply =
            self.tenant.serve(http::Request { id, variables, body, is_head, trace, subject: subject.clone() }).await;
        subject.inspect(|subject| subject.note_status(reply.as_ref().map_or_else(|status| *status, Response::status)));
        let response = reply?;
        // A deploy can take the script away while the request waits.
        let is_gone =
            response.status() == StatusCode::INTERNAL_SERVER_ERROR && files.metadata(&script.file, true).is_err();
        if is_gone { Err(StatusCode::NOT_FOUND) } else { Ok(response) }
    }
}

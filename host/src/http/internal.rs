//! The internal listener: probes, metrics, the status page, and the settings that are in force.

use super::site::Site;
use super::{Response, Server, finish, plain_text, refusal, with_body};
use crate::config::{Coding, DenyFallback, Hooks, Mode, TlsVersion};
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde_json::{Value as Json, json};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

fn status(passes: bool) -> StatusCode {
    if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

fn as_json(status: StatusCode, value: &Json) -> Response {
    with_body(status, "application/json", value.to_string())
}

impl Server {
    pub(super) async fn answer_internal(self: Arc<Self>, request: Parts, peer: IpAddr) -> Response {
        let allowed = &self.config.internal_allow_ips;
        let is_allowed = allowed.is_empty() || allowed.iter().any(|network| network.contains(&peer));
        let probe = |name: &str, passes| plain_text(status(passes), name.to_owned());
        let mut response = match request.uri.path() {
            _ if request.method != Method::GET && request.method != Method::HEAD => {
                refusal(StatusCode::METHOD_NOT_ALLOWED)
            }
            "/health/liveness" | "/healthz" => probe("liveness", true),
            // Nothing is answered before PHP's threads are there.
            "/health/startup" | "/startupz" => probe("startup", true),
            "/health/readiness" | "/readyz" => probe("readiness", self.can_run_php() && !self.is_draining()),
            "/health" => self.health(),
            _ if !is_allowed => refusal(StatusCode::FORBIDDEN),
            _ => {
                let (server, target, turn) =
                    (self.clone(), request.uri.clone(), self.reporting.clone().lock_owned().await);
                let report = tokio::task::spawn_blocking(move || (server.report(&target), turn).0).await;
                report.ok().flatten().unwrap_or_else(|| refusal(StatusCode::NOT_FOUND))
            }
        };
        finish::fit_to_request(&mut response, request.method == Method::HEAD);
        response
    }

    fn report(&self, target: &hyper::Uri) -> Option<Response> {
        let tenant = target.query().and_then(|query| query.strip_prefix("tenant="));
        match target.path() {
            "/config" => self.settings(tenant),
            "/metrics" => {
                Some(with_body(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", self.metrics(tenant)?))
            }
            "/status.json" => Some(as_json(StatusCode::OK, &json!(self.status()))),
            "/status" => {
                let mut page = with_body(StatusCode::OK, "text/html; charset=utf-8", self.status().page());
                let policy = HeaderValue::from_static("default-src 'none'; style-src 'unsafe-inline'");
                page.headers_mut().insert(CONTENT_SECURITY_POLICY, policy);
                Some(page)
            }
            _ => None,
        }
    }

    /// Under a manifest, no one tenant's failure is the server's.
    fn can_run_php(&self) -> bool {
        self.has_manifest || !self.sites().all().any(|site| site.tenant.is_broken())
    }

    fn health(&self) -> Response {
        let is_healthy = self.can_run_php();
        let health = json!({
            "status": if is_healthy { "ok" } else { "degraded" },
            "uptime_secs": self.started.elapsed().as_secs(),
            "total_requests": self.requests.load(Relaxed),
            "active_connections": self.connections.len(),
            "executor_healthy": is_healthy,
        });
        as_json(status(is_healthy), &health)
    }

    /// The server's, and those of the tenant that is named or that is alone.
    fn settings(&self, tenant: Option<&str>) -> Option<Response> {
        let (config, sites) = (&self.config, self.sites());
        let mut settings = json!({
            "listen_addr": config.listen_addr,
            "https_addr": config.https_addr,
            "log_level": config.log_level.to_string(),
            "access_log": format!("{:?}", config.access_log).to_lowercase(),
            "tls_enabled": config.has_tls(),
            "tls_min_version": if config.tls_min_version == TlsVersion::V1_3 { "1.3" } else { "1.2" },
            "tokio_workers": config.http_threads(),
            "max_connections": config.max_connections,
            "drain_timeout_seconds": config.drain_timeout_seconds.as_secs(),
            "header_timeout_seconds": config.header_timeout_seconds.as_secs(),
            "body_timeout_seconds": config.body_timeout_seconds.as_secs(),
            "write_timeout_seconds": config.write_timeout_seconds.as_secs(),
            "trusted_proxies": !config.trusted_proxies.is_empty(),
            "trace_context": self.sampler.is_some(),
            "executor_type": "sapi",
            "tenants": sites.all().map(|site| &site.config().name).collect::<Vec<_>>(),
        });
        let site = match tenant {
            Some(name) => Some(sites.named(name)?),
            None => sites.all().next().filter(|_| !self.has_manifest),
        };
        if let Some(Json::Object(own)) = site.map(|site| settings_of(site)) {
            settings.as_object_mut()?.extend(own);
        }
        Some(as_json(StatusCode::OK, &settings))
    }
}

fn settings_of(site: &Site) -> Json {
    let tenant = site.config();
    let (web, pool, Hooks { sleep, streams, net }) = (&tenant.web, &tenant.pool, tenant.pool.runtime_hooks);
    let hooks = [("sleep", sleep), ("streams", streams), ("net", net)];
    let rules = tenant.is_served().then(|| site.deny_rules()).flatten().unwrap_or(0);
    let fallback = if let DenyFallback::Script(_) = web.php_deny_fallback { "script" } else { "status" };
    json!({
        "document_root": tenant.site.document_root.to_string_lossy(),
        "entry_file": tenant.site.entry.as_ref().map(|entry| entry.to_string_lossy()).unwrap_or_default(),
        "worker_mode_enabled": tenant.site.mode != Mode::Classic,
        "php_workers": pool.workers.to_string(),
        "worker_max_memory_mib": pool.worker_max_memory_mib,
        "superglobals_enabled": pool.superglobals_enabled,
        "runtime_hooks": hooks.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name).collect::<Vec<_>>(),
        "async_workers": pool.async_workers,
        "async_queue_capacity": pool.async_queue(),
        "async_max_fibers": pool.async_fibers(),
        "async_in_flight_cap": pool.async_in_flight(),
        "queue_capacity": web.queue_capacity,
        "queue_wait_timeout_ms": web.queue_wait_timeout_ms,
        "queue_max_waiting": web.queue_max_waiting,
        "queue_max_waiting_bytes": web.queue_max_waiting_bytes,
        "rate_limit": web.rate_limit,
        "rate_window_seconds": web.rate_window_seconds.as_secs(),
        "brotli_level": web.level(Coding::Brotli),
        "zstd_level": web.level(Coding::Zstd),
        "gzip_level": web.level(Coding::Gzip),
        "max_query_body": web.max_query_body,
        "static_max_age": web.static_max_age,
        "static_revalidate": web.static_revalidate,
        "deny_file": { "loaded": rules > 0, "rules": rules, "fallback": fallback },
    })
}

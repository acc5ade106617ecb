//! The internal listener: probes, metrics, the status page, and the settings that are in force.

use super::shared_state;
use crate::config::{Coding, DenyFallback, Hooks, Mode, OtlpProtocol, TlsVersion, Traces};
use crate::http::site::{Site, response_headers};
use crate::http::{Response, plain_text, refusal, with_body};
use crate::server::Server;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde_json::{Value as Json, json};
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

fn status(passes: bool) -> StatusCode {
    if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

pub fn as_json(value: &Json) -> Response {
    with_body(StatusCode::OK, "application/json", value.to_string())
}

pub struct Query(HashMap<String, String>);

impl Query {
    pub fn of(target: &hyper::Uri) -> Self {
        Self(url::form_urlencoded::parse(target.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number<N: std::str::FromStr>(&self, name: &str, default: N) -> N {
        self.text(name).and_then(|text| text.parse().ok()).unwrap_or(default)
    }
}

impl Server {
    pub async fn answer_internal(self: Arc<Self>, request: Parts, peer: IpAddr) -> Response {
        let allowed = &self.config.internal_allow_ips;
        let is_allowed = allowed.is_empty() || allowed.iter().any(|network| network.contains(&peer));
        let probe = |name: &str, passes| plain_text(status(passes), name.to_owned());
        let is_head = request.method == Method::HEAD;
        let deletes_profile =
            request.method == Method::DELETE && request.uri.path().starts_with(super::profiler::PREFIX);
        let mut response = match request.uri.path() {
            _ if request.method != Method::GET && !is_head && !deletes_profile => {
                refusal(StatusCode::METHOD_NOT_ALLOWED)
            }
            "/health/liveness" | "/healthz" => probe("liveness", true),
            // Nothing is answered before PHP's threads are there.
            "/health/startup" | "/startupz" => probe("startup", true),
            "/health/readiness" | "/readyz" => {
                probe("readiness", self.can_run_php() && !self.is_stalled() && !self.is_draining())
            }
            "/health" => self.health(),
            _ if !is_allowed => refusal(StatusCode::FORBIDDEN),
            _ => {
                let (server, turn) = (self.clone(), self.reporting.clone().lock_owned().await);
                let report = tokio::task::spawn_blocking(move || (server.report(&request), turn).0).await;
                report.ok().flatten().unwrap_or_else(|| refusal(StatusCode::NOT_FOUND))
            }
        };
        response_headers::fit_to_request(&mut response, is_head);
        response
    }

    fn report(&self, request: &Parts) -> Option<Response> {
        let query = Query::of(&request.uri);
        let tenant = query.text("tenant");
        match request.uri.path() {
            "/config" => self.settings(tenant),
            "/metrics" => {
                Some(with_body(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", self.metrics(tenant)?))
            }
            "/status.json" => Some(as_json(&json!(self.status()))),
            "/status" => Some(self.status().page()),
            path if let Some(route) = path.strip_prefix(shared_state::PREFIX) => {
                shared_state::answer(&self.site_named(tenant)?.tenant.context, route, &query).as_ref().map(as_json)
            }
            path => self.profiler.as_ref()?.answer(request, path.strip_prefix(super::profiler::PREFIX)?),
        }
    }

    /// With no name, the one that there is with no manifest.
    fn site_named(&self, name: Option<&str>) -> Option<Arc<Site>> {
        let sites = self.sites();
        name.map_or_else(|| sites.all().next().filter(|_| !self.has_manifest), |name| sites.named(name)).cloned()
    }

    /// Under a manifest, no one tenant's failure is the server's.
    fn can_run_php(&self) -> bool {
        self.site_named(None).is_none_or(|site| !site.tenant.is_broken())
    }

    fn is_stalled(&self) -> bool {
        self.site_named(None).is_some_and(|site| site.tenant.is_stalled())
    }

    fn health(&self) -> Response {
        let is_healthy = self.can_run_php() && !self.is_stalled();
        let (exporter, profiler) = (self.exporter.as_ref(), self.profiler.as_ref());
        let plugins = [("otel", exporter.map(|it| it.is_failing())), ("profiler", profiler.map(|it| it.is_failing()))];
        let plugins =
            plugins.into_iter().filter_map(|(name, fails)| Some((name, if fails? { "degraded" } else { "ok" })));
        let health = json!({
            "status": if is_healthy { "ok" } else { "degraded" },
            "uptime_secs": self.started.elapsed().as_secs(),
            "total_requests": self.requests.load(Relaxed),
            "active_connections": self.connections.len(),
            "executor_healthy": self.can_run_php(),
            "pool_stalled": self.is_stalled(),
            "plugins": Json::from_iter(plugins),
        });
        with_body(status(is_healthy), "application/json", health.to_string())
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
            "plugins": plugins_of(self.exporter.as_ref().map(|exporter| &exporter.span_queue.settings)),
            "executor_type": "sapi",
            "tenants": sites.all().map(|site| &site.config().name).collect::<Vec<_>>(),
        });
        let site = self.site_named(tenant);
        if tenant.is_some() && site.is_none() {
            return None;
        }
        if let Some(Json::Object(own)) = site.as_deref().map(settings_of) {
            settings.as_object_mut()?.extend(own);
        }
        Some(as_json(&settings))
    }
}

fn plugins_of(traces: Option<&Traces>) -> Json {
    let Some(traces) = traces else { return json!({ "otel": { "enabled": false }, "apm": { "enabled": false } }) };
    let protocol = if traces.otel_exporter_otlp_protocol == OtlpProtocol::Grpc { "grpc" } else { "http/protobuf" };
    json!({
        "otel": { "enabled": true, "protocol": protocol, "service_name": traces.otel_service_name },
        "apm": {
            "enabled": traces.otel_apm_enabled,
            "slow_query_ms": traces.otel_apm_slow_query_ms,
            "db_capture_params": traces.otel_apm_db_capture_params_enabled,
        },
    })
}

fn settings_of(site: &Site) -> Json {
    let tenant = site.config();
    let (web, pool, Hooks { sleep, streams, net }) = (&tenant.web, &tenant.pool, tenant.pool.runtime_hooks);
    let hooks = [("sleep", sleep), ("streams", streams), ("net", net)];
    let rules = site.deny_rules();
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
        "htaccess": web.htaccess,
        "static_max_age": web.static_max_age,
        "static_revalidate": web.static_revalidate,
        "deny_file": { "loaded": rules > 0, "rules": rules, "fallback": fallback },
    })
}

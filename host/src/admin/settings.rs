//! `/config`: the settings that are in force, without any secret.

use super::request::AdminRequest;
use super::state::Admin;
use crate::config::{Coding, DenyFallback, Hooks, Mode, OtlpProtocol, Tenant, TlsVersion, Traces};
use crate::http::site::Site;
use crate::http::{Response, json_response};
use serde_json::{Value as Json, json};

/// Shows the server's settings, and those of the tenant that `?tenant=` names or that is the only one.
pub fn handle(admin: &Admin, request: &AdminRequest) -> Option<Response> {
    let site = admin.site(request.param("tenant"));
    if request.param("tenant").is_some() && site.is_none() {
        return None;
    }
    let server = &admin.server;
    let config = &server.config;
    let sites = server.sites.snapshot();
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
        "replaced_drain_timeout_seconds": config.replaced_drain_timeout_seconds.as_secs(),
        "header_timeout_seconds": config.header_timeout_seconds.as_secs(),
        "idle_timeout_seconds": config.idle_timeout_seconds.as_secs(),
        "body_timeout_seconds": config.body_timeout_seconds.as_secs(),
        "write_timeout_seconds": config.write_timeout_seconds.as_secs(),
        "trusted_proxies": !config.trusted_proxies.is_empty(),
        "trace_context": server.dispatcher.is_tracing(),
        "plugins": plugin_settings(server.exporter.as_ref().map(|exporter| &exporter.span_queue.settings)),
        "executor_type": "sapi",
        "tenants": sites.iter().map(|site| &site.config().name).collect::<Vec<_>>(),
    });
    if let Some(Json::Object(own)) = site.as_deref().map(site_settings) {
        settings.as_object_mut()?.extend(own);
    }
    Some(json_response(&settings))
}

fn plugin_settings(traces: Option<&Traces>) -> Json {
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

fn site_settings(site: &Site) -> Json {
    let tenant = site.config();
    let Tenant { web, pool, .. } = tenant;
    let Hooks { sleep, streams, net } = pool.runtime_hooks;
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

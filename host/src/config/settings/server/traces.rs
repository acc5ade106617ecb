//! OpenTelemetry's settings. They are looked at only if `otel_enabled` is on: with no manifest, PHP's own SDK may be
//! reading the same variables.

use crate::config::parse::values::{Count, Endpoint, Pairs, Ratio, Switch};
use crate::config::parse::{Node, Optional, Problems, Scalar, Settings, ValueParser, read_key, settings, text_of};
use anyhow::{Result, bail};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use opentelemetry_sdk::trace::Sampler;

settings! {
    pub struct Traces {
        /// Continue a request's W3C trace, or start one.
        trace_context: Switch = "false",
        /// Also send a span for each request to a collector.
        otel_enabled: Switch = "false",
        /// `grpc` or `http/protobuf`.
        otel_exporter_otlp_protocol: Protocol = "grpc",
        /// The collector. By default, port 4317 of localhost, or 4318 for HTTP.
        otel_exporter_otlp_endpoint: Optional<Endpoint> = "",
        /// How long it has to answer, in milliseconds.
        otel_exporter_otlp_timeout: Count = "10000",
        /// More headers for it, as `name=value,…`.
        otel_exporter_otlp_headers: Headers = "",
        /// The resource's `service.name`.
        otel_service_name: String = "kraal",
        /// Its `service.version`.
        otel_service_version: String = "",
        /// Its other attributes, as `key=value,…`.
        otel_resource_attributes: Pairs = "",
        /// `always_on`, `always_off` or `traceidratio`, each also with `parentbased_` before it.
        otel_traces_sampler: Sampling = "parentbased_traceidratio",
        /// The ratio, from 0 to 1.
        otel_traces_sampler_arg: Ratio = "1",
        /// How many spans may wait for the collector. More are dropped.
        otel_bsp_max_queue_size: Count = "2048",
        /// Also make spans of PHP's queries, and of `oxphp_apm_start()`.
        otel_apm_enabled: Switch = "false",
        /// A query that takes this long is marked as slow.
        otel_apm_slow_query_ms: Count<0> = "100",
        /// Record the values that a statement is executed with.
        otel_apm_db_capture_params_enabled: Switch = "false",
        /// The maximum length of an exception's stack trace. 0 means the general limit for strings.
        otel_apm_stacktrace_max_bytes: Count<0> = "8192",
        /// The maximum length of an exception's message. 0 means the general limit for strings.
        otel_apm_message_max_bytes: Count<0> = "4096",
    }
}

impl Traces {
    pub(in crate::config) fn read_if_on(written: &Node, problems: &mut Problems) -> Self {
        let mut switch = |key| read_key::<Switch>(written, key, "false", problems);
        let trace_context = switch("trace_context");
        let otel_enabled = switch("otel_enabled");
        if otel_enabled {
            Self { trace_context: true, ..Self::read(written, problems) }
        } else {
            Self { trace_context, ..Self::defaults() }
        }
    }

    pub fn sampler(&self) -> Sampler {
        let Sampling { follows_parent, fixed_ratio } = self.otel_traces_sampler;
        let own = Sampler::TraceIdRatioBased(fixed_ratio.unwrap_or(self.otel_traces_sampler_arg));
        if follows_parent { Sampler::ParentBased(Box::new(own)) } else { own }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

impl Scalar for Protocol {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "grpc" => Ok(Self::Grpc),
            "http/protobuf" => Ok(Self::Http),
            _ => bail!("write `grpc` or `http/protobuf`"),
        }
    }
}

/// HTTP headers. The error message does not quote them, since they may hold an API key.
pub struct Headers;

impl ValueParser for Headers {
    type Value = HeaderMap;

    fn read(node: &Node, problems: &mut Problems) -> Option<HeaderMap> {
        let header = |(name, value)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
        let pairs = Pairs::parse(text_of(node, problems)?).ok();
        let headers = pairs.and_then(|pairs| pairs.into_iter().map(header).collect());
        if headers.is_none() {
            problems.add(&node.origin, "write each header as `name=value`, with commas between");
        }
        headers
    }

    fn schema() -> serde_json::Value {
        String::schema()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Sampling {
    follows_parent: bool,
    fixed_ratio: Option<f64>,
}

impl Scalar for Sampling {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let own = text.strip_prefix("parentbased_");
        let fixed_ratio = match own.unwrap_or(&text) {
            "always_on" => Some(1.0),
            "always_off" => Some(0.0),
            "traceidratio" => None,
            _ => bail!("write `always_on`, `always_off` or `traceidratio`, with or without `parentbased_` before it"),
        };
        Ok(Self { follows_parent: own.is_some(), fixed_ratio })
    }
}

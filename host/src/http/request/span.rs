//! A request's W3C trace context and its root span, which ends when the response's head is ready or the client leaves.

use super::context::RequestContext;
use crate::exchange::Body;
use crate::http::Response;
use crate::telemetry::shortened;
use crate::telemetry::traces::{Span, TenantSpans, Trace, attribute, new_span_id};
use hyper::HeaderMap;
use hyper::header::{self, HeaderValue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt, TraceFlags};
use opentelemetry_proto::tonic::trace::v1 as otlp;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, ShouldSample};
use std::collections::HashMap;
use std::sync::Arc;

/// The most of `tracestate` that W3C asks to be passed on, and enough for any attribute here.
const MAX_TEXT_BYTES: usize = 512;

pub struct RequestSpan(pub Arc<Trace>);

impl RequestSpan {
    pub fn continue_or_start(headers: &HeaderMap, sampler: &Sampler) -> Self {
        let given = |name: &str| {
            let value = headers.get(name).filter(|value| value.len() <= MAX_TEXT_BYTES)?;
            Some((name.to_owned(), value.to_str().ok()?.to_owned()))
        };
        let given: HashMap<_, _> = ["traceparent", "tracestate"].into_iter().filter_map(given).collect();
        let outer = TraceContextPropagator::new().extract(&given);
        let parent = outer.span().span_context().clone();
        let id = if parent.is_valid() { parent.trace_id() } else { rand::random_range(1..=u128::MAX).into() };
        let sampling = sampler.should_sample(Some(&outer), id, "", &SpanKind::Server, &[], &[]);
        let flags = TraceFlags::default().with_sampled(sampling.decision == SamplingDecision::RecordAndSample);
        let context = SpanContext::new(id, new_span_id(), flags, false, parent.trace_state().clone());
        Self(Arc::new(Trace { context, parent: parent.span_id(), root: None.into() }))
    }

    pub fn request_id(&self) -> String {
        let context = &self.0.context;
        format!("{:.16}-{:.8}", context.trace_id().to_string(), context.span_id().to_string())
    }

    /// Starts recording the span, once the request's tenant is known.
    pub fn record(&self, request: &RequestContext, spans: &Arc<TenantSpans>) {
        let Trace { context, parent, root } = &*self.0;
        let short = |text| shortened(text, MAX_TEXT_BYTES);
        let method = short(request.head.method.as_str());
        let ids = (context.span_id(), *parent);
        let Some(mut span) = Span::begin(spans, context, ids, otlp::span::SpanKind::Server, method.clone()) else {
            return;
        };
        let header = |name| request.head.headers.get(name)?.to_str().ok();
        span.annotate([
            attribute("http.request.method", method),
            attribute("url.path", short(request.head.uri.path())),
            attribute("client.address", request.client.address.ip().to_string()),
            attribute("oxphp.request_id", request.id.clone()),
        ]);
        span.annotate(request.authority.as_ref().map(|named| attribute("server.address", named.host().to_owned())));
        span.annotate(header(header::USER_AGENT).map(|agent| attribute("user_agent.original", short(agent))));
        let length = header(header::CONTENT_LENGTH).and_then(|length| length.parse::<i64>().ok());
        span.annotate(length.filter(|length| *length > 0).map(|length| attribute("http.request.body.size", length)));
        *root.lock() = Some(span);
    }

    /// Adds the trace's headers to the response, and ends the span.
    pub fn end(self, response: &mut Response) {
        let context = &self.0.context;
        for (name, value) in
            [("traceparent", self.0.header(context.span_id())), ("tracestate", context.trace_state().header())]
        {
            if let Ok(value) = HeaderValue::try_from(value)
                && !value.is_empty()
            {
                response.headers_mut().insert(name, value);
            }
        }
        let Some(mut span) = self.0.root.lock().take() else { return };
        let status = response.status();
        span.annotate([attribute("http.response.status_code", i64::from(status.as_u16()))]);
        if let Body::Whole(bytes) = response.body()
            && let Ok(length @ 1..) = i64::try_from(bytes.len())
        {
            span.annotate([attribute("http.response.body.size", length)]);
        }
        if status.is_server_error() {
            span.annotate([attribute("error.type", status.as_str().to_owned())]);
            span.set_status(otlp::status::StatusCode::Error, String::new());
        }
    }
}

impl Drop for RequestSpan {
    fn drop(&mut self) {
        // PHP may still hold the trace, so the span of a cancelled request is ended here.
        self.0.root.lock().take();
    }
}

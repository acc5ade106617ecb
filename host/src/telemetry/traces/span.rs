//! An open span, which is bounded in size and charged to its tenant. Dropping it ends it and queues it for export.

pub use opentelemetry_proto::tonic::common::v1::KeyValue;

use super::{TenantSpans, attribute};
use crate::limits::quota::Permit;
use crate::telemetry::shortened;
use opentelemetry::trace::{SpanContext, SpanId};
use opentelemetry_proto::tonic::trace::v1 as otlp;
use opentelemetry_proto::tonic::trace::v1::Status;
use opentelemetry_proto::tonic::trace::v1::span::{Event, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// The limit on a span's attributes, on its events, and on an event's attributes.
pub const MAX_ITEMS: usize = 128;
const MAX_BYTES: u64 = 128 << 10;

/// What the host holds for a span, an event or an attribute, beside its text.
const ITEM_OVERHEAD_BYTES: usize = 128;

pub struct Span {
    pub id: SpanId,
    data: otlp::Span,
    start: Instant,
    charge: Permit,
    spans: Arc<TenantSpans>,
}

fn cost(part: &impl Message, items: usize) -> u64 {
    (part.encoded_len() + items * ITEM_OVERHEAD_BYTES) as u64
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(0)
}

impl Span {
    /// Starts a span. Returns `None` if the trace is not sampled, or the tenant has no room for it.
    pub fn begin(
        spans: &Arc<TenantSpans>,
        trace: &SpanContext,
        (id, parent): (SpanId, SpanId),
        kind: SpanKind,
        name: String,
    ) -> Option<Self> {
        let data = trace.is_sampled().then(|| otlp::Span {
            trace_id: trace.trace_id().to_bytes().into(),
            span_id: id.to_bytes().into(),
            parent_span_id: if parent == SpanId::INVALID { Vec::new() } else { parent.to_bytes().into() },
            trace_state: trace.trace_state().header(),
            name,
            kind: kind.into(),
            start_time_unix_nano: nanoseconds(UNIX_EPOCH.elapsed().unwrap_or_default()),
            ..otlp::Span::default()
        })?;
        let charge = spans.charge(data.encoded_len() + size_of::<Self>() + ITEM_OVERHEAD_BYTES)?;
        Some(Self { id, data, start: Instant::now(), charge, spans: spans.clone() })
    }

    fn now(&self) -> u64 {
        self.data.start_time_unix_nano.saturating_add(nanoseconds(self.start.elapsed()))
    }

    fn make_room(&mut self, part: &impl Message, items: usize) -> bool {
        let bytes = cost(part, items);
        self.charge.amount() + bytes <= MAX_BYTES && self.charge.grow(bytes).is_ok()
    }

    fn refund(&mut self, part: &impl Message, items: usize) {
        self.charge.set(self.charge.amount().saturating_sub(cost(part, items)));
    }

    pub fn annotate(&mut self, attributes: impl IntoIterator<Item = KeyValue>) {
        for new in attributes {
            let old = self.data.attributes.iter().position(|old| old.key == new.key);
            if (old.is_some() || self.data.attributes.len() < MAX_ITEMS) && self.make_room(&new, 1) {
                if let Some(index) = old {
                    let replaced = self.data.attributes.swap_remove(index);
                    self.refund(&replaced, 1);
                }
                self.data.attributes.push(new);
            } else {
                self.data.dropped_attributes_count = self.data.dropped_attributes_count.saturating_add(1);
            }
        }
    }

    pub fn add_event(&mut self, name: String, kind: &'static str, attributes: impl IntoIterator<Item = KeyValue>) {
        let attributes = Vec::from_iter(attributes.into_iter().chain([attribute("oxphp.event.kind", kind)]));
        let event = Event { time_unix_nano: self.now(), name, attributes, dropped_attributes_count: 0 };
        if self.data.events.len() < MAX_ITEMS && self.make_room(&event, 1 + event.attributes.len()) {
            self.data.events.push(event);
        } else {
            self.data.dropped_events_count = self.data.dropped_events_count.saturating_add(1);
        }
    }

    /// Adds an `exception` event and marks the span as failed. Empty texts are left out.
    pub fn add_exception(&mut self, [class, message, trace, file]: [&str; 4], line: u32) {
        let settings = self.spans.settings();
        let cut = |text, most: u32| shortened(text, if most == 0 { usize::MAX } else { most as usize });
        let message = cut(message, settings.otel_apm_message_max_bytes);
        let texts = [
            ("exception.type", class.to_owned()),
            ("exception.message", message.clone()),
            ("exception.stacktrace", cut(trace, settings.otel_apm_stacktrace_max_bytes)),
            ("exception.file", file.to_owned()),
        ];
        let texts = texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| attribute(key, text));
        let line = (line > 0).then(|| attribute("exception.line", i64::from(line)));
        self.add_event("exception".to_owned(), "exception", texts.chain(line));
        self.set_status(StatusCode::Error, message);
    }

    pub fn set_status(&mut self, code: StatusCode, message: String) {
        if let Some(old) = self.data.status.take().filter(|old| !old.message.is_empty()) {
            self.refund(&old, 0);
        }
        let status = Status { code: code.into(), message };
        let has_room = status.message.is_empty() || self.make_room(&status, 0);
        self.data.status = Some(if has_room { status } else { Status { message: String::new(), ..status } });
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let slow = Duration::from_millis(self.spans.settings().otel_apm_slow_query_ms.into());
        if self.data.kind() == SpanKind::Client && self.start.elapsed() >= slow {
            self.annotate([attribute("oxphp.db.slow", true)]);
        }
        self.data.end_time_unix_nano = self.now();
        self.spans.send(std::mem::take(&mut self.data), &mut self.charge);
    }
}

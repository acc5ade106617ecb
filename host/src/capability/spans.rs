//! Lets PHP open spans beneath its request's own, and annotate them.

use super::tasks::Tasks;
use crate::telemetry::text;
use crate::telemetry::traces::{Span, TaskTrace, TenantSpans, attribute, new_span_id, span, statement};
use crate::wit::spans;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use std::sync::Arc;
use wasmtime::component::HasData;

const MAX_OPEN_SPANS: usize = 256;

fn attributes(given: spans::Attributes) -> impl Iterator<Item = span::KeyValue> {
    given.into_iter().take(span::MAX_ITEMS).map(|(key, value)| attribute(text(&key), text(&value)))
}

pub struct SpansView<'a> {
    pub tasks: &'a mut Tasks,
    pub exporter: Option<&'a Arc<TenantSpans>>,
}

pub struct HasSpans;

impl HasData for HasSpans {
    type Data<'a> = SpansView<'a>;
}

impl SpansView<'_> {
    fn tracing(&mut self) -> Option<&mut TaskTrace> {
        let has_apm = self.exporter.is_some_and(|exporter| exporter.settings().otel_apm_enabled);
        self.tasks.exchange().ok()?.tracing.as_mut().filter(|_| has_apm)
    }

    /// Edits the open span with this number. With no number it edits the innermost, which may be the request's own.
    fn edit_span(&mut self, number: Option<u32>, edit: impl FnOnce(&mut Span)) {
        let Some(TaskTrace { trace, open, .. }) = self.tracing() else { return };
        match open.iter_mut().rfind(|(own, _)| number.is_none_or(|number| number == *own)) {
            Some((_, span)) => edit(span),
            None if number.is_none() => _ = trace.root.lock().as_mut().map(edit),
            None => {}
        }
    }

    pub fn trace_event(&mut self, name: String, kind: &'static str, attributes: impl Iterator<Item = span::KeyValue>) {
        self.edit_span(None, |span| span.add_event(name, kind, attributes));
    }
}

impl spans::Host for SpansView<'_> {
    fn begin(&mut self, name: Vec<u8>, given: spans::Attributes, statement: Option<Vec<u8>>) -> u32 {
        let exporter = self.exporter;
        let has_room = |tracing: &&mut TaskTrace| tracing.open.len() < MAX_OPEN_SPANS && tracing.last_number < u32::MAX;
        let Some((tracing, exporter)) = self.tracing().filter(has_room).zip(exporter) else { return 0 };
        let kind = if given.iter().any(|(key, _)| key == b"db.system") { SpanKind::Client } else { SpanKind::Internal };
        let place = (new_span_id(), tracing.innermost());
        let Some(mut span) = Span::begin(exporter, &tracing.trace.context, place, kind, text(&name)) else { return 0 };
        span.annotate(attributes(given));
        if let Some(statement) = statement.map(|statement| statement::without_literals(&text(&statement))) {
            let operation = statement::operation(&statement);
            span.annotate([attribute("db.operation", operation), attribute("db.statement", statement)]);
        }
        tracing.last_number += 1;
        tracing.open.push((tracing.last_number, span));
        tracing.last_number
    }

    fn end(&mut self, number: u32) {
        if let Some(tracing) = self.tracing() {
            tracing.open.retain(|(own, _)| *own != number);
        }
    }

    fn annotate(&mut self, number: Option<u32>, given: spans::Attributes) {
        self.edit_span(number, |span| span.annotate(attributes(given)));
    }

    fn add_event(&mut self, number: Option<u32>, name: Vec<u8>, given: spans::Attributes) {
        self.edit_span(number, |span| span.add_event(text(&name), "custom", attributes(given)));
    }

    fn add_exception(&mut self, number: Option<u32>, thrown: spans::Exception) {
        let [class, message, trace, file] =
            [thrown.class, thrown.message, thrown.trace, thrown.file].map(|part| text(&part));
        self.edit_span(number, |span| span.add_exception([&class, &message, &trace, &file], thrown.line));
    }

    fn set_status(&mut self, number: Option<u32>, code: u8, description: Vec<u8>) {
        let code = StatusCode::try_from(i32::from(code)).unwrap_or_default();
        self.edit_span(number, |span| span.set_status(code, text(&description)));
    }

    fn header(&mut self) -> String {
        self.tracing().map(|tracing| tracing.trace.header(tracing.innermost())).unwrap_or_default()
    }
}

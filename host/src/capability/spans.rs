//! A request's trace: its own span, and those that PHP opens beneath it.

use super::wit::spans;
use crate::runtime::State;
use crate::telemetry::text;
use crate::telemetry::traces::{Span, attribute, span, statement};
use opentelemetry::trace::{SpanContext, SpanId};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use parking_lot::Mutex;
use std::sync::Arc;

const MAX_OPEN_SPANS: usize = 256;

pub struct Trace {
    /// That of the request's own span.
    pub context: SpanContext,
    /// Invalid if the trace starts here.
    pub parent: SpanId,
    /// None if it is not recorded, and once the response's head has left.
    pub root: Mutex<Option<Span>>,
}

pub fn new_span_id() -> SpanId {
    rand::random_range(1..=u64::MAX).into()
}

impl Trace {
    /// The header `traceparent`, for what happens beneath `span`.
    pub fn header(&self, span: SpanId) -> String {
        format!("00-{}-{span}-{:02x}", self.context.trace_id(), self.context.trace_flags())
    }

    /// Says why admission has refused the request.
    pub fn note_shed(&self, reason: &'static str) {
        self.root.lock().iter_mut().for_each(|root| root.annotate([attribute("oxphp.shed_reason", reason)]));
    }
}

/// A task's part in a trace. Spans that are open at its end are closed as leaked.
pub struct Tracing {
    pub trace: Arc<Trace>,
    /// By the number that PHP has for each, the innermost last.
    open: Vec<(u32, Span)>,
    last_number: u32,
}

impl Tracing {
    pub fn new(trace: Arc<Trace>) -> Self {
        Self { trace, open: Vec::new(), last_number: 0 }
    }

    fn innermost(&self) -> SpanId {
        self.open.last().map_or(self.trace.context.span_id(), |(_, span)| span.id)
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        self.open.iter_mut().for_each(|(_, span)| span.annotate([attribute("oxphp.span.leaked", true)]));
    }
}

fn attributes(given: spans::Attributes) -> impl Iterator<Item = span::KeyValue> {
    given.into_iter().take(span::MAX_ITEMS).map(|(key, value)| attribute(text(&key), text(&value)))
}

impl State {
    fn tracing(&mut self) -> Option<&mut Tracing> {
        self.tasks.exchange().ok()?.tracing.as_mut().filter(|_| self.context.instruments().has_apm)
    }

    /// With no number, the innermost.
    fn edit_span(&mut self, number: Option<u32>, edit: impl FnOnce(&mut Span)) {
        let Some(Tracing { trace, open, .. }) = self.tracing() else { return };
        match open.iter_mut().rfind(|(own, _)| number.is_none_or(|number| number == *own)) {
            Some((_, span)) => edit(span),
            None if number.is_none() => _ = trace.root.lock().as_mut().map(edit),
            None => {}
        }
    }

    pub fn trace_event(&mut self, name: String, kind: &'static str, attributes: impl Iterator<Item = span::KeyValue>) {
        self.edit_span(None, |span| span.add_event(name, kind, attributes));
    }

    pub fn trace_fatal_error(&mut self, kind: &str, message: &str, file: &str, line: u32) {
        let Some(tracing) = self.tasks.exchange().ok().and_then(|exchange| exchange.tracing.as_ref()) else { return };
        let uncaught = message.strip_prefix("Uncaught ").and_then(|rest| {
            let (what, trace) = rest.split_once("\nStack trace:\n")?;
            let what = what.rsplit_once(" in ").map_or(what, |(what, _place)| what);
            let (class, message) = what.split_once(": ").unwrap_or((what, ""));
            Some((class, message, trace.trim_end_matches("\n  thrown")))
        });
        let (kind, message, trace) = uncaught.unwrap_or((kind, message, ""));
        if let Some(root) = &mut *tracing.trace.root.lock() {
            root.add_exception([kind, message, trace, file], line);
        }
    }
}

impl spans::Host for State {
    fn begin(&mut self, name: Vec<u8>, given: spans::Attributes, statement: Option<Vec<u8>>) -> u32 {
        let post = self.context.post.clone();
        let has_room = |tracing: &&mut Tracing| tracing.open.len() < MAX_OPEN_SPANS && tracing.last_number < u32::MAX;
        let Some((tracing, post)) = self.tracing().filter(has_room).zip(post) else { return 0 };
        let kind = if given.iter().any(|(key, _)| key == b"db.system") { SpanKind::Client } else { SpanKind::Internal };
        let place = (new_span_id(), tracing.innermost());
        let Some(mut span) = Span::begin(&post, &tracing.trace.context, place, kind, text(&name)) else { return 0 };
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
        self.tracing().into_iter().for_each(|tracing| tracing.open.retain(|(own, _)| *own != number));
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

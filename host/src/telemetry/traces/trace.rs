//! A request's trace: its own span, and those that PHP opens beneath it.

use super::{Span, attribute};
use opentelemetry::trace::{SpanContext, SpanId};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Trace {
    /// The context of the request's own span.
    pub context: SpanContext,
    /// The caller's span, or `SpanId::INVALID` if the trace starts here.
    pub parent: SpanId,
    /// The request's own span. `None` if the trace is not recorded, and once the response head has been sent.
    pub root: Mutex<Option<Span>>,
}

pub fn new_span_id() -> SpanId {
    rand::random_range(1..=u64::MAX).into()
}

impl Trace {
    /// Returns the value of a `traceparent` header that makes `span` the parent.
    pub fn header(&self, span: SpanId) -> String {
        format!("00-{}-{span}-{:02x}", self.context.trace_id(), self.context.trace_flags())
    }

    /// Records a fatal error as an exception on the request's own span.
    pub fn add_fatal_error(&self, kind: &str, message: &str, file: &str, line: u32) {
        let uncaught = message.strip_prefix("Uncaught ").and_then(|rest| {
            let (what, trace) = rest.split_once("\nStack trace:\n")?;
            let what = what.rsplit_once(" in ").map_or(what, |(what, _place)| what);
            let (class, message) = what.split_once(": ").unwrap_or((what, ""));
            Some((class, message, trace.trim_end_matches("\n  thrown")))
        });
        let (kind, message, trace) = uncaught.unwrap_or((kind, message, ""));
        if let Some(root) = &mut *self.root.lock() {
            root.add_exception([kind, message, trace, file], line);
        }
    }

    /// Records why admission control has refused the request.
    pub fn set_shed_reason(&self, reason: &'static str) {
        if let Some(root) = &mut *self.root.lock() {
            root.annotate([attribute("oxphp.shed_reason", reason)]);
        }
    }
}

/// The spans that one task has open in a trace. Those that are still open when it ends are marked as leaked.
pub struct TaskTrace {
    pub trace: Arc<Trace>,
    /// The open spans, innermost last, each with the number by which PHP refers to it.
    pub open: Vec<(u32, Span)>,
    pub last_number: u32,
}

impl TaskTrace {
    pub fn new(trace: Arc<Trace>) -> Self {
        Self { trace, open: Vec::new(), last_number: 0 }
    }

    pub fn innermost(&self) -> SpanId {
        self.open.last().map_or(self.trace.context.span_id(), |(_, span)| span.id)
    }
}

impl Drop for TaskTrace {
    fn drop(&mut self) {
        for (_, span) in &mut self.open {
            span.annotate([attribute("oxphp.span.leaked", true)]);
        }
    }
}

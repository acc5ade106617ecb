//! Spans, and their export to an OpenTelemetry collector.

mod attribute;
pub mod otlp;
mod queue;
pub mod span;
pub mod statement;
mod trace;

pub use attribute::attribute;
pub use queue::{SpanQueue, TenantSpans};
pub use span::Span;
pub use trace::{TaskTrace, Trace, new_span_id};

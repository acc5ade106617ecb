//! Spans, and their export to an OpenTelemetry collector.

pub mod otlp;
mod queue;
pub mod span;
pub mod statement;

pub use queue::{Parcel, SpanQueue, TenantSpans};
pub use span::{Span, attribute};

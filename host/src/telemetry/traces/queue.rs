//! The queue of finished spans that wait for export. No one tenant can fill it.

use super::attribute;
use crate::config::{self, Limit};
use crate::limits::quota::{Permit, Quota};
use crate::telemetry::TenantLog;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::sync::Notify;

/// A tenant's spans may take 1/N of its memory limit, which bounds what an unreachable collector costs it.
const MEMORY_DIVISOR: u64 = 16;
const MAX_BYTES_PER_TENANT: u64 = 64 << 20;

pub struct SpanQueue {
    pub settings: config::Traces,
    slots: Arc<Quota>,
    pub(super) waiting: Mutex<VecDeque<QueuedSpan>>,
    pub(super) added: Notify,
}

pub(super) struct QueuedSpan {
    pub span: Span,
    /// The permits for the span's memory and for its slot in the queue.
    pub permits: [Permit; 2],
}

impl SpanQueue {
    pub fn new(settings: config::Traces) -> Arc<Self> {
        let slots = Quota::new(Limit::OtelBspMaxQueueSize, Some(settings.otel_bsp_max_queue_size)).into();
        Arc::new(Self { settings, slots, waiting: Mutex::default(), added: Notify::new() })
    }
}

/// One tenant's handle on the queue, with the quotas that its spans are charged to.
pub struct TenantSpans {
    span_queue: Arc<SpanQueue>,
    slots: Arc<Quota>,
    memory: Arc<Quota>,
    log: Arc<TenantLog>,
}

impl TenantSpans {
    pub fn new(span_queue: &Arc<SpanQueue>, memory: &Arc<Quota>, log: Arc<TenantLog>) -> Arc<Self> {
        let memory = Quota::fraction(memory, MEMORY_DIVISOR, MAX_BYTES_PER_TENANT);
        Arc::new(Self { span_queue: span_queue.clone(), slots: Quota::tenants_part(&span_queue.slots), memory, log })
    }

    pub fn settings(&self) -> &config::Traces {
        &self.span_queue.settings
    }

    pub fn charge(&self, bytes: usize) -> Option<Permit> {
        self.memory.take_for(bytes as u64, &self.log, "to keep a span")
    }

    /// Queues a finished span, and moves `charge` along with it. If the queue is full, the span is dropped.
    pub fn send(&self, mut span: Span, charge: &mut Permit) {
        let Some(slot) = self.slots.take_for(1, &self.log, "to keep a span") else { return };
        // A tenant must not pose as another.
        span.attributes.retain(|attribute| attribute.key != "kraal.tenant");
        span.attributes.push(attribute("kraal.tenant", self.log.name().to_owned()));
        let permits = [std::mem::replace(charge, self.memory.empty_permit()), slot];
        self.span_queue.waiting.lock().push_back(QueuedSpan { span, permits });
        self.span_queue.added.notify_one();
    }
}

//! The spans that have ended, while they wait for the collector. No tenant can take all of the places.

use super::attribute;
use crate::config::{self, Limit};
use crate::limits::quota::{Permit, Quota};
use crate::telemetry::TenantLog;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::sync::Notify;

/// A tenant's spans may take one part in this many of its memory, so that a dead collector costs it no more.
const PART_OF_MEMORY: u64 = 16;
const MAX_TENANTS_BYTES: u64 = 64 << 20;

pub struct SpanQueue {
    pub settings: config::Traces,
    places: Arc<Quota>,
    pub waiting: Mutex<VecDeque<Parcel>>,
    pub news: Notify,
}

pub struct Parcel {
    pub span: Span,
    /// Its memory and its place.
    pub held: [Permit; 2],
}

impl SpanQueue {
    pub fn new(settings: config::Traces) -> Arc<Self> {
        let places = Quota::new(Limit::OtelBspMaxQueueSize, Some(settings.otel_bsp_max_queue_size)).into();
        Arc::new(Self { settings, places, waiting: Mutex::default(), news: Notify::new() })
    }
}

/// One tenant's way to the outbox.
pub struct TenantSpans {
    span_queue: Arc<SpanQueue>,
    places: Arc<Quota>,
    memory: Arc<Quota>,
    log: Arc<TenantLog>,
}

impl TenantSpans {
    pub fn new(span_queue: &Arc<SpanQueue>, memory: &Arc<Quota>, log: Arc<TenantLog>) -> Arc<Self> {
        let memory = Quota::fraction(memory, PART_OF_MEMORY, MAX_TENANTS_BYTES);
        Arc::new(Self { span_queue: span_queue.clone(), places: Quota::tenants_part(&span_queue.places), memory, log })
    }

    pub fn settings(&self) -> &config::Traces {
        &self.span_queue.settings
    }

    pub fn charge(&self, bytes: usize) -> Option<Permit> {
        self.memory.take_for(bytes as u64, &self.log, "to keep a span")
    }

    pub fn send(&self, mut span: Span, charge: &mut Permit) {
        let Some(place) = self.places.take_for(1, &self.log, "to keep a span") else { return };
        // A tenant must not pose as another.
        span.attributes.retain(|attribute| attribute.key != "kraal.tenant");
        span.attributes.push(attribute("kraal.tenant", self.log.name().to_owned()));
        let held = [std::mem::replace(charge, self.memory.empty_permit()), place];
        self.span_queue.waiting.lock().push_back(Parcel { span, held });
        self.span_queue.news.notify_one();
    }
}

//! The profile of a request that is still running, up to the moment at which it is stored.

use super::{Cost, ProfileStore, Recorder, Recording, Run, Source, Summary};
use crate::limits::quota::Quota;
use crate::telemetry::{Counter, TenantLog};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// A tenant's profiles may take one part in this many of its memory.
const PART_OF_MEMORY: u64 = 8;

const MAX_TENANTS_BYTES: u64 = 256 << 20;

/// One tenant's way to the shelf.
pub struct TenantProfiles {
    pub profile_store: Arc<ProfileStore>,
    memory: Arc<Quota>,
    log: Arc<TenantLog>,
}

impl TenantProfiles {
    pub fn new(profile_store: &Arc<ProfileStore>, memory: &Arc<Quota>, log: Arc<TenantLog>) -> Arc<Self> {
        Arc::new(Self {
            profile_store: profile_store.clone(),
            memory: Quota::fraction(memory, PART_OF_MEMORY, MAX_TENANTS_BYTES),
            log,
        })
    }
}

/// A request that may come to be profiled. Its profile is shelved once both its response and its task are done with it.
pub struct Subject {
    allotment: Arc<TenantProfiles>,
    source: Option<Source>,
    summary: Mutex<Summary>,
    recording: Mutex<Option<Recording>>,
}

impl Subject {
    /// `summary` describes the request. With no `source`, only its PHP can start a profile.
    pub fn new(allotment: Arc<TenantProfiles>, summary: Summary, source: Option<Source>) -> Arc<Self> {
        Arc::new(Self { allotment, source, summary: summary.into(), recording: None.into() })
    }

    pub fn note_status(&self, status: hyper::StatusCode) {
        self.summary.lock().status = status.as_u16();
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let Some(recording) = self.recording.get_mut().take() else { return };
        let (request, calls) = (std::mem::take(self.summary.get_mut()), &recording.calls);
        let (account, source) = (self.allotment.log.account.clone(), self.source.unwrap_or_default());
        let named: String = request.request_id.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        let summary = Summary {
            run_id: format!("{}-{named}-{:04x}", request.timestamp_ms, rand::random::<u16>()),
            tenant: account.name().to_owned(),
            duration_ms: calls[0].cost.wall.unsigned_abs() / 1_000_000,
            source,
            span_count: calls.len() - 1,
            event_count: recording.notes.iter().filter(|note| note.kind != "tag").count(),
            error_count: calls.iter().filter(|call| call.has_failed).count(),
            leaked_count: calls[1..].iter().filter(|call| call.is_open).count(),
            oxphp_version: env!("CARGO_PKG_VERSION").to_owned(),
            ..request
        };
        account.add(Counter::Profiles, source.label(), 1);
        account.add(Counter::ProfiledCalls, "", summary.span_count as u64);
        account.add(Counter::ProfilesTruncated, "", summary.truncated.into());
        self.allotment.profile_store.add(Arc::new(Run { summary, recording, account }));
    }
}

/// A task's part in that.
pub struct Profiling {
    subject: Arc<Subject>,
    pub recorder: Option<Box<Recorder>>,
    pub start: Instant,
}

pub fn nanoseconds(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Profiling {
    pub fn new(subject: Arc<Subject>) -> Self {
        Self { subject, recorder: None, start: Instant::now() }
    }

    /// Starts recording, or starts again, if the request has asked for a profile or PHP `insists`. `cpu` is what the task
    /// has used so far. Returns whether it is recording now.
    pub fn start_recording(&mut self, insists: bool, cpu: i64) -> bool {
        if !insists && self.subject.source.is_none() {
            return false;
        }
        let TenantProfiles { profile_store, memory, .. } = &*self.subject.allotment;
        self.recorder = None;
        self.start = Instant::now();
        profile_store.make_room(memory);
        let calls = profile_store.settings.profiler_max_spans;
        let depth = profile_store.settings.profiler_max_depth;
        self.recorder =
            Some(Recorder::new(calls, depth, memory.empty_permit(), Cost { cpu, ..Cost::default() }).into());
        self.subject.summary.lock().timestamp_ms =
            UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(0);
        true
    }

    /// For the calls that never return.
    pub fn note_cpu(&mut self, cpu: Duration) {
        self.recorder.iter_mut().for_each(|recorder| recorder.note_cpu(nanoseconds(cpu)));
    }
}

impl Drop for Profiling {
    fn drop(&mut self) {
        let Some(recorder) = self.recorder.take() else { return };
        if let Some(setting) = recorder.truncated_by {
            self.subject.allotment.log.limit_reached(setting, "a profile lacks its later calls");
            self.subject.summary.lock().truncated = true;
        }
        *self.subject.recording.lock() = Some(recorder.finish(nanoseconds(self.start.elapsed())));
    }
}

//! The profile of a request that is still running, up to the moment at which it is stored.

use super::{Cost, ProfileStore, Recorder, Recording, Run, Source, Summary};
use crate::limits::quota::Quota;
use crate::telemetry::{Counter, TenantLog};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// A tenant's profiles may take 1/N of its memory limit.
const MEMORY_DIVISOR: u64 = 8;

const MAX_BYTES_PER_TENANT: u64 = 256 << 20;

/// One tenant's handle on the profile store, with the quota that its profiles are charged to.
pub struct TenantProfiles {
    pub profile_store: Arc<ProfileStore>,
    memory: Arc<Quota>,
    log: Arc<TenantLog>,
}

impl TenantProfiles {
    pub fn new(profile_store: &Arc<ProfileStore>, memory: &Arc<Quota>, log: Arc<TenantLog>) -> Arc<Self> {
        Arc::new(Self {
            profile_store: profile_store.clone(),
            memory: Quota::fraction(memory, MEMORY_DIVISOR, MAX_BYTES_PER_TENANT),
            log,
        })
    }
}

/// The profile of a request, if one is started. The response and the task both hold it, and it is stored when both have
/// dropped it.
pub struct RequestProfile {
    profiles: Arc<TenantProfiles>,
    source: Option<Source>,
    summary: Mutex<Summary>,
    recording: Mutex<Option<Recording>>,
}

impl RequestProfile {
    /// `summary` describes the request. With no `source`, only its PHP can start a profile.
    pub fn new(profiles: Arc<TenantProfiles>, summary: Summary, source: Option<Source>) -> Arc<Self> {
        Arc::new(Self { profiles, source, summary: summary.into(), recording: None.into() })
    }

    pub fn set_status(&self, status: hyper::StatusCode) {
        self.summary.lock().status = status.as_u16();
    }
}

impl Drop for RequestProfile {
    fn drop(&mut self) {
        let Some(recording) = self.recording.get_mut().take() else { return };
        let request = std::mem::take(self.summary.get_mut());
        let calls = &recording.calls;
        let account = self.profiles.log.account.clone();
        let source = self.source.unwrap_or_default();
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
        self.profiles.profile_store.add(Arc::new(Run { summary, recording, account }));
    }
}

/// A task's recorder, which hands its recording to the request's profile when the task ends.
pub struct TaskProfile {
    request: Arc<RequestProfile>,
    pub recorder: Option<Box<Recorder>>,
    pub start: Instant,
}

pub fn nanoseconds(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl TaskProfile {
    pub fn new(request: Arc<RequestProfile>) -> Self {
        Self { request, recorder: None, start: Instant::now() }
    }

    /// Starts or restarts recording, if the request has asked for a profile or PHP `forces` one. `cpu` is the time that
    /// the task has used so far. Returns whether it has started.
    pub fn start_recording(&mut self, forces: bool, cpu: i64) -> bool {
        if !forces && self.request.source.is_none() {
            return false;
        }
        let TenantProfiles { profile_store, memory, .. } = &*self.request.profiles;
        self.recorder = None;
        self.start = Instant::now();
        profile_store.make_room(memory);
        let calls = profile_store.settings.profiler_max_spans;
        let depth = profile_store.settings.profiler_max_depth;
        self.recorder =
            Some(Recorder::new(calls, depth, memory.empty_permit(), Cost { cpu, ..Cost::default() }).into());
        self.request.summary.lock().timestamp_ms =
            UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(0);
        true
    }

    /// Records the task's CPU time, which becomes the end time of calls that never return.
    pub fn record_cpu(&mut self, cpu: Duration) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record_cpu(nanoseconds(cpu));
        }
    }
}

impl Drop for TaskProfile {
    fn drop(&mut self) {
        let Some(recorder) = self.recorder.take() else { return };
        if let Some(setting) = recorder.truncated_by {
            self.request.profiles.log.limit_reached(setting, "a profile lacks its later calls");
            self.request.summary.lock().truncated = true;
        }
        *self.request.recording.lock() = Some(recorder.finish(nanoseconds(self.start.elapsed())));
    }
}

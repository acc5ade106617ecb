//! The profiler's part in a request. The guest says when each call starts and ends, and the host keeps the profile, so
//! that it outlasts a trap.

use super::wit::profiles::{self, Heap, NoteKind};
use super::wit::spans::Attributes;
use crate::limits::quota::Quota;
use crate::runtime::State;
use crate::telemetry::profiles::run::Note;
use crate::telemetry::profiles::{Cost, Function, ProfileStore, Recorder, Recording, Run, Source, Summary};
use crate::telemetry::{Counter, TenantLog, printable, shortened};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// A tenant's profiles may take one part in this many of its memory.
const PART_OF_MEMORY: u64 = 8;
const MAX_TENANTS_BYTES: u64 = 256 << 20;

const MAX_TEXT_BYTES: usize = 512;
const MAX_ATTRIBUTES: usize = 64;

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
    recorder: Option<Box<Recorder>>,
    start: Instant,
}

fn nanoseconds(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Profiling {
    pub fn new(subject: Arc<Subject>) -> Self {
        Self { subject, recorder: None, start: Instant::now() }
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

/// Every format can carry it as a name.
fn text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES + 1)]);
    shortened(&printable(&text), MAX_TEXT_BYTES)
}

impl State {
    fn profiling(&mut self) -> Option<&mut Profiling> {
        self.tasks.exchange().ok()?.profiling.as_mut()
    }

    fn record<R>(&mut self, heap: Heap, work: impl FnOnce(&mut Recorder, Cost) -> R) -> Option<R> {
        let cpu = nanoseconds(self.tasks.cpu_of_turn());
        let Profiling { recorder, start, .. } = self.profiling()?;
        let [heap, peak] = [heap.now, heap.peak].map(|bytes| bytes.try_into().unwrap_or(i64::MAX));
        Some(work(recorder.as_mut()?, Cost { wall: nanoseconds(start.elapsed()), cpu, heap, peak }))
    }
}

impl profiles::Host for State {
    fn start(&mut self, insists: bool) -> bool {
        let cpu = nanoseconds(self.tasks.cpu_of_turn());
        let is_wanted = |profiling: &&mut Profiling| insists || profiling.subject.source.is_some();
        let Some(Profiling { subject, recorder, start }) = self.profiling().filter(is_wanted) else { return false };
        let TenantProfiles { profile_store, memory, .. } = &*subject.allotment;
        (*recorder, *start) = (None, Instant::now());
        profile_store.make_room(memory);
        let (calls, depth) = (profile_store.settings.profiler_max_spans, profile_store.settings.profiler_max_depth);
        *recorder = Some(Recorder::new(calls, depth, memory.empty_permit(), Cost { cpu, ..Cost::default() }).into());
        subject.summary.lock().timestamp_ms =
            UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(0);
        true
    }

    fn enter(&mut self, caller: u32, name: Vec<u8>, file: Vec<u8>, line: u32, heap: Heap) -> Option<u32> {
        let function = Function { name: text(&name), file: text(&file), line };
        self.record(heap, |recorder, now| recorder.enter(caller as usize, function, now))??.try_into().ok()
    }

    fn leave(&mut self, call: u32, heap: Heap, has_thrown: bool) {
        self.record(heap, |recorder, now| recorder.leave(call as usize, now, has_thrown));
    }

    fn add_note(&mut self, call: u32, kind: NoteKind, name: Vec<u8>, given: Attributes) {
        let is_failure = matches!(kind, NoteKind::Slow | NoteKind::MemorySpike);
        let kind = ["tag", "mark", "slow", "memory_spike"][kind as usize];
        let name = if is_failure { kind.to_owned() } else { text(&name) };
        let attributes = given.iter().take(MAX_ATTRIBUTES).map(|(key, value)| (text(key), text(value))).collect();
        let note = Note { function: String::new(), kind, name, at_us: 0, attributes };
        if kind != "tag" {
            let attributes = note
                .attributes
                .iter()
                .map(|(key, value)| crate::telemetry::traces::span::attribute(key, value.clone()));
            self.trace_event(note.name.clone(), kind, attributes);
        }
        if let Some(Profiling { recorder: Some(recorder), start, .. }) = self.profiling() {
            recorder.add_note(call as usize, Note { at_us: nanoseconds(start.elapsed()) / 1000, ..note }, is_failure);
        }
    }
}

//! Lets PHP report to the profiler. The guest says when each call starts and ends, and the host keeps the profile, so
//! that it survives a trap.

use super::spans::SpansView;
use crate::telemetry::profiles::run::Note;
use crate::telemetry::profiles::{Cost, Function, Recorder, TaskProfile, nanoseconds};
use crate::telemetry::traces::attribute;
use crate::telemetry::{printable, shortened};
use crate::wit::profiles::{self, Heap, NoteKind};
use crate::wit::spans::Attributes;
use wasmtime::component::HasData;

const MAX_TEXT_BYTES: usize = 512;
const MAX_ATTRIBUTES: usize = 64;

/// Shortens and escapes the guest's text, so that every profile format can carry it.
fn text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES + 1)]);
    shortened(&printable(&text), MAX_TEXT_BYTES)
}

pub struct ProfilesView<'a> {
    pub spans: SpansView<'a>,
}

pub struct HasProfiles;

impl HasData for HasProfiles {
    type Data<'a> = ProfilesView<'a>;
}

impl ProfilesView<'_> {
    fn profiling(&mut self) -> Option<&mut TaskProfile> {
        self.spans.tasks.exchange().ok()?.profiling.as_mut()
    }

    fn record<R>(&mut self, heap: Heap, work: impl FnOnce(&mut Recorder, Cost) -> R) -> Option<R> {
        let cpu = nanoseconds(self.spans.tasks.cpu_of_turn());
        let TaskProfile { recorder, start, .. } = self.profiling()?;
        let [heap, peak] = [heap.now, heap.peak].map(|bytes| bytes.try_into().unwrap_or(i64::MAX));
        Some(work(recorder.as_mut()?, Cost { wall: nanoseconds(start.elapsed()), cpu, heap, peak }))
    }
}

impl profiles::Host for ProfilesView<'_> {
    fn start(&mut self, is_forced: bool) -> bool {
        let cpu = nanoseconds(self.spans.tasks.cpu_of_turn());
        self.profiling().is_some_and(|profiling| profiling.start_recording(is_forced, cpu))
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
            let attributes = note.attributes.iter().map(|(key, value)| attribute(key, value.clone()));
            self.spans.trace_event(note.name.clone(), kind, attributes);
        }
        if let Some(TaskProfile { recorder: Some(recorder), start, .. }) = self.profiling() {
            recorder.add_note(call as usize, Note { at_us: nanoseconds(start.elapsed()) / 1000, ..note }, is_failure);
        }
    }
}

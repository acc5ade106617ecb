//! Builds a profile from the calls that the guest reports. The profile is bounded in size and charged to its tenant.

use super::run::{Call, Cost, Function, Note, Recording};
use crate::config::Limit;
use crate::limits::quota::Permit;
use std::collections::HashMap;

/// The upper bound on `profiler_max_depth`.
const MAX_DEPTH: u32 = 512;
const MAX_NOTES: usize = 10_000;

/// What the host holds for a text, beside its bytes.
const STRING_OVERHEAD_BYTES: usize = 64;

pub struct Recorder {
    recording: Recording,
    numbers: HashMap<Function, usize>,
    max_calls: usize,
    max_depth: u32,
    /// The latest readings of the clocks and the heap.
    latest: Cost,
    /// The setting that has kept something out, if any.
    pub truncated_by: Option<Limit>,
}

impl Recorder {
    pub fn new(max_calls: u32, max_depth: u32, charge: Permit, now: Cost) -> Self {
        let functions = vec![Function { name: "main()".to_owned(), file: String::new(), line: 0 }];
        let calls = vec![Call { caller: 0, function: 0, cost: now, depth: 0, is_open: true, has_failed: false }];
        Self {
            recording: Recording { functions, calls, notes: Vec::new(), charge },
            numbers: HashMap::new(),
            max_calls: max_calls as usize,
            max_depth: if max_depth == 0 { MAX_DEPTH } else { max_depth.min(MAX_DEPTH) },
            latest: now,
            truncated_by: None,
        }
    }

    fn make_room(&mut self, bytes: usize) -> Option<()> {
        self.recording.charge.grow(bytes as u64).map_err(|setting| self.truncated_by = Some(setting)).ok()
    }

    /// Records the start of a call, and returns its number: 0 if the call is too deep to record, or `None` if the
    /// profile is full.
    pub fn enter(&mut self, caller: usize, function: Function, now: Cost) -> Option<usize> {
        let depth = self.recording.calls.get(caller)?.depth + 1;
        if depth > self.max_depth {
            return Some(0);
        }
        if self.recording.calls.len() > self.max_calls {
            self.truncated_by = Some(Limit::ProfilerMaxSpans);
            return None;
        }
        self.make_room(size_of::<Call>())?;
        let number = match self.numbers.get(&function) {
            Some(number) => *number,
            None => {
                self.make_room(2 * (function.name.len() + function.file.len() + 2 * STRING_OVERHEAD_BYTES))?;
                self.recording.functions.push(function.clone());
                *self.numbers.entry(function).or_insert(self.recording.functions.len() - 1)
            }
        };
        let calls = &mut self.recording.calls;
        if calls.len() == 1 {
            // The guest first reports its heap with its first call, so the request's own readings start here.
            calls[0].cost = Cost { heap: now.heap, peak: now.peak, ..calls[0].cost };
        }
        self.latest = now;
        calls.push(Call { caller, function: number, cost: now, depth, is_open: true, has_failed: false });
        Some(calls.len() - 1)
    }

    pub fn leave(&mut self, number: usize, now: Cost, has_failed: bool) {
        self.latest = now;
        if let Some(call) = self.recording.calls.get_mut(number).filter(|call| call.is_open && number > 0) {
            call.cost = now.minus(call.cost);
            call.is_open = false;
            call.has_failed |= has_failed;
        }
    }

    /// Attaches a note to call `number`. Returns `None` if there is no such call, or no room.
    pub fn add_note(&mut self, number: usize, mut note: Note, is_failure: bool) -> Option<()> {
        let call = self.recording.calls.get_mut(number)?;
        call.has_failed |= is_failure;
        note.function = self.recording.functions[call.function].name.clone();
        let texts = note.attributes.iter().flat_map(|(key, value)| [key, value]).chain([&note.function, &note.name]);
        let bytes = texts.map(|text| text.len() + STRING_OVERHEAD_BYTES).sum();
        if self.recording.notes.len() >= MAX_NOTES {
            return None;
        }
        self.make_room(bytes)?;
        self.recording.notes.push(note);
        Some(())
    }

    pub fn record_cpu(&mut self, cpu: i64) {
        self.latest.cpu = self.latest.cpu.max(cpu);
    }

    /// Ends the recording at `wall`, together with the calls that are still open.
    pub fn finish(mut self, wall: i64) -> Recording {
        let now = Cost { wall, ..self.latest };
        for call in self.recording.calls.iter_mut().filter(|call| call.is_open) {
            call.cost = now.minus(call.cost);
        }
        self.recording.calls.shrink_to_fit();
        self.recording
    }
}

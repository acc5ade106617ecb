//! Builds a profile from what the guest says of its calls, within its limits and charged to its tenant.

use super::run::{Call, Cost, Function, Note, Recording};
use crate::config::Limit;
use crate::limits::quota::Permit;
use std::collections::HashMap;

/// Whatever the setting says.
const MAX_DEPTH: u32 = 512;
const MAX_NOTES: usize = 10_000;

/// What the host holds for a text, beside its bytes.
const BYTES_FOR_A_TEXT: usize = 64;

pub struct Recorder {
    recording: Recording,
    numbers: HashMap<Function, usize>,
    max_calls: usize,
    max_depth: u32,
    /// The latest readings.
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

    /// Gives 0 for a call that is too deep, and none once there is no room.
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
                self.make_room(2 * (function.name.len() + function.file.len() + 2 * BYTES_FOR_A_TEXT))?;
                self.recording.functions.push(function.clone());
                *self.numbers.entry(function).or_insert(self.recording.functions.len() - 1)
            }
        };
        let calls = &mut self.recording.calls;
        if calls.len() == 1 {
            // The heap could not be known before.
            calls[0].cost = Cost { heap: now.heap, peak: now.peak, ..calls[0].cost };
        }
        self.latest = now;
        calls.push(Call { caller, function: number, cost: now, depth, is_open: true, has_failed: false });
        Some(calls.len() - 1)
    }

    pub fn leave(&mut self, number: usize, now: Cost, has_failed: bool) {
        self.latest = now;
        if let Some(call) = self.recording.calls.get_mut(number).filter(|call| call.is_open && number > 0) {
            (call.cost, call.is_open) = (now.minus(call.cost), false);
            call.has_failed |= has_failed;
        }
    }

    /// The note gets the name of the call's function.
    pub fn add_note(&mut self, number: usize, mut note: Note, is_failure: bool) -> Option<()> {
        let call = self.recording.calls.get_mut(number)?;
        call.has_failed |= is_failure;
        note.function = self.recording.functions[call.function].name.clone();
        let texts = note.attributes.iter().flat_map(|(key, value)| [key, value]).chain([&note.function, &note.name]);
        let bytes = texts.map(|text| text.len() + BYTES_FOR_A_TEXT).sum();
        (self.recording.notes.len() < MAX_NOTES).then_some(())?;
        self.make_room(bytes)?;
        self.recording.notes.push(note);
        Some(())
    }

    pub fn note_cpu(&mut self, cpu: i64) {
        self.latest.cpu = self.latest.cpu.max(cpu);
    }

    /// Calls that are still open end now.
    pub fn finish(mut self, wall: i64) -> Recording {
        let now = Cost { wall, ..self.latest };
        self.recording.calls.iter_mut().filter(|call| call.is_open).for_each(|call| call.cost = now.minus(call.cost));
        self.recording.calls.shrink_to_fit();
        self.recording
    }
}

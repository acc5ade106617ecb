//! The ways in which an instance can end badly.

use crate::capability::process::Exit;
use crate::config::Limit;
use crate::memory::Memory;
use std::fmt;
use wasmtime::WasmBacktrace;

const MAX_WASM_FRAMES: usize = 16;
const FRAMES_IN_A_MESSAGE: usize = 8;

/// Why an instance could not start, or cannot go on. Each `Limit` names the setting to raise.
#[derive(Debug)]
pub enum Failure {
    /// The guest kept running after it was interrupted at a time limit.
    Overdue(Limit),
    /// The instance has reached a limit on memory.
    OutOfMemory(Limit),
    /// A limit leaves no room for another instance.
    NoRoom(Limit),
    /// The tenant's settings conflict with what the base image has already initialised.
    NeedsBlankImage,
    /// PHP did not start, or the worker script ended before its loop.
    NotReady,
    Exited(u8),
    Trapped(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Overdue(setting) => write!(formatter, "PHP did not stop at its time limit ({setting})"),
            Self::OutOfMemory(setting) => write!(formatter, "the tenant is out of memory ({setting})"),
            Self::NoRoom(setting) => write!(formatter, "there is no room for another instance ({setting})"),
            Self::NeedsBlankImage => write!(formatter, "PHP cannot take these settings once it has started"),
            Self::NotReady => {
                write!(formatter, "PHP did not start, or the worker script ended before its request loop")
            }
            Self::Exited(status) => Exit(*status).fmt(formatter),
            Self::Trapped(trap) => write!(formatter, "PHP crashed: {trap}"),
        }
    }
}

impl std::error::Error for Failure {}

impl Failure {
    /// Classifies a trap. A guest that has run out of memory may crash in any way, so that cause takes precedence.
    pub(super) fn of(error: wasmtime::Error, memory: &Memory) -> Self {
        match error.downcast::<Self>() {
            Ok(failure) => failure,
            Err(_) if let Some(setting) = memory.exhausted() => Self::OutOfMemory(setting),
            Err(error) => match error.downcast_ref::<Exit>() {
                Some(Exit(status)) => Self::Exited(*status),
                None => Self::Trapped(format!("{}{}", error.root_cause(), innermost_functions(&error))),
            },
        }
    }
}

fn innermost_functions(error: &wasmtime::Error) -> String {
    let mut names = wasm_frames(error);
    names.truncate(FRAMES_IN_A_MESSAGE);
    if names.is_empty() { String::new() } else { format!(", in {}", names.join(" < ")) }
}

/// The names of the innermost functions of the guest.
pub fn wasm_frames(error: &wasmtime::Error) -> Vec<&str> {
    let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], |backtrace| backtrace.frames());
    frames.iter().filter_map(|frame| frame.func_name()).take(MAX_WASM_FRAMES).collect()
}

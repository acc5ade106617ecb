//! Reports where an instance was when it trapped: its PHP stack, and its C stack.

use crate::runtime::failure::{Failure, wasm_frames};
use crate::runtime::state::State;
use crate::telemetry::{printable, tenant_log};
use crate::wit::FrameLayout;
use std::ffi::CStr;
use wasmtime::{Store, WasmCoreDump};

const MAX_FRAMES: usize = 16;
const MAX_NAME_BYTES: usize = 512;

pub struct PhpFrame {
    /// `None` for the top-level code of a file.
    function: Option<String>,
    /// The file and the line. `None` for a built-in function.
    place: Option<(String, u32)>,
}

/// Walks PHP's call stack in the guest's memory, innermost frame first. The memory may hold anything at all.
pub fn php_frames(memory: &[u8], layout: &FrameLayout) -> Vec<PhpFrame> {
    let from = |address: u32, offset: u32| memory.get(address.checked_add(offset)? as usize..);
    let word = |address, offset| Some(u32::from_le_bytes(*from(address, offset)?.first_chunk()?)).filter(|it| *it != 0);
    let text = |string| {
        let bytes = from(string, layout.string_text)?;
        let text = CStr::from_bytes_until_nul(&bytes[..bytes.len().min(MAX_NAME_BYTES)]).ok()?;
        Some(printable(&text.to_string_lossy()))
    };
    let describe = |frame| {
        let function = word(frame, layout.frame_function)?;
        let place = || {
            let line = word(word(frame, layout.frame_instruction)?, layout.instruction_line);
            Some((text(word(function, layout.function_file)?)?, line.unwrap_or(0)))
        };
        let is_built_in = *from(function, layout.function_kind)?.first()? == 1;
        Some(PhpFrame {
            function: word(function, layout.function_name).and_then(text),
            place: (!is_built_in).then(place).flatten(),
        })
    };
    let frames = std::iter::successors(word(layout.innermost, 0), |frame| word(*frame, layout.frame_caller));
    frames
        .take(MAX_FRAMES)
        .filter_map(describe)
        .filter(|frame| frame.function.is_some() || frame.place.is_some())
        .collect()
}

/// Logs the backtrace of a trap, and writes a core dump if those are enabled.
pub fn report(error: &wasmtime::Error, store: &mut Store<State>, layout: &FrameLayout) {
    let Some(dump) = error.downcast_ref::<WasmCoreDump>() else { return };
    let context = store.data().context.clone();
    let frames = dump.memories().first().map(|memory| php_frames(memory.data(&*store), layout)).unwrap_or_default();
    let describe = |PhpFrame { function, place }: &PhpFrame| {
        let function = function.as_ref().map(|name| format!("{name}()"));
        let place = place.as_ref().map(|(file, line)| format!("{file}:{line}"));
        Vec::from_iter(function.into_iter().chain(place)).join(" at ")
    };
    let php_stack = Vec::from_iter(frames.iter().map(describe)).join(" < ");
    let (php_file, php_line) = frames.into_iter().find_map(|frame| frame.place).unzip();
    let name = context.log.name();
    let dumps = context.telemetry.core_dumps.as_ref().filter(|_| !error.is::<Failure>());
    let written = dumps.and_then(|dumps| dumps.write(name, || dump.serialize(&mut *store, name)));
    let core_dump = written.map(tracing::field::display);
    let wasm_stack = wasm_frames(error).join(" < ");
    let place =
        if php_stack.is_empty() { "no PHP code was running".to_owned() } else { format!("PHP was in {php_stack}") };
    tenant_log!(context.log, ERROR, event = "backtrace", php_file, php_line, wasm_stack, core_dump, "{place}");
}

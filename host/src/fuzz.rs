//! The fuzz targets, which `tests/fuzz/run` builds and starts. They are no part of the library's interface.

use crate::capability;
use crate::config;
use crate::http;
use crate::runtime;
use crate::wit::FrameLayout;

/// The variable `TARGET` chooses.
pub fn target() -> fn(&[u8]) {
    match std::env::var("TARGET").unwrap_or_default().as_str() {
        "manifest" => config::fuzz::manifest,
        "deny-rules" => config::fuzz::deny_rules,
        "request" => http::fuzz::request,
        "htaccess" => http::fuzz::htaccess,
        "profile" => http::fuzz::profile,
        "guest-text" => capability::fuzz::guest_text,
        "guest-memory" => guest_memory,
        other => panic!("there is no target `{other}`"),
    }
}

/// What a guest has left behind at a trap. It has chosen the layout too.
fn guest_memory(memory: &[u8]) {
    let Some(offsets) = memory.first_chunk::<9>() else { return };
    let [
        innermost,
        frame_caller,
        frame_function,
        frame_instruction,
        instruction_line,
        function_kind,
        function_name,
        function_file,
        string_text,
    ] = offsets.map(|byte| i32::from(byte.cast_signed()).cast_unsigned());
    let layout = FrameLayout {
        innermost,
        frame_caller,
        frame_function,
        frame_instruction,
        instruction_line,
        function_kind,
        function_name,
        function_file,
        string_text,
    };
    runtime::php_frames(memory, &layout);
}

//! The settings that shape machine code. The build script and the server share this file, so that they agree.

use wasmtime::Config;

pub fn config() -> Config {
    let mut config = Config::new();
    // A request is a stackful async call, a Fiber is a thread, and a bailout is an exception.
    config.wasm_component_model_async(true).wasm_component_model_async_stackful(true);
    config.wasm_component_model_threading(true).wasm_exceptions(true);
    // The build's checks for preemption read a second memory, and are marked as rarely true.
    config.wasm_multi_memory(true).wasm_branch_hinting(true);
    // The `memory` module keeps raw addresses into linear memory.
    config.memory_may_move(false);
    // Maps from machine code to wasm offsets would be a third of the binary, and backtraces need only names.
    config.generate_address_map(false);
    config
}

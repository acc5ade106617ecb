//! The Rust side of `wit/`, the contract between the host and the guest, as Wasmtime generates it.

mod error;

wasmtime::component::bindgen!({
    path: "../wit",
    world: "guest",
    imports: {
        "kraal:guest/tasks.claim-stack": store,
        "kraal:guest/tasks.release-stack": store,
        "kraal:guest/tasks": trappable,
        "kraal:guest/http": trappable,
        "kraal:guest/process.exit": trappable,
        "kraal:guest/descriptors.poll": trappable,
        "kraal:guest/files.sync": trappable,
        "kraal:guest/sockets.look-up": trappable,
        "kraal:guest/sockets.query": trappable,
        "kraal:guest/programs.await-end": trappable,
        "kraal:guest/signals": trappable,
        "kraal:guest/mail.send": trappable,
        "kraal:guest/promises": trappable,
        "kraal:guest/shared.lock": trappable,
        "kraal:guest/shared.unlock": trappable,
        "kraal:guest/shared.use-slot": trappable,
        "kraal:guest/shared.wait": trappable,
    },
});

pub use self::kraal::guest::types::Error;
pub use self::kraal::guest::{
    cache, descriptors, files, http, mail, pagecache, process, profiles, programs, promises, scripts, shared, signals,
    sockets, spans, tasks,
};

/// Names a task within its instance. The export `handle` takes it.
pub type TaskId = u32;

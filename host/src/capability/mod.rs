//! What a guest can do: one module for each interface of `wit/`, holding its policy and its accounting.
//!
//! The guest is hostile. A refusal reaches it as a [`wit::Error`]. A call that breaks the contract is a
//! [`wasmtime::Error`], which traps its instance.

pub mod cache;
pub mod descriptors;
mod error;
pub mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod http;
pub mod job_output;
pub mod mail;
pub mod process;
pub mod profiles;
pub mod programs;
pub mod promises;
pub mod scripts;
pub mod shared;
pub mod sockets;
pub mod sources;
pub mod spans;
mod system;
pub mod tasks;
pub mod vitals;

use crate::memory;
use crate::runtime::State;
use wasmtime::component::{HasSelf, Linker};

pub mod wit {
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
        cache, descriptors, files, http, mail, process, profiles, programs, promises, scripts, shared, sockets, spans,
        tasks,
    };
}

type Host = HasSelf<State>;

pub fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wit::wasi::clocks::wall_clock::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::wasi::clocks::monotonic_clock::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::wasi::random::random::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::process::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::tasks::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::descriptors::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::files::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::sockets::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::http::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::programs::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::mail::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::cache::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::scripts::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::shared::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::promises::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::spans::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::profiles::add_to_linker::<_, Host>(linker, |state| state)?;
    memory::add_to_linker(linker)
}

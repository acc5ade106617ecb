//! Runs guests on Wasmtime.

mod async_worker;
mod embedded;
mod engine;
mod executor;
mod features;
pub mod heap;
mod instance;
mod launcher;
mod panics;
mod scheduler;
mod spares;
mod stacks;
mod state;
mod ticker;

pub use state::State;

pub use embedded::{EmbeddedGuest, exported_files};
pub use engine::Runtime;
pub use executor::{Executor, RunQueue};
#[cfg(feature = "fuzz")]
pub use instance::backtrace::php_frames;
pub use instance::{Failure, Instance};
pub use launcher::{CRASHED, Launcher, MEMORY_TO_START};
pub use panics::contain_panic;
pub use scheduler::{IdleTimer, Intake};
pub use spares::Spares;

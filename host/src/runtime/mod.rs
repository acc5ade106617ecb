//! Runs guests on Wasmtime.
//!
//! The [`Runtime`] holds the engine and the compiled guest. A [`Launcher`] makes an [`Instance`] from an [`Image`], and
//! the instance's `State` owns all that its capabilities use. Work is scheduled at two levels: the [`Executor`] shares
//! threads between tenants, and `scheduler` shares one instance between its tasks.

mod async_worker;
mod base_image;
mod embedded;
mod engine;
mod executor;
mod failure;
mod features;
pub mod heap;
mod image;
mod instance;
mod launcher;
mod linker;
mod panics;
mod preemption;
mod scheduler;
mod spares;
mod state;
mod ticker;

pub use embedded::{EmbeddedGuest, exported_files};
pub use engine::Runtime;
pub use executor::{Executor, RunQueue};
pub use failure::Failure;
pub use image::Image;
pub use instance::Instance;
#[cfg(feature = "fuzz")]
pub use instance::backtrace::php_frames;
pub use launcher::{CRASHED, Launcher, MEMORY_TO_START};
pub use panics::contain_panic;
pub use scheduler::{IdleTimer, Intake};
pub use spares::Spares;

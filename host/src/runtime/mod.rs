//! Runs guests on Wasmtime.

mod embedded;
mod engine;
mod features;
mod instance;
mod scheduler;
mod ticker;

pub use engine::Runtime;
pub use instance::{Failure, Instance};
pub use scheduler::Intake;

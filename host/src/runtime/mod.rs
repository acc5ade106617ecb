//! Runs guests on Wasmtime.

mod embedded;
mod engine;
mod executor;
mod features;
mod image;
mod instance;
mod launcher;
mod scheduler;
mod ticker;

pub use engine::Runtime;
pub use executor::{Executor, Lane};
pub use image::Image;
pub use instance::{Failure, Instance};
pub use launcher::{CRASHED, Launcher};
pub use scheduler::Intake;

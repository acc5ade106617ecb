//! Runs guests on Wasmtime.

mod embedded;
mod engine;
mod executor;
mod features;
mod image;
mod instance;
mod scheduler;
mod ticker;

pub use engine::Runtime;
pub use executor::{Executor, Lane};
pub use image::Image;
pub use instance::{Failure, Instance};
pub use scheduler::Intake;

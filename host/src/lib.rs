//! Kraal, a PHP application server that runs each site in its own WebAssembly sandbox.
//!
//! Imports point one way, from `cli` through `server`, `http`, `tenant`, `runtime` and `capability` down to `config`.
//! `layers.rs` lists the whole order and tests it. `docs/internals/architecture.md` follows a request through the layers.

mod admin;
mod async_call;
mod capability;
mod cli;
mod cluster;
mod config;
mod context;
mod descriptor;
mod exchange;
mod filesystem;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod hardening;
mod http;
#[cfg(test)]
mod layers;
mod limits;
mod memory;
mod network;
mod runtime;
mod server;
mod shared_state;
mod sources;
mod telemetry;
mod tenant;
mod wit;

pub use crate::cli::main;
pub use crate::runtime::EmbeddedGuest;

#[cfg(test)]
mod property {
    use proptest::strategy::Strategy;
    use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

    /// Runs a property test on the same cases every time.
    pub fn check<S: Strategy>(cases: S, holds: impl Fn(S::Value) -> TestCaseResult) {
        let config =
            Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        if let Err(failure) = TestRunner::new(config).run(&cases, holds) {
            panic!("{failure}");
        }
    }
}

//! What a guest can do: one module for each interface in `wit/`, with that interface's policy and accounting.
//!
//! Each module implements its interface on a *view*: a struct of references to just those parts of the instance and
//! of its tenant that the interface uses. `runtime` owns the parts, and builds a view for each call.
//!
//! The guest is hostile. A refusal reaches it as a [`wit::Error`](crate::wit::Error). A call that breaks the contract
//! returns a [`wasmtime::Error`], which traps the instance.

pub mod cache;
pub mod clocks;
pub mod descriptors;
pub mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod http;
pub mod mail;
pub mod page_cache;
pub mod pages;
pub mod process;
pub mod profiles;
pub mod programs;
pub mod promises;
pub mod random;
pub mod scripts;
pub mod shared;
pub mod signals;
pub mod sockets;
pub mod spans;
pub mod tasks;

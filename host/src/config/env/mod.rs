//! Settings from environment variables.

pub mod standalone;
pub mod variables;

//! What the operator talks to: the control socket, the routes of the internal listener, and the API on both.

pub mod api;
pub mod control;
mod health;
mod metrics;
mod page;
mod profiler;
mod request;
pub mod routes;
mod settings;
mod shared_state;
mod state;
mod status;

pub use state::Admin;

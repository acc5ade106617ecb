//! What the operator talks to: the control socket, and the routes of the internal listener.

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

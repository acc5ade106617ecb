//! What the operator talks to: the control socket, and the routes of the internal listener.

pub mod control;
mod metrics;
mod page;
mod profiler;
mod routes;
mod shared_state;
mod status;

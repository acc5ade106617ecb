//! Listeners, TLS and connections: everything below a single request.

pub mod activity;
pub mod connection;
pub mod fairness;
pub mod listener;
pub mod tls;

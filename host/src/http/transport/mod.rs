//! Everything below a single request: `listener` binds sockets, `accept` takes connections from them, and `connection`
//! speaks TLS and HTTP on each.

pub mod accept;
pub mod activity;
pub mod connection;
pub mod fairness;
pub mod listener;
pub mod tls;

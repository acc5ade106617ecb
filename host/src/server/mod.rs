//! The running server and its life cycle.
//!
//! The `Acceptor` takes connections, the `Dispatcher` hands each of their requests to a site, and the
//! `SiteRegistry` holds the sites. The [`Supervisor`] reacts to signals and commands by reloading or draining.
//! `handover` passes the server on to a new process.

mod acceptor;
mod billing;
mod dispatch;
mod drain;
mod edit;
mod handover;
mod lifecycle;
mod registry;
mod reload;
mod reload_plan;
mod shared_purges;
mod sizing;
mod state;
mod supervisor;
mod systemd;

pub use edit::edit_without_server;
pub use handover::Predecessor;
pub use lifecycle::Phase;
pub use reload::{Command, Reloader};
pub use sizing::log_cpu_count;
pub use state::Server;
pub use supervisor::{Replaced, Supervisor, SupervisorHandle};
pub use systemd::activated_sockets;

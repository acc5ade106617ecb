//! `kraal serve --replace`: how a new process, the successor, takes over from the running one, its predecessor.
//!
//! | Successor | Predecessor |
//! |---|---|
//! | Sends `replace` to the control socket | |
//! | | `Offer`, with copies of its sockets. It goes on serving |
//! | Loads the manifest, is confined, starts its tenants. `Ready` | |
//! | | Holds back commands. `Paused`, with those that it has run since the offer |
//! | Repeats those commands. `CaughtUp` | |
//! | | `Go`. It stops accepting and starts no more jobs |
//! | Accepts connections | |
//! | | `Released`, with how far each job's schedule has been followed. It drains |
//! | Starts its jobs | |
//!
//! Sending `Go` is the one step that cannot be undone. Until then the predecessor has given up nothing, and it sends
//! `Refused` before it drops a successor. So a successor that finds the connection closed knows that its predecessor has
//! died, and takes over.

mod message;
mod offer;
mod predecessor;

pub use offer::Offers;
pub use predecessor::Predecessor;

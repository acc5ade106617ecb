//! Obtains, stores and renews the certificates of the tenants that have `tls = "acme"`.
//!
//! `renewal` is the background task. It asks each tenant's `plan` what is due, and `order` carries out the protocol.
//! Replicas take turns and store the results through `sharing`, and `adoption` installs what the others have stored.

mod adoption;
mod client;
mod leaf;
mod order;
mod plan;
mod renewal;
mod sharing;
mod state;

pub use renewal::renew_forever;
pub use state::{Acme, certificate_path};

//! Obtains, stores and renews the certificates of the tenants that have `tls = "acme"`.
//!
//! `renewal` is the background task. It asks each tenant's `plan` what is due, and `order` carries out the protocol.

mod client;
mod leaf;
mod order;
mod plan;
mod renewal;
mod state;

pub use renewal::renew_forever;
pub use state::Acme;

//! HTTP, from a socket to a static file or a tenant's PHP, and back.
//!
//! `transport` has connections and TLS, `request` has what is known about one request, and `site` answers it.

#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod host_table;
pub mod request;
mod response;
pub mod site;
pub mod transport;

pub use response::{Response, json_response, plain_text, redirect, status_response, with_body};
pub use site::layout::check_site;
pub use transport::listener::Listeners;

//! Decides what a path means: a file, a script, a redirect or nothing. Whether the client may have it is decided later.
//!
//! `strategy` holds the rules, as a plain function over the `Lookup` trait. `router` gives it a site's real files.

mod redirect;
mod route;
mod router;
mod script_cache;
mod strategy;
#[cfg(test)]
mod tests;

pub use redirect::redirect_for;
pub use route::{Route, Script};
pub use router::Router;
pub use strategy::{Found, INDEX_FILES};

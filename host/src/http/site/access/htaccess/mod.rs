//! What a site's `.htaccess` files deny, as Apache 2.4 merges them from the document root down.
//!
//! `syntax` parses a file into a tree, `rules` reads the access rules from that tree, and `cache` keeps the result for
//! each folder. `chain` evaluates the files on a request's path. A tenant writes these files, so all the work on them
//! is paid from a `Budget`.

mod access;
mod budget;
mod cache;
mod chain;
mod environment;
#[cfg(any(test, feature = "fuzz"))]
pub mod example;
mod expression;
mod file_tests;
mod outcome;
mod regex;
mod request;
mod rewrite;
mod rules;
mod syntax;
#[cfg(test)]
mod tests;
mod unknown;

pub use budget::Budget;
pub use cache::Cache;
pub use outcome::Rewritten;
pub use request::{Origin, Request};

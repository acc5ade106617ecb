//! A site's `.htaccess` files, as Apache 2.4 merges and applies them from the document root down.
//!
//! `syntax` parses a file into a tree, `rules` reads that tree into scopes, and `cache` keeps the result for each
//! folder. `chain` makes one pass over the files on a path, through the modules that are named after Apache's. A request
//! makes another pass after each rewrite, and its `Visit` carries what one pass leaves for the next. In the end that
//! becomes the `Effects` on the script and the response, which `memo` remembers for static files.
//!
//! A tenant writes these files, so all the work on them is paid from a `Budget`.

mod access;
mod authentication;
mod budget;
mod cache;
mod chain;
mod effects;
mod environment;
#[cfg(any(test, feature = "fuzz"))]
pub mod example;
mod expires;
mod expression;
mod files;
mod headers;
mod media;
mod memo;
mod modules;
mod outcome;
mod premises;
mod redirect;
mod regex;
mod request;
mod rewrite;
mod rules;
mod settings;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod unknown;
pub mod url;
mod variable;
mod visit;

pub use budget::Budget;
pub use cache::Cache;
pub use chain::Chain;
pub use effects::{Effects, Maker};
pub use files::TenantFiles;
pub use media::Handler;
pub use memo::Observed;
pub use outcome::{Answer, Outcome};
pub use premises::{Grounds, Premises};
pub use request::{Origin, Request};
pub use settings::ErrorPage;
pub use variable::joined;
pub use visit::Visit;

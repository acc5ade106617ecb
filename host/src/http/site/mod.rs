//! A tenant as a web site. Start at `handler`, which takes a request through the other modules:
//!
//! - `throttle` turns away clients that send too much.
//! - `authorize` finds the request's target with `routing`, and applies the rules in `access` and the site's own in
//!   `htaccess` to it.
//! - `static_file` or `php` makes the response, and `response_headers` and `compression` finish it.
//! - `page_cache` stands in front of `php`, and answers with a script's earlier response if it may.
//! - `sendfile` replaces a script's response with the file that it names.
//! - `proxy` has another server make the response, and `header_rules` applies the manifest's headers to any.
//! - `cache_control` keeps a visitor's own response out of shared caches.
//!
//! `state` holds what a site keeps between requests, and `layout` what it reads from its folders. All of them look at
//! files through `disk`, which never blocks an HTTP thread.

mod access;
mod authorize;
mod cache_control;
pub mod compression;
mod disk;
mod handler;
pub mod header_rules;
pub(super) mod htaccess;
pub mod layout;
mod page_cache;
mod php;
mod proxy;
pub mod response_headers;
mod routing;
mod sendfile;
mod state;
pub mod static_file;
mod throttle;

pub use access::passwords::credentials;
pub use state::Site;

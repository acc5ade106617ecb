//! One request, whichever site it is for: its client, path, body and ID, and how it is logged and counted.

pub mod access_log;
pub mod authority;
pub mod body;
pub mod client;
pub mod combined_log;
pub mod context;
pub mod id;
pub mod metrics;
pub mod profiling;
pub mod span;
pub mod url_path;

//! Worker mode: a worker's life cycle, concurrent requests, and the cleanup between requests.

mod cleanup;
mod frankenphp;
mod lifecycle;
mod multiplexing;
mod read_only_database;
mod shared_connections;

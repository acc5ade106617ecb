//! Black-box tests: the real binary, real PHP, and real servers on loopback.

#![cfg(test)]

mod api;
mod applications;
mod backup;
mod capacity;
mod cli;
mod config;
mod customers;
mod filesystem;
mod http;
mod images;
mod manual;
mod observability;
mod php;
mod sandbox;
mod server;
mod soak;
mod support;
mod workers;

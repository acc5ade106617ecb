//! Black-box tests: the real binary, real PHP, and real servers on loopback.

#![cfg(test)]

mod applications;
mod command_line;
mod connections;
mod faults;
mod files;
mod frankenphp;
mod manifest;
mod multiplexing;
mod network;
mod routing;
mod sapi;
mod support;
mod workers;

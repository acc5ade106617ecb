//! Black-box tests: the real binary, real PHP, and real servers on loopback.

#![cfg(test)]

mod applications;
mod checking;
mod command_line;
mod connections;
mod faults;
mod files;
mod frankenphp;
mod hostile;
mod http;
mod isolation;
mod manifest;
mod multiplexing;
mod network;
mod quotas;
mod reloading;
mod sapi;
mod scale;
mod support;
mod wall;
mod workers;

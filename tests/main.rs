//! Black-box tests: the real binary, real PHP, and real servers on loopback.

#![cfg(test)]

mod api;
mod applications;
mod async_tasks;
mod capacity;
mod checking;
mod command_line;
mod connections;
mod debugging;
mod extensions;
mod faults;
mod files;
mod frankenphp;
mod freshness;
mod hostile;
mod http;
mod images;
mod integers;
mod isolation;
mod jobs;
mod leftovers;
mod libraries;
mod mail;
mod manifest;
mod moving_in;
mod multiplexing;
mod network;
mod observability;
mod operating;
mod programs;
mod quotas;
mod reloading;
mod request_object;
mod sapi;
mod scale;
mod setting_up;
mod shared_state;
mod snapshots;
mod soak;
mod storage;
mod support;
mod wall;
mod workers;

//! The sandbox: isolation, network rules, containment of faults, and the hardening of the process.

mod faults;
mod hardening;
mod hostile_guest;
mod isolation;
mod network;

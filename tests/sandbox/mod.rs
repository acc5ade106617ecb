//! What contains a tenant: isolation, network rules, the cost of each fault, and the hardening of the process.

mod faults;
mod hardening;
mod hostile_guest;
mod isolation;
mod network;

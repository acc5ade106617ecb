//! The running server as an operator manages it: reloads, the API, jobs, the state folder and ACME certificates.

mod acme;
mod acme_proxy;
mod api;
mod api_kill;
mod jobs;
mod reload;
mod replicas;
mod state_folder;
mod systemd;
pub mod upgrade;
mod upgrade_load;

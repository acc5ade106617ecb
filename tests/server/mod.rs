//! The running server as an operator manages it: reloads, jobs, the state folder and ACME certificates.

mod acme;
mod acme_proxy;
mod jobs;
mod reload;
mod state_folder;

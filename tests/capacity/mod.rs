//! What happens at a limit: instances, connections, quotas, spools and streams.

mod disconnects;
mod idle_connections;
mod instances;
mod quotas;
mod response_framing;
mod restarts;
mod scaling;
mod transfers;

//! What is bounded: instances, connections, spools and streams give way or push back.

mod connections;
mod departures;
mod endings;
mod generations;
mod instances;
mod transfers;

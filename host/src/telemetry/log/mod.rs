//! Log lines, from the code that writes them to standard output and `kraal logs`.

pub mod journal;
pub mod queue;
pub mod request;
pub mod tenant;

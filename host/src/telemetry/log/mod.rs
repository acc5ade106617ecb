//! Log lines, from the code that writes them to standard output and `kraal logs`.

pub mod job_output;
pub mod journal;
pub mod queue;
pub mod request;
pub mod site_logs;
pub mod subscriber;
pub mod tenant;

//! The kinds of rule that keep a client from a path. Each answers only its own question: `authorize` applies them all.

pub mod basic_auth;
pub mod deny_rules;
pub mod passwords;
pub mod private_files;

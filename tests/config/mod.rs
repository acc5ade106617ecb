//! How settings are read, and how a wrong one is reported.

mod manifest;
mod settings;

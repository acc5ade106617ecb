//! How settings are parsed, and how invalid ones are reported.

mod manifest;
mod settings;

//! The commands of `kraal`, other than `serve`.

mod config;
mod run;
mod setup;

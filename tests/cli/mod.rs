//! The commands of `kraal`, other than `serve`.

mod config;
mod init;
mod outside_scripts;
mod run;
mod setup;
mod tenant;

//! `kraal guest export`: writes out PHP's WebAssembly modules, for debugging them with other tools.

use crate::runtime::exported_files;
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

/// The Wasmtime options that PHP needs: exceptions for its bailouts, threads for Fibers, and a larger stack.
const FEATURES: &str = "exceptions,component-model-async,component-model-threading,max-wasm-stack=8000000";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write PHP's WebAssembly modules to a folder, with their functions' names, for the wasmtime CLI
    Export {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

pub fn run(Command::Export { folder }: Command) -> Result<ExitCode> {
    let context = || format!("cannot write to {}", folder.display());
    fs::create_dir_all(&folder).with_context(context)?;
    for (name, bytes) in exported_files()? {
        fs::write(folder.join(name), bytes).with_context(context)?;
    }
    let module = folder.canonicalize()?.join("php-cli.wasm").to_string_lossy().replace('\'', r"'\''");
    println!("To run a script of the current folder, with Wasmtime 48:");
    println!("wasmtime run -W {FEATURES} --dir . '{module}' script.php");
    Ok(ExitCode::SUCCESS)
}

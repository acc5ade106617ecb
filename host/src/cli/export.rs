//! `kraal guest export`.

use crate::runtime::exported_files;
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

/// Bailouts are exceptions, and Fibers are threads. PHP's recursion needs more than the usual stack.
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
    let cannot = || format!("cannot write to {}", folder.display());
    fs::create_dir_all(&folder).with_context(cannot)?;
    for (name, bytes) in exported_files()? {
        fs::write(folder.join(name), bytes).with_context(cannot)?;
    }
    let module = folder.canonicalize()?.join("php-cli.wasm").to_string_lossy().replace('\'', r"'\''");
    println!("To run a script of the current folder, with Wasmtime 48:");
    println!("wasmtime run -W {FEATURES} --dir . '{module}' script.php");
    Ok(ExitCode::SUCCESS)
}

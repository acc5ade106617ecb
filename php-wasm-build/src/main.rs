//! Builds the guest from the command line and shows its progress. Cargo hides the output of a build script.

use anyhow::{Result, bail};
use php_wasm_build::Cache;

fn main() -> Result<()> {
    let cache = Cache::open()?;
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let result = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => php_wasm_build::build(&cache)?.component,
        ["php-source"] => php_wasm_build::php_source(&cache)?,
        ["library", name] => php_wasm_build::build_library(&cache, name)?,
        _ => bail!(
            "usage: php-wasm-build [php-source | library NAME]\nBuilds the guest or that part, and prints its path."
        ),
    };
    println!("{}", result.display());
    Ok(())
}

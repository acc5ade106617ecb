//! Builds the guest from the command line and shows its progress. Cargo hides the output of a build script.

use anyhow::{Result, bail};
use php_wasm_build::Cache;

fn main() -> Result<()> {
    let cache = Cache::open()?;
    let result = match std::env::args().nth(1).as_deref() {
        None => php_wasm_build::build(&cache)?.component,
        Some("php-source") => php_wasm_build::php_source(&cache)?,
        Some(_) => bail!("usage: php-wasm-build [php-source]\nPrints the path of the guest, or of PHP's source tree."),
    };
    println!("{}", result.display());
    Ok(())
}

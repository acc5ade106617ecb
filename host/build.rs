//! Builds the guest and compiles it to machine code, which `runtime::engine` embeds.

#[path = "src/runtime/features.rs"]
mod features;

use anyhow::Result;
use php_wasm_build::{Cache, Inputs, Placement};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{env, fs};
use wasmtime::Engine;

fn main() -> Result<()> {
    for folder in php_wasm_build::FOLDERS {
        println!("cargo::rerun-if-changed=../{folder}");
    }
    for variable in php_wasm_build::VARIABLES {
        println!("cargo::rerun-if-env-changed={variable}");
    }

    let mut config = features::config();
    // Naming the target keeps Cranelift to its baseline instructions, whatever this machine's CPU has.
    config.target(&env::var("TARGET")?)?;
    let engine = Engine::new(&config)?;
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);

    let cache = Cache::open()?;
    let guest = php_wasm_build::build(&cache)?;
    let inputs = Inputs::new().file(&guest.component)?.file(&guest.blank_image)?.text(settings.finish().to_le_bytes());
    let compiled = cache.step("machine-code", &inputs, |folder| {
        fs::write(folder.join("guest.cwasm"), engine.precompile_component(&fs::read(&guest.component)?)?)?;
        Ok(fs::write(folder.join("blank-image.cwasm"), engine.precompile_module(&fs::read(&guest.blank_image)?)?)?)
    })?;
    for file in ["guest.cwasm", "blank-image.cwasm"] {
        fs::copy(compiled.join(file), PathBuf::from(env::var("OUT_DIR")?).join(file))?;
    }
    let Placement { offset, address, length } =
        php_wasm_build::locate_data(&fs::read(&guest.blank_image)?, &fs::read(compiled.join("blank-image.cwasm"))?)?;
    let placement = format!("({address}, {offset}..{})", offset + length);
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("placement.rs"), placement)?)
}

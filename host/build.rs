//! Builds the guest and compiles it to machine code, which `runtime::embedded` embeds.

#[path = "src/runtime/features.rs"]
mod features;

use anyhow::Result;
use php_wasm_build::{Cache, Inputs};
use std::hash::{DefaultHasher, Hash, Hasher};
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
    let code = Inputs::new().file(&guest.component)?;
    let compiled = cache.step("machine-code", &code.clone().text(settings.finish().to_le_bytes()), |folder| {
        Ok(fs::write(folder.join("guest.cwasm"), engine.precompile_component(&fs::read(&guest.component)?)?)?)
    })?;
    let out = std::path::PathBuf::from(env::var("OUT_DIR")?);
    fs::copy(compiled.join("guest.cwasm"), out.join("guest.cwasm"))?;
    fs::copy(&guest.blank_image, out.join("blank-image"))?;
    fs::copy(&guest.constant_bytes, out.join("constant-bytes"))?;
    println!("cargo::rustc-env=GUEST_BUILD={}", code.file(&guest.blank_image)?.hash());
    Ok(())
}

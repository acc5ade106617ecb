//! Builds the guest and compiles it to machine code, which `lib.rs` embeds.

#[path = "../host/src/runtime/features.rs"]
mod features;

use anyhow::{Context, Result};
use php_wasm_build::{Cache, Guest, Inputs};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;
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
    let modules = Inputs::new().file(&guest.component)?.file(&guest.command)?;
    let packed = cache.step("exported", &modules, |folder| pack(&guest, &folder.join("modules.zst")))?;
    fs::copy(packed.join("modules.zst"), out.join("modules.zst"))?;
    fs::write(out.join("component-bytes"), guest.component.metadata()?.len().to_string())?;
    println!("cargo::rustc-env=PHP_VERSION={}", php_wasm_build::php_version()?);
    println!("cargo::rustc-env=WASMTIME_VERSION={}", wasmtime_version()?);
    println!("cargo::rustc-env=GUEST_BUILD={}", code.file(&guest.blank_image)?.hash());
    Ok(())
}

/// Compresses both modules for `kraal guest export`. The blank image has most of their data, so it is the dictionary.
fn pack(guest: &Guest, path: &Path) -> Result<()> {
    let image = fs::read(&guest.blank_image)?;
    let mut packer = zstd::Encoder::with_ref_prefix(fs::File::create(path)?, 6, &image)?;
    packer.long_distance_matching(true)?;
    packer.window_log(27)?;
    packer.write_all(&[fs::read(&guest.component)?, fs::read(&guest.command)?].concat())?;
    Ok(packer.finish().map(drop)?)
}

/// The `wasmtime` crate does not export its version, so this reads the workspace's pin.
fn wasmtime_version() -> Result<&'static str> {
    let pin = include_str!("../Cargo.toml").split_once("wasmtime = { version = \"=");
    pin.and_then(|(_, rest)| rest.split('"').next()).context("Wasmtime is not pinned")
}

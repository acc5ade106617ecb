//! Builds the guest and compiles it to machine code, which `lib.rs` embeds.

#[path = "../host/src/runtime/features.rs"]
mod features;

use anyhow::{Context, Result};
use php_wasm_build::{Cache, Guest, Inputs};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};
use wasmtime::Engine;

/// Cranelift's names for what every x86-64 processor since about 2015 has. The baseline has only SSE2.
const X86_64_V3: [&str; 11] =
    ["sse3", "ssse3", "sse41", "sse42", "popcnt", "avx", "avx2", "fma", "bmi1", "bmi2", "lzcnt"];

fn main() -> Result<()> {
    for folder in php_wasm_build::FOLDERS {
        println!("cargo::rerun-if-changed=../{folder}");
    }
    for variable in php_wasm_build::VARIABLES {
        println!("cargo::rerun-if-env-changed={variable}");
    }

    let cache = Cache::open()?;
    let guest = php_wasm_build::build(&cache)?;
    let code = Inputs::new().file(&guest.component)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::copy(compile(&cache, &guest, &[])?, out.join("baseline.cwasm"))?;
    if env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64" {
        fs::copy(compile(&cache, &guest, &X86_64_V3)?, out.join("x86-64-v3.cwasm"))?;
    }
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

/// Compiles the guest for processors that have `extensions`, and returns the file.
fn compile(cache: &Cache, guest: &Guest, extensions: &[&str]) -> Result<PathBuf> {
    let mut config = features::config();
    // Naming the target keeps Cranelift from using whatever this machine's processor has.
    config.target(&env::var("TARGET")?)?;
    for extension in extensions {
        #[expect(unsafe_code, reason = "Cranelift's flags can produce code that a processor cannot run")]
        // SAFETY: Wasmtime records the flags in the code, and refuses to load it on a processor that lacks one.
        unsafe {
            config.cranelift_flag_enable(&format!("has_{extension}"))
        };
    }
    let engine = Engine::new(&config)?;
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let inputs = Inputs::new().file(&guest.component)?.text(settings.finish().to_le_bytes());
    let folder = cache.step("machine-code", &inputs, |folder| {
        Ok(fs::write(folder.join("guest.cwasm"), engine.precompile_component(&fs::read(&guest.component)?)?)?)
    })?;
    Ok(folder.join("guest.cwasm"))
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

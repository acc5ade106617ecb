//! Builds Kraal's guest: PHP and `guest-shims/`, as a WebAssembly component.
//!
//! Each step keeps its result in a cache outside the checkout, and runs again only when its inputs change.

mod cache;
mod checkout;
mod command;
mod component;
mod debian;
mod extensions;
mod funcref_order;
mod guards;
mod libraries;
mod php;
mod preemption;
mod recipes;
mod shims;
mod signatures;
mod small_switches;
mod source;
mod toolchain;

pub use cache::{Cache, Inputs};
pub use php::version as php_version;

use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use toolchain::Toolchain;

/// The environment variables that a build reads.
pub const VARIABLES: [&str; 3] = [cache::VARIABLE, toolchain::SDK_VARIABLE, toolchain::DWARF_VARIABLE];

/// The folders of the checkout that a build reads, besides this crate's code.
pub const FOLDERS: [&str; 4] = ["guest-shims", "stubs", "wit", "php-wasm-build/patches"];

/// The code that shapes the `component` step's result.
const REWRITERS: [&str; 6] = [
    include_str!("component.rs"),
    include_str!("funcref_order.rs"),
    include_str!("guards.rs"),
    include_str!("preemption/call_graph.rs"),
    include_str!("preemption/mod.rs"),
    include_str!("small_switches.rs"),
];

/// A built guest. Its code and its memory are separate files, so the code is compiled once for any number of images.
pub struct Guest {
    /// A component whose memory is empty.
    pub component: PathBuf,
    /// The bytes of that memory before any code has run.
    pub blank_image: PathBuf,
    /// A number, as text: how many bytes at the start of the memory are the same in every image.
    pub constant_bytes: PathBuf,
    /// PHP's command line as a component of WASI 0.2, with its memory.
    pub command: PathBuf,
}

/// Builds the guest, reporting progress on standard error.
pub fn build(cache: &Cache) -> Result<Guest> {
    let toolchain = Toolchain::find(cache)?;
    let libraries = libraries::build(cache, &toolchain, recipes::all())?;
    let linked = shims::link(cache, &toolchain, &libraries)?;

    let inputs = Inputs::new().file(&linked.guest)?.file(&linked.standalone)?;
    let inputs = REWRITERS.into_iter().fold(inputs, Inputs::text);
    let folder = cache.step("component", &inputs, |folder| {
        write_guest(&funcref_order::group(&guards::add(&fs::read(&linked.guest)?)?)?, folder)?;
        let standalone = fs::read(&linked.standalone)?;
        // The guards would move the code that DWARF describes.
        let standalone = if toolchain::wants_dwarf() { standalone } else { guards::add(&standalone)? };
        Ok(fs::write(folder.join("php-cli.wasm"), component::command_of(&standalone)?)?)
    })?;
    let [component, blank_image, constant_bytes] = GUEST_FILES.map(|name| folder.join(name));
    Ok(Guest { component, blank_image, constant_bytes, command: folder.join("php-cli.wasm") })
}

/// Builds one library and those that it needs, and returns the folder that it is installed in.
pub fn build_library(cache: &Cache, name: &str) -> Result<PathBuf> {
    let wanted =
        recipes::all().find(|recipe| recipe.name == name).with_context(|| format!("no recipe is named {name}"))?;
    let recipes = recipes::all().filter(|recipe| recipe.name == name || wanted.needs.contains(&recipe.name));
    let libraries = libraries::build(cache, &Toolchain::find(cache)?, recipes)?;
    Ok(libraries.last().context("nothing was built")?.folder().to_owned())
}

/// Builds a guest from a single C file, which may include the bindings of `wit/` as `host.h`. `KRAAL_GUEST` can then
/// name `folder`.
pub fn build_other_guest(cache: &Cache, source: &Path, folder: &Path) -> Result<()> {
    write_guest(&shims::link_without_php(&Toolchain::find(cache)?, source, folder)?, folder)
}

const GUEST_FILES: [&str; 3] = ["guest.wasm", "blank-image", "constant-bytes"];

fn write_guest(module: &[u8], folder: &Path) -> Result<()> {
    let split = component::split(&preemption::add_checks(&small_switches::rewrite(module)?)?, &checkout::path("wit")?)?;
    let contents = [split.component, split.blank_image, split.constant_bytes.to_string().into()];
    for (name, bytes) in GUEST_FILES.iter().zip(contents) {
        fs::write(folder.join(name), bytes)?;
    }
    Ok(())
}

/// The patched source tree of the PHP in the guest, with its test suites. Other builds share it: copy before writing.
pub fn php_source(cache: &Cache) -> Result<PathBuf> {
    php::patched_source(cache)
}

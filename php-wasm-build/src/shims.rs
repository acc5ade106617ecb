//! Compiles `guest-shims/` and links it with PHP into one core module.

use crate::cache::{Cache, files_below};
use crate::command::run;
use crate::libraries::Library;
use crate::php::{self, Php};
use crate::signatures;
use crate::toolchain::Toolchain;
use anyhow::Result;
use rayon::prelude::*;
use std::fs;
use std::path::{Path, PathBuf};
use wit_bindgen_core::{AsyncFilterSet, Files};

const COMPILE_FLAGS: [&str; 6] = [
    "-std=gnu23",
    "-D_GNU_SOURCE",
    "-Wall",
    "-Wextra",
    "-Werror",
    concat!("-DKRAAL_VERSION=\"", env!("CARGO_PKG_VERSION"), "\""),
];

const LINK_FLAGS: [&str; 9] = [
    // Start-up code must run once, not on each call of an export: see `guest-shims/exports.c`.
    "-nostartfiles",
    "-Wl,--no-entry",
    // A new thread finds its function in the table.
    "-Wl,--export-table",
    "-Wl,--export=stack_floor",
    // See `guest-shims/libc/sockets.c`.
    "-Wl,--wrap=SSL_set_fd",
    "-Wl,--strip-debug,--fatal-warnings,--error-limit=0",
    "-lsetjmp",
    "-lwasi-emulated-signal",
    "-ldl",
];

/// Returns the path of the linked module.
pub fn link(cache: &Cache, toolchain: &Toolchain, php: &Php, libraries: &[Library]) -> Result<PathBuf> {
    let shims = crate::checkout().join("guest-shims");
    let wit = crate::checkout().join("wit");
    let inputs = php.inputs.clone().folder(&shims)?.folder(&wit)?.text(include_str!("shims.rs"));
    let signatures = signatures::generate(cache)?;
    let inputs = inputs.text(COMPILE_FLAGS.join(" ")).file(&signatures.join(signatures::HEADER))?;
    let folder = cache.step("shims", &inputs, |folder| {
        write_bindings(&wit, folder)?;
        let sources = files_below(&shims)?.into_iter().filter(|path| path.extension() == Some("c".as_ref()));
        let sources: Vec<_> = sources.map(|path| shims.join(path)).chain([folder.join("host.c")]).collect();
        let compile = |(index, source): (usize, &PathBuf)| {
            let object = folder.join(format!("{index}.o"));
            let mut clang = toolchain.clang();
            clang.args(COMPILE_FLAGS).arg("-iquote").arg(&shims).arg("-iquote").arg(folder);
            clang.arg("-I").arg(php.tree.join(php::HEADERS)).arg("-isystem").arg(&signatures);
            for headers in ["", "main", "Zend", "TSRM", "ext", "ext/mysqlnd", "ext/date/lib", "ext/mbstring/libmbfl"] {
                clang.arg("-isystem").arg(php.tree.join(headers));
            }
            for library in libraries {
                clang.arg("-isystem").arg(library.headers());
            }
            run(clang.arg("-c").arg(source).arg("-o").arg(&object)).map(|_| object)
        };
        let objects = sources.par_iter().enumerate().map(compile).collect::<Result<Vec<_>>>()?;
        let mut clang = toolchain.clang();
        clang
            .args(objects)
            .arg(&php.library)
            .args(libraries.iter().flat_map(Library::archives))
            .args(toolchain.cpp_archives());
        run(clang.args(LINK_FLAGS).arg("-o").arg(folder.join("guest.wasm"))).map(drop)
    })?;
    Ok(folder.join("guest.wasm"))
}

/// Links one file of C that is not PHP, in `folder`, and returns the module.
pub fn link_alone(toolchain: &Toolchain, source: &Path, folder: &Path) -> Result<Vec<u8>> {
    write_bindings(&crate::checkout().join("wit"), folder)?;
    let mut clang = toolchain.clang();
    clang.args(COMPILE_FLAGS).arg("-iquote").arg(crate::checkout().join("guest-shims")).arg("-iquote").arg(folder);
    run(clang.arg(source).arg(folder.join("host.c")).args(LINK_FLAGS).arg("-o").arg(folder.join("linked.wasm")))?;
    Ok(fs::read(folder.join("linked.wasm"))?)
}

/// Writes `host.h` and `host.c`, in which each import is a plain function that blocks its thread.
fn write_bindings(wit: &Path, folder: &Path) -> Result<()> {
    let mut resolve = wit_bindgen_core::wit_parser::Resolve::new();
    let (package, _) = resolve.push_dir(wit)?;
    let world = resolve.select_world(&[package], Some("imports"))?;
    let short_name = |name: &str| (format!("kraal:guest/{name}"), format!("host_{name}"));
    let options = wit_bindgen_c::Opts {
        no_object_file: true,
        rename_world: Some("host".to_owned()),
        rename: resolve.packages[package].interfaces.keys().map(|name| short_name(name)).collect(),
        async_: AsyncFilterSet::all(false),
        ..Default::default()
    };
    let mut files = Files::default();
    options.build().generate(&mut resolve, world, &mut files)?;
    Ok(files.iter().try_for_each(|(name, contents)| fs::write(folder.join(name), contents))?)
}

//! Compiles `guest-shims/` and links it with PHP into a core module for Kraal, and one for plain WASI.

use crate::cache::{Cache, Inputs, files_below};
use crate::command::run;
use crate::libraries::Library;
use crate::php::{self, Php};
use crate::signatures;
use crate::toolchain::{Toolchain, dwarf_flags, wants_dwarf};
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

const STRIP: &str = "-Wl,--strip-debug";

const LINK_FLAGS: [&str; 8] = [
    // Start-up code must run once, not on each call of an export: see `guest-shims/exports.c`.
    "-nostartfiles",
    "-Wl,--no-entry",
    // A new thread finds its function in the table.
    "-Wl,--export-table",
    "-Wl,--export=stack_floor",
    "-Wl,--fatal-warnings,--error-limit=0",
    "-lsetjmp",
    "-lwasi-emulated-signal",
    "-ldl",
];

/// `php-cli.wasm` has the files of `standalone/` in place of these.
const ONLY_FOR_KRAAL: [&str; 3] = ["exports.c", "tenant_image.c", "libc/wasi.c"];

/// With these, the bindings' imports are functions that nobody has defined.
const WITHOUT_IMPORTS: [&str; 2] = ["-D__import_module__(name)=unused", "-D__import_name__(name)=unused"];

/// `standalone/` comes first and so overrides the bindings, and what is then undefined is a trap.
const STANDALONE_LINK_FLAGS: &str = "-Wl,--allow-multiple-definition,--unresolved-symbols=ignore-all";

pub struct Linked {
    pub guest: PathBuf,
    /// The command line, on WASI preview 1.
    pub standalone: PathBuf,
}

pub fn link(cache: &Cache, toolchain: &Toolchain, php: &Php, libraries: &[Library]) -> Result<Linked> {
    let shims = crate::checkout().join("guest-shims");
    let wit = crate::checkout().join("wit");
    let inputs = php.inputs.clone().folder(&shims)?.folder(&wit)?.text(include_str!("shims.rs"));
    let inputs = libraries.iter().map(Library::prefix).fold(inputs, Inputs::text);
    let signatures = signatures::generate(cache)?;
    let inputs = inputs.text(COMPILE_FLAGS.join(" ")).file(&signatures.join(signatures::HEADER))?;
    let linked_in =
        |folder: &Path| Linked { guest: folder.join("guest.wasm"), standalone: folder.join("php-cli.wasm") };
    let folder = cache.step("shims", &inputs, |folder| {
        write_bindings(&wit, folder)?;
        let compile = |source: &Path, name: &str, flags: &[&str]| {
            let object = folder.join(format!("{name}.o"));
            let mut clang = toolchain.clang();
            clang
                .args(COMPILE_FLAGS)
                .args(flags)
                .args(dwarf_flags())
                .arg("-iquote")
                .arg(&shims)
                .arg("-iquote")
                .arg(folder);
            clang.arg("-I").arg(php.tree.join(php::HEADERS)).arg("-isystem").arg(&signatures);
            for headers in ["", "main", "Zend", "TSRM", "ext", "ext/mysqlnd", "ext/date/lib", "ext/mbstring/libmbfl"] {
                clang.arg("-isystem").arg(php.tree.join(headers));
            }
            for library in libraries {
                clang.arg("-isystem").arg(library.headers());
            }
            run(clang.arg("-c").arg(source).arg("-o").arg(&object)).map(|_| object)
        };
        let mut sources = files_below(&shims)?;
        sources.retain(|path| path.extension() == Some("c".as_ref()));
        let objects =
            sources.par_iter().enumerate().map(|(index, path)| compile(&shims.join(path), &index.to_string(), &[]));
        let objects = objects.collect::<Result<Vec<_>>>()?;
        let link = |is_left_out: fn(&Path) -> bool, bindings: PathBuf, flags: &[&str], module: PathBuf| {
            let mut clang = toolchain.clang();
            for (path, object) in sources.iter().zip(&objects).filter(|(path, _)| !is_left_out(path)) {
                clang.arg(object).args(wrap_flags(&fs::read_to_string(shims.join(path))?));
            }
            clang.arg(bindings).arg(&php.library).args(libraries.iter().flat_map(Library::archives));
            run(clang.args(toolchain.cpp_archives()).args(LINK_FLAGS).args(flags).arg("-o").arg(module)).map(drop)
        };
        let (Linked { guest, standalone }, bindings) = (linked_in(folder), folder.join("host.c"));
        link(|path| path.starts_with("standalone"), compile(&bindings, "host", &[])?, &[STRIP], guest)?;
        link(
            |path| ONLY_FOR_KRAAL.iter().any(|own| path == Path::new(own)),
            compile(&bindings, "no-host", &WITHOUT_IMPORTS)?,
            if wants_dwarf() { &[STANDALONE_LINK_FLAGS] } else { &[STANDALONE_LINK_FLAGS, STRIP] },
            standalone,
        )
    })?;
    Ok(linked_in(&folder))
}

/// A shim that defines `__wrap_NAME` gets the calls of `NAME` from all other files, and has it as `__real_NAME`.
fn wrap_flags(source: &str) -> impl Iterator<Item = String> {
    let words = source.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter_map(|word| word.strip_prefix("__wrap_")).map(|name| format!("-Wl,--wrap={name}"))
}

/// Links one file of C that is not PHP, in `folder`, and returns the module.
pub fn link_alone(toolchain: &Toolchain, source: &Path, folder: &Path) -> Result<Vec<u8>> {
    write_bindings(&crate::checkout().join("wit"), folder)?;
    let mut clang = toolchain.clang();
    clang.args(COMPILE_FLAGS).arg("-iquote").arg(crate::checkout().join("guest-shims")).arg("-iquote").arg(folder);
    run(clang
        .arg(source)
        .arg(folder.join("host.c"))
        .args(LINK_FLAGS)
        .args([STRIP, "-o"])
        .arg(folder.join("linked.wasm")))?;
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

//! Compiles `guest-shims/` and links it with PHP into a core module for Kraal, and one for plain WASI.

use crate::cache::{Cache, Inputs, files_below};
use crate::checkout;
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

const THIS_FILE: &str = include_str!("shims.rs");

const COMPILE_FLAGS: [&str; 6] = [
    "-std=gnu23",
    "-D_GNU_SOURCE",
    "-Wall",
    "-Wextra",
    "-Werror",
    concat!("-DKRAAL_VERSION=\"", env!("CARGO_PKG_VERSION"), "\""),
];

const INTERPRETER_LOOP: &str = "interpreter/loop.c";

/// These keep each case of the loop as it is written.
const INTERPRETER_LOOP_FLAGS: [[&str; 2]; 5] = [
    // Otherwise the test at the loop's head moves to its end, which adds a jump to each opcode.
    ["-mllvm", "-rotation-max-header-size=0"],
    // Code that cases share costs them jumps and registers.
    ["-mllvm", "-simplifycfg-sink-common=false"],
    ["-mllvm", "-simplifycfg-hoist-common=false"],
    // Strength reduction makes addresses whose offsets can no longer be folded into a load.
    ["-mllvm", "-disable-lsr"],
    // The loop has no irreducible control flow, and the search for it takes half a minute.
    ["-mllvm", "-wasm-disable-fix-irreducible-control-flow-pass"],
];

const STRIP: &str = "-Wl,--strip-debug";

const LINK_FLAGS: [&str; 9] = [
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
    // Without this, formatting or parsing a `long double` aborts, as in ImageMagick's `fx`.
    "-lc-printscan-long-double",
];

/// `php-cli.wasm` has the files of `standalone/` in place of these.
const ONLY_FOR_KRAAL: [&str; 3] = ["exports.c", "startup/tenant_image.c", "libc/wasi.c"];

/// These flags turn the bindings' imports into plain undefined functions, which `standalone/` can then define.
const WITHOUT_IMPORTS: [&str; 2] = ["-D__import_module__(name)=unused", "-D__import_name__(name)=unused"];

/// `standalone/` is linked before the bindings and so overrides them. A function that is still undefined traps.
const STANDALONE_LINK_FLAGS: &str = "-Wl,--allow-multiple-definition,--unresolved-symbols=ignore-all";

pub struct Linked {
    pub guest: PathBuf,
    /// The command line, on WASI preview 1.
    pub standalone: PathBuf,
}

impl Linked {
    fn in_folder(folder: &Path) -> Self {
        Self { guest: folder.join("guest.wasm"), standalone: folder.join("php-cli.wasm") }
    }
}

pub fn link(cache: &Cache, toolchain: &Toolchain, libraries: &[Library]) -> Result<Linked> {
    let shims = checkout::path("guest-shims")?;
    let wit = checkout::path("wit")?;
    let signatures = signatures::generate(cache)?;
    let inputs = php::inputs(toolchain, libraries)?.folder(&shims)?.folder(&wit)?.text(THIS_FILE);
    let inputs = libraries.iter().map(Library::prefix).fold(inputs, Inputs::text);
    let inputs = inputs.text(COMPILE_FLAGS.join(" ")).file(&signatures.join(signatures::HEADER))?;
    let folder = cache.step("shims", &inputs, |output| {
        let php = &php::build(cache, toolchain, libraries)?;
        let bindings = &cache
            .step("bindings", &Inputs::new().folder(&wit)?.text(THIS_FILE), |folder| write_bindings(&wit, folder))?;
        Build { toolchain, php, libraries, shims: &shims, bindings, signatures: &signatures, output }.run()
    })?;
    Ok(Linked::in_folder(&folder))
}

/// One build of the shims, into `output`.
struct Build<'a> {
    toolchain: &'a Toolchain,
    php: &'a Php,
    libraries: &'a [Library],
    shims: &'a Path,
    bindings: &'a Path,
    signatures: &'a Path,
    output: &'a Path,
}

/// A compiled shim.
struct Object {
    /// Relative to `guest-shims/`.
    source: PathBuf,
    file: PathBuf,
}

impl Build<'_> {
    fn run(&self) -> Result<()> {
        let mut sources = files_below(self.shims)?;
        sources.retain(|path| path.extension() == Some("c".as_ref()));
        let objects = sources.into_par_iter().map(|source| {
            let name = source.with_extension("").to_string_lossy().replace('/', "-");
            let flags = if source == Path::new(INTERPRETER_LOOP) { INTERPRETER_LOOP_FLAGS.as_flattened() } else { &[] };
            Ok(Object { file: self.compile(&self.shims.join(&source), &name, flags)?, source })
        });
        let objects = objects.collect::<Result<Vec<_>>>()?;
        let bindings = self.bindings.join("host.c");
        let modules = Linked::in_folder(self.output);

        let for_kraal = objects.iter().filter(|object| !object.source.starts_with("standalone"));
        self.link(for_kraal, &self.compile(&bindings, "host", &[])?, &[STRIP], &modules.guest)?;

        let for_wasi = objects.iter().filter(|object| !ONLY_FOR_KRAAL.map(Path::new).contains(&&*object.source));
        let flags: &[&str] = if wants_dwarf() { &[STANDALONE_LINK_FLAGS] } else { &[STANDALONE_LINK_FLAGS, STRIP] };
        self.link(for_wasi, &self.compile(&bindings, "no-host", &WITHOUT_IMPORTS)?, flags, &modules.standalone)
    }

    fn compile(&self, source: &Path, name: &str, flags: &[&str]) -> Result<PathBuf> {
        let object = self.output.join(format!("{name}.o"));
        let mut clang = self.toolchain.clang();
        clang.args(COMPILE_FLAGS).args(flags).args(dwarf_flags());
        // `zend_bailout()` embeds `__FILE__`, which must not make the guest depend on where the checkout is.
        clang.arg(format!("-fmacro-prefix-map={}=guest-shims", self.shims.display()));
        clang.arg("-iquote").arg(self.shims).arg("-iquote").arg(self.bindings);
        clang.arg("-I").arg(self.php.tree.join(php::HEADERS)).arg("-isystem").arg(self.signatures);
        for headers in ["", "main", "Zend", "TSRM", "ext", "ext/mysqlnd", "ext/date/lib", "ext/mbstring/libmbfl"] {
            clang.arg("-isystem").arg(self.php.tree.join(headers));
        }
        for library in self.libraries {
            clang.arg("-isystem").arg(library.headers());
        }
        run(clang.arg("-c").arg(source).arg("-o").arg(&object))?;
        Ok(object)
    }

    fn link<'o>(
        &self,
        objects: impl Iterator<Item = &'o Object>,
        bindings: &Path,
        flags: &[&str],
        module: &Path,
    ) -> Result<()> {
        let mut clang = self.toolchain.clang();
        for object in objects {
            clang.arg(&object.file).args(wrap_flags(&fs::read_to_string(self.shims.join(&object.source))?));
        }
        clang.arg(bindings).arg(&self.php.library).args(self.libraries.iter().flat_map(Library::archives));
        run(clang.args(self.toolchain.cpp_archives()).args(LINK_FLAGS).args(flags).arg("-o").arg(module)).map(drop)
    }
}

/// A shim that defines `__wrap_NAME` intercepts all other files' calls of `NAME`, and can call it as `__real_NAME`.
fn wrap_flags(source: &str) -> impl Iterator<Item = String> {
    let words = source.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter_map(|word| word.strip_prefix("__wrap_")).map(|name| format!("-Wl,--wrap={name}"))
}

/// Compiles and links a single C file in `folder`, and returns the module.
pub fn link_without_php(toolchain: &Toolchain, source: &Path, folder: &Path) -> Result<Vec<u8>> {
    write_bindings(&checkout::path("wit")?, folder)?;
    let mut clang = toolchain.clang();
    clang.args(COMPILE_FLAGS).arg("-iquote").arg(checkout::path("guest-shims")?).arg("-iquote").arg(folder);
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
    for (name, contents) in files.iter() {
        fs::write(folder.join(name), contents)?;
    }
    Ok(())
}

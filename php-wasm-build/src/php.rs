//! Builds PHP and its extensions as one static library.

use crate::cache::{Cache, Inputs, files_below};
use crate::checkout;
use crate::command::{make, run, run_logged};
use crate::debian::{Package, Patches};
use crate::extensions;
use crate::libraries::Library;
use crate::source::apply_patches;
use crate::toolchain::{self, Toolchain, copy_changed};
use anyhow::Result;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

const PHP: Package = Package { patches: Patches::Security, ..Package::named("php8.4") };

pub fn version() -> Result<&'static str> {
    PHP.version()
}

const OPTIONS: &str = "
    --host=wasm32-wasi --disable-all --disable-shared --disable-cgi --disable-phpdbg --without-pear
    --disable-fiber-asm --disable-zend-signals --with-external-pcre --without-pcre-jit --without-valgrind
    --with-config-file-path=/usr/local/etc/php
    --enable-bcmath --enable-calendar --enable-ctype --enable-dom --enable-exif --enable-fileinfo --enable-filter
    --enable-ftp --with-iconv --enable-intl --with-libxml --enable-mbstring --with-mhash --with-mysqli --enable-mysqlnd
    --with-openssl --with-password-argon2 --enable-pdo --with-pdo-mysql --with-pdo-pgsql --with-pdo-sqlite --with-pgsql
    --enable-phar --enable-posix --enable-session --enable-simplexml --enable-soap --enable-sockets --with-sodium
    --with-sqlite3 --enable-tokenizer --enable-xml --enable-xmlreader --enable-xmlwriter --with-zlib";

/// Functions of `guest-shims` that the link tests of PHP's `configure` must find, beyond `toolchain::SHIMMED`. They are
/// listed here so that adding one does not rebuild the libraries.
const SHIMMED: &str = "
    chown dn_expand dn_skipname dup2 getegid geteuid getgid getgroups getpid getpwuid getrlimit getuid hstrerror
    posix_spawn_file_actions_addchdir res_search signal socket_for_library sqlite3_os_end sqlite3_os_init umask";

/// `configure` defines this only for a host that has Linux in its name.
const DEFINES: &str = "-DHAVE_FNMATCH";

/// Answers that `configure` cannot find when cross-compiling, and texts that would describe the build machine.
const ANSWERS: &str = "
    php_cv_have_stack_limit=yes php_cv_func_getaddrinfo=yes php_cv_func_pread=yes php_cv_func_pwrite=yes
    php_cv_func_getifaddrs=no ac_cv_header_sys_sysinfo_h=no
    php_cv_iconv_ignore=no php_cv_iconv_implementation=glibc
    ac_cv_path_PROG_SENDMAIL=/usr/sbin/sendmail php_cv_func_ttyname_r=no
    PEAR_INSTALLDIR=/usr/share/php PHP_UNAME=WebAssembly";

/// `configure`'s makefile cannot make a static library, or build opcache and `extensions` into one.
const MAKEFILE: &str = include_str!("php.mk");

const OUR_HEADERS: &str = "guest-shims/php-include";

/// The folder of `OUR_HEADERS` that only `extensions` use, and that `configure` therefore does not depend on.
const EXTENSION_HEADERS: &str = "extensions";

/// Where the tree has its copy of `OUR_HEADERS`.
pub const HEADERS: &str = "kraal-include";

pub struct Php {
    /// The configured source tree, for its headers.
    pub tree: PathBuf,
    pub library: PathBuf,
    /// Keeps a build with other patches from changing the tree.
    _lock: File,
}

fn source_inputs() -> Result<Inputs> {
    let patches = checkout::path("php-wasm-build/patches/php")?;
    extensions::source_inputs(Inputs::new().text(PHP.fingerprint())).folder(&patches)
}

pub fn patched_source(cache: &Cache) -> Result<PathBuf> {
    cache.step("php-source", &source_inputs()?, |folder| {
        PHP.unpack(cache, folder)?;
        extensions::unpack(cache, folder)?;
        apply_patches("php", folder)?;
        extensions::widen_long(folder)
    })
}

fn configure_arguments(libraries: &[Library]) -> Vec<String> {
    let words = [OPTIONS, ANSWERS].into_iter().flat_map(str::split_whitespace).map(String::from);
    let dwarf = toolchain::dwarf_flags().map(|flags| format!("CFLAGS=-O2 {flags}"));
    words.chain(libraries.iter().flat_map(Library::php_arguments)).chain(dwarf).collect()
}

fn configure_inputs(toolchain: &Toolchain, libraries: &[Library]) -> Result<Inputs> {
    let inputs = toolchain.inputs.clone().text(PHP.fingerprint());
    // Only these headers' names count, so that editing one recompiles only what includes it.
    let mut headers = files_below(&checkout::path(OUR_HEADERS)?)?;
    headers.retain(|path| !path.starts_with(EXTENSION_HEADERS));
    Ok(inputs.text(configure_arguments(libraries).join(" ")).text(SHIMMED).text(DEFINES).text(format!("{headers:?}")))
}

/// Everything that [`build`]'s result depends on.
pub fn inputs(toolchain: &Toolchain, libraries: &[Library]) -> Result<Inputs> {
    let inputs = configure_inputs(toolchain, libraries)?.text(MAKEFILE).text(source_inputs()?.hash());
    inputs.text(extensions::rules(libraries)?).folder(&checkout::path(OUR_HEADERS)?)
}

/// One tree serves all versions of the patches, so that editing a patch recompiles only what it touches.
pub fn build(cache: &Cache, toolchain: &Toolchain, libraries: &[Library]) -> Result<Php> {
    let source = patched_source(cache)?;
    let headers = checkout::path(OUR_HEADERS)?;
    let settings = configure_inputs(toolchain, libraries)?;
    let folder = cache.step("php-configure", &settings, |folder| {
        let tree = folder.join("tree");
        // Keep the files' times, or `make` would consider the generated parsers stale.
        run(Command::new("cp").arg("-pR").arg(&source).arg(&tree))?;
        copy_changed(&headers, &tree.join(HEADERS))?;
        fs::write(tree.join("shimmed.txt"), [toolchain::SHIMMED, SHIMMED].concat().replace(' ', "\n"))?;
        let mut configure = Command::new(tree.join("configure"));
        toolchain.set_environment(&mut configure).env("CPPFLAGS", format!("{DEFINES} -I{}/{HEADERS}", tree.display()));
        configure.env("LDFLAGS", toolchain.link_flags(&tree));
        run_logged(configure.current_dir(&tree).args(configure_arguments(libraries)), &tree.join("configure.log"))
    })?;
    let tree = folder.join("tree");

    let lock = cache.lock(&format!("php-compile-{}", settings.hash()))?;
    cache.update("php-compile", &tree, &inputs(toolchain, libraries)?, |tree| {
        copy_changed(&source, tree)?;
        copy_changed(&headers, &tree.join(HEADERS))?;
        fs::write(tree.join("kraal.mk"), MAKEFILE)?;
        fs::write(tree.join("extensions.mk"), extensions::rules(libraries)?)?;
        let mut make = make(tree);
        make.args(["--file=kraal.mk", "--keep-going", "libphp.a"]).env("ARCHIVER", &toolchain.archiver);
        run_logged(&mut make, &tree.join("make.log"))
    })?;
    Ok(Php { library: tree.join("libphp.a"), tree, _lock: lock })
}

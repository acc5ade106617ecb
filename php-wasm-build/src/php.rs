//! Builds PHP and its extensions as one static library.

use crate::cache::{Cache, Inputs, files_below};
use crate::command::{make, run, run_logged};
use crate::libraries::Library;
use crate::source::Source;
use crate::toolchain::{Toolchain, copy_changed};
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

macro_rules! version {
    () => {
        "8.4.27"
    };
}

const PHP: Source = Source {
    file: concat!("php-", version!(), ".tar.xz"),
    sha256: "dcf93923b0e38e0d5252b25b796520b5a47761a08b3488b6d0b5d1115764d3f0",
    upstream: Some(concat!("https://www.php.net/distributions/php-", version!(), ".tar.xz")),
    debian: concat!("pool/main/p/php8.4/php8.4_", version!(), ".orig.tar.xz"),
};

const PHPREDIS: Source = Source {
    file: "redis-6.2.0.tgz",
    sha256: "5069c13dd22bd9e494bb246891052cb6cc0fc9a1b45c6a572a8be61773101363",
    upstream: Some("https://pecl.php.net/get/redis-6.2.0.tgz"),
    debian: "pool/main/p/php-redis/php-redis_6.2.0.orig.tar.gz",
};

const OPTIONS: &str = "
    --host=wasm32-wasi --disable-all --disable-shared --disable-cgi --disable-phpdbg --without-pear
    --disable-fiber-asm --disable-zend-signals --without-pcre-jit --without-valgrind
    --with-config-file-path=/usr/local/etc/php
    --enable-bcmath --enable-calendar --enable-ctype --enable-filter --enable-mbstring --disable-mbregex
    --enable-mysqlnd --disable-mysqlnd-compression-support --with-mysqli --enable-pdo --with-pdo-mysql
    --enable-phar --enable-session --enable-tokenizer --with-curl --with-openssl";

/// Answers that `configure` cannot find when cross-compiling, and texts that would describe the build machine.
const ANSWERS: &str = "
    php_cv_have_stack_limit=yes php_cv_func_getaddrinfo=yes php_cv_func_pread=yes php_cv_func_pwrite=yes
    php_cv_func_getifaddrs=no ac_cv_func_fnmatch_works=yes ac_cv_header_sys_sysinfo_h=no
    ac_cv_lib_curl_curl_easy_perform=yes CURL_FEATURES=SSL
    PEAR_INSTALLDIR=/usr/share/php PHP_UNAME=WebAssembly";

/// `configure`'s makefile cannot make a static library, or build opcache and phpredis into one.
const MAKEFILE: &str = include_str!("php.mk");

pub struct Php {
    /// The configured source tree, for its headers.
    pub tree: PathBuf,
    pub library: PathBuf,
    pub inputs: Inputs,
}

fn patches() -> PathBuf {
    crate::checkout().join("php-wasm-build/patches/php")
}

pub fn patched_source(cache: &Cache) -> Result<PathBuf> {
    cache.step("php-source", &Inputs::new().text(PHP.sha256).text(PHPREDIS.sha256).folder(&patches())?, |folder| {
        PHP.unpack(cache, folder)?;
        PHPREDIS.unpack(cache, &folder.join("ext/redis"))?;
        for patch in files_below(&patches())? {
            let mut command = Command::new("patch");
            command.current_dir(folder).args([
                "--strip=1",
                "--fuzz=0",
                "--batch",
                "--no-backup-if-mismatch",
                "--input",
            ]);
            run(command.arg(patches().join(&patch))).with_context(|| format!("cannot apply {}", patch.display()))?;
        }
        Ok(())
    })
}

/// One tree serves all versions of the patches, so that editing a patch recompiles only what it touches.
pub fn build(cache: &Cache, toolchain: &Toolchain, libraries: &[Library]) -> Result<Php> {
    let source = patched_source(cache)?;
    let mut arguments: Vec<_> =
        [OPTIONS, ANSWERS].iter().flat_map(|text| text.split_whitespace()).map(String::from).collect();
    arguments.extend(libraries.iter().flat_map(Library::php_arguments));
    let settings = toolchain.inputs.clone().text(PHP.sha256).text(PHPREDIS.sha256).text(arguments.join(" "));
    let folder = cache.step("php-configure", &settings, |folder| {
        let tree = folder.join("tree");
        // With the files' times, or `make` would take the generated parsers for stale.
        run(Command::new("cp").arg("-pR").arg(&source).arg(&tree))?;
        let mut configure = toolchain.configure(&tree.join("configure"));
        run_logged(configure.current_dir(&tree).args(&arguments), &tree.join("configure.log"))
    })?;
    let tree = folder.join("tree");

    let inputs = settings.text(MAKEFILE).folder(&patches())?;
    cache.update("php-compile", &tree, &inputs, |tree| {
        copy_changed(&source, tree)?;
        fs::write(tree.join("kraal.mk"), MAKEFILE)?;
        let mut make = make(tree);
        make.args(["--file=kraal.mk", "libphp.a"]).env("ARCHIVER", &toolchain.archiver);
        run_logged(&mut make, &tree.join("make.log"))
    })?;
    Ok(Php { library: tree.join("libphp.a"), tree, inputs })
}

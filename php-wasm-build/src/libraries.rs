//! Builds the C libraries under PHP's extensions. Each is installed in a prefix of its own.

use crate::cache::{Cache, Inputs};
use crate::command::{make, run_logged};
use crate::source::Source;
use crate::toolchain::Toolchain;
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};

enum Origin {
    Archive(Source),
    /// A crate that holds the source, pinned and hash-checked by `Cargo.lock`.
    Crate {
        version: fn() -> &'static str,
        folder: fn() -> PathBuf,
    },
}

struct Recipe {
    name: &'static str,
    origin: Origin,
    configure: &'static str,
    /// `{name}` stands for the prefix of an earlier library.
    options: &'static str,
    /// The arguments of each run of `make`.
    make: &'static [&'static str],
    /// What is linked into the guest, from the prefix's `lib`.
    archives: &'static [&'static str],
    /// The package's name in PHP's `configure`.
    php_package: &'static str,
}

const RECIPES: [Recipe; 2] = [
    Recipe {
        name: "openssl",
        origin: Origin::Crate { version: openssl_src::version, folder: openssl_src::source_dir },
        configure: "Configure",
        options: "linux-generic32 --libdir=lib --openssldir=/etc/ssl -DNO_SYSLOG -DOPENSSL_NO_UNIX_SOCK
            no-afalgeng no-apps no-asm no-async no-autoload-config no-cmp no-dgram no-docs no-dso no-engine no-module
            no-pic no-quic no-secure-memory no-shared no-srp no-tests no-threads no-ts no-ui-console",
        make: &["build_libs", "install_dev"],
        archives: &["libssl.a", "libcrypto.a"],
        php_package: "OPENSSL",
    },
    Recipe {
        name: "curl",
        origin: Origin::Archive(Source {
            file: "curl-8.14.1.tar.gz",
            sha256: "6766ada7101d292b42b8b15681120acd68effa4a9660935853cf6d61f0d984d4",
            upstream: Some("https://curl.se/download/curl-8.14.1.tar.gz"),
            debian: "pool/main/c/curl/curl_8.14.1.orig.tar.gz",
        }),
        configure: "configure",
        // Its resolver blocks, which here suspends only the request. With no threads it needs no pair of sockets.
        options: "--host=wasm32-wasi --with-openssl={openssl} --with-ca-bundle=/etc/ssl/certs/ca-certificates.crt
            --disable-dependency-tracking --disable-shared --disable-socketpair --disable-threaded-resolver
            --disable-dict --disable-docs --disable-gopher --disable-ldap --disable-mqtt --disable-rtsp --disable-smb
            --disable-telnet --disable-tftp --without-brotli --without-ca-path --without-libgsasl --without-libidn2
            --without-libpsl --without-librtmp --without-nghttp2 --without-zlib --without-zstd",
        make: &["--directory=lib install", "--directory=include install"],
        archives: &["libcurl.a"],
        php_package: "CURL",
    },
];

pub struct Library {
    recipe: &'static Recipe,
    /// Its name carries the hash of all that went into it.
    pub prefix: PathBuf,
}

impl Library {
    pub fn archives(&self) -> impl Iterator<Item = PathBuf> {
        self.recipe.archives.iter().map(|archive| self.prefix.join("lib").join(archive))
    }

    pub fn headers(&self) -> PathBuf {
        self.prefix.join("include")
    }

    /// Arguments with which PHP's `configure` finds the library without pkg-config.
    pub fn php_arguments(&self) -> [String; 2] {
        let names = self.recipe.archives.iter().map(|archive| &archive["lib".len()..archive.len() - ".a".len()]);
        let links: String = names.map(|name| format!(" -l{name}")).collect();
        let package = self.recipe.php_package;
        [
            format!("{package}_CFLAGS=-I{}", self.headers().display()),
            format!("{package}_LIBS=-L{}/lib{links}", self.prefix.display()),
        ]
    }
}

pub fn build(cache: &Cache, toolchain: &Toolchain) -> Result<Vec<Library>> {
    let mut built: Vec<Library> = Vec::new();
    for recipe in &RECIPES {
        let options = built.iter().fold(recipe.options.to_owned(), |options, library| {
            options.replace(&format!("{{{}}}", library.recipe.name), &library.prefix.to_string_lossy())
        });
        let version = match &recipe.origin {
            Origin::Archive(source) => source.sha256,
            Origin::Crate { version, .. } => version(),
        };
        let inputs: Inputs = toolchain.inputs.clone().text(version).text(&options).text(recipe.make.join("\n"));
        let prefix = cache.step(recipe.name, &inputs, |prefix| install(cache, toolchain, recipe, &options, prefix))?;
        built.push(Library { recipe, prefix });
    }
    Ok(built)
}

fn install(cache: &Cache, toolchain: &Toolchain, recipe: &Recipe, options: &str, prefix: &Path) -> Result<()> {
    let (tree, log) = (prefix.join("tree"), prefix.join("build.log"));
    fs::create_dir(&tree)?;
    let source = match &recipe.origin {
        Origin::Archive(source) => source.unpack(cache, &tree).map(|()| tree.clone())?,
        Origin::Crate { folder, .. } => folder(),
    };
    let mut configure = toolchain.configure(&source.join(recipe.configure));
    configure.current_dir(&tree).arg(format!("--prefix={}", prefix.display())).args(options.split_whitespace());
    run_logged(&mut configure, &log)?;
    for arguments in recipe.make {
        run_logged(make(&tree).args(arguments.split_whitespace()), &log)?;
    }
    Ok(fs::remove_dir_all(tree)?)
}

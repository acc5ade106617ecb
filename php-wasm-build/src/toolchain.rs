//! The C compiler, the libc and the flags that all of the guest is built with.

use crate::cache::{Cache, Inputs, files_below};
use crate::checkout;
use crate::command::run;
use crate::debian::Package;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub const SDK_VARIABLE: &str = "WASI_SDK_PATH";

/// If this variable is set, PHP and the shims are compiled with DWARF, and `php-cli.wasm` keeps it.
pub const DWARF_VARIABLE: &str = "KRAAL_DWARF";

/// From Debian 13: the one in Debian 12 has no `setjmp`.
const WASI_LIBC: Package = Package::named("wasi-libc");

/// Two flags are left out because clang 22 miscompiles with them. With `-mtail-call` it puts a struct that is passed by
/// value in a frame that it frees before the call, so mysqlnd connects with garbage for a user name. With
/// `-mwide-arithmetic`, 1024 × 2⁶⁰ is 0.
const FLAGS: [&str; 13] = [
    "--target=wasm32-wasip1",
    "-O2",
    "-msimd128",
    // `longjmp`, and so PHP's bailouts, as standard wasm exceptions.
    "-mllvm",
    "-wasm-enable-sjlj",
    "-mllvm",
    "-wasm-use-legacy-eh=false",
    // These only unlock headers. `guest-shims/libc` has the functions.
    "-D_WASI_EMULATED_GETPID",
    "-D_WASI_EMULATED_MMAN",
    "-D_WASI_EMULATED_PROCESS_CLOCKS",
    "-D_WASI_EMULATED_SIGNAL",
    // clang would run any `wasm-opt` that it finds, and an old one cannot read exceptions.
    "--no-wasm-opt",
    "-Wno-unused-command-line-argument",
];

/// Functions that `guest-shims/libc` adds to wasi-libc. A `configure` script's link tests must find them.
pub const SHIMMED: &str = "
    __SIG_ERR __SIG_IGN bind connect dup flock fork freeaddrinfo gai_strerror getaddrinfo gethostbyname gethostname
    getnameinfo getpeername getprotobyname getprotobynumber getrusage getservbyname getservbyport getsockname lchown
    listen mkstemp mmap recvfrom sendto setitimer setsockopt sigprocmask socket socketpair syslog tzset";

pub struct Toolchain {
    clang: PathBuf,
    pub archiver: PathBuf,
    ranlib: PathBuf,
    sysroot: PathBuf,
    /// Where `include/wasm32-wasi/c++` and `lib/wasm32-wasi/libc++.a` are.
    cpp_root: PathBuf,
    /// A copy of `guest-shims/include`, so that no cached makefile names a checkout.
    headers: PathBuf,
    pub inputs: Inputs,
}

impl Toolchain {
    /// Takes wasi-sdk if `$WASI_SDK_PATH` names one, and otherwise clang 22 with Debian's wasi-libc.
    pub fn find(cache: &Cache) -> Result<Self> {
        for name in "bison bzip2 c++ cmake curl genrb icupkg make patch perl php tar xz".split(' ') {
            tool(name)?;
        }
        let (clang, archiver, ranlib, sysroot) = match env::var_os(SDK_VARIABLE).map(PathBuf::from) {
            Some(sdk) => {
                let find = |name| {
                    which::which(sdk.join("bin").join(name))
                        .with_context(|| format!("{SDK_VARIABLE} is {}, which has no bin/{name}", sdk.display()))
                };
                (find("clang")?, find("llvm-ar")?, find("llvm-ranlib")?, sdk.join("share/wasi-sysroot"))
            }
            None => {
                tool("wasm-ld-22")?;
                (tool("clang-22")?, tool("llvm-ar-22")?, tool("llvm-ranlib-22")?, debian_sysroot(cache)?)
            }
        };

        let ours = checkout::path("guest-shims/include")?;
        let header_inputs = Inputs::new().folder(&ours)?.text(SHIMMED);
        let headers = cache.step("headers", &header_inputs, |folder| {
            fs::write(folder.join("shimmed.txt"), SHIMMED.replace(' ', "\n"))?;
            copy_changed(&ours, folder)
        })?;
        let inputs = header_inputs
            .text(run(Command::new(&clang).arg("--version"))?)
            .text(sysroot.as_os_str().as_encoded_bytes())
            .text(FLAGS.join(" "));
        let cpp_root = if env::var_os(SDK_VARIABLE).is_some() { sysroot.clone() } else { "/usr/lib/llvm-22".into() };
        Ok(Self { clang, archiver, ranlib, sysroot, cpp_root, headers, inputs })
    }

    fn flags(&self) -> Vec<String> {
        let paths = [format!("--sysroot={}", self.sysroot.display()), format!("-isystem{}", self.headers.display())];
        FLAGS.map(str::to_owned).into_iter().chain(paths).collect()
    }

    pub fn clang(&self) -> Command {
        let mut clang = Command::new(&self.clang);
        clang.args(self.flags());
        clang
    }

    pub fn cpp_archives(&self) -> [PathBuf; 2] {
        ["libc++.a", "libc++abi.a"].map(|name| self.cpp_root.join("lib/wasm32-wasi").join(name))
    }

    /// The flags for `configure`'s link tests. `folder` has `shimmed.txt`, the functions that count as defined.
    pub fn link_flags(&self, folder: &Path) -> String {
        let folder = folder.display();
        let cpp = self.cpp_root.display();
        format!("-Wl,--allow-undefined-file={folder}/shimmed.txt -L{cpp}/lib/wasm32-wasi -lsetjmp")
    }

    /// Points a build system at this toolchain, and away from any flags meant for the machine's own compiler.
    pub fn set_environment<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let clang = self.clang.display();
        let flags = self.flags().join(" ");
        let cpp =
            format!("-std=gnu++17 -fno-exceptions -isystem{}/include/wasm32-wasi/c++/v1", self.cpp_root.display());
        command.env("CC", format!("{clang} {flags}")).env("CXX", format!("{clang} {cpp} {flags}"));
        command.env("AR", &self.archiver).env("RANLIB", &self.ranlib).env("CFLAGS", "-O2").env("CXXFLAGS", "-O2");
        command.env("LDFLAGS", self.link_flags(&self.headers));
        command.env("PKG_CONFIG_LIBDIR", "").env_remove("PKG_CONFIG_PATH").env_remove("CPPFLAGS").env_remove("LIBS")
    }
}

pub fn wants_dwarf() -> bool {
    env::var_os(DWARF_VARIABLE).is_some_and(|value| !value.is_empty())
}

pub fn dwarf_flags() -> Option<&'static str> {
    wants_dwarf().then_some("-g")
}

fn tool(name: &str) -> Result<PathBuf> {
    which::which(name).ok().with_context(|| {
        format!(
            "the build needs `{name}`, which is not on PATH. On Debian, run php-wasm-build/install-tools. \
             Elsewhere, install it, or set {SDK_VARIABLE} to take the compiler from wasi-sdk"
        )
    })
}

fn debian_sysroot(cache: &Cache) -> Result<PathBuf> {
    let package = WASI_LIBC.file(".deb").context("sources.txt lacks wasi-libc")?;
    let folder = cache.step("wasi-libc", &Inputs::new().text(package.sha256), |folder| {
        run(Command::new(tool("dpkg-deb")?).arg("--extract").arg(package.fetch(cache)?).arg(folder)).map(drop)
    })?;
    Ok(folder.join("usr"))
}

/// Copies the files that differ, so that `make` sees the others as untouched.
pub fn copy_changed(from: &Path, to: &Path) -> Result<()> {
    for path in files_below(from)?.iter().filter(|path| !path.as_os_str().as_encoded_bytes().starts_with(b".")) {
        let original = from.join(path);
        let copy = to.join(path);
        if fs::read(&copy).ok() != Some(fs::read(&original)?) {
            fs::create_dir_all(copy.parent().unwrap_or(to))?;
            fs::copy(original, copy)?;
        }
    }
    Ok(())
}

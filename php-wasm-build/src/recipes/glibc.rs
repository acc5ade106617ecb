//! glibc's encodings, locales, gettext, `strftime`, `glob` and `fnmatch`, so that PHP answers as it does on Debian.

use super::Step::{Compile, Install, Make};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    // Compiling the locales from their sources would take a quarter of an hour. Debian's compiled ones suit any
    // little-endian machine, and C.UTF-8 comes apart from the others.
    Recipe {
        name: "default-locale",
        origin: debian("libc-bin"),
        needs: &[],
        steps: &[Install("usr/lib/locale/C.utf8", "share/")],
        archives: &[],
        php_package: None,
    },
    Recipe {
        name: "locales",
        origin: debian("locales-all"),
        needs: &["default-locale"],
        steps: &[Make("MORE={default-locale}/share"), Compile { sources: "archive.c", flags: "" }],
        archives: &["locales"],
        php_package: None,
    },
    Recipe {
        name: "glibc",
        origin: debian("glibc"),
        needs: &["zlib"],
        steps: &[
            Make("--file=port/Makefile ZLIB=-isystem{zlib}/include"),
            Install("libglibc.a", "lib/"),
            Install("port/glibc.h", "include/"),
        ],
        archives: &["glibc"],
        php_package: None,
    },
];

//! XML.

use super::Step::{Configure, Install, Make};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "libxml2",
        origin: debian("libxml2"),
        needs: &[],
        steps: &[
            // PHP does libxml2's I/O for it, through its streams.
            Configure(
                "configure --host=wasm32-unknown-none --disable-dependency-tracking --disable-maintainer-mode
                --disable-shared --without-debug
                --without-ftp --without-http --without-lzma --without-modules --without-python --without-threads --without-zlib",
            ),
            Make("install-libLTLIBRARIES"),
            Install("include/libxml/*.h", "include/libxml/"),
        ],
        archives: &["xml2"],
        php_package: Some("LIBXML"),
    },
];

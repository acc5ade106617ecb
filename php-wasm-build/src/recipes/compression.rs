//! Compression and archives.

use super::Step::{CMake, Configure, Make};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "zlib",
        origin: debian("zlib"),
        needs: &[],
        steps: &[Configure("configure --static"), Make("install")],
        archives: &["z"],
        php_package: Some("ZLIB"),
    },
    Recipe {
        name: "zip",
        origin: debian("libzip"),
        needs: &["openssl", "zlib"],
        steps: &[
            CMake(
                "-DBUILD_DOC=OFF -DBUILD_EXAMPLES=OFF -DBUILD_OSSFUZZ=OFF -DBUILD_REGRESS=OFF -DBUILD_TOOLS=OFF
                -DENABLE_BZIP2=OFF -DENABLE_GNUTLS=OFF -DENABLE_LZMA=OFF -DENABLE_MBEDTLS=OFF -DENABLE_ZSTD=OFF
                -DHAVE_FCHMOD=OFF -DZLIB_INCLUDE_DIR={zlib}/include -DZLIB_LIBRARY={zlib}/lib/libz.a
                -DOPENSSL_INCLUDE_DIR={openssl}/include -DOPENSSL_CRYPTO_LIBRARY={openssl}/lib/libcrypto.a",
            ),
            Make("--directory=out install"),
        ],
        archives: &["zip"],
        php_package: None,
    },
];

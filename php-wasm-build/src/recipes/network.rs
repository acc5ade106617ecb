//! Clients of network protocols.

use super::Step::{Configure, Make};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "curl",
        origin: debian("curl"),
        needs: &["openssl", "zlib"],
        steps: &[
            // curl's blocking resolver suspends only the request here. Without threads, curl needs no socket pair.
            Configure(
                "configure --host=wasm32-wasi --with-openssl={openssl} --with-zlib={zlib}
                --with-ca-bundle=/etc/ssl/certs/ca-certificates.crt
                --disable-dependency-tracking --disable-shared --disable-socketpair --disable-threaded-resolver
                --disable-dict --disable-docs --disable-gopher --disable-ldap --disable-mqtt --disable-rtsp --disable-smb
                --disable-telnet --disable-tftp --without-brotli --without-ca-path --without-libgsasl --without-libidn2
                --without-libpsl --without-librtmp --without-nghttp2 --without-zstd",
            ),
            Make("--directory=lib install"),
            Make("--directory=include install"),
        ],
        archives: &["curl"],
        php_package: None,
    },
];

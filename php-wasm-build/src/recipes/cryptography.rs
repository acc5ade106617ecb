//! Ciphers, hashes and TLS.

use super::Step::{Compile, Configure, Install, Make, Shell};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "openssl",
        origin: debian("openssl"),
        needs: &[],
        steps: &[
            Configure(
                "Configure linux-generic32 --libdir=lib --openssldir=/etc/ssl -DNO_SYSLOG -DOPENSSL_NO_UNIX_SOCK
                no-afalgeng no-apps no-asm no-async no-autoload-config no-cmp no-dgram no-docs no-dso no-engine
                no-module no-pic no-quic no-secure-memory no-shared no-srp no-tests no-threads no-ts no-ui-console",
            ),
            Make("build_libs"),
            Make("install_dev"),
        ],
        archives: &["ssl", "crypto"],
        php_package: Some("OPENSSL"),
    },
    Recipe {
        name: "openssl-config",
        origin: debian("openssl"),
        needs: &[],
        steps: &[
            // Debian's openssl.cnf, for a tenant that has none of its own: see `patches/php`.
            Shell(
                r#"printf '%s\n' 'const char default_openssl_config[] = {' '#embed "apps/openssl.cnf"' ', 0};' >config.c"#,
            ),
            Compile { sources: "config.c", flags: "-std=gnu23" },
        ],
        archives: &["opensslconfig"],
        php_package: None,
    },
    Recipe {
        name: "argon2",
        origin: debian("argon2"),
        needs: &[],
        steps: &[
            Compile {
                sources: "src/argon2.c src/blake2/blake2b.c src/core.c src/encoding.c src/ref.c",
                flags: "-Iinclude -DARGON2_NO_THREADS",
            },
            Install("include/argon2.h", "include/"),
        ],
        archives: &["argon2"],
        php_package: Some("ARGON2"),
    },
    Recipe {
        name: "sodium",
        origin: debian("libsodium"),
        needs: &[],
        steps: &[
            // libsodium has its own copy of Argon2, under the same names as the library above.
            Compile {
                sources: "src/libsodium/*/*.c src/libsodium/*/*/*.c src/libsodium/*/*/*/*.c",
                flags: "-Isrc/libsodium/include/sodium -Ibuilds/msvc -DCONFIGURED -DNATIVE_LITTLE_ENDIAN
                    -DHAVE_EXPLICIT_BZERO -DHAVE_POSIX_MEMALIGN -fno-strict-aliasing -fwrapv
                    -Dargon2_ctx=sodium_argon2_ctx -Dargon2_hash=sodium_argon2_hash
                    -Dargon2_verify=sodium_argon2_verify -Dargon2i_hash_encoded=sodium_argon2i_hash_encoded
                    -Dargon2i_hash_raw=sodium_argon2i_hash_raw -Dargon2i_verify=sodium_argon2i_verify
                    -Dargon2id_hash_encoded=sodium_argon2id_hash_encoded -Dargon2id_hash_raw=sodium_argon2id_hash_raw
                    -Dargon2id_verify=sodium_argon2id_verify -Dblake2b_long=sodium_blake2b_long
                    -Ddecode_string=sodium_decode_string -Dencode_string=sodium_encode_string
                    -Dfill_first_blocks=sodium_fill_first_blocks -Dfill_memory_blocks=sodium_fill_memory_blocks
                    -Dfinalize=sodium_finalize -Dinitial_hash=sodium_initial_hash -Dinitialize=sodium_initialize
                    -Dvalidate_inputs=sodium_validate_inputs",
            },
            Install("src/libsodium/include/sodium.h", "include/"),
            Install("src/libsodium/include/sodium/*.h builds/msvc/version.h", "include/sodium/"),
        ],
        archives: &["sodium"],
        php_package: Some("LIBSODIUM"),
    },
];

//! The libraries under PHP's extensions: where each comes from, and how it is built.
//!
//! In a step, `{name}` stands for the prefix of the library, or of one that it needs. `patches/NAME` is applied first.

use crate::source::Source;
use Step::{CMake, Compile, Configure, Install, Make};
use std::path::PathBuf;

pub struct Recipe {
    pub name: &'static str,
    pub origin: Origin,
    /// Earlier recipes, with all that those need.
    pub needs: &'static [&'static str],
    pub steps: &'static [Step],
    /// What is linked into the guest, from the prefix's `lib`.
    pub archives: &'static [&'static str],
    /// Its name in PHP's `configure`.
    pub php_package: &'static str,
}

pub enum Origin {
    Archive(Source),
    /// A crate that holds the source, pinned and hash-checked by `Cargo.lock`.
    Crate {
        version: fn() -> &'static str,
        folder: fn() -> PathBuf,
    },
}

#[derive(Debug)]
pub enum Step {
    /// The script, and its options.
    Configure(&'static str),
    CMake(&'static str),
    Make(&'static str),
    /// Makes the recipe's one archive, for a library whose own build would cost more than it tells.
    Compile {
        sources: &'static str,
        flags: &'static str,
    },
    /// Copies files, which may be globs, to a file in the prefix or, with a slash at its end, a folder.
    Install(&'static str, &'static str),
}

const fn archive(file: &'static str, sha256: &'static str, upstream: &'static str, debian: &'static str) -> Origin {
    Origin::Archive(Source { file, sha256, upstream: Some(upstream), debian: Some(debian) })
}

/// Debian has packed these itself, so only it has the same bytes.
const fn repacked(file: &'static str, sha256: &'static str, debian: &'static str) -> Origin {
    Origin::Archive(Source { file, sha256, upstream: None, debian: Some(debian) })
}

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "openssl",
        origin: Origin::Crate { version: openssl_src::version, folder: openssl_src::source_dir },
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
        php_package: "OPENSSL",
    },
    Recipe {
        name: "zlib",
        origin: repacked(
            "zlib-1.3.1.tar.gz",
            "60dd315c07f616887caa029408308a018ace66e3d142726a97db164b3b8f69fb",
            "pool/main/z/zlib/zlib_1.3.dfsg+really1.3.1.orig.tar.gz",
        ),
        needs: &[],
        steps: &[Configure("configure --static"), Make("install")],
        archives: &["z"],
        php_package: "ZLIB",
    },
    Recipe {
        name: "sqlite",
        origin: Origin::Archive(Source {
            file: "libsqlite3-sys-0.41.0.crate",
            sha256: "7afda52a0fe64b054cb7027592478e1121f85e3a81cb767e9920eeb4578572aa",
            upstream: Some("https://static.crates.io/crates/libsqlite3-sys/libsqlite3-sys-0.41.0.crate"),
            debian: None,
        }),
        needs: &[],
        steps: &[
            // Its layer for files is `guest-shims/sqlite`.
            Compile {
                sources: "sqlite3/sqlite3.c",
                flags: "-DSQLITE_OS_OTHER -DSQLITE_USE_URI -DSQLITE_MAX_VARIABLE_NUMBER=250000 -DHAVE_LOCALTIME_R
                    -DSQLITE_ENABLE_COLUMN_METADATA -DSQLITE_ENABLE_DBSTAT_VTAB -DSQLITE_ENABLE_FTS3_PARENTHESIS
                    -DSQLITE_ENABLE_FTS4 -DSQLITE_ENABLE_FTS5 -DSQLITE_ENABLE_MATH_FUNCTIONS -DSQLITE_ENABLE_RTREE
                    -DSQLITE_SOUNDEX",
            },
            Install("sqlite3/sqlite3.h", "include/"),
        ],
        archives: &["sqlite3"],
        php_package: "SQLITE",
    },
    Recipe {
        name: "oniguruma",
        origin: archive(
            "oniguruma-6.9.9.tar.gz",
            "001aa1202e78448f4c0bf1a48c76e556876b36f16d92ce3207eccfd61d99f2a0",
            "https://github.com/kkos/oniguruma/archive/v6.9.9.tar.gz",
            "pool/main/libo/libonig/libonig_6.9.9.orig.tar.gz",
        ),
        needs: &[],
        steps: &[CMake("-DBUILD_TEST=OFF -DINSTALL_DOCUMENTATION=OFF"), Make("--directory=out install")],
        archives: &["onig"],
        php_package: "ONIG",
    },
    Recipe {
        name: "argon2",
        origin: repacked(
            "argon2-20190702.tar.xz",
            "815f1017b5b0033204778c2e32443257274bc5d9dd16d355c4f7db8189e23dcc",
            "pool/main/a/argon2/argon2_0~20190702+dfsg.orig.tar.xz",
        ),
        needs: &[],
        steps: &[
            Compile {
                sources: "src/argon2.c src/blake2/blake2b.c src/core.c src/encoding.c src/ref.c",
                flags: "-Iinclude -DARGON2_NO_THREADS",
            },
            Install("include/argon2.h", "include/"),
        ],
        archives: &["argon2"],
        php_package: "ARGON2",
    },
    Recipe {
        name: "sodium",
        origin: archive(
            "libsodium-1.0.18.tar.gz",
            "d59323c6b712a1519a5daf710b68f5e7fde57040845ffec53850911f10a5d4f4",
            "https://github.com/jedisct1/libsodium/archive/1.0.18.tar.gz",
            "pool/main/libs/libsodium/libsodium_1.0.18.orig.tar.gz",
        ),
        needs: &[],
        steps: &[
            // It has its own copy of Argon2, under the same names as the library above.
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
        php_package: "LIBSODIUM",
    },
    Recipe {
        name: "png",
        origin: archive(
            "libpng-1.6.48.tar.gz",
            "b17e99026055727e8cba99160c3a9a7f9af788e9f786daeadded5a42243f1dd0",
            "https://github.com/pnggroup/libpng/archive/v1.6.48.tar.gz",
            "pool/main/libp/libpng1.6/libpng1.6_1.6.48.orig.tar.gz",
        ),
        needs: &["zlib"],
        steps: &[
            Install("png.h pngconf.h", "include/"),
            Install("scripts/pnglibconf.h.prebuilt", "include/pnglibconf.h"),
            Compile { sources: "png.c png[egmprsw]*.c pngtrans.c", flags: "-I{png}/include -I{zlib}/include" },
        ],
        archives: &["png"],
        php_package: "PNG",
    },
    Recipe {
        name: "jpeg",
        origin: archive(
            "libjpeg-turbo-2.1.5.tar.gz",
            "254f3642b04e309fee775123133c6464181addc150499561020312ec61c1bf7c",
            "https://github.com/libjpeg-turbo/libjpeg-turbo/archive/2.1.5.tar.gz",
            "pool/main/libj/libjpeg-turbo/libjpeg-turbo_2.1.5.orig.tar.gz",
        ),
        needs: &[],
        steps: &[
            CMake("-DENABLE_SHARED=OFF -DWITH_SIMD=OFF -DWITH_TURBOJPEG=OFF"),
            Make("--directory=out jpeg-static"),
            Install("out/libjpeg.a", "lib/"),
            Install("out/jconfig.h jerror.h jmorecfg.h jpeglib.h", "include/"),
        ],
        archives: &["jpeg"],
        php_package: "JPEG",
    },
    Recipe {
        name: "webp",
        origin: archive(
            "libwebp-1.5.0.tar.gz",
            "7d6fab70cf844bf6769077bd5d7a74893f8ffd4dfb42861745750c63c2a5c92c",
            "https://storage.googleapis.com/downloads.webmproject.org/releases/webp/libwebp-1.5.0.tar.gz",
            "pool/main/libw/libwebp/libwebp_1.5.0.orig.tar.gz",
        ),
        needs: &[],
        steps: &[
            Compile { sources: "sharpyuv/*.c src/dec/*.c src/dsp/*.c src/enc/*.c src/utils/*.c", flags: "-I. -DNDEBUG" },
            Install("src/webp/*.h", "include/webp/"),
        ],
        archives: &["webp"],
        php_package: "WEBP",
    },
    Recipe {
        name: "freetype",
        origin: repacked(
            "freetype-2.13.3.tar.xz",
            "686ec73cbf6783b245dd068a09ce807b729ac0f8a46dd70f7867923c32fdf4de",
            "pool/main/f/freetype/freetype_2.13.3+dfsg.orig.tar.xz",
        ),
        needs: &["zlib"],
        steps: &[
            CMake(
                "-DFT_DISABLE_BROTLI=ON -DFT_DISABLE_BZIP2=ON -DFT_DISABLE_HARFBUZZ=ON -DFT_DISABLE_PNG=ON
                -DZLIB_INCLUDE_DIR={zlib}/include -DZLIB_LIBRARY={zlib}/lib/libz.a",
            ),
            Make("--directory=out install"),
            Install("{freetype}/include/freetype2/*", "include/"),
        ],
        archives: &["freetype"],
        php_package: "FREETYPE2",
    },
    Recipe {
        name: "zip",
        origin: archive(
            "libzip-1.11.3.tar.xz",
            "9509d878ba788271c8b5abca9cfde1720f075335686237b7e9a9e7210fe67c1b",
            "https://libzip.org/download/libzip-1.11.3.tar.xz",
            "pool/main/libz/libzip/libzip_1.11.3.orig.tar.xz",
        ),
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
        php_package: "LIBZIP",
    },
    Recipe {
        name: "libxml2",
        origin: repacked(
            "libxml2-2.9.14.tar.xz",
            "4fe913dec8b1ab89d13b489b419a8203176ea39e931eaa0d25b17eafb9c279e9",
            "pool/main/libx/libxml2/libxml2_2.12.7+dfsg+really2.9.14.orig.tar.xz",
        ),
        needs: &[],
        steps: &[
            // PHP does its reading and writing.
            Configure(
                "configure --host=wasm32-unknown-none --disable-dependency-tracking --disable-shared --without-debug
                --without-ftp --without-http --without-lzma --without-modules --without-python --without-threads --without-zlib",
            ),
            Make("install-libLTLIBRARIES"),
            Install("include/libxml/*.h", "include/libxml/"),
        ],
        archives: &["xml2"],
        php_package: "LIBXML",
    },
    Recipe {
        name: "libpq",
        origin: archive(
            "postgresql-15.18.tar.bz2",
            "11df0df97fe3ea4ba9a791faaf39cee1d2fe571e78885b5b55d8517d27c323b4",
            "https://ftp.postgresql.org/pub/source/v15.18/postgresql-15.18.tar.bz2",
            "pool/main/p/postgresql-15/postgresql-15_15.18.orig.tar.bz2",
        ),
        needs: &["openssl"],
        steps: &[
            Configure(
                "configure --host=wasm32-wasi --with-template=linux --disable-atomics --disable-spinlocks
                --disable-thread-safety --without-readline --without-zlib --with-ssl=openssl
                --with-includes={openssl}/include --with-libraries={openssl}/lib ac_cv_func_HMAC_CTX_new=yes",
            ),
            Make("--directory=src/port pg_config_paths.h"),
            // Its own build would also compile what only its programs need, which WASI lacks.
            Compile {
                sources: "src/interfaces/libpq/fe-[acelmt]*.c src/interfaces/libpq/fe-protocol3.c
                    src/interfaces/libpq/fe-secure.c src/interfaces/libpq/fe-secure-[co]*.c
                    src/interfaces/libpq/libpq-events.c src/interfaces/libpq/pqexpbuffer.c
                    src/common/base64.c src/common/*_openssl.c src/common/encnames.c src/common/ip.c
                    src/common/link-canary.c src/common/md5_common.c src/common/saslprep.c src/common/scram-common.c
                    src/common/string.c src/common/unicode_norm.c src/common/wchar.c
                    src/port/chklocale.c src/port/getpeereid.c src/port/inet_net_ntop.c src/port/noblock.c
                    src/port/pg_strong_random.c src/port/pgstrcasecmp.c src/port/snprintf.c src/port/strerror.c
                    src/port/thread.c src/port/timingsafe_bcmp.c",
                flags: "-w -DFRONTEND -D_GNU_SOURCE -Isrc/include -Isrc/port -I{openssl}/include -fno-strict-aliasing
                    -fwrapv -DEHOSTDOWN=1000 -Dpqsignal_fe=signal -Dsocket=socket_for_library",
            },
            Install("src/interfaces/libpq/libpq-fe.h src/include/p*_ext.h src/include/pg_config.h", "include/"),
            Install("src/include/libpq/libpq-fs.h", "include/libpq/"),
        ],
        archives: &["pq"],
        php_package: "PGSQL",
    },
    Recipe {
        name: "icu",
        origin: archive(
            "icu4c-76.1.tar.gz",
            "dfacb46bfe4747410472ce3e1144bf28a102feeaa4e3875bac9b4c6cf30f4f3e",
            "https://github.com/unicode-org/icu/releases/download/release-76-1/icu4c-76_1-src.tgz",
            "pool/main/i/icu/icu_76.1.orig.tar.gz",
        ),
        needs: &[],
        steps: &[
            // Its own build would first build it for this machine, to make data that the archive already has.
            Compile {
                sources: "source/common/*.cpp source/i18n/*.cpp source/data/embedded.c",
                flags: "-Os -Isource/common -Isource/i18n -DU_COMMON_IMPLEMENTATION -DU_I18N_IMPLEMENTATION -DNDEBUG
                    -DU_ENABLE_DYLOAD=0 -DU_HAVE_MMAP=0 -DU_HAVE_TIMEZONE=0 -DU_HAVE_TZNAME=0 -DU_HAVE_TZSET=0
                    -DUCONFIG_NO_FILE_IO -DUCONFIG_NO_MF2",
            },
            Install("source/common/unicode/*.h source/i18n/unicode/*.h source/io/unicode/*.h", "include/unicode/"),
        ],
        archives: &["icu"],
        php_package: "ICU",
    },
    Recipe {
        name: "curl",
        origin: archive(
            "curl-8.14.1.tar.gz",
            "6766ada7101d292b42b8b15681120acd68effa4a9660935853cf6d61f0d984d4",
            "https://curl.se/download/curl-8.14.1.tar.gz",
            "pool/main/c/curl/curl_8.14.1.orig.tar.gz",
        ),
        needs: &["openssl", "zlib"],
        steps: &[
            // Its resolver blocks, which here suspends only the request. With no threads it needs no pair of sockets.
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
        php_package: "CURL",
    },
];

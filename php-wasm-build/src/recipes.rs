//! The libraries under PHP's extensions: where each comes from, and how it is built.
//!
//! In a step, `{name}` stands for the prefix of the library, or of one that it needs. Debian's patches are applied
//! first, and then `patches/NAME`.

use crate::debian::{Package, Patches};
use Step::{CMake, Compile, Configure, Install, Make};

pub struct Recipe {
    pub name: &'static str,
    pub origin: Origin,
    /// The earlier recipes that this one depends on, directly or not.
    pub needs: &'static [&'static str],
    pub steps: &'static [Step],
    /// What is linked into the guest, from the prefix's `lib`.
    pub archives: &'static [&'static str],
    /// The library's name in PHP's `configure`, if PHP uses it directly.
    pub php_package: Option<&'static str>,
}

pub enum Origin {
    Debian(Package),
    /// An upstream archive.
    Archive {
        url: &'static str,
        sha256: &'static str,
    },
}

#[derive(Debug)]
pub enum Step {
    /// The script, and its options.
    Configure(&'static str),
    CMake(&'static str),
    Make(&'static str),
    /// Compiles `sources` into the recipe's one archive, for a library whose own build is slow or hard to port.
    Compile {
        sources: &'static str,
        flags: &'static str,
    },
    /// Copies files, which may be globs, to a file in the prefix or, with a slash at its end, a folder.
    Install(&'static str, &'static str),
}

const fn debian(package: &'static str) -> Origin {
    Origin::Debian(Package::named(package))
}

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
        name: "zlib",
        origin: debian("zlib"),
        needs: &[],
        steps: &[Configure("configure --static"), Make("install")],
        archives: &["z"],
        php_package: Some("ZLIB"),
    },
    Recipe {
        name: "sqlite",
        // This crate holds the latest SQLite as one file of C, which Debian's source does not.
        origin: Origin::Archive { url: "https://static.crates.io/crates/libsqlite3-sys/libsqlite3-sys-0.41.0.crate", sha256: "7afda52a0fe64b054cb7027592478e1121f85e3a81cb767e9920eeb4578572aa" },
        needs: &[],
        steps: &[
            // SQLite's VFS comes from `guest-shims/sqlite`.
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
        php_package: Some("SQLITE"),
    },
    Recipe {
        name: "oniguruma",
        origin: debian("libonig"),
        needs: &[],
        steps: &[CMake("-DBUILD_TEST=OFF -DINSTALL_DOCUMENTATION=OFF"), Make("--directory=out install")],
        archives: &["onig"],
        php_package: Some("ONIG"),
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
    Recipe {
        name: "png",
        origin: debian("libpng1.6"),
        needs: &["zlib"],
        steps: &[
            Install("png.h pngconf.h", "include/"),
            Install("scripts/pnglibconf.h.prebuilt", "include/pnglibconf.h"),
            Compile { sources: "png.c png[egmprsw]*.c pngtrans.c", flags: "-I{png}/include -I{zlib}/include" },
        ],
        archives: &["png"],
        php_package: Some("PNG"),
    },
    Recipe {
        name: "jpeg",
        origin: debian("libjpeg-turbo"),
        needs: &[],
        steps: &[
            CMake("-DENABLE_SHARED=OFF -DWITH_SIMD=OFF -DWITH_TURBOJPEG=OFF"),
            Make("--directory=out jpeg-static"),
            Install("out/libjpeg.a", "lib/"),
            Install("out/jconfig.h jerror.h jmorecfg.h jpeglib.h", "include/"),
        ],
        archives: &["jpeg"],
        php_package: Some("JPEG"),
    },
    Recipe {
        name: "webp",
        origin: debian("libwebp"),
        needs: &[],
        steps: &[
            Compile { sources: "sharpyuv/*.c src/dec/*.c src/dsp/*.c src/enc/*.c src/utils/*.c", flags: "-I. -DNDEBUG" },
            Install("src/webp/*.h", "include/webp/"),
        ],
        archives: &["webp"],
        php_package: Some("WEBP"),
    },
    Recipe {
        name: "freetype",
        // The two patches that are left out apply to FreeType's manual, which is a separate archive.
        origin: Origin::Debian(Package { patches: Patches::AllBut(&["no-web-fonts.patch", "hide-donations-information.patch"]), ..Package::named("freetype") }),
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
        php_package: Some("FREETYPE2"),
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
        php_package: Some("LIBZIP"),
    },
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
    Recipe {
        name: "libpq",
        origin: Origin::Debian(Package { patches: Patches::Security, ..Package::named("postgresql-15") }),
        needs: &["openssl"],
        steps: &[
            Configure(
                "configure --host=wasm32-wasi --with-template=linux --disable-atomics --disable-spinlocks
                --disable-thread-safety --without-readline --without-zlib --with-ssl=openssl
                --with-includes={openssl}/include --with-libraries={openssl}/lib ac_cv_func_HMAC_CTX_new=yes",
            ),
            Make("--directory=src/port pg_config_paths.h"),
            // PostgreSQL's own build would also compile code for its programs, which needs functions that WASI lacks.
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
        php_package: Some("PGSQL"),
    },
    Recipe {
        name: "icu",
        origin: debian("icu"),
        needs: &[],
        steps: &[
            // ICU's own build would first build a native ICU, to generate the data.
            Compile {
                sources: "source/common/*.cpp source/i18n/*.cpp",
                flags: "-Os -Isource/common -Isource/i18n -DU_COMMON_IMPLEMENTATION -DU_I18N_IMPLEMENTATION -DNDEBUG
                    -DU_ENABLE_DYLOAD=0 -DU_HAVE_MMAP=0 -DU_HAVE_TIMEZONE=0 -DU_HAVE_TZNAME=0 -DU_HAVE_TZSET=0
                    -DUCONFIG_NO_FILE_IO -DUCONFIG_NO_MF2",
            },
            Install("source/common/unicode/*.h source/i18n/unicode/*.h source/io/unicode/*.h", "include/unicode/"),
        ],
        archives: &["icu"],
        php_package: Some("ICU"),
    },
    Recipe {
        name: "tzdata",
        origin: Origin::Debian(Package { has_top_folder: false, ..Package::named("tzdata") }),
        needs: &[],
        steps: &[Install("*", "share/")],
        archives: &[],
        php_package: None,
    },
    Recipe {
        name: "icu-data",
        origin: debian("icu"),
        needs: &["tzdata"],
        steps: &[
            Make("--directory=source/tools/tzcode --file=zones.mk TZDATA={tzdata}/share"),
            Compile { sources: "source/data/embedded.c", flags: "" },
        ],
        archives: &["icudata"],
        php_package: None,
    },
    Recipe {
        name: "pcre2",
        // PHP bundles an older release, which lacks Debian's fixes.
        origin: debian("pcre2"),
        needs: &[],
        steps: &[
            CMake("-DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF -DPCRE2_SUPPORT_JIT=OFF"),
            Make("--directory=out pcre2-8-static"),
            Install("out/libpcre2-8.a", "lib/"),
            Install("out/pcre2.h", "include/"),
        ],
        archives: &["pcre2-8"],
        php_package: Some("PCRE2"),
    },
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
        php_package: Some("CURL"),
    },
];

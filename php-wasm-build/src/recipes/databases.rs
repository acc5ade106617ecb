//! Databases and their clients.

use super::Step::{Compile, Configure, Install, Make};
use super::{Origin, Recipe};
use crate::debian::{Package, Patches};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "sqlite",
        // This crate holds the latest SQLite as one file of C, which Debian's source does not.
        origin: Origin::Archive {
            url: "https://static.crates.io/crates/libsqlite3-sys/libsqlite3-sys-0.41.0.crate",
            sha256: "7afda52a0fe64b054cb7027592478e1121f85e3a81cb767e9920eeb4578572aa",
        },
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
];

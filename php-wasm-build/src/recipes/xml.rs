//! XML.

use super::Step::{Compile, Configure, Install, Make, Shell};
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
    Recipe {
        name: "libxslt",
        origin: debian("libxslt"),
        needs: &["openssl", "libxml2"],
        steps: &[
            Shell(
                r#"touch config.h; eval "$(grep '^LIBEXSLT_M.*_VERSION=' configure.ac)";
                exslt=$LIBEXSLT_MAJOR_VERSION.$LIBEXSLT_MINOR_VERSION.$LIBEXSLT_MICRO_VERSION;
                exslt_number=$((LIBEXSLT_MAJOR_VERSION * 10000 + LIBEXSLT_MINOR_VERSION * 100 + LIBEXSLT_MICRO_VERSION));
                for header in libxslt/xsltconfig.h libexslt/exsltconfig.h; do
                    sed -E "s/@VERSION@/$VERSION/; s/@LIBXSLT_VERSION_NUMBER@/$((MAJOR * 10000 + MINOR * 100 + PATCH))/;
                        s/@LIBEXSLT_VERSION@/$exslt/; s/@LIBEXSLT_VERSION_NUMBER@/$exslt_number/;
                        s/@WITH_(CRYPTO|PROFILER)@/1/; s/@WITH_\w+@/0/; s/@\w+@//" $header.in >$header;
                done"#,
            ),
            // A duration may have more than 2³¹ seconds.
            Shell(r"sed -Ei 's/\blong\b/long long/g; s/\bLONG_M/LLONG_M/g' libexslt/date.c"),
            Compile {
                sources: "libxslt/*.c libexslt/*.c",
                flags: "-I. -I{libxml2}/include -I{openssl}/include -DHAVE_CLOCK_GETTIME -DHAVE_CTYPE_H -DHAVE_ERRNO_H
                    -DHAVE_FLOAT_H -DHAVE_GETTIMEOFDAY -DHAVE_GMTIME_R -DHAVE_LOCALTIME_R -DHAVE_MATH_H -DHAVE_STAT
                    -DHAVE_STDARG_H -DHAVE_STDLIB_H -DHAVE_STRING_H -DHAVE_SYS_STAT_H -DHAVE_SYS_TIME_H
                    -DHAVE_SYS_TYPES_H -DHAVE_TIME -DHAVE_TIME_H -DHAVE_UNISTD_H",
            },
            Install("libxslt/*.h", "include/libxslt/"),
            Install("libexslt/exslt*.h", "include/libexslt/"),
        ],
        archives: &["xslt"],
        php_package: None,
    },
];

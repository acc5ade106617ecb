//! Unicode, time zones and regular expressions.

use super::Step::{CMake, Compile, Install, Make};
use super::{Origin, Recipe, debian};
use crate::debian::Package;

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "oniguruma",
        origin: debian("libonig"),
        needs: &[],
        steps: &[CMake("-DBUILD_TEST=OFF -DINSTALL_DOCUMENTATION=OFF"), Make("--directory=out install")],
        archives: &["onig"],
        php_package: Some("ONIG"),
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
];

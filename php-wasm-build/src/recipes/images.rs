//! Image formats and fonts.

use super::Step::{CMake, Compile, Install, Make};
use super::{Origin, Recipe, debian};
use crate::debian::{Package, Patches};

pub const RECIPES: &[Recipe] = &[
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
        php_package: None,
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
        php_package: None,
    },
    Recipe {
        name: "webp",
        origin: debian("libwebp"),
        needs: &[],
        steps: &[
            Compile {
                sources: "sharpyuv/*.c src/dec/*.c src/demux/*.c src/dsp/*.c src/enc/*.c src/mux/*.c src/utils/*.c",
                flags: "-I. -DNDEBUG",
            },
            Install("src/webp/*.h", "include/webp/"),
        ],
        archives: &["webp"],
        php_package: None,
    },
    Recipe {
        name: "xpm",
        origin: debian("libxpm"),
        needs: &[],
        steps: &[
            Compile {
                sources: "src/Attrib.c src/Image.c src/Info.c src/RdFToI.c src/data.c src/hashtab.c src/misc.c src/parse.c",
                flags: "-Os -Iinclude/X11 -DNO_ZPIPE",
            },
            Install("include/X11/xpm.h", "include/X11/"),
        ],
        archives: &["Xpm"],
        php_package: None,
    },
    Recipe {
        name: "freetype",
        // The two patches that are left out apply to FreeType's manual, which is a separate archive.
        origin: Origin::Debian(Package {
            patches: Patches::AllBut(&["no-web-fonts.patch", "hide-donations-information.patch"]),
            ..Package::named("freetype")
        }),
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
        php_package: None,
    },
];

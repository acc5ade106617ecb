//! ImageMagick, and the libraries that only it uses.

use super::Step::{CMake, Compile, Install, Make};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "lcms",
        origin: debian("lcms2"),
        needs: &[],
        steps: &[
            Compile { sources: "src/*.c", flags: "-Os -Iinclude -DNDEBUG -DCMS_NO_PTHREADS -DHAVE_GMTIME_R" },
            Install("include/lcms2.h", "include/"),
        ],
        archives: &["lcms2"],
        php_package: None,
    },
    Recipe {
        name: "tiff",
        origin: debian("tiff"),
        needs: &["zlib", "jpeg"],
        steps: &[
            CMake(
                "-DCMAKE_C_FLAGS=-Os -Dtiff-tools=OFF -Dtiff-tests=OFF -Dtiff-contrib=OFF -Dtiff-docs=OFF -Dcxx=OFF
                -Dlogluv=OFF -Dnext=OFF -Dold-jpeg=OFF -Dpixarlog=OFF -Dthunder=OFF -Djbig=OFF -Dlerc=OFF
                -Dlibdeflate=OFF -Dlzma=OFF -Dwebp=OFF -Dzstd=OFF -DHAVE_MMAP=OFF
                -DZLIB_INCLUDE_DIR={zlib}/include -DZLIB_LIBRARY={zlib}/lib/libz.a
                -DJPEG_INCLUDE_DIR={jpeg}/include -DJPEG_LIBRARY={jpeg}/lib/libjpeg.a",
            ),
            Make("--directory=out install"),
        ],
        archives: &["tiff"],
        php_package: None,
    },
    Recipe {
        name: "dejavu",
        origin: debian("fonts-dejavu-core"),
        needs: &[],
        steps: &[Install("usr/share/fonts/truetype/dejavu/DejaVuSans.ttf", "share/")],
        archives: &[],
        php_package: None,
    },
    Recipe {
        name: "imagemagick",
        origin: debian("imagemagick"),
        needs: &["zlib", "png", "jpeg", "webp", "freetype", "lcms", "tiff", "dejavu"],
        steps: &[
            // The coders are those of `03-fewer-formats.patch`. The rest of MagickWand is the command line.
            Compile {
                sources: "MagickCore/*.c MagickWand/*wand.c MagickWand/magick-image.c MagickWand/magick-property.c
                    MagickWand/pixel-iterator.c coders/bgr.c coders/bmp.c coders/caption.c coders/clip.c coders/cmyk.c
                    coders/dib.c coders/gif.c coders/gradient.c coders/gray.c coders/hald.c coders/histogram.c
                    coders/icon.c coders/info.c coders/inline.c coders/jpeg.c coders/json.c coders/label.c
                    coders/magick.c coders/meta.c coders/miff.c coders/mpr.c coders/null.c coders/pattern.c coders/pdf.c
                    coders/plasma.c coders/png.c coders/pnm.c coders/psd.c coders/rgb.c coders/tga.c coders/tiff.c
                    coders/tile.c coders/txt.c coders/wbmp.c coders/webp.c coders/xbm.c coders/xc.c coders/xpm.c",
                flags:
                    "-Os -I. -D_GNU_SOURCE -DNDEBUG -I{zlib}/include -I{png}/include -I{jpeg}/include -I{webp}/include
                    -I{freetype}/include -I{lcms}/include -I{tiff}/include --embed-dir={dejavu}/share",
            },
            Install("MagickCore/*.h", "include/MagickCore/"),
            Install("MagickWand/*.h", "include/MagickWand/"),
        ],
        archives: &["magick"],
        php_package: None,
    },
];

//! AVIF, and the AV1 codec under it.

use super::Step::{CMake, Compile, Install, Make};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "aom",
        origin: debian("aom"),
        needs: &[],
        steps: &[
            // Without threads or assembly, only the real-time encoder finishes a photo within a request's time.
            CMake(
                "-DAOM_TARGET_CPU=generic -DAOM_EXTRA_C_FLAGS=-DNDEBUG -DCONFIG_REALTIME_ONLY=1 -DCONFIG_MULTITHREAD=0
                -DCONFIG_RUNTIME_CPU_DETECT=0 -DCONFIG_DENOISE=0 -DCONFIG_LIBYUV=0 -DCONFIG_WEBM_IO=0 -DENABLE_DOCS=0
                -DENABLE_EXAMPLES=0 -DENABLE_TESTDATA=0 -DENABLE_TESTS=0 -DENABLE_TOOLS=0",
            ),
            Make("--directory=out aom"),
            Install("out/libaom.a", "lib/"),
            Install("aom/*.h", "include/aom/"),
        ],
        archives: &["aom"],
        php_package: None,
    },
    Recipe {
        name: "avif",
        origin: debian("libavif"),
        needs: &["aom"],
        steps: &[
            Compile {
                sources: "src/[ad-rt-z]*.c src/s[ct]*.c src/colr*.c src/codec_aom.c third_party/libyuv/source/*.c",
                flags: "-Iinclude -Ithird_party/libyuv/include -I{aom}/include -DNDEBUG -DAVIF_CODEC_AOM
                    -DAVIF_CODEC_AOM_DECODE -DAVIF_CODEC_AOM_ENCODE",
            },
            Install("include/avif/avif.h", "include/avif/"),
        ],
        archives: &["avif"],
        php_package: None,
    },
];

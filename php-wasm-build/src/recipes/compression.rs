//! Compression and archives.

use super::Step::{CMake, Compile, Configure, Install, Make, Shell};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "zlib",
        origin: debian("zlib"),
        needs: &[],
        steps: &[Configure("configure --static"), Make("install")],
        archives: &["z"],
        php_package: Some("ZLIB"),
    },
    Recipe {
        name: "bzip2",
        origin: debian("bzip2"),
        needs: &[],
        steps: &[
            Compile {
                sources: "blocksort.c bzlib.c compress.c crctable.c decompress.c huffman.c randtable.c",
                flags: "",
            },
            Install("bzlib.h", "include/"),
        ],
        archives: &["bz2"],
        php_package: None,
    },
    Recipe {
        name: "xz",
        origin: debian("xz-utils"),
        needs: &[],
        steps: &[
            Shell("cd src/liblzma; rm */*_mt.c */*_small.c */*gen.c common/hardware_*.c common/outqueue.c"),
            Compile {
                sources: "src/liblzma/*/*.c",
                flags: "-Isrc/common -Isrc/liblzma/api -Isrc/liblzma/check -Isrc/liblzma/common -Isrc/liblzma/delta
                    -Isrc/liblzma/lz -Isrc/liblzma/lzma -Isrc/liblzma/rangecoder -Isrc/liblzma/simple -DNDEBUG
                    -DHAVE_INTTYPES_H -DHAVE_STDBOOL_H -DHAVE_STDINT_H -DHAVE_VISIBILITY=0 -DTUKLIB_FAST_UNALIGNED_ACCESS
                    -DHAVE_CHECK_CRC32 -DHAVE_CHECK_CRC64 -DHAVE_CHECK_SHA256
                    -DHAVE_DECODERS -DHAVE_DECODER_DELTA -DHAVE_DECODER_LZMA1 -DHAVE_DECODER_LZMA2 -DHAVE_DECODER_X86
                    -DHAVE_ENCODERS -DHAVE_ENCODER_LZMA1 -DHAVE_ENCODER_LZMA2
                    -DHAVE_MF_BT2 -DHAVE_MF_BT3 -DHAVE_MF_BT4 -DHAVE_MF_HC3 -DHAVE_MF_HC4",
            },
            Install("src/liblzma/api/lzma.h src/liblzma/api/lzma", "include/"),
        ],
        archives: &["lzma"],
        php_package: None,
    },
    Recipe {
        name: "zstd",
        origin: debian("libzstd"),
        needs: &[],
        steps: &[
            // Forced inlining would make dozens of copies of each compressor.
            Compile {
                sources: "lib/common/*.c lib/compress/*.c lib/decompress/*.c",
                flags: "-Os -DZSTD_NO_INLINE -DZSTD_NO_TRACE",
            },
            Install("lib/zstd.h lib/zstd_errors.h", "include/"),
        ],
        archives: &["zstd"],
        php_package: None,
    },
    Recipe {
        name: "lz4",
        origin: debian("lz4"),
        needs: &[],
        steps: &[
            Compile { sources: "lib/lz4.c lib/lz4hc.c", flags: "-DLZ4_FORCE_INLINE=static" },
            Install("lib/lz4.h lib/lz4hc.h", "include/"),
        ],
        archives: &["lz4"],
        php_package: None,
    },
    Recipe {
        name: "brotli",
        origin: debian("brotli"),
        needs: &[],
        steps: &[
            Compile { sources: "c/common/*.c c/dec/*.c", flags: "-Ic/include" },
            Install("c/include/brotli", "include/"),
        ],
        archives: &["brotlidec"],
        php_package: None,
    },
    Recipe {
        name: "zip",
        origin: debian("libzip"),
        needs: &["openssl", "zlib", "bzip2", "xz", "zstd"],
        steps: &[
            CMake(
                "-DBUILD_DOC=OFF -DBUILD_EXAMPLES=OFF -DBUILD_OSSFUZZ=OFF -DBUILD_REGRESS=OFF -DBUILD_TOOLS=OFF
                -DENABLE_GNUTLS=OFF -DENABLE_MBEDTLS=OFF -DHAVE_FCHMOD=OFF
                -DBZIP2_INCLUDE_DIR={bzip2}/include -DBZIP2_LIBRARIES={bzip2}/lib/libbz2.a
                -DLIBLZMA_INCLUDE_DIR={xz}/include -DLIBLZMA_LIBRARY={xz}/lib/liblzma.a
                -Dzstd_INCLUDE_DIR={zstd}/include -Dzstd_STATIC_LIBRARY={zstd}/lib/libzstd.a
                -DZLIB_INCLUDE_DIR={zlib}/include -DZLIB_LIBRARY={zlib}/lib/libz.a
                -DOPENSSL_INCLUDE_DIR={openssl}/include -DOPENSSL_CRYPTO_LIBRARY={openssl}/lib/libcrypto.a",
            ),
            Make("--directory=out install"),
        ],
        archives: &["zip"],
        php_package: None,
    },
];

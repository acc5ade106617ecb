//! Arithmetic on large numbers.

use super::Step::{Compile, Install, Shell};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[Recipe {
    name: "gmp",
    origin: debian("gmp"),
    needs: &[],
    steps: &[
        // A limb has 64 bits, as it does natively, so the same seed gives the same random numbers.
        Shell(
            r"sed -E 's/@GMP_LIMB_BITS@/64/; s/@DEFN_LONG_LONG_LIMB@/#define _LONG_LONG_LIMB 1/; s/@\w+@/0/' gmp-h.in >gmp.h;
            printf '#define VERSION \042%s\042\n' $VERSION >config.h;
            for name in bases fac fib jacobitab psqr sieve trialdivtab; do cc -w gen-$name.c -lm -o gen-$name; done;
            ./gen-bases header 64 0 >mp_bases.h; ./gen-bases table 64 0 >mpn/mp_bases.c;
            ./gen-fib header 64 0 >fib_table.h; ./gen-fib table 64 0 >mpn/fib_table.c;
            ./gen-fac 64 0 >fac_table.h; ./gen-jacobitab >jacobitab.h; ./gen-psqr 64 0 >perfsqr.h;
            ./gen-sieve 64 >sieve_table.h; ./gen-trialdivtab 64 8000 >trialdivtab.h",
        ),
        // One file is the source of two functions. PHP reaches nothing in those that are removed.
        Shell(
            r"cd mpn/generic;
            for name in hamdist popcount; do sed 1i#define\ OPERATION_$name\ 1 popham.c >$name.c; done;
            rm *_err?_n.c *mulmid*.c cnd_*.c dump.c logops_n.c popham.c sec_*.c udiv_w_sdiv.c;
            cd ../../mpz; rm dump.c inp_*.c out_*.c powm_sec.c set_[fq].c",
        ),
        Compile {
            sources: "assert.c errno.c extract-dbl.c invalid.c memory.c mp_*.c nextprime.c primesieve.c tal-reent.c
                version.c mpn/*.c mpn/generic/*.c mpz/*.c rand/*.c",
            flags: "-I. -Impn/generic -D__GMP_WITHIN_GMP -DNO_ASM -DWANT_FFT -DWANT_TMP_ALLOCA -DHAVE_ALLOCA
                -DHAVE_DOUBLE_IEEE_LITTLE_ENDIAN -DHAVE_LIMB_LITTLE_ENDIAN -DHAVE_INTPTR_T -DHAVE_MEMSET -DHAVE_RAISE
                -DHAVE_STDINT_H -DHAVE_UINT_LEAST32_T -DSIZEOF_MP_LIMB_T=8 -DSIZEOF_UNSIGNED=4 -DSIZEOF_UNSIGNED_LONG=4
                -DSIZEOF_UNSIGNED_SHORT=2 -DSIZEOF_VOID_P=4",
        },
        Install("gmp.h", "include/"),
    ],
    archives: &["gmp"],
    php_package: None,
}];

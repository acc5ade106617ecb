// Gives ext/gmp the functions of GMP that take or return a `long`, as they are where that has 64 bits like PHP's
// integers.
//
// An operand becomes a number of one limb. A count of bits stays narrow, because no number has 2³² bits here: a larger
// count either gives the same result as the largest one, or one that memory cannot hold.
#pragma once
#include <gmp.h>
#include <php.h>

// GMP's own limit is twice this, but its estimates of a result's size overflow before they reach that.
#define GMP_MAX_BITS INT_MAX

#define UNSIGNED_MPZ(value) mpz_roinit_n((mpz_t){0}, &(mp_limb_t){value}, 1)
#define SIGNED_MPZ(value) \
    mpz_roinit_n((mpz_t){0}, &(mp_limb_t){(value) < 0 ? -(uint64_t)(value) : (value)}, ZEND_NORMALIZE_BOOL(value))

// Like running out of memory, this ends the request. GMP would end the process.
static inline void require_room(double bits) {
    if (bits > GMP_MAX_BITS) zend_error_noreturn(E_ERROR, "A GMP number cannot have more than %d bits", GMP_MAX_BITS);
}

static inline unsigned long saturate(uint64_t count) {
    return MIN(count, ULONG_MAX);
}

// The sign of a power or a root depends on whether the exponent is odd.
static inline unsigned long saturate_exponent(uint64_t exponent) {
    return exponent <= ULONG_MAX ? exponent : ULONG_MAX - 1 + exponent % 2;
}

static inline uint64_t widen_count(unsigned long count) {
    return count == ULONG_MAX ? UINT64_MAX : count;
}

static inline int64_t wide_get_si(mpz_srcptr number) {
    uint64_t low = mpz_getlimbn(number, 0);
    return mpz_sgn(number) >= 0 ? (int64_t)(low & INT64_MAX) : -1 - (int64_t)((low - 1) & INT64_MAX);
}

// Scripts see this value. For numbers of different sizes, it is the difference between their signed counts of limbs.
static inline int wide_cmp_si(mpz_srcptr number, int64_t other) {
    int difference = mpz_sgn(number) * (int)mpz_size(number) - ZEND_NORMALIZE_BOOL(other);
    return difference ? difference : mpz_cmp(number, SIGNED_MPZ(other));
}

static inline void wide_set_si(mpz_ptr result, int64_t value) {
    mpz_set(result, SIGNED_MPZ(value));
}

static inline int wide_kronecker_si(mpz_srcptr number, int64_t other) {
    return mpz_kronecker(number, SIGNED_MPZ(other));
}

static inline int wide_si_kronecker(int64_t number, mpz_srcptr other) {
    return mpz_kronecker(SIGNED_MPZ(number), other);
}

#define WIDE_OPERATION(name)                                                                   \
    static inline void wide_##name##_ui(mpz_ptr result, mpz_srcptr number, uint64_t operand) { \
        mpz_##name(result, number, UNSIGNED_MPZ(operand));                                     \
    }

WIDE_OPERATION(add)
WIDE_OPERATION(sub)
WIDE_OPERATION(mul)
WIDE_OPERATION(lcm)

#define WIDE_DIVISION(name)                                                                                        \
    static inline uint64_t wide_##name##_ui(mpz_ptr quotient, mpz_ptr rest, mpz_srcptr number, uint64_t divisor) { \
        mpz_##name(quotient, rest, number, UNSIGNED_MPZ(divisor));                                                 \
        return mpz_getlimbn(rest, 0);                                                                              \
    }

WIDE_DIVISION(cdiv_qr)
WIDE_DIVISION(fdiv_qr)
WIDE_DIVISION(tdiv_qr)

static inline void wide_mul_2exp(mpz_ptr result, mpz_srcptr number, uint64_t shift) {
    if (mpz_sgn(number) != 0) require_room((double)mpz_sizeinbase(number, 2) + shift);
    mpz_mul_2exp(result, number, saturate(shift));
}

static inline void wide_fdiv_q_2exp(mpz_ptr result, mpz_srcptr number, uint64_t shift) {
    mpz_fdiv_q_2exp(result, number, saturate(shift));
}

static inline void wide_pow_ui(mpz_ptr result, mpz_srcptr base, uint64_t exponent) {
    bool grows = mpz_cmpabs_ui(base, 1) > 0;
    if (grows) require_room((double)mpz_sizeinbase(base, 2) * exponent);
    mpz_pow_ui(result, base, grows || exponent < 2 ? exponent : 2 + exponent % 2);
}

static inline void wide_fac_ui(mpz_ptr result, uint64_t number) {
    require_room(number * log2(number + 1.0));
    mpz_fac_ui(result, number);
}

static inline void wide_bin_ui(mpz_ptr result, mpz_srcptr total, uint64_t chosen) {
    if (chosen <= GMP_MAX_BITS) {
        bool is_small = mpz_fits_ulong_p(total);
        return is_small ? mpz_bin_uiui(result, mpz_get_ui(total), chosen) : mpz_bin_ui(result, total, chosen);
    }
    // C(n, k) is C(n, n - k), and C(-n, k) is ±C(n + k - 1, k).
    mpz_t top, rest;
    mpz_init_set(top, total);
    mpz_init(rest);
    if (mpz_sgn(total) < 0) mpz_sub(top, UNSIGNED_MPZ(chosen - 1), total);
    mpz_sub(rest, top, UNSIGNED_MPZ(chosen));
    double factors = mpz_get_d(rest);
    if (factors < 0) mpz_set_ui(result, 0);
    if (factors >= 0 && factors <= GMP_MAX_BITS) mpz_bin_ui(result, top, factors);
    if (mpz_sgn(total) < 0 && chosen % 2) mpz_neg(result, result);
    mpz_clears(top, rest, NULL);
    require_room(factors);
}

static inline void wide_assign_bit(mpz_ptr number, uint64_t index, bool value) {
    if (mpz_tstbit(number, saturate(index)) == value) return;
    require_room(index + 1.0);
    mpz_combit(number, index);
}

// Beyond its limbs, each bit of a number equals its sign.
static inline uint64_t wide_scan(mpz_srcptr number, uint64_t start, bool value) {
    if (start >= ULONG_MAX) return (mpz_sgn(number) < 0) == value ? start : UINT64_MAX;
    return widen_count(value ? mpz_scan1(number, start) : mpz_scan0(number, start));
}

static inline uint64_t wide_popcount(mpz_srcptr number) {
    return widen_count(mpz_popcount(number));
}

static inline uint64_t wide_hamdist(mpz_srcptr one, mpz_srcptr other) {
    return widen_count(mpz_hamdist(one, other));
}

// gmp.h turns each name into a symbol with this prefix. A macro that names itself calls the function.
#define __gmp_randseed_ui(state, seed) gmp_randseed(state, UNSIGNED_MPZ(seed))
#define __gmpz_add_ui wide_add_ui
#define __gmpz_bin_ui wide_bin_ui
#define __gmpz_bin_uiui(result, total, chosen) wide_bin_ui(result, UNSIGNED_MPZ(total), chosen)
#define __gmpz_cdiv_q_ui(result, number, divisor) mpz_cdiv_q(result, number, UNSIGNED_MPZ(divisor))
#define __gmpz_cdiv_qr_ui wide_cdiv_qr_ui
#define __gmpz_cdiv_r_ui(result, number, divisor) mpz_cdiv_r(result, number, UNSIGNED_MPZ(divisor))
#define __gmpz_clrbit(number, index) wide_assign_bit(number, index, false)
#define __gmpz_fac_ui wide_fac_ui
#define __gmpz_fdiv_q_2exp wide_fdiv_q_2exp
#define __gmpz_fdiv_q_ui(result, number, divisor) mpz_fdiv_q(result, number, UNSIGNED_MPZ(divisor))
#define __gmpz_fdiv_qr_ui wide_fdiv_qr_ui
#define __gmpz_fdiv_r_ui(result, number, divisor) mpz_fdiv_r(result, number, UNSIGNED_MPZ(divisor))
#define __gmpz_fits_slong_p(number) (wide_cmp_si(number, wide_get_si(number)) == 0)
#define __gmpz_gcd_ui(result, number, other) mpz_gcd(result, number, UNSIGNED_MPZ(other))
#define __gmpz_get_si wide_get_si
#define __gmpz_hamdist wide_hamdist
#define __gmpz_kronecker_si wide_kronecker_si
#define __gmpz_lcm_ui wide_lcm_ui
#define __gmpz_mul_2exp wide_mul_2exp
#define __gmpz_mul_ui wide_mul_ui
#define __gmpz_popcount wide_popcount
#define __gmpz_pow_ui wide_pow_ui
#define __gmpz_powm_ui(result, base, exponent, modulus) mpz_powm(result, base, UNSIGNED_MPZ(exponent), modulus)
#define __gmpz_root(result, number, degree) __gmpz_root(result, number, saturate_exponent(degree))
#define __gmpz_rootrem(result, rest, number, degree) __gmpz_rootrem(result, rest, number, saturate_exponent(degree))
#define __gmpz_scan0(number, start) wide_scan(number, start, false)
#define __gmpz_scan1(number, start) wide_scan(number, start, true)
#define __gmpz_set_si wide_set_si
#define __gmpz_setbit(number, index) wide_assign_bit(number, index, true)
#define __gmpz_si_kronecker wide_si_kronecker
#define __gmpz_sub_ui wide_sub_ui
#define __gmpz_tdiv_q_ui(result, number, divisor) mpz_tdiv_q(result, number, UNSIGNED_MPZ(divisor))
#define __gmpz_tdiv_qr_ui wide_tdiv_qr_ui
#define __gmpz_tdiv_r_ui(result, number, divisor) mpz_tdiv_r(result, number, UNSIGNED_MPZ(divisor))
#define __gmpz_tstbit(number, index) __gmpz_tstbit(number, saturate(index))
#define __gmpz_ui_pow_ui(result, base, exponent) wide_pow_ui(result, UNSIGNED_MPZ(base), exponent)

// These are macros with bodies of their own.
#undef mpz_cmp_si
#define mpz_cmp_si wide_cmp_si
#undef mpz_cmp_ui
#define mpz_cmp_ui(number, other) mpz_cmp(number, UNSIGNED_MPZ(other))

#define mp_bitcnt_t uint64_t

// Faster versions of the string functions that PHP calls most. wasi-libc's handle one or four bytes at a time.
//
// A search reads whole aligned blocks. So it may read beyond its argument, but never past the end of linear memory.
#include <stdint.h>
#include <string.h>
#include <wasm_simd128.h>

enum { BLOCK = sizeof(v128_t) };

// A bit for each byte of the block that is `wanted`.
static uint32_t matches(uintptr_t block, char wanted) {
    return wasm_i8x16_bitmask(wasm_i8x16_eq(*(const volatile v128_t *)block, wasm_i8x16_splat(wanted)));
}

// The offset of the first `wanted` byte from `start`, or at least `limit` if there is none before that.
static inline size_t distance_to(const void *start, char wanted, size_t limit) {
    size_t skipped = (uintptr_t)start % BLOCK, distance = 0;
    uint32_t found = matches((uintptr_t)start - skipped, wanted) >> skipped;
    for (size_t next = BLOCK - skipped; !found; next += BLOCK) {
        if (next >= limit) return limit;
        distance = next;
        found = matches((uintptr_t)start + next, wanted);
    }
    return distance + __builtin_ctz(found);
}

size_t strlen(const char *text) {
    return distance_to(text, '\0', SIZE_MAX);
}

void *memchr(const void *bytes, int wanted, size_t length) {
    size_t distance = length > 0 ? distance_to(bytes, wanted, length) : 0;
    return distance < length ? (char *)bytes + distance : NULL;
}

// The difference between the first bytes that differ in two words. PHP's `strcmp()` may expose the value, not only its
// sign.
static int difference(uint64_t one, uint64_t other) {
    int shift = __builtin_ctzll(one ^ other) & ~7;
    return (int)(one >> shift & 0xff) - (int)(other >> shift & 0xff);
}

#define COMPARE_AT(type, offset)                                          \
    do {                                                                  \
        type one, other;                                                  \
        __builtin_memcpy(&one, (char *)left + (offset), sizeof one);      \
        __builtin_memcpy(&other, (char *)right + (offset), sizeof other); \
        if (one != other) return difference(one, other);                  \
    } while (0)

// Compares a word at a time. The last word may overlap the one before it.
int memcmp(const void *left, const void *right, size_t length) {
    if (length >= 8) {
        for (size_t offset = 0; offset < length - 8; offset += 8) COMPARE_AT(uint64_t, offset);
        COMPARE_AT(uint64_t, length - 8);
    } else if (length >= 4) {
        COMPARE_AT(uint32_t, 0);
        COMPARE_AT(uint32_t, length - 4);
    } else if (length > 0) {
        COMPARE_AT(uint8_t, 0);
        COMPARE_AT(uint8_t, length / 2);
        COMPARE_AT(uint8_t, length - 1);
    }
    return 0;
}

// What the build calls in place of each `memory.copy` and `memory.fill`.
//
// The host cannot interrupt those instructions, so one of them could pass a time or memory limit by any amount. And
// each is a call into the host, which is slow for a few bytes.
#include <stddef.h>
#include <stdint.h>
#include <wasm_simd128.h>

enum { PART = 256 << 10 };

// Keeps the compiler from joining a loop's parts back into one.
#define END_PART() __asm__ volatile("" ::: "memory")

// Moves `length` bytes, between one and two of `type`, reading all of them before it writes.
#define MOVE_ENDS(type)                                                    \
    do {                                                                   \
        type first, last;                                                  \
        __builtin_memcpy(&first, from, sizeof first);                      \
        __builtin_memcpy(&last, from + length - sizeof last, sizeof last); \
        __builtin_memcpy(to, &first, sizeof first);                        \
        __builtin_memcpy(to + length - sizeof last, &last, sizeof last);   \
    } while (0)

__attribute__((export_name("bulk_copy"))) void bulk_copy(char *to, const char *from, size_t length) {
    if (length > 32) {
        // Where the two overlap, each part must be read before another is written over it.
        for (; length > PART && to > from; length -= PART) {
            __builtin_memmove(to + length - PART, from + length - PART, PART);
            END_PART();
        }
        for (; length > PART; length -= PART, to += PART, from += PART) {
            __builtin_memmove(to, from, PART);
            END_PART();
        }
        __builtin_memmove(to, from, length);
    } else if (length >= 16) {
        MOVE_ENDS(v128_t);
    } else if (length >= 8) {
        MOVE_ENDS(uint64_t);
    } else if (length >= 4) {
        MOVE_ENDS(uint32_t);
    } else if (length >= 2) {
        MOVE_ENDS(uint16_t);
    } else if (length == 1) {
        *to = *from;
    }
}

__attribute__((export_name("bulk_fill"))) void bulk_fill(char *to, int byte, size_t length) {
    for (; length > PART; length -= PART, to += PART) {
        __builtin_memset(to, byte, PART);
        END_PART();
    }
    __builtin_memset(to, byte, length);
}

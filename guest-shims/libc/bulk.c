// The functions that the build calls in place of each `memory.copy` and `memory.fill`.
//
// The host cannot interrupt those instructions, so one of them could pass a time or memory limit by any amount. And
// each is a call into the host, which is slow for a few bytes.
#include <stddef.h>
#include <stdint.h>
#include <wasm_simd128.h>

enum { CHUNK = 256 << 10 };

// Up to this many bytes, plain loads and stores beat the call into the host.
enum { MAX_SMALL_COPY = 128, MAX_SMALL_FILL = 512 };

// Keeps the compiler from joining a loop's chunks back into one instruction.
#define END_CHUNK() __asm__ volatile("" ::: "memory")

// Moves `length` bytes, between one and two of `type`, reading all of them before it writes.
#define MOVE_ENDS(type)                                                    \
    do {                                                                   \
        type first, last;                                                  \
        __builtin_memcpy(&first, from, sizeof first);                      \
        __builtin_memcpy(&last, from + length - sizeof last, sizeof last); \
        __builtin_memcpy(to, &first, sizeof first);                        \
        __builtin_memcpy(to + length - sizeof last, &last, sizeof last);   \
    } while (0)

// The same for between `count` and twice that many vectors.
#define MOVE_VECTORS(count)                                                                    \
    do {                                                                                       \
        v128_t first[count], last[count];                                                      \
        for (int i = 0; i < count; i++) first[i] = wasm_v128_load(from + i * 16);              \
        for (int i = 0; i < count; i++) last[i] = wasm_v128_load(from + length - 16 - i * 16); \
        for (int i = 0; i < count; i++) wasm_v128_store(to + i * 16, first[i]);                \
        for (int i = 0; i < count; i++) wasm_v128_store(to + length - 16 - i * 16, last[i]);   \
    } while (0)

// The build does not rewrite the bulk instructions in these two functions.
__attribute__((export_name("bulk_copy_large"), noinline)) void bulk_copy_large(char *to, const char *from,
                                                                               size_t length) {
    // Where the two overlap, each chunk must be read before another is written over it.
    for (; length > CHUNK && to > from; length -= CHUNK) {
        __builtin_memmove(to + length - CHUNK, from + length - CHUNK, CHUNK);
        END_CHUNK();
    }
    for (; length > CHUNK; length -= CHUNK, to += CHUNK, from += CHUNK) {
        __builtin_memmove(to, from, CHUNK);
        END_CHUNK();
    }
    __builtin_memmove(to, from, length);
}

__attribute__((export_name("bulk_fill_large"), noinline)) void bulk_fill_large(char *to, int byte, size_t length) {
    for (; length > CHUNK; length -= CHUNK, to += CHUNK) {
        __builtin_memset(to, byte, CHUNK);
        END_CHUNK();
    }
    __builtin_memset(to, byte, length);
}

__attribute__((export_name("bulk_copy"), no_builtin)) void bulk_copy(char *to, const char *from, size_t length) {
    if (length < 16) {
        if (length >= 8) {
            MOVE_ENDS(uint64_t);
        } else if (length >= 4) {
            MOVE_ENDS(uint32_t);
        } else if (length >= 2) {
            MOVE_ENDS(uint16_t);
        } else if (length == 1) {
            *to = *from;
        }
    } else if (length <= 32) {
        MOVE_VECTORS(1);
    } else if (length <= 64) {
        MOVE_VECTORS(2);
    } else if (length <= MAX_SMALL_COPY) {
        MOVE_VECTORS(4);
    } else {
        bulk_copy_large(to, from, length);
    }
}

__attribute__((export_name("bulk_fill"), no_builtin)) void bulk_fill(char *to, int byte, size_t length) {
    if (length > MAX_SMALL_FILL) return bulk_fill_large(to, byte, length);
    v128_t bytes = wasm_i8x16_splat(byte);
    if (length >= 16) {
        for (size_t offset = 0; offset < length - 16; offset += 16) wasm_v128_store(to + offset, bytes);
        wasm_v128_store(to + length - 16, bytes);
    } else if (length >= 8) {
        wasm_v128_store64_lane(to, bytes, 0);
        wasm_v128_store64_lane(to + length - 8, bytes, 0);
    } else if (length >= 4) {
        wasm_v128_store32_lane(to, bytes, 0);
        wasm_v128_store32_lane(to + length - 4, bytes, 0);
    } else if (length > 0) {
        to[0] = to[length / 2] = to[length - 1] = byte;
    }
}

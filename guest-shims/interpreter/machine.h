// What the interpreter's fast paths work on, and how they report back to its loop.
//
// A fast path does the common case of one opcode and calls no function, so that Cranelift can keep the loop's state in
// registers. When it meets anything else, it returns MISSED *before it has changed anything*, and PHP's own handler
// runs the opcode from the start. So warnings, exceptions, conversions and allocation are all left to PHP.
#pragma once
#include "base/bounded.h"
#include <php.h>

// A fast path's loop takes at most so many turns, over variables, parameters, interfaces, colliding keys or words of a
// string. Anything longer is left to PHP. See `base/bounded.h`.
enum { MAX_TURNS = 128 };

#define INLINE static inline __attribute__((always_inline))

struct machine {
    zend_execute_data *frame;
    // The current opcode. `frame->opline` is brought up to date only before PHP's code runs.
    const zend_op *op;
    // For MUST_RELEASE.
    zend_refcounted *garbage;
};

enum outcome {
    // `op` is the opcode to run next.
    ADVANCED,
    // The same after a jump, a call or a return, which is where PHP allows an interrupt.
    JUMPED,
    MISSED,
    // The opcode is done, and has decremented the count of `garbage`, which must now be freed or shown to the cycle
    // collector. `op` has not moved, since a destructor may throw.
    MUST_RELEASE,
    // The function has returned, and PHP must free what is left of its frame.
    MUST_LEAVE,
};

// Where an operand is. Each fast path is compiled once for each combination, with these as constants.
enum kind {
    CONSTANT,
    // PHP's TMP or VAR. The opcode owns the value, and must pass it on or release it.
    TEMPORARY,
    // A compiled variable (CV), which may be undefined or a reference.
    VARIABLE,
    // No operand. Where an object is expected, it stands for `$this`.
    UNUSED,
    KINDS
};

// The parameters of every fast path. The meaning of `variant` is each one's own.
#define FAST_PATH(name)                                                                   \
    INLINE enum outcome fast_##name(struct machine *vm, [[maybe_unused]] enum kind kind1, \
                                    [[maybe_unused]] enum kind kind2, [[maybe_unused]] int variant)

INLINE enum outcome advance(struct machine *vm, int opcodes) {
    vm->op += opcodes;
    return ADVANCED;
}

INLINE enum outcome jump(struct machine *vm, const zend_op *target) {
    vm->op = target;
    return JUMPED;
}

INLINE zval *operand(const struct machine *vm, znode_op node, enum kind kind) {
    if (kind == UNUSED) return &vm->frame->This;
    return kind == CONSTANT ? node.zv : ZEND_CALL_VAR(vm->frame, node.var);
}

INLINE zval *result_of(const struct machine *vm) {
    return ZEND_CALL_VAR(vm->frame, vm->op->result.var);
}

// An opcode's slots in its function's run-time cache. The low bits of some offsets are flags.
INLINE void **cache_at(const struct machine *vm, uint32_t offset) {
    return (void **)((char *)vm->frame->run_time_cache + (offset & ~ZEND_FETCH_OBJ_FLAGS));
}

// The interpreter's inner loop: one `switch` over the fast paths.
//
// It contains no call, not even a check for preemption. With a single call in it, Cranelift keeps the frame, the opcode
// and the memory's base on the stack throughout. So its work is bounded instead, in ways that nothing in memory can
// defeat.
#include "interpreter/loop.h"
#include "base/bounded.h"
#include "interpreter/calls.h"
#include "interpreter/dispatch.h"

// With the bounds below and MAX_TURNS, a call takes at most about five million steps, and usually a few thousand.
enum { MAX_JUMPS = 64 };

// Between jumps, the loop only moves forward by an opcode or two. So it cannot step over the first 64 bytes of every
// 16 KiB, and an opcode there is left to PHP. Counting each opcode instead would take a register that the cases need.
enum { STOP_MASK = (16 << 10) - 64 };
static_assert(2 * sizeof(zend_op) <= 64);

struct stop fast_paths_stop;

BOUNDED(run_fast_paths) void run_fast_paths(void) {
    struct machine vm;
    vm.frame = EG(current_execute_data);
    vm.op = vm.frame->opline;
    fast_paths_stop.outcome = MISSED;
    for (int jumps_left = MAX_JUMPS;;) {
        // Without this, LLVM computes ahead of the `switch`, for every opcode, the addresses that any case might need.
        __asm__ volatile("" : "+r"(vm.frame), "+r"(vm.op));
        if (UNEXPECTED(((uintptr_t)vm.op & STOP_MASK) == 0)) break;
        switch (dispatch_of(vm.op)->fast_path) {
#define RUN_FAST_PATH(name, kind1, kind2, variant)                         \
    case FORM(name, kind1, kind2, variant): {                              \
        enum outcome outcome = fast_##name(&vm, kind1, kind2, variant);    \
        if (outcome == ADVANCED) continue;                                 \
        if (outcome == JUMPED) goto jumped;                                \
        if (outcome != MISSED) fast_paths_stop.outcome = outcome;          \
        if (outcome == MUST_RELEASE) fast_paths_stop.garbage = vm.garbage; \
        goto stop;                                                         \
    }
            FOR_EACH_FORM(RUN_FAST_PATH)
        case NO_FAST_PATH:
            goto stop;
        default:
            __builtin_unreachable();
        }
    jumped:
        if (UNEXPECTED(zend_atomic_bool_load_ex(&EG(vm_interrupt)) || --jumps_left == 0)) {
            fast_paths_stop.outcome = JUMPED;
            break;
        }
    }
stop:
    vm.frame->opline = vm.op;
}

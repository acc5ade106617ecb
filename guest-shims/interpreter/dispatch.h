// The numbers that the interpreter's loop switches on, and how an opcode holds them.
#pragma once
#include "interpreter/fast_paths.h"
#include <interpreter/handlers.h>

enum {
    NO_FAST_PATH,
#define NUMBER(name, kind1, kind2, variant) FORM(name, kind1, kind2, variant),
    FOR_EACH_FORM(NUMBER)
#undef NUMBER
};

// These take the place of the pointer in `zend_op.handler`.
struct __attribute__((may_alias)) dispatch {
    uint16_t fast_path;
    uint16_t php_handler;
};

static inline struct dispatch *dispatch_of(const zend_op *op) {
    return (struct dispatch *)&op->handler;
}

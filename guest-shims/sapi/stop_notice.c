#include "sapi/stop_notice.h"
#include "host.h"
#include <php.h>

// With pcntl, these workers handle SIGTERM by setting a property that their loop tests between jobs.
static const struct {
    const char *class_name, *property;
} queue_workers[] = {
    {"Illuminate\\Queue\\Worker", "shouldQuit"},
    {"Symfony\\Component\\Messenger\\Worker", "shouldStop"},
};

static void (*next_interrupt_function)(zend_execute_data *);

// The slot is written directly, since an interrupt can come where no PHP code may run or throw.
static void set_property(zend_object *worker, zend_class_entry *declaring, const char *name) {
    zend_property_info *property = zend_hash_str_find_ptr(&declaring->properties_info, name, strlen(name));
    if (!property || property->flags & (ZEND_ACC_STATIC | ZEND_ACC_VIRTUAL)) return;
    zval *value = OBJ_PROP(worker, property->offset);
    if (Z_TYPE_P(value) == IS_FALSE) ZVAL_TRUE(value);
}

static void stop_queue_workers(zend_execute_data *frame) {
    for (; frame; frame = frame->prev_execute_data) {
        if (!frame->func || !frame->func->common.scope || Z_TYPE(frame->This) != IS_OBJECT) continue;
        for (zend_class_entry *class = Z_OBJCE(frame->This); class; class = class->parent) {
            for (size_t i = 0; i < sizeof queue_workers / sizeof *queue_workers; i++) {
                if (strcmp(ZSTR_VAL(class->name), queue_workers[i].class_name) != 0) continue;
                set_property(Z_OBJ(frame->This), class, queue_workers[i].property);
            }
        }
    }
}

static void on_interrupt(zend_execute_data *frame) {
    if (host_programs_is_told_to_stop()) {
        PG(connection_status) |= PHP_CONNECTION_ABORTED;
        stop_queue_workers(frame);
    }
    next_interrupt_function(frame);
}

void stop_notice_install(void) {
    next_interrupt_function = zend_interrupt_function;
    zend_interrupt_function = on_interrupt;
}

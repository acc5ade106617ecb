#include "worker/snapshot.h"
#include "base/settings.h"
#include "snapshot/preloading.h"
#include "snapshot/random_engines.h"
#include <php.h>

#include <php_main.h>
#include <setjmp.h>
#include <zend_exceptions.h>

static jmp_buf exit_point;
static zend_execute_data *call;
static bool has_booted, is_reentering, is_ending;

// How many objects in the image have a pending destructor. Until there is an image it is -1, so no collection is
// skipped.
static int64_t destructors_in_image = -1;

static int64_t count_pending_destructors(void) {
    int64_t count = 0;
    for (uint32_t handle = 1; handle < EG(objects_store).top; handle++) {
        const zend_object *object = EG(objects_store).object_buckets[handle];
        if (!IS_OBJ_VALID(object) || OBJ_FLAGS(object) & IS_OBJ_DESTRUCTOR_CALLED) continue;
        count += object->ce->destructor || object->handlers->dtor_obj != zend_objects_destroy_object;
    }
    return count;
}

void snapshot_freeze(void) {
    if (call) destructors_in_image = count_pending_destructors();
    is_ending = false;
    random_engines_freeze();
    preloading_report();
}

bool snapshot_skips_collection(void) {
    bool is_skipped = is_ending && count_pending_destructors() <= destructors_in_image;
    is_ending = false;
    return is_skipped;
}

bool snapshot_run(void (*script)(void)) {
    if (settings.worker.val.is_snapshot && !has_booted) {
        random_engines_watch();
        preloading_watch();
    }
    if (setjmp(exit_point)) return true;
    script();
    return false;
}

// A frame with ZEND_CALL_TOP was called from C, and would return to a C frame that no longer exists.
static bool is_all_in_php(const zend_execute_data *frame) {
    while (frame->prev_execute_data && !(ZEND_CALL_INFO(frame) & ZEND_CALL_TOP)) frame = frame->prev_execute_data;
    return !frame->prev_execute_data && ZEND_CALL_INFO(frame) & ZEND_CALL_CODE;
}

void snapshot_leave(bool will_reenter, void (*on_leaving)(void)) {
    call = EG(current_execute_data);
    if (EG(active_fiber) || (will_reenter && !is_all_in_php(call))) {
        zend_throw_error(NULL,
                         "A snapshot cannot be taken inside a Fiber, a generator or a built-in function's callback");
        return;
    }
    if (!has_booted) preloading_end_boot();
    has_booted = true;
    on_leaving();
    longjmp(exit_point, 1);
}

void snapshot_reenter(void) {
    // Undo the start of the call's opcode, so that the interpreter executes it again.
    zend_execute_data *caller = EG(current_execute_data) = call->prev_execute_data;
    call->prev_execute_data = caller->call;
    caller->call = call;
    is_reentering = is_ending = true;
    zend_call_stack_init();
    zend_first_try {
        execute_ex(caller);
        if (EG(exception) && !Z_ISUNDEF(EG(user_exception_handler))) zend_user_exception_handler();
        if (EG(exception)) zend_exception_error(EG(exception), E_ERROR);
    }
    zend_end_try();
    php_request_shutdown(NULL);
}

bool snapshot_has_reentered(void) {
    bool has = is_reentering;
    is_reentering = false;
    return has;
}

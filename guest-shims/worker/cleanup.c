#include "worker/cleanup.h"
#include "libc/descriptors.h"
#include "sapi/classic.h"
#include "sapi/error_handler.h"
#include "worker/connections/claims.h"
#include "worker/connections/sockets.h"
#include "worker/connections/transactions.h"
#include <ldap.h>
#include <sys/file.h>
#include <syslog.h>

// PHP calls `zend_objects_store_put` for each new object, and the linker redirects those calls here.
void __real_zend_objects_store_put(zend_object *object);

void __wrap_zend_objects_store_put(zend_object *object) {
    __real_zend_objects_store_put(object);
    if (EXPECTED(!object->ce->destructor)) return;
    struct request *request = responsible_request();
    if (request) zend_hash_index_add_empty_element(&request->destructibles, object->handle);
}

static bool has_pending_destructors(struct request *request) {
    ZEND_HASH_FOREACH_NUM_KEY(&request->destructibles, zend_ulong handle) {
        const zend_object *object = EG(objects_store).object_buckets[handle];
        if (IS_OBJ_VALID(object) && object->ce->destructor && !(OBJ_FLAGS(object) & IS_OBJ_DESTRUCTOR_CALLED)) {
            return true;
        }
    }
    ZEND_HASH_FOREACH_END();
    return false;
}

// A collection after every request would cost more than many requests do. But an aborted request has probably left
// cycles that hold locks and connections.
void cleanup_collect_garbage(struct request *request) {
    if (request->outcome < OUTCOME_ABORTED && !has_pending_destructors(request)) return;
    gc_collect_cycles();
    // A destructor has thrown, and the ones that it kept from running would run in another request.
    request->corrupted_worker |= EG(exception) && has_pending_destructors(request);
}

// A value that changes when a stream wrapper is registered, unregistered or restored.
static uintptr_t digest_of_stream_wrappers(void) {
    uintptr_t digest = 0;
    ZEND_HASH_FOREACH_PTR(php_stream_get_url_stream_wrappers_hash(), void *wrapper) {
        digest += (uintptr_t)wrapper;
    }
    ZEND_HASH_FOREACH_END();
    return digest;
}

void cleanup_begin(struct request *request) {
    zend_hash_init(&request->destructibles, 8, NULL, NULL, true);
    request->stream_wrappers = digest_of_stream_wrappers();
}

void cleanup_end(struct request *request) {
    zend_hash_destroy(&request->destructibles);
}

// For a request whose `finally` blocks have not run. A file that the worker keeps open would otherwise stay locked.
static void release_file_locks(void) {
    for (int number = 0; number < descriptor_limit; number++) {
        const struct descriptor *descriptor = descriptor_at(number);
        if (descriptor->is_locked && descriptor->locker == current_task->id) flock(number, LOCK_UN);
    }
}

// `request` is NULL in classic mode. Returns false if the instance must be replaced.
static bool clean_up(struct request *request, enum ending ending) {
    if (ending != ENDING_COMPLETED) release_file_locks();
    // Disconnect first, so that no rollback waits behind a reply that will never be read.
    sockets_disconnect_unfinished(ending);
    if (request) claims_reset_connections(request);
    transactions_reset_pooled();

    bool is_unusable = sockets_any_lost() || (request && claims_any_unusable(request));
    if (is_unusable && request) {
        // An unusable connection does not matter if only garbage refers to it.
        gc_collect_cycles();
        is_unusable = sockets_any_lost() || claims_any_unusable(request);
    }
    if (request) claims_forget(request);
    sockets_release();
    if (is_unusable)
        syslog(LOG_WARNING, "The request has left a lasting connection unfit for use: replacing the instance");
    return !is_unusable;
}

void cleanup_resources(struct request *request) {
    // In snapshot mode the host closes the instance's files and connections when it rewinds it.
    if (settings.worker.val.is_snapshot) return;
    enum ending ending = request->outcome == OUTCOME_COMPLETED ? ENDING_COMPLETED
                         : request->outcome == OUTCOME_EXITED  ? ENDING_EXITED
                                                               : ENDING_ABORTED;
    bool was_corrupted = request->corrupted_worker;
    // The flag stays set if a fatal error interrupts the clean-up.
    request->corrupted_worker = true;
    bool is_usable;
    // A library's notices about a broken connection are not for the application's handler.
    WITHOUT_ERROR_HANDLER(is_usable = clean_up(request, ending));
    bool has_changed_wrappers = ending == ENDING_ABORTED && request->stream_wrappers != digest_of_stream_wrappers();
    request->corrupted_worker = was_corrupted || !is_usable || has_changed_wrappers || EG(exception);
}

void cleanup_classic_resources(void) {
    if (!is_serving || settings.worker.is_some || current_task->id == 0) return;
    ldap_reset_global_options();
    bool has_completed = classic_script_has_completed && !CG(unclean_shutdown);
    if (!clean_up(NULL, has_completed ? ENDING_COMPLETED : ENDING_ABORTED)) {
        host_process_schedule_exit(HOST_PROCESS_EXIT_REASON_SCHEDULED);
    }
}

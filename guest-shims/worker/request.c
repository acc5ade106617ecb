#include "worker/request.h"

struct request *current_request, *finishing_request;

// The requests in flight, by task id.
static HashTable *in_flight;

void request_register(struct request *request) {
    if (!in_flight) zend_hash_init(in_flight = pemalloc(sizeof *in_flight, true), 8, NULL, NULL, true);
    current_request = zend_hash_index_add_new_ptr(in_flight, request->task->id, request);
}

void request_unregister(const struct request *request) {
    zend_hash_index_del(in_flight, request->task->id);
    current_request = NULL;
}

struct request *request_in_flight(uint32_t id) {
    return in_flight ? zend_hash_index_find_ptr(in_flight, id) : NULL;
}

uint32_t request_count_in_flight(void) {
    return zend_hash_num_elements(in_flight);
}

bool request_is_suspended_with_body(const php_stream *body) {
    if (!in_flight) return false;
    ZEND_HASH_FOREACH_PTR(in_flight, struct request * request) {
        if (request != current_request && request->globals.fresh.request_info.request_body == body) return true;
    }
    ZEND_HASH_FOREACH_END();
    return false;
}

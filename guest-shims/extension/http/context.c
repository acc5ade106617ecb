#include "extension/http/context.h"
#include "sapi/exchange.h"
#include "worker/loop.h"

bool is_in_request(void) {
    if (!CURRENT_EXCHANGE) return THROW(NoActiveRequestException, "There is no request on the command line");
    if (CURRENT_EXCHANGE->state == EXCHANGE_OF_TASK)
        return THROW(AsyncContextException, "An async task has no request");
    // A worker's boot has an empty request, so that code which is shared with the handler need not know the difference.
    return exchange_has_client(CURRENT_EXCHANGE) || !loop_is_entered() ||
           THROW(WorkerIdleException, "There is no request outside the worker's handler");
}

bool is_of_current_request(const struct record *record) {
    if (!is_in_request()) return false;
    return record->number == CURRENT_EXCHANGE->number ||
           THROW(NoActiveRequestException, "The object is another request's");
}

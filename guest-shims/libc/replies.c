#include "libc/replies.h"
#include "libc/descriptors.h"
#include <php.h>

static enum socket_owner running_owner(void) {
    const zend_function *function = EG(current_execute_data) ? EG(current_execute_data)->func : NULL;
    if (!function || function->type != ZEND_INTERNAL_FUNCTION || !function->internal_function.module) {
        return OWNER_SCRIPT;
    }
    const char *extension = function->internal_function.module->name;
    static const char *const databases[] = {"PDO", "ldap", "mysqli", "pgsql", "redis"};
    for (size_t i = 0; i < sizeof databases / sizeof *databases; i++) {
        if (strcmp(extension, databases[i]) == 0) return OWNER_DATABASE;
    }
    return strcmp(extension, "curl") == 0 ? OWNER_CURL : OWNER_SCRIPT;
}

struct reply_state replies_initial_state(bool is_datagram) {
    return (struct reply_state){.owner = running_owner(), .is_one_way = is_datagram};
}

// Records the current request as the socket's user. Returns NULL if the descriptor is not tracked.
static struct reply_state *track(int number) {
    struct descriptor *descriptor = descriptor_at(number);
    if (!descriptor || !descriptor->socket_type || current_task->id == 0) return NULL;
    struct reply_state *replies = &descriptor->replies;
    if (replies->owner == OWNER_CURL) return NULL;
    if (replies->request == current_task->id) return replies;

    // Claims stop a worker's requests from interleaving on a database connection, but nothing protects a script's
    // socket.
    if (replies->request != 0 && replies->owner == OWNER_SCRIPT) {
        replies->may_get_stale_reply |=
            replies->awaits_reply || replies->is_out_of_sync || (replies->sent_last && !replies->is_one_way);
    }
    replies->request = current_task->id;
    replies->has_sent = replies->sent_last = false;
    replies->awaits_reply = replies->read_timed_out = replies->is_out_of_sync = false;
    current_task->has_used_socket = true;
    return replies;
}

void replies_note_sent(int number) {
    struct reply_state *replies = track(number);
    if (!replies) return;
    replies->has_sent = replies->sent_last = true;
    replies->is_out_of_sync |= replies->read_timed_out;
}

bool replies_accept_received(int number) {
    struct reply_state *replies = track(number);
    if (!replies) return true;
    replies->sent_last = replies->awaits_reply = replies->read_timed_out = false;
    replies->is_one_way = false;
    replies->has_received = true;
    if (replies->may_get_stale_reply) replies_disconnect(number);
    return !replies->is_disconnected;
}

void replies_note_timeout(int number, bool is_blocking_read) {
    struct descriptor *descriptor = descriptor_at(number);
    // A request that has sent nothing expects no reply.
    if (!descriptor || descriptor->replies.request != current_task->id || !descriptor->replies.has_sent) {
        return;
    }
    descriptor->replies.awaits_reply = true;
    descriptor->replies.read_timed_out |= is_blocking_read;
}

void replies_note_interruption(int number) {
    struct reply_state *replies = track(number);
    if (replies) replies->is_out_of_sync = true;
    // libpq would give the late reply to the next query, which a shutdown function or a signal handler may make.
    struct descriptor *descriptor = descriptor_at(number);
    if (descriptor && descriptor->socket_type && descriptor->replies.owner == OWNER_DATABASE)
        replies_disconnect(number);
}

void replies_disconnect(int number) {
    if (!descriptor_at(number)) return;
    track(number);
    descriptor_at(number)->replies.is_disconnected = true;
    // The peer sees the end at once, and frees its locks. The number stays taken until its owner closes it.
    host_sockets_shut_down(number, HOST_SOCKETS_DIRECTION_BOTH, &(host_types_error_t){0});
}

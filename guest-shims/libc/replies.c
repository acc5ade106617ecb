#include "libc/replies.h"
#include "libc/descriptors.h"
#include <php.h>

static enum speaker running_speaker(void) {
    const zend_function *function = EG(current_execute_data) ? EG(current_execute_data)->func : NULL;
    if (!function || function->type != ZEND_INTERNAL_FUNCTION || !function->internal_function.module) {
        return SPEAKER_SCRIPT;
    }
    const char *extension = function->internal_function.module->name;
    static const char *const databases[] = {"PDO", "mysqli", "pgsql", "redis"};
    for (size_t i = 0; i < sizeof databases / sizeof *databases; i++) {
        if (strcmp(extension, databases[i]) == 0) return SPEAKER_DATABASE;
    }
    return strcmp(extension, "curl") == 0 ? SPEAKER_CURL : SPEAKER_SCRIPT;
}

struct conversation conversation_begin(bool is_datagram) {
    return (struct conversation){.speaker = running_speaker(), .is_one_way = is_datagram};
}

// Makes the current request the socket's user. NULL if the descriptor is not followed.
static struct conversation *join(int number) {
    struct descriptor *descriptor = descriptor_at(number);
    if (!descriptor || !descriptor->socket_type || current_task->id == 0) return NULL;
    struct conversation *conversation = &descriptor->conversation;
    if (conversation->speaker == SPEAKER_CURL) return NULL;
    if (conversation->request == current_task->id) return conversation;

    // Claims keep the requests of a worker off one another's database connections. Nothing does that for a script's.
    if (conversation->request != 0 && conversation->speaker == SPEAKER_SCRIPT) {
        conversation->has_orphans |= conversation->awaits_reply || conversation->is_out_of_step ||
                                     (conversation->sent_last && !conversation->is_one_way);
    }
    conversation->request = current_task->id;
    conversation->has_sent = conversation->sent_last = false;
    conversation->awaits_reply = conversation->has_given_up = conversation->is_out_of_step = false;
    current_task->has_used_socket = true;
    return conversation;
}

void conversation_note_sent(int number) {
    struct conversation *conversation = join(number);
    if (!conversation) return;
    conversation->has_sent = conversation->sent_last = true;
    conversation->is_out_of_step |= conversation->has_given_up;
}

bool conversation_accept_received(int number) {
    struct conversation *conversation = join(number);
    if (!conversation) return true;
    conversation->sent_last = conversation->awaits_reply = conversation->has_given_up = false;
    conversation->is_one_way = false;
    conversation->has_received = true;
    if (conversation->has_orphans) conversation_sever(number);
    return !conversation->is_severed;
}

void conversation_note_silence(int number, bool is_blocking_read) {
    struct descriptor *descriptor = descriptor_at(number);
    // A request that only listens is owed nothing.
    if (!descriptor || descriptor->conversation.request != current_task->id || !descriptor->conversation.has_sent) {
        return;
    }
    descriptor->conversation.awaits_reply = true;
    descriptor->conversation.has_given_up |= is_blocking_read;
}

void conversation_note_interruption(int number) {
    struct conversation *conversation = join(number);
    if (!conversation) return;
    conversation->is_out_of_step = true;
    // libpq would give the late reply to the next query, which a shutdown function may make.
    if (conversation->speaker == SPEAKER_DATABASE) conversation_sever(number);
}

void conversation_sever(int number) {
    if (!descriptor_at(number)) return;
    join(number);
    descriptor_at(number)->conversation.is_severed = true;
    // The peer learns of it now, and frees its locks. The number stays taken until its owner closes it.
    host_sockets_shut_down(number, HOST_SOCKETS_DIRECTION_BOTH, &(host_types_error_t){0});
}

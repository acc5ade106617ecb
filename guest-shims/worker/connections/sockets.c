#include "worker/connections/sockets.h"
#include "libc/descriptors.h"
#include "libc/replies.h"
#include <php.h>

#include <php_network.h>
#include <sys/socket.h>

// The next socket after `number` that the current request has used last, or -1. Start with -1.
static int next_socket(int number) {
    while (current_task->has_used_socket && ++number < descriptor_limit) {
        if (descriptor_at(number)->conversation.request == current_task->id) return number;
    }
    return -1;
}

static php_stream *stream_in(HashTable *resources, int number) {
    ZEND_HASH_FOREACH_PTR(resources, zend_resource * resource) {
        if (resource->type != php_file_le_stream() && resource->type != php_file_le_pstream()) continue;
        php_stream *stream = resource->ptr;
        bool is_socket = stream && stream->abstract && strstr(stream->ops->label, "_socket");
        if (is_socket && ((php_netstream_data_t *)stream->abstract)->socket == number) return stream;
    }
    ZEND_HASH_FOREACH_END();
    return NULL;
}

// In classic mode the script's resources are gone by now.
static php_stream *held_stream(int number) {
    return EG(active) ? stream_in(&EG(regular_list), number) : NULL;
}

// The next `pfsockopen` finds such a stream closed, and connects again.
static php_stream *pooled_stream(int number) {
    return held_stream(number) ? NULL : stream_in(&EG(persistent_list), number);
}

static bool has_buffered(php_stream *stream) {
    // This moves what OpenSSL has decrypted into the stream's buffer.
    php_socket_t unused;
    stream->ops->cast(stream, PHP_STREAM_AS_FD_FOR_SELECT, (void **)&unused);
    return stream->writepos > stream->readpos;
}

static bool has_unread(int number, php_stream *stream) {
    char byte;
    return (stream && has_buffered(stream)) || recv(number, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

// What only OpenSSL has received is a handshake. PHP gives a stream its buffer when a script first reads from it.
static bool has_ever_replied(const struct conversation *conversation, const php_stream *stream) {
    return conversation->has_received && (!stream || stream->readbuf || stream->flags & PHP_STREAM_FLAG_NO_BUFFER);
}

static bool is_unfinished(int number, php_stream *stream, enum ending ending) {
    const struct conversation *conversation = &descriptor_at(number)->conversation;
    if (conversation->is_severed || conversation->awaits_reply || conversation->is_out_of_step) return true;
    if (conversation->speaker == SPEAKER_DATABASE) return false;
    // To lose a pooled stream costs one connect, so any doubt is enough.
    if (ending != ENDING_COMPLETED && pooled_stream(number)) return true;
    if (conversation->is_one_way) return false;
    if (ending == ENDING_CUT_OFF) return true;
    if (conversation->sent_last) {
        return has_ever_replied(conversation, stream) && (ending == ENDING_EXITED || pooled_stream(number));
    }
    return conversation->has_sent && has_unread(number, stream);
}

void kept_sockets_sever_unfinished(enum ending ending) {
    for (int number = -1; (number = next_socket(number)) >= 0;) {
        struct conversation *conversation = &descriptor_at(number)->conversation;
        php_stream *stream = held_stream(number);
        if (!stream) stream = pooled_stream(number);
        if (is_unfinished(number, stream, ending)) {
            conversation_sever(number);
            while (stream && has_buffered(stream)) stream->readpos = stream->writepos;
        } else if (conversation->sent_last && conversation->speaker == SPEAKER_SCRIPT) {
            conversation->is_one_way = true;
            // Only a request that has completed shows that it wanted no reply.
            conversation->has_orphans |= ending != ENDING_COMPLETED;
        }
    }
}

bool kept_sockets_any_lost(void) {
    for (int number = -1; (number = next_socket(number)) >= 0;) {
        if (descriptor_at(number)->conversation.is_severed && !pooled_stream(number)) return true;
    }
    return false;
}

void kept_sockets_release(void) {
    for (int number = -1; (number = next_socket(number)) >= 0;) descriptor_at(number)->conversation.request = 0;
}

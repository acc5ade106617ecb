#include "worker/connections/sockets.h"
#include "libc/descriptors.h"
#include "libc/replies.h"
#include <php.h>

#include <php_network.h>
#include <sys/socket.h>

// The next socket after `number` whose last user is the current request, or -1. Start with -1.
static int next_socket(int number) {
    while (current_task->has_used_socket && ++number < descriptor_limit) {
        if (descriptor_at(number)->replies.request == current_task->id) return number;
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

// The stream of a socket that the script holds. In classic mode its resources have been freed by now.
static php_stream *held_stream(int number) {
    return EG(active) ? stream_in(&EG(regular_list), number) : NULL;
}

// The stream of a persistent socket that no script holds. If it is closed, the next `pfsockopen()` reconnects.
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

// Whether a script has ever read from the socket, as opposed to only OpenSSL's handshake. PHP allocates a stream's
// buffer at the first read.
static bool has_ever_replied(const struct reply_state *replies, const php_stream *stream) {
    return replies->has_received && (!stream || stream->readbuf || stream->flags & PHP_STREAM_FLAG_NO_BUFFER);
}

static bool is_unfinished(int number, php_stream *stream, enum ending ending) {
    const struct reply_state *replies = &descriptor_at(number)->replies;
    if (replies->is_disconnected || replies->awaits_reply || replies->is_out_of_sync) return true;
    if (replies->owner == OWNER_DATABASE) return false;
    // Disconnecting a persistent stream costs only a reconnect, so do it after any abnormal ending.
    if (ending != ENDING_COMPLETED && pooled_stream(number)) return true;
    if (replies->is_one_way) return false;
    if (ending == ENDING_ABORTED) return true;
    if (replies->sent_last) {
        return has_ever_replied(replies, stream) && (ending == ENDING_EXITED || pooled_stream(number));
    }
    return replies->has_sent && has_unread(number, stream);
}

void sockets_disconnect_unfinished(enum ending ending) {
    for (int number = -1; (number = next_socket(number)) >= 0;) {
        struct reply_state *replies = &descriptor_at(number)->replies;
        php_stream *stream = held_stream(number);
        if (!stream) stream = pooled_stream(number);
        if (is_unfinished(number, stream, ending)) {
            replies_disconnect(number);
            while (stream && has_buffered(stream)) stream->readpos = stream->writepos;
        } else if (replies->sent_last && replies->owner == OWNER_SCRIPT) {
            replies->is_one_way = true;
            // Only a request that has completed shows that it wanted no reply.
            replies->may_get_stale_reply |= ending != ENDING_COMPLETED;
        }
    }
}

bool sockets_any_lost(void) {
    for (int number = -1; (number = next_socket(number)) >= 0;) {
        if (descriptor_at(number)->replies.is_disconnected && !pooled_stream(number)) return true;
    }
    return false;
}

void sockets_release(void) {
    for (int number = -1; (number = next_socket(number)) >= 0;) descriptor_at(number)->replies.request = 0;
}

#include "libc/poll.h"
#include "base/errors.h"
#include "base/settings.h"
#include "libc/descriptors.h"
#include "libc/replies.h"
#include "task/signals.h"
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

static const struct {
    short posix;
    host_descriptors_events_t host;
} events[] = {
    {POLLIN, HOST_DESCRIPTORS_EVENTS_READABLE},   {POLLOUT, HOST_DESCRIPTORS_EVENTS_WRITABLE},
    {POLLERR, HOST_DESCRIPTORS_EVENTS_FAILED},    {POLLHUP, HOST_DESCRIPTORS_EVENTS_HUNG_UP},
    {POLLNVAL, HOST_DESCRIPTORS_EVENTS_NOT_OPEN},
};
enum { EVENT_COUNT = sizeof events / sizeof *events };

// Waits without limit if `timeout` is NULL.
static int wait_for(struct pollfd *watched, size_t count, uint64_t *timeout, enum wait_kind kind) {
    if (count > FD_SETSIZE) return fail(EINVAL);
    // Unlike a time limit, a signal that abandons a wait is gone once it has been delivered.
    if (!is_serving && current_task->interrupted) return fail(ECANCELED);
    host_descriptors_tuple2_descriptor_events_t few[8] = {0};
    host_descriptors_list_tuple2_descriptor_events_t interests = {count <= 8 ? few : calloc(count, sizeof *few), 0};
    if (!interests.ptr) return fail(ENOMEM);
    for (size_t i = 0; i < count; i++) {
        watched[i].revents = 0;
        if (watched[i].fd < 0) continue;
        interests.ptr[interests.len].f0 = watched[i].fd;
        for (int e = 0; e < EVENT_COUNT; e++) {
            if (watched[i].events & events[e].posix) interests.ptr[interests.len].f1 |= events[e].host;
        }
        interests.len++;
    }

    host_descriptors_list_events_t found;
    bool succeeded = WAIT(kind, host_descriptors_poll(&interests, timeout, share, &found, &error));
    if (interests.ptr != few) free(interests.ptr);
    if (!succeeded) return -1;

    int ready = 0;
    for (size_t i = 0, next = 0; i < count; i++) {
        if (watched[i].fd < 0) continue;
        for (int e = 0; e < EVENT_COUNT; e++) {
            if (found.ptr[next] & events[e].host) watched[i].revents |= events[e].posix;
        }
        ready += found.ptr[next++] != 0;
    }
    host_descriptors_list_events_free(&found);
    return ready;
}

// A wait on a single descriptor means that a library is in the middle of using it, so other tasks are kept off it.
int poll(struct pollfd *watched, nfds_t count, int milliseconds) {
    uint64_t nanoseconds = milliseconds * UINT64_C(1000000), *timeout = milliseconds < 0 ? NULL : &nanoseconds;
    struct descriptor *only = count == 1 ? descriptor_at(watched->fd) : NULL;
    if (!only) return wait_for(watched, count, timeout, WAIT_NET);
    if (only->parked) return watched->revents = 0;

    only->parked = current_task;
    int ready =
        wait_for(watched, 1, timeout, only->plain_tcp && !(watched->events & POLLOUT) ? WAIT_STREAMS : WAIT_NET);
    only->parked = NULL;
    if (ready < 0 && errno == ECANCELED) replies_note_interruption(watched->fd);
    if (ready == 0 && milliseconds != 0 && watched->events & POLLIN) replies_note_timeout(watched->fd, true);
    return ready;
}

bool poll_before_retry(int number, short events, bool dont_wait) {
    if (errno != EAGAIN) return false;
    if (current_task->interrupted) {
        if (!dont_wait) replies_note_interruption(number);
        errno = ECANCELED;
        return false;
    }
    if (dont_wait || descriptor_at(number)->flags & O_NONBLOCK) return false;
    int timeout = descriptor_at(number)->timeouts[events == POLLOUT];
    int ready = poll(&(struct pollfd){.fd = number, .events = events}, 1, timeout ? timeout : -1);
    if (ready == 0) errno = EAGAIN;
    return ready > 0 || (!timeout && signals_restart());
}

static bool has(const fd_set *set, int number) {
    return set && FD_ISSET(number, set);
}

// Removes `number` from `set` unless it is ready, and returns whether it is still in the set.
static bool keep(fd_set *set, int number, bool is_ready) {
    if (set && !is_ready) FD_CLR(number, set);
    return has(set, number);
}

// No socket here has urgent data, so nothing is ever in `exceptional`.
int select(int limit, fd_set *readable, fd_set *writable, fd_set *exceptional, struct timeval *time) {
    if (limit < 0 || limit > FD_SETSIZE || (time && (time->tv_sec < 0 || time->tv_usec < 0))) return fail(EINVAL);
    struct pollfd *watched = malloc((limit + 1) * sizeof *watched);
    if (!watched) return fail(ENOMEM);
    size_t count = 0;
    for (int number = 0; number < limit; number++) {
        short wanted = (has(readable, number) ? POLLIN : 0) | (has(writable, number) ? POLLOUT : 0);
        if (wanted) watched[count++] = (struct pollfd){.fd = number, .events = wanted};
    }

    uint64_t timeout = time ? to_nanoseconds(time->tv_sec, time->tv_usec * 1000) : 0;
    int active = wait_for(watched, count, time ? &timeout : NULL, WAIT_STREAMS);
    int ready = active < 0 ? -1 : 0;
    bool has_waited = !time || timeout > 0;
    for (size_t i = 0; has_waited && i < count; i++) {
        if (!(watched[i].events & POLLIN) || watched[i].revents) continue;
        // An event loop keeps watching a socket that has replied while it waits for another. That is not a timeout.
        bool is_awaited = active <= 0 || descriptor_at(watched[i].fd)->replies.sent_last;
        if (is_awaited) replies_note_timeout(watched[i].fd, false);
    }
    for (size_t i = 0; ready >= 0 && i < count; i++) {
        short found = watched[i].revents;
        ready += keep(readable, watched[i].fd, found & (POLLIN | POLLHUP | POLLERR));
        ready += keep(writable, watched[i].fd, found & (POLLOUT | POLLERR));
        if (found & POLLNVAL) ready = fail(EBADF);
    }
    if (exceptional) FD_ZERO(exceptional);
    free(watched);
    return ready;
}

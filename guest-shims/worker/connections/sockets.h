// Cleans up the sockets that the current request has used, and that are still open when it ends.
#pragma once

// How a request ended, which decides how far its sockets can be trusted.
enum ending {
    ENDING_COMPLETED,
    ENDING_EXITED,
    ENDING_ABORTED, // By an uncaught exception, a fatal error, its time limit or the loss of its client.
};

// Disconnects each socket that the request has left in the middle of an exchange with its peer.
void sockets_disconnect_unfinished(enum ending ending);

// Whether the application holds a disconnected socket, which nothing would reconnect.
bool sockets_any_lost(void);

// Marks the sockets as no longer used by the current request.
void sockets_release(void);

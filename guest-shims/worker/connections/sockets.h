// The sockets that the current request has used, and that are still open when it ends.
#pragma once

// How a request ended, as far as what it leaves behind is concerned.
enum ending {
    ENDING_COMPLETED,
    ENDING_EXITED,
    ENDING_ABORTED, // By an uncaught exception, a fatal error, its time limit or the loss of its client.
};

// Severs each that the request has left in the middle of an exchange.
void sockets_disconnect_unfinished(enum ending ending);

// Whether one is severed, and nothing would connect again in its place.
bool sockets_any_lost(void);

// Frees them for the next request.
void sockets_release(void);

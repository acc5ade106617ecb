// Gives each request its own view of libc's process-wide state: the working directory, the umask and the environment.
//
// A request's changes are undone while other requests run, and discarded when it ends.
#pragma once
#include <php.h>

struct process_state {
    // False for the worker script, and for a request whose changes persist.
    bool is_private;
    // The suspended request's working directory, or NULL if it is the worker script's.
    char *directory;
    mode_t umask;
    // PHP's record of what `putenv` has changed. While the request runs, this holds the script's record instead.
    HashTable environment;
};

// Makes the current values the ones that requests start from.
void process_state_keep(void);

void process_state_begin(struct process_state *request);
void process_state_suspend(struct process_state *request);
void process_state_resume(struct process_state *request);

// Call it while the request's values are in place.
void process_state_end(struct process_state *request);

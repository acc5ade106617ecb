// What libc keeps for the whole process: the working directory, the umask and the environment.
//
// A request's changes are taken out while others run, and dropped when it ends.
#pragma once
#include <php.h>

struct process_state {
    // False for the worker script, and for a request whose changes last.
    bool is_private;
    // NULL for the worker script's.
    char *directory;
    mode_t umask;
    // PHP's record of what `putenv` has changed. While the request runs, this holds the script's record instead.
    HashTable environment;
};

// Makes the present values the ones that requests start from.
void process_state_keep(void);

void process_state_begin(struct process_state *request);
void process_state_suspend(struct process_state *request);
void process_state_resume(struct process_state *request);

// Call it while the request's values are in place.
void process_state_end(struct process_state *request);

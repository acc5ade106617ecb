// Gives each request, and the worker script, its own copy of the globals in list.h.
//
// The globals are swapped lazily: only when a different request is about to run.
#pragma once
#include "worker/globals/ini.h"
#include "worker/globals/list.h"
#include "worker/globals/process_state.h"

enum { SUPERGLOBAL_COUNT = 7 };

struct globals {
    struct fresh_globals fresh;
    struct inherited_globals inherited;
    zval superglobals[SUPERGLOBAL_COUNT];
    struct ini_changes ini;
    struct process_state process_state;
};

// Which of a request's settings become the worker's when it ends. With any of them, its superglobals do too.
enum persistence { PERSIST_NOTHING, PERSIST_SETTINGS, PERSIST_SETTINGS_AND_HANDLERS };

// Marks the globals in use as the worker script's, which requests inherit from.
void globals_adopt_script(struct globals *script);

// The script's globals, which are saved for as long as a request runs.
struct globals *globals_of_script(void);

void globals_begin(struct globals *request, bool settings_persist);
// Loads a request's or the script's globals, after saving those that are in use.
void globals_resume(struct globals *owner);

// Frees what the request's globals own. This can run destructors, so call it while they still can.
void globals_release(enum persistence persistence);

// Frees the rest of the request's globals, without running PHP code. No globals are loaded afterwards.
void globals_end(struct globals *request);

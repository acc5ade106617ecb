// Gives each request, and the worker script, its own copy of the globals in parts.h.
//
// They are moved lazily: only when somebody else is about to run.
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

// Which of a request's settings become the worker's when it ends.
enum persistence { PERSIST_NOTHING, PERSIST_SETTINGS, PERSIST_SETTINGS_AND_HANDLERS };

// Says that the globals in use are the worker script's, which requests inherit from.
void globals_adopt_script(struct globals *script);

void globals_begin(struct globals *request, bool settings_persist);
void globals_resume(struct globals *owner);

// Frees what the request's globals own. This can run destructors, so call it while they still can.
void globals_release(enum persistence persistence);

// Says that the request's globals are not needed any more.
void globals_end(struct globals *request);

// The two per-request variables of extension/calls/. They are defined here because the worker swaps them with PHP's.
#pragma once

// The interpreter's loop tests this flag at each call and each return.
extern bool calls_are_watched;

// NULL outside a request or a script.
extern struct calls *calls;

#include "worker/globals/watched_calls.h"

struct calls *calls;

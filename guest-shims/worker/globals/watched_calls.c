#include "worker/globals/watched_calls.h"

bool calls_are_watched;
struct calls *calls;

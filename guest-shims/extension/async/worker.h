// An async worker: a worker without a script, whose requests are calls of closures.
#pragma once

// Runs in place of a worker script: enters the request loop, with a handler that runs async tasks.
void async_worker_run(void);

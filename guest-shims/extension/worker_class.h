// `OxPHP\Server\Worker`.
#pragma once

// Records the time that `Worker::startTime()` reports.
void worker_class_note_start(void);

// Frees the object that `Worker::current()` returns. Call it as the script ends.
void worker_class_forget_instance(void);

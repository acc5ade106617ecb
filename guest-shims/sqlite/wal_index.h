// The index of a write-ahead log, which SQLite expects to be memory that all connections share.
//
// Instances share no memory. So each connection works on a copy of the `-shm` file. At each lock and barrier it writes
// the words that it has changed, and reads the rest. SQLite supports processors whose memory model is no stronger.
#pragma once
#include <sqlite3.h>

// The `xShm*` methods of `sqlite3_io_methods`.
int wal_index_map(sqlite3_file *file, int region, int size, int may_extend, void volatile **memory);
int wal_index_lock(sqlite3_file *file, int first, int count, int flags);
void wal_index_barrier(sqlite3_file *file);
int wal_index_unmap(sqlite3_file *file, int remove);

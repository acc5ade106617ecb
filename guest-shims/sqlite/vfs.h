// SQLite's VFS. It takes the same locks as SQLite's own VFS for Unix, so that other programs respect them.
#pragma once

// Makes SQLite seed its random number generator again. Call it in each copy of an image.
void sqlite_forget_seed(void);

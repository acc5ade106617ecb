#pragma once

// Also the size of the descriptor table, so that `select` takes every descriptor there can be.
#define FD_SETSIZE 32768

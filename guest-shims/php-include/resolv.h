#pragma once
#include <arpa/nameser.h>

// The resolver is the host's, and needs no setting up.
#define res_init() ((void)0)

int res_search(const char *name, int class_, int type, unsigned char *answer, int capacity);
int dn_expand(const unsigned char *message, const unsigned char *end, const unsigned char *name, char *text,
              int capacity);
int dn_skipname(const unsigned char *name, const unsigned char *end);

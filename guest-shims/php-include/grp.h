#pragma once
#include_next <grp.h>

struct group *getgrgid(gid_t group);

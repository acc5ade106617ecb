#pragma once
#include_next <arpa/inet.h>

char *inet_ntoa(struct in_addr address);

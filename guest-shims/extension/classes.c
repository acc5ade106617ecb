#include "extension/classes.h"

struct classes classes;

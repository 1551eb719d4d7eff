#define REAL_BITS 32
#include "groups.c"

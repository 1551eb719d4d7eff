#define REAL_BITS 32
#include "soft.c"

#define REAL_BITS 32
#include "mix.c"

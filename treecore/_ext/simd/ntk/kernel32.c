#define REAL_BITS 32
#include "kernel.c"

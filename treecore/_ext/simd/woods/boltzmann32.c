#define REAL_BITS 32
#include "boltzmann.c"

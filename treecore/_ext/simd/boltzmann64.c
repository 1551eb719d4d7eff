#define REAL_BITS 64
#include "boltzmann_table.h"

TC_DEFINE(tc_boltzmann64) = BOLTZMANN_TABLE;

#define REAL_BITS 32
#include "boltzmann_table.h"

TC_DEFINE(tc_boltzmann32) = BOLTZMANN_TABLE;

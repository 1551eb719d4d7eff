/* The functions of boltzmann.h, in the precision that REAL_BITS selects. */
#include "boltzmann_passes.h"
#include "boltzmann_update.h"

#define BOLTZMANN_TABLE                                                         \
    {load, store, up, down, free_energy, draw_hidden, draw_visible,             \
     sum_marginals, update_features, update_hidden_bias}

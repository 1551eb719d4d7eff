/* The functions of boltzmann.h, in the precision that REAL_BITS selects. */
#include "boltzmann_backward.h"
#include "boltzmann_chains.h"
#include "boltzmann_update.h"

#define BOLTZMANN_TABLE                                                                        \
    {load, store, up, up_from_terms, down, emit, free_energy, skip, draw_hidden, draw_visible, \
     draw_base, sweep_missing, anneal, activate, differentiate, pull_back, drop, compare,      \
     sum_marginals, update_features, update_hidden_bias}

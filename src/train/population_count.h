/// The size of a task that simulates a model and trains nothing.
#pragma once

#include "io/deck/deck.h"

enum { MFP_DEFAULT_PARTICLE_COUNT = 10000 };

/// There is one population unless train.batch is set, as for common noise or a random initial law.
PetscErrorCode MfpCountPopulations(MfpDeck deck, int *population_count);

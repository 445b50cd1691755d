#include "train/population_count.h"

#include "train/trainer.h"

PetscErrorCode MfpCountPopulations(MfpDeck deck, int *population_count)
{
  MfpTrainSettings train = {.batch = 1};

  PetscFunctionBegin;
  if (MfpDeckIsKeySet(deck, "train.batch")) PetscCall(MfpDeckReadSection(deck, &mfp_train_section, &train));
  *population_count = (int)PetscClipInterval(train.batch, 1, INT_MAX);
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "train/settings.h"

#define KEY(key, field, kind) MFP_KEY(key, MfpTrainSettings, field, kind)

static const MfpKey keys[] = {
    {KEY("iterations", iterations, INTEGER), "auto", "Adam steps in all; raise it to extend a finished run",
     0, 1e9, .excluded_from_run_hash = true},
    {KEY("batch", batch, INTEGER), "auto", "windows, populations or laws in each step", 1, 1e7},
    {KEY("learning_rate", learning_rate, REAL), "auto", "Adam's step size, after a short warm-up", 0,
     INFINITY},
    {KEY("final_rate", final_rate, REAL), "auto",
     "the share of the step size that its cosine decay leaves; 1 keeps it constant", 0, 1},
    {KEY("beta2", beta2, REAL), "auto", "Adam's memory of squared gradients", 0.5, 0.99999},
    {KEY("weight_decay", weight_decay, REAL), "auto", "decay of the weight matrices, per unit of step size",
     0, INFINITY},
    {KEY("clip", clip, REAL), "auto",
     "the longest gradient, as a multiple of its running length; 0 for no limit", 0, INFINITY},
    {KEY("averaging", averaging, REAL), "auto",
     "memory of the running mean of the weights that is validated and kept, such as 0.99; 0 for none", 0,
     0.999999},
    {KEY("validate_every", validate_every, INTEGER), "auto",
     "iterations between validations; 0 for the first and last only", 0, 1e9},
    {KEY("precision", precision, CHOICE), "float32",
     "of the networks' large matrix products in training; float32 on hardware that lacks the others",
     .choices = "float32|bfloat16|tf32"},
    {KEY("check_gradient", check_gradient, BOOLEAN), "false",
     "instead of training, compare each block's gradient with finite differences"},
    {0}};

const MfpSection mfp_train_section = {"train", "the optimiser, which is the same for every task", keys};

static PetscErrorCode ResolveDefault(MfpDeck deck, const MfpKey *key, const void *default_value, void *field)
{
  char name[64];

  PetscFunctionBegin;
  PetscCall(PetscSNPrintf(name, sizeof name, "train.%s", key->name));
  if (key->type == MFP_KEY_INTEGER && *(int64_t *)field == MFP_AUTO) {
    *(int64_t *)field = *(const int64_t *)default_value;
    PetscCall(MfpDeckResolveDefault(deck, name, "%" PRId64, *(int64_t *)field));
  } else if (key->type == MFP_KEY_REAL && isnan(*(double *)field)) {
    *(double *)field = *(const double *)default_value;
    PetscCall(MfpDeckResolveDefault(deck, name, "%.15g", *(double *)field));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrainSettingsRead(MfpDeck deck, const MfpTrainSettings *defaults,
                                    MfpTrainSettings *settings)
{
  MfpTrainSettings task_defaults = *defaults;

  PetscFunctionBegin;
  if (task_defaults.beta2 == 0) task_defaults.beta2 = 0.99;
  PetscCall(MfpDeckReadSection(deck, &mfp_train_section, settings));
  for (const MfpKey *key = keys; key->name; key++)
    PetscCall(
        ResolveDefault(deck, key, (char *)&task_defaults + key->offset, (char *)settings + key->offset));
  PetscFunctionReturn(PETSC_SUCCESS);
}

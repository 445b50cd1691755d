/// The [train] section.
#pragma once

#include "io/deck/deck.h"

typedef enum { MFP_PRECISION_FLOAT32, MFP_PRECISION_BFLOAT16, MFP_PRECISION_TF32 } MfpPrecision;

typedef struct {
  int64_t iterations, batch, validate_every;
  double learning_rate, final_rate, weight_decay, clip, averaging;
  double beta2; ///< 0 in a task's defaults means 0.99
  int precision;
  bool check_gradient;
} MfpTrainSettings;

extern const MfpSection mfp_train_section;

/// Reads [train]. Keys set to auto take their value from the task's `defaults`, which is recorded in the
/// deck.
PetscErrorCode MfpTrainSettingsRead(MfpDeck deck, const MfpTrainSettings *defaults,
                                    MfpTrainSettings *settings);

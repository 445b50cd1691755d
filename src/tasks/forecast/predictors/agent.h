/// The neural agent, which controls each predictor:
///
///     z = embed(X, t);   z += block_k((1 + scale_k(u)) norm(z) + shift_k(u));   heads(z)
#pragma once

#include "kernels/predictors.h"
#include "nn/layers.h"
#include "tasks/forecast/predictors/predictors_shape.h"

/// The agent's parameters.
typedef struct {
  int block_count;
  int head_count; ///< the last head is omitted if there is no graphon
  MfpMlp embed, label, *blocks, heads[MFP_HEAD_COUNT];
  MfpLinear *modulation; ///< [2 block_count] the scale and the shift of each block, from the label network
  MfpLinear *condition;  ///< the same from the window's conditions; nullptr if there are none
} MfpAgent;

PetscErrorCode MfpAgentCreate(MfpParameters parameters, const MfpPredictorsShape *shape, MfpAgent *agent);

/// The agent on two resident tapes. The scales and shifts do not depend on time, so they have their own tape,
/// which runs once for each solve and whose samples are populations. The samples of the other are predictors.
typedef struct {
  int modulation_count;
  MfpTape modulation_tape, step_tape;
  MfpTensor labels, conditions;
  MfpTensor *modulation,
      *step_modulation; ///< [modulation_count] outputs of one tape, and inputs of the other
  MfpTensor input;      ///< X, t and the further inputs
  MfpTensor outputs[MFP_HEAD_COUNT];
} MfpAgentTapes;

/// Records the tapes for populations of `local_count` predictors on this rank. The caller sets them up.
PetscErrorCode MfpAgentRecordTapes(MfpPool pool, const MfpAgent *agent, int local_count,
                                   MfpAgentTapes *tapes);

/// Computes the scales and shifts, and zeroes their gradients. The labels of population p start at
/// labels[p * label_stride], and `conditions` is [population_count][padded condition count].
PetscErrorCode MfpAgentModulate(const MfpAgentTapes *tapes, int population_count, const double *labels,
                                int64_t label_stride, const MfpReal *conditions);

/// Adds into the parameter gradient, and sets conditions_bar unless it is nullptr.
PetscErrorCode MfpAgentModulateAdjoint(const MfpAgentTapes *tapes, int population_count,
                                       MfpReal *conditions_bar);

/// Makes the next runs of the step tape start at the scales and shifts of predictor `first_row`.
void MfpAgentSelectRows(const MfpAgentTapes *tapes, int64_t first_row);

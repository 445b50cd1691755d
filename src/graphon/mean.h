/// Means under a graphon in O(N): mean_i = sum_j weight_j G(u_i, u_j) f_j, for several fields f at once.
///
/// The sequence of calls is:
/// 1. MfpMeanBegin, on a part of the caller's message.
/// 2. MfpMeanProject on each field, in one block or in blocks of increasing index.
/// 3. The caller's allreduce of the message over labels->comm.
/// 4. MfpMeanFinish.
/// 5. MfpMeanEvaluate on any blocks, any number of times until the next MfpMeanBegin.
///
/// The transposed mean is under G(v, u). It is the exact adjoint in the weighted inner product: if mean_bar
/// is a derivative per unit weight, its transposed mean is f_bar per unit weight. Where G is discontinuous on
/// the diagonal, particles with equal labels use the average of the two one-sided limits.
#pragma once

#include "graphon/graphon.h"
#include "graphon/labels.h"

typedef struct MfpMean_ *MfpMeanOperator;

/// Collective. Retains `graphon` and `labels`. The caller chooses the numbering of the fields.
PetscErrorCode MfpMeanCreate(MfpPool pool, const MfpGraphon *graphon, const MfpLabels *labels,
                             bool transposed, int field_count, MfpMeanOperator *created);

/// Returns the number of doubles that the fields add to the message. It is equal on all ranks and may be 0.
int64_t MfpMeanGetMessageSize(MfpMeanOperator mean);

/// Zeroes message [MfpMeanGetMessageSize], which is in use until MfpMeanFinish.
void MfpMeanBegin(MfpMeanOperator mean, double *message);

/// Adds the moments of f [count], the field's values at the local particles [first, first + count).
void MfpMeanProject(MfpMeanOperator mean, int field, int64_t first, int64_t count, const double *f);

/// Collective. Only the diagonal kind (one scan) and a network (a neighbor exchange) communicate.
PetscErrorCode MfpMeanFinish(MfpMeanOperator mean);

/// Sets values [count] to the field's mean at the local particles [first, first + count).
void MfpMeanEvaluate(MfpMeanOperator mean, int field, int64_t first, int64_t count, double *values);

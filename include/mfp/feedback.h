/// Values of a learned feedback a(t, u, x, mu), for particles of one's own.
#ifndef MFP_FEEDBACK_H
#define MFP_FEEDBACK_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

#include "mfp/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MfpFeedbackModel_ *MfpFeedbackModel;

typedef struct {
  int states, controls; ///< in the deck's order; a vector counts as its components
  double horizon;
  bool sees_law; ///< it depends on mu, and needs MfpFeedbackModelObserve
} MfpFeedbackModelInfo;

typedef struct {
  int64_t count;
  const double *labels; ///< [count], in [0, 1] and in any order
  const double *states; ///< [states][count]
} MfpParticles;

/// Collective. `path` is a model.h5 of control.method = deep_graphon, or its folder.
MfpStatus MfpFeedbackModelLoad(MPI_Comm comm, const char *path, MfpFeedbackModel *model);

MfpFeedbackModelInfo MfpFeedbackModelGetInfo(MfpFeedbackModel model);

/// Collective. Takes as mu the particles of all ranks together. `weights` [count] need not sum to 1; NULL
/// gives each particle the weight 1.
MfpStatus MfpFeedbackModelObserve(MfpFeedbackModel model, const MfpParticles *population,
                                  const double *weights);

/// Not collective. Fills controls [controls][count], within their bounds, at a time in [0, horizon] and
/// under the latest mu. The particles need not be those of the population.
MfpStatus MfpFeedbackModelEvaluate(MfpFeedbackModel model, double time, const MfpParticles *particles,
                                   double *controls);

/// Collective. Nulls the handle, which may be NULL already.
MfpStatus MfpFeedbackModelDestroy(MfpFeedbackModel *model);

#ifdef __cplusplus
}
#endif

#endif

/// The steps of graphon/mean.h on a device:
///
/// 1. MfpMeanProjectOnDevice on every field, with a message that is zero.
/// 2. MfpMeanReduceOnDevice.
/// 3. The caller's allreduce of the message.
/// 4. MfpMeanFinishOnDevice.
/// 5. Kernels evaluate the means through MfpMeanGetView.
///
/// Field p fields_per_population + k is formula k of population p.
#pragma once

#include "graphon/mean.h"
#include "kernels/means.h"

/// The text of kernels/means.h.
extern const char mfp_means_source[];

/// Call it after MfpMeanCreate. `message` [MfpMeanGetMessageSize] is retained, and must be in a buffer.
PetscErrorCode MfpMeanSetUpDevice(MfpPool pool, MfpMeanOperator mean, int fields_per_population,
                                  double *message);

/// Projects formula k, whose values for population p start at f[p population_stride].
PetscErrorCode MfpMeanProjectOnDevice(MfpMeanOperator mean, int k, const double *f,
                                      int64_t population_stride);

PetscErrorCode MfpMeanReduceOnDevice(MfpMeanOperator mean);

/// Collective.
PetscErrorCode MfpMeanFinishOnDevice(MfpMeanOperator mean);

/// Returns the number of coefficients on a cell.
int MfpMeanGetOrder(MfpMeanOperator mean);

/// Returns the device addresses of the mean of formula k, for the next launch.
MfpMeanView MfpMeanGetView(MfpMeanOperator mean, int k);

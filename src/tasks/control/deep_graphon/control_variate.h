/// A control variate for the gradient of a simulated cost.
///
/// The pathwise costate Y_n+1 is its conditional mean, which is all that the gradient needs, plus noise. To
/// first order the noise is Z_n times the step's noise increment, where Z is the Hessian of the value
/// function. The backward pass subtracts that product. It has mean zero for any Z, so the gradient stays
/// unbiased. In a linear-quadratic model it removes all of the noise.
///
/// Z is estimated during training, for each step and label bin, by regressing the costate difference of each
/// antithetic pair on its state difference. Where the state differences vanish, as on a constraint, the
/// regression is ill-posed, so its diagonal has a lower bound and Z an upper bound.
#pragma once

#include "kernels/control_variate.h"
#include "particles/system.h"

typedef struct {
  MfpSystem system;
  int column_count;                             ///< The state count, or 1 (the diagonal) in high dimension.
  int64_t bin_offsets[MFP_LABEL_BIN_COUNT + 1]; ///< The first local particle of each bin.
  int64_t row_count;                            ///< steps x bins x states.
  double *hessians;                             ///< [row_count][column_count]
  /// [row_count][slice_count][column_count + 2] The residuals and the diagonal of the normal equations, and
  /// the sum of squared costate differences.
  double *sums;
  double *noise_increments;                ///< [steps][populations][states][local particles]
  int64_t slice_count;                     ///< The partial sums of a row: 1 on the CPU.
  MfpKernel subtract, remove_common_noise; ///< nullptr on the CPU.
} MfpControlVariate;

/// Requires additive noise. Otherwise the adjoint multiplies the costate by the same noise increment again,
/// and the product has a nonzero mean.
bool MfpControlVariateIsApplicable(MfpModel model);

/// The system must save its trajectory and use antithetic pairs.
PetscErrorCode MfpControlVariateCreate(MfpSystem system, MfpControlVariate *control_variate);

/// Saves the noise increments of the step that the system has just taken.
PetscErrorCode MfpControlVariateRecordNoise(MfpControlVariate *control_variate);

/// Implements a policy's adjust_costate callback. `scale` is the argument of MfpSystemAdjoint.
PetscErrorCode MfpControlVariateSubtract(MfpControlVariate *control_variate, const MfpPolicyView *view,
                                         double scale, double *costates);

/// Collective. Updates Z from the sums of the latest backward pass over `batch_size` populations.
/// `state_scales` [states] are the standard deviations of the states.
PetscErrorCode MfpControlVariateUpdateHessians(MfpControlVariate *control_variate, MPI_Comm world,
                                               int64_t batch_size, const double state_scales[]);

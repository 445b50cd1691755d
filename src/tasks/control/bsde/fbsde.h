/// The discrete maximum principle, integrated forward. With p_n = E_n[Y_n+1],
///
///     a_n = argmin H(X_n, ., p_n, Z_n),     p_n = Y_n - h H_x(X_n, a_n, p_n, Z_n),     Y_n+1 = p_n + Z_n dW
///
/// The first two equations are solved together by fixed-point iteration. Networks provide Z, and p at the
/// start of each segment of the horizon. The loss is the squared discontinuity of Y at segment starts plus
/// its squared difference from the terminal cost's gradient, scaled by the costate network's output scaling.
///
/// This is itself a formula model: its states are (X, Y, the previous a), its controls are the network
/// outputs, and its cost is the loss. An MfpSystem therefore integrates and differentiates it.
#pragma once

#include "tasks/control/bsde/hamiltonian.h"
#include "tasks/control/deep_graphon/feedback.h"
#include "tasks/control/problem/problem.h"

typedef struct {
  MfpModel model;
  MfpHamiltonian hamiltonian; ///< Of the model with smoothed discontinuities.
  MfpParameters parameters;
  int net_count;              ///< 1 without noise, when there is no Z.
  MfpDeepOnet nets[2];        ///< The networks of p and Z.
  MfpScaling control_scaling; ///< The initial guess and the step bound of Newton's method.
  int64_t segment_count, fixed_point_iteration_count;
  double damping; ///< Of the Newton steps; below 1 only if controls appear inside means.
  /// Makes the loss the problem's own cost, with the gradient of `coupling`. Unlike the mismatch, its descent
  /// stays near a good start, so it initializes the networks.
  bool minimizes_cost;
  MfpCoupling coupling;
} MfpFbsde;

static inline int64_t MfpFbsdeGetSegmentStepCount(const MfpFbsde *fbsde)
{
  return (fbsde->model->settings.step_count + fbsde->segment_count - 1) / fbsde->segment_count;
}

/// Creates the system for the current segment count, iteration count and scalings, with the same labels and
/// noise as the model's system for this plan. The plan's policy and coupling are ignored.
PetscErrorCode MfpFbsdeCreateSystem(MfpPool pool, const MfpFbsde *fbsde, MfpSystemPlan plan,
                                    MfpSystem *system);

/// Indices of the per-step diagnostics, which are formulas for the system's observers.
enum {
  MFP_FBSDE_SQUARED_NORM, ///< The squared scaled norm of Y.
  MFP_FBSDE_CONCAVE,      ///< 1 where H is not convex at the computed control.
  /// Entry k of MFP_MAX_FIXED_POINT_ITERATIONS + 1 is the squared scaled change that iteration k + 1 makes to
  /// the controls, and to the costate over a segment. It is infinite if the means would nest too deeply.
  MFP_FBSDE_RESIDUALS,
  MFP_FBSDE_DIAGNOSTIC_COUNT = MFP_FBSDE_RESIDUALS + MFP_MAX_FIXED_POINT_ITERATIONS + 1
};

PetscErrorCode MfpFbsdeBuildDiagnostics(MfpPool pool, const MfpFbsde *fbsde,
                                        MfpExpr formulas[MFP_FBSDE_DIAGNOSTIC_COUNT]);

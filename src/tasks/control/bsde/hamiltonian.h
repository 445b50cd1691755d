/// The derivatives of H = running_cost + p.drift + sum(Z * diffusion coefficients), as formulas.
///
/// For the social optimum they include the terms through the population; for a game they do not.
#pragma once

#include "formula/calculus.h"
#include "model/model.h"

/// An entry of Z: the coefficient of a Brownian increment dW in a state's costate, indexed like the model's
/// diffusion coefficients.
///
/// In a nonlinear model the costate's step is not linear in dW, so there are also coefficients of the
/// centered products dW_source dW_second, which do not appear in H.
typedef struct {
  int state, source, second; ///< `second` is -1 for a first-order entry.
} MfpCostateDiffusionEntry;

typedef struct {
  MfpModel model;
  int z_count;
  MfpCostateDiffusionEntry *z;
  /// The variables for a [controls], p [states] and Z [z_count], in this order. A `point` is an array of
  /// formulas to substitute for them.
  int argument_count;
  MfpExpr *arguments;
  MfpExpr *state_gradient, *control_gradient; ///< H_x [states] and H_a [controls].
  MfpExpr *control_hessian;                   ///< [controls][controls] H_aa, with the population frozen.
  MfpExpr *terminal_gradient;                 ///< [states] The gradient of the terminal cost.
  bool is_quadratic;                          ///< H_aa does not depend on the controls.
  bool has_controls_in_means;                 ///< H_a depends on the controls of other particles.
  bool is_exact;        ///< The equations are linear and Z is complete, so the loss can reach zero.
  bool has_closed_form; ///< One Newton step from any point reaches the minimum.
} MfpHamiltonian;

/// Fails if a state is bounded, or if a diagonal entry of H_aa is a constant that is not positive.
PetscErrorCode MfpHamiltonianCreate(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                    MfpHamiltonian *hamiltonian);

/// Substitutes `point` into `formulas` [count], giving `values` [count].
static inline PetscErrorCode MfpHamiltonianSubstitutePoint(const MfpHamiltonian *hamiltonian,
                                                           const MfpExpr point[], int count,
                                                           const MfpExpr formulas[], MfpExpr values[])
{
  return MfpSubstitute(hamiltonian->model->graph, MFP_POPULATION_COUPLED, hamiltonian->argument_count,
                       hamiltonian->arguments, point, count, formulas, values);
}

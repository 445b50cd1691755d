/// Extracts affine maps from formulas by symbolic differentiation.
#pragma once

#include "model/model.h"
#include "tasks/control/riccati/affine.h"

/// A model discretised on a set of label points.
typedef struct {
  MfpPool pool;
  MfpModel model;
  const MfpPoints *points;
  int variable_count;
  /// [variable_count] The variables in which the formulas are affine, and their values at the origin of the
  /// maps.
  MfpExpr *variables, *origin;
  /// [states + 2 jumps][local points] The values of the MFP_STAGE variables; see MfpGetJumpMomentVariable.
  double *tables;
  double table_time; ///< The time of the jumps' moments in `tables`; NAN before the first use.
  bool has_time_dependent_tables;
  struct MfpGraphonMatrix *kernels; ///< The list of graphons discretised so far.
} MfpQuadrature;

/// The maps' argument is the difference between the states and `centre`, a vector that may be zero.
PetscErrorCode MfpQuadratureCreate(MfpPool pool, MfpModel model, const MfpPoints *points, MfpAffine centre,
                                   MfpQuadrature **created);

/// Besides t and u, coefficients may depend on the entries of a local matrix K [states][states], which
/// formulas name as the variables of MFP_EXTRA.
typedef struct MfpCoefficients_ *MfpCoefficients;

/// Creates the map from `variables` to `formulas`, with all other states, controls and costates at the
/// origin. The constant is included only if `with_constant` is set.
PetscErrorCode MfpCoefficientsCreate(MfpQuadrature *quadrature, int row_count, const MfpExpr formulas[],
                                     int column_count, const MfpExpr variables[], bool with_constant,
                                     MfpCoefficients *created);

/// Collective. Returns the map, which is valid until the next call. It is assembled only once if it depends
/// on neither the time nor K, the local part of `costate`.
PetscErrorCode MfpCoefficientsEvaluate(MfpCoefficients coefficients, double time, MfpAffine costate,
                                       MfpAffine *map);

/// Collective. Returns only the local part of a map that depends on neither the time nor K.
PetscErrorCode MfpCoefficientsEvaluateLocalPart(MfpCoefficients coefficients, MfpAffine *local);

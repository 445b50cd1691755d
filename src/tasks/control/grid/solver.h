/// The grid solver's private state.
#pragma once

#include "tasks/control/grid/domain.h"
#include "tasks/control/grid/grid.h"
#include "tasks/control/grid/refinement.h"

struct MfpGridSolver_ {
  MfpPool pool;
  MfpGridSettings settings;
  MfpCoupling coupling;
  MfpGridProblem problem;
  MfpMesh label_cells; ///< Those of the first mesh, with `label_order`.
  int label_order;
  MfpGridRefinementPlan accuracy;
  MfpGridWork work;
  double seconds; ///< The wall-clock time of the solve.

  MfpGridSequence sequence;
  MfpGridDomain domain;
  MfpGridEstimate estimate;
  MfpGridTable control_tables[MFP_GRID_MAX_CONTROL_COUNT];
  MfpPolicy policy;
  double *separated_states; ///< The policy's workspace.
};

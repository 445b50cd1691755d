/// A sequence of solves on changing meshes, each of which starts from the one before.
#pragma once

#include "tasks/control/grid/equilibrium.h"

typedef struct {
  MfpPool pool;
  const MfpGridProblem *problem;
  MfpGridWork *work;
  double max_error;            ///< See MfpGridEquilibriumPlan.
  int64_t max_iteration_count; ///< On each mesh.
  MfpGridSystem *system;       ///< The latest; nullptr before the first solve.
  MfpGridEquilibrium equilibrium;
  int convex_solve_count; ///< The number of consecutive solves whose global search found no other basin.
} MfpGridSequence;

/// Returns whether a solve on `mesh` is within the limit on memory. The limit is the same on any rank count.
bool MfpGridMeshFits(const MfpGridMesh *mesh, double label_count);

/// Collective. Solves on `mesh` and releases the previous system. If `mesh` is nullptr, continues on the same
/// one. A solve that is `preliminary` is limited to few iterations. The caller checks the convergence.
PetscErrorCode MfpGridSequenceSolve(MfpGridSequence *sequence, const MfpGridMesh *mesh, double tolerance,
                                    bool preliminary);

/// Formats the size and the domain of a mesh, such as "8 labels; 96 nodes of x in [-2, 2]".
PetscErrorCode MfpGridDescribeMesh(MfpPool pool, const MfpGridMesh *mesh, const char **text);

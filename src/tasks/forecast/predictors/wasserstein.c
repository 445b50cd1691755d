#include "tasks/forecast/predictors/wasserstein.h"

#include <math.h>

#include "base/pool.h"

/// State of the Hungarian method with shortest augmenting paths. Each point of `a` is repeated `copy_count`
/// times, so that both sides have `point_count` points. Columns are the points of `b`; column `point_count`
/// is the root of each path.
typedef struct {
  int channel_count, point_count, copy_count;
  const double *a, *b;
  double *row_potential, *column_potential, *slack;
  int *assigned_row, *predecessor;
  bool *visited;
} AssignmentProblem;

static double ComputeCost(const AssignmentProblem *problem, int row, int column)
{
  const double *x = problem->a + (int64_t)(row / problem->copy_count) * problem->channel_count;
  const double *y = problem->b + (int64_t)column * problem->channel_count;
  double squared_distance = 0;

  for (int c = 0; c < problem->channel_count; c++) squared_distance += PetscSqr(x[c] - y[c]);
  return squared_distance;
}

/// Assigns `new_row` along a shortest augmenting path. Returns false if the costs are not finite.
static bool AugmentAssignment(const AssignmentProblem *problem, int new_row)
{
  const int count = problem->point_count;
  int column = count;

  problem->assigned_row[count] = new_row;
  for (int j = 0; j <= count; j++) {
    problem->slack[j] = INFINITY;
    problem->visited[j] = false;
  }
  while (problem->assigned_row[column] >= 0) {
    const int row = problem->assigned_row[column];
    int nearest = count;
    problem->visited[column] = true;
    for (int j = 0; j < count; j++) {
      if (problem->visited[j]) continue;
      const double reduced_cost =
          ComputeCost(problem, row, j) - problem->row_potential[row] - problem->column_potential[j];
      if (reduced_cost < problem->slack[j]) {
        problem->slack[j] = reduced_cost;
        problem->predecessor[j] = column;
      }
      if (problem->slack[j] < problem->slack[nearest]) nearest = j;
    }
    if (nearest == count) return false;
    const double potential_step = problem->slack[nearest];
    for (int j = 0; j <= count; j++)
      if (problem->visited[j]) {
        problem->row_potential[problem->assigned_row[j]] += potential_step;
        problem->column_potential[j] -= potential_step;
      } else {
        problem->slack[j] -= potential_step;
      }
    column = nearest;
  }
  for (; column != count; column = problem->predecessor[column])
    problem->assigned_row[column] = problem->assigned_row[problem->predecessor[column]];
  return true;
}

PetscErrorCode MfpComputeWassersteinSquared(int channel_count, int a_count, const double *a, int b_count,
                                            const double *b, double *distance)
{
  AssignmentProblem problem = {channel_count, b_count, b_count / a_count, a, b};
  bool is_finite = true;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCheck(b_count % a_count == 0, PETSC_COMM_SELF, PETSC_ERR_ARG_SIZ, "%d does not divide %d", a_count,
             b_count);
  PetscCall(MfpPoolCreate(nullptr, &pool));
  PetscCall(MfpAllocate(pool, b_count, &problem.row_potential));
  PetscCall(MfpAllocate(pool, b_count + 1, &problem.column_potential));
  PetscCall(MfpAllocate(pool, b_count + 1, &problem.slack));
  PetscCall(MfpAllocate(pool, b_count + 1, &problem.assigned_row));
  PetscCall(MfpAllocate(pool, b_count + 1, &problem.predecessor));
  PetscCall(MfpAllocate(pool, b_count + 1, &problem.visited));
  for (int j = 0; j < b_count; j++) problem.assigned_row[j] = -1;
  for (int row = 0; is_finite && row < b_count; row++) is_finite = AugmentAssignment(&problem, row);
  *distance = is_finite ? 0 : NAN;
  for (int j = 0; is_finite && j < b_count; j++)
    *distance += ComputeCost(&problem, problem.assigned_row[j], j) / b_count;
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/grid/euler_step.h"

#include "tasks/control/grid/branches.h"

/// Removes the transition's branches and returns them, so that each can be expanded into new ones.
static MfpGridTransition TakeBranches(MfpGridTransition *transition)
{
  const MfpGridTransition taken = *transition;

  transition->branch_count = 0;
  transition->branches = nullptr;
  return taken;
}

static PetscErrorCode ExpandLevelChanges(MfpGridBranchBuilder *builder, const MfpGridDiscreteState *state)
{
  const MfpGridProblem *problem = builder->problem;
  MfpGraph *graph = problem->graph;
  const MfpGridTransition parents = TakeBranches(builder->transition);
  MfpExpr rate, mode_change, remainder = MFP_ONE;

  PetscFunctionBegin;
  for (int index = 0, is_last = false; !is_last; index++) {
    is_last = !MfpGridSelectLevelChange(problem, state, index, &rate, &mode_change);
    const MfpExpr probability = is_last ? remainder : MfpScale(graph, problem->step_size, rate);
    if (!is_last) remainder = MfpSubtract(graph, remainder, probability);
    for (int k = 0; k < parents.branch_count; k++) {
      MfpGridBranch branch = parents.branches[k];
      branch.weight = MfpMultiply(graph, branch.weight, probability);
      branch.mode = MfpAdd(graph, branch.mode, mode_change);
      branch.level_offset = MfpAdd(graph, branch.level_offset, mode_change);
      PetscCall(MfpGridAddBranch(builder, branch));
    }
  }
  builder->transition->violation =
      MfpBinary(graph, MFP_MAX, builder->transition->violation, MfpUnary(graph, MFP_NEGATE, remainder));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether a bound reflects the noise of an axis.
static bool IsReflecting(const MfpGridAxis *axis, int side)
{
  return axis->is_bounded[side] && axis->variance != MFP_ZERO &&
         (axis->boundaries[side] == MFP_BOUNDARY_REFLECT || axis->boundaries[side] == MFP_BOUNDARY_CONSTRAIN);
}

/// Returns whether the bounds of an axis are applied by extending the value function. In two dimensions that
/// includes fixed reflecting bounds: the step's end point is mirrored, which differs from the Brownian bridge
/// by O(h) under a drift, and is over 30 times cheaper for each axis.
static bool IsExtensible(const MfpGridProblem *problem, const MfpGridAxis *axis)
{
  for (int side = 0; side < 2 && !axis->is_periodic; side++)
    if (axis->is_bounded[side] &&
        !(problem->dimension == 2 && IsReflecting(axis, side) && isfinite(axis->limits[side])))
      return false;
  return true;
}

/// A Brownian motion, with the coefficient of its standard normal sample in each axis.
typedef struct {
  MfpExpr coefficients[MFP_GRID_MAX_DIMENSION];
  int axis_count; ///< Of nonzero coefficients.
} NoiseSource;

/// `index` is an axis, or the dimension for the common motion.
static NoiseSource GetNoiseSource(const MfpGridProblem *problem, int index)
{
  const int source = index < problem->dimension ? problem->axes[index].state : problem->model->states.count;
  NoiseSource noise = {};

  for (const MfpDiffusionCoefficient *term = problem->diffusions;
       term < problem->diffusions + problem->model->diffusion_count; term++) {
    if (term->source != source) continue;
    noise.coefficients[MfpGridFindAxis(problem, term->state)] =
        MfpScale(problem->graph, sqrt(problem->step_size), term->value);
    noise.axis_count++;
  }
  return noise;
}

/// Moves a source into the filter if it is additive and acts on one axis, and returns whether it did.
static bool FilterNoise(const MfpGridMesh *mesh, const NoiseSource *noise, MfpGridTransition *transition)
{
  const MfpGridProblem *problem = mesh->problem;
  const int axis = noise->coefficients[0] == MFP_ZERO;

  if (noise->axis_count != 1 || mesh->axes[axis].is_logarithmic ||
      !IsExtensible(problem, &problem->axes[axis]) ||
      MfpDepends(problem->graph, noise->coefficients[axis], ~(unsigned)MFP_ON_TIME_AND_LABEL))
    return false;
  transition->filtered_variances[axis] = MfpAdd(problem->graph, transition->filtered_variances[axis],
                                                MfpSquare(problem->graph, noise->coefficients[axis]));
  return true;
}

/// Chooses a rule whose nodes are about one cell apart where the integrand is not smooth.
static PetscErrorCode CreateNoiseRule(MfpPool pool, const MfpGridMesh *mesh, const NoiseSource *noise,
                                      MfpGridRule *rule)
{
  const MfpGridProblem *problem = mesh->problem;
  bool has_kink = false, has_discontinuity = false;
  double cells_per_deviation = 0;

  PetscFunctionBegin;
  for (int k = 0; k < problem->dimension; k++) {
    const MfpGridAxis *axis = &problem->axes[k];
    if (noise->coefficients[k] == MFP_ZERO) continue;
    cells_per_deviation =
        fmax(cells_per_deviation, mesh->axes[k].noise_scale / MfpGridGetSpacing(&mesh->axes[k]));
    has_discontinuity |= axis->has_discontinuity;
    has_kink |= axis->has_kink || axis->has_discontinuity || !IsExtensible(problem, axis);
  }
  if (!has_kink || cells_per_deviation < 0.4)
    PetscFunctionReturn(
        MfpGridCreateHermiteRule(pool, cells_per_deviation > 1.5 && problem->dimension == 1 ? 5 : 3, rule));
  const double min_spacing = (has_discontinuity ? 0.05 : 0.5) * (problem->dimension == 1 ? 1
                                                                 : has_discontinuity     ? 10
                                                                                         : 2);
  PetscCall(
      MfpGridCreateTrapezoidalRule(pool, PetscClipInterval(1 / cells_per_deviation, min_spacing, 1), rule));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Splits each branch over the nodes of `rule` or, if that is nullptr, adds the noise of `sample`.
static PetscErrorCode ExpandNoise(MfpGridBranchBuilder *builder, const NoiseSource *noise,
                                  const MfpGridRule *rule, MfpExpr sample)
{
  MfpGraph *graph = builder->problem->graph;
  const MfpGridTransition parents = TakeBranches(builder->transition);

  PetscFunctionBegin;
  for (int k = 0; k < parents.branch_count; k++)
    for (int64_t node = 0; node < (rule ? rule->node_count : 1); node++) {
      MfpGridBranch branch = parents.branches[k];
      if (rule) {
        sample = MfpConstant(graph, rule->nodes[node]);
        branch.weight = MfpScale(graph, rule->weights[node], branch.weight);
      }
      for (int axis = 0; axis < builder->problem->dimension; axis++)
        branch.states[axis] =
            MfpAdd(graph, branch.states[axis], MfpMultiply(graph, sample, noise->coefficients[axis]));
      PetscCall(MfpGridAddBranch(builder, branch));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether the only noise acts on the only axis, whose bounds each end or clip a step.
static bool HasTruncatedNoise(const MfpGridProblem *problem)
{
  const MfpGridAxis *axis = problem->axes;

  return problem->dimension == 1 && problem->model->diffusion_count == 1 && !IsExtensible(problem, axis) &&
         !IsReflecting(axis, 0) && !IsReflecting(axis, 1) && !axis->has_discontinuity && !axis->has_jumps;
}

/// Splits the only branch by a Gauss-Legendre rule over the samples that end between the bounds, with one
/// branch beyond each. The integrand is smooth there, whereas a fixed rule would have a kink that the
/// minimiser exploits.
static PetscErrorCode ExpandTruncatedNoise(MfpGridBranchBuilder *builder, const NoiseSource *noise)
{
  constexpr double max_sample = 5;
  MfpGraph *graph = builder->problem->graph;
  const MfpGridBranch parent = *TakeBranches(builder->transition).branches;
  const MfpExpr deviation =
      MfpAdd(graph, MfpUnary(graph, MFP_ABS, noise->coefficients[0]), MfpConstant(graph, 1e-100));
  MfpExpr ends[2], samples[MFP_MAX_GAUSS_NODE_COUNT], weights[MFP_MAX_GAUSS_NODE_COUNT], inside = MFP_ONE,
                                                                                         sum = MFP_ZERO;
  MfpGridBranch branch = parent;
  MfpGaussRule rule;

  PetscFunctionBegin;
  for (int side = 0; side < 2; side++) {
    ends[side] = MfpConstant(graph, side ? max_sample : -max_sample);
    if (!builder->problem->axes[0].is_bounded[side]) continue;
    const MfpExpr distance =
        MfpDivide(graph, MfpGridBuildDistance(builder, 0, side, parent.states[0]), deviation);
    const MfpExpr clipped =
        MfpClip(graph, distance, MfpConstant(graph, -max_sample), MfpConstant(graph, max_sample));
    const MfpExpr outside =
        MfpSubtract(graph, MfpConstant(graph, 0.5),
                    MfpScale(graph, 0.5 / erf(max_sample * M_SQRT1_2),
                             MfpUnary(graph, MFP_ERF, MfpScale(graph, M_SQRT1_2, clipped))));
    ends[side] = MfpScale(graph, side ? 1 : -1, clipped);
    inside = MfpSubtract(graph, inside, outside);
    branch.weight = MfpMultiply(graph, parent.weight, outside);
    branch.states[0] = builder->bounds[0][side];
    PetscCall(MfpGridAddBranch(builder, branch));
  }
  PetscCall(MfpGaussRuleCreate(MFP_MAX_GAUSS_NODE_COUNT, &rule));
  for (int k = 0; k < rule.node_count; k++) {
    samples[k] = MfpAdd(graph, MfpScale(graph, (1 - rule.node[k]) / 2, ends[0]),
                        MfpScale(graph, (1 + rule.node[k]) / 2, ends[1]));
    weights[k] = MfpScale(graph, rule.weight[k],
                          MfpUnary(graph, MFP_EXP, MfpScale(graph, -0.5, MfpSquare(graph, samples[k]))));
    sum = MfpAdd(graph, sum, weights[k]);
  }
  for (int k = 0; k < rule.node_count; k++) {
    branch.weight =
        MfpMultiply(graph, weights[k], MfpMultiply(graph, parent.weight, MfpDivide(graph, inside, sum)));
    branch.states[0] = MfpAdd(graph, parent.states[0], MfpMultiply(graph, samples[k], deviation));
    PetscCall(MfpGridAddBranch(builder, branch));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the outcomes of a Brownian bridge that touches a reflecting bound. It goes from distance a to
/// distance b, and is pushed back by the overshoot of its minimum. Given that it touches, the final distance
/// is
///
///     (b - a + sqrt((b - a)^2 + 4 max(a b, 0) + 2 variance r^2)) / 2,
///
/// where r^2 is a standard exponential variable. The nodes are those of the three-point Gauss rule of r.
static PetscErrorCode AddReflections(MfpGridBranchBuilder *builder, MfpGridBranch branch, int axis, int side,
                                     const MfpExpr distances[2], MfpExpr product, MfpExpr variance)
{
  MfpGraph *graph = builder->problem->graph;
  const MfpExpr change = MfpSubtract(graph, distances[1], distances[0]), weight = branch.weight;
  const MfpExpr square = MfpAdd(graph, MfpSquare(graph, change), MfpScale(graph, 4, product));

  const double *nodes = builder->rayleigh_rule.nodes, *weights = builder->rayleigh_rule.weights;

  PetscFunctionBegin;
  for (int k = 0; k < builder->rayleigh_rule.node_count; k++) {
    const MfpExpr root =
        MfpUnary(graph, MFP_SQRT, MfpAdd(graph, square, MfpScale(graph, 2 * nodes[k] * nodes[k], variance)));
    const MfpExpr state =
        MfpGridBuildStateAtDistance(builder, axis, side, MfpScale(graph, 0.5, MfpAdd(graph, change, root)));
    branch.weight = MfpScale(graph, weights[k], weight);
    branch.states[axis] = MfpBinary(graph, side ? MFP_MAX : MFP_MIN, state, builder->bounds[axis][!side]);
    PetscCall(MfpGridAddBranch(builder, branch));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Applies one bound to the continuous part of a step. `branch` keeps the outcome that does not touch it.
static PetscErrorCode ApplyBound(MfpGridBranchBuilder *builder, MfpGridBranch *branch, int axis_index,
                                 int side, bool is_mirrored)
{
  const MfpGridProblem *problem = builder->problem;
  const MfpGridAxis *axis = &problem->axes[axis_index];
  MfpGraph *graph = problem->graph;
  const MfpExpr start = MfpBinary(
      graph, MFP_MAX, MfpScale(graph, side ? -1 : 1, MfpSubtract(graph, axis->variable, axis->bounds[side])),
      MFP_ZERO);
  const MfpExpr end = MfpGridBuildDistance(builder, axis_index, side, branch->states[axis_index]);

  PetscFunctionBegin;
  if (is_mirrored) {
    branch->states[axis_index] =
        MfpGridBuildStateAtDistance(builder, axis_index, side, MfpUnary(graph, MFP_ABS, end));
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  if (!MfpGridIsExit(axis, side) && !IsReflecting(axis, side)) {
    branch->states[axis_index] = MfpBinary(graph, side ? MFP_MIN : MFP_MAX, branch->states[axis_index],
                                           builder->bounds[axis_index][side]);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  const MfpExpr variance =
      MfpAdd(graph, MfpScale(graph, problem->step_size, axis->variance), MfpConstant(graph, 1e-100));
  const MfpExpr product = MfpMultiply(graph, start, MfpBinary(graph, MFP_MAX, end, MFP_ZERO));
  const MfpExpr exponent = MfpMultiply(graph, product, MfpDivide(graph, MfpConstant(graph, -2), variance));
  const MfpExpr probability =
      axis->variance == MFP_ZERO
          ? MfpBinary(graph, MFP_LESS_EQUAL, end, MFP_ZERO)
          : MfpUnary(graph, MFP_EXP, MfpBinary(graph, MFP_MAX, exponent, MfpConstant(graph, -40)));
  if (MfpGridIsExit(axis, side)) {
    PetscCall(MfpGridAddExit(builder, *branch, axis_index, side, probability));
  } else {
    MfpGridBranch touching = *branch;
    touching.weight = MfpMultiply(graph, branch->weight, probability);
    PetscCall(
        AddReflections(builder, touching, axis_index, side, (MfpExpr[]){start, end}, product, variance));
  }
  branch->weight = MfpMultiply(graph, branch->weight, MfpSubtract(graph, MFP_ONE, probability));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ApplyBounds(MfpGridBranchBuilder *builder, int axis_index, bool is_mirrored)
{
  const MfpGridAxis *axis = &builder->problem->axes[axis_index];
  const MfpGridTransition parents = TakeBranches(builder->transition);

  PetscFunctionBegin;
  for (int k = 0; k < parents.branch_count; k++) {
    MfpGridBranch branch = parents.branches[k];
    for (int side = 0; side < 2 && !branch.has_exited && !axis->is_periodic; side++)
      if (axis->is_bounded[side]) PetscCall(ApplyBound(builder, &branch, axis_index, side, is_mirrored));
    PetscCall(MfpGridAddBranch(builder, branch));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A step has 0, 1 or 2 jumps, with the mean and variance of a Poisson count. The sum of two jumps reuses the
/// nodes of one, scaled to its mean and variance.
static PetscErrorCode ExpandJump(MfpGridBranchBuilder *builder, const MfpJump *jump)
{
  MfpGraph *graph = builder->problem->graph;
  const int axis = MfpGridFindAxis(builder->problem, jump->state);
  const MfpGridTransition parents = TakeBranches(builder->transition);
  const MfpExpr mean_count = MfpScale(graph, builder->problem->step_size, jump->rate),
                square = MfpSquare(graph, mean_count);
  const MfpExpr probabilities[2] = {MfpSubtract(graph, mean_count, square), MfpScale(graph, 0.5, square)};
  MfpExpr *sizes, mean_size = MFP_ZERO;
  const double *weights;
  int node_count;

  PetscFunctionBegin;
  builder->transition->violation =
      MfpBinary(graph, MFP_MAX, builder->transition->violation, MfpSubtract(graph, mean_count, MFP_ONE));
  PetscCall(MfpGridDiscretiseJump(builder, jump, &node_count, &sizes, &weights));
  for (int node = 0; node < node_count; node++)
    mean_size = MfpAdd(graph, mean_size, MfpScale(graph, weights[node], sizes[node]));
  for (int k = 0; k < parents.branch_count; k++) {
    MfpGridBranch parent = parents.branches[k];
    for (int index = 0; index < 2 * node_count && !parent.has_exited; index++) {
      const int is_double = index / node_count, node = index % node_count;
      const MfpExpr size = is_double ? MfpAdd(graph, MfpScale(graph, sqrt(2), sizes[node]),
                                              MfpScale(graph, 2 - sqrt(2), mean_size))
                                     : sizes[node];
      MfpGridBranch branch = parent;
      branch.weight =
          MfpScale(graph, weights[node], MfpMultiply(graph, parent.weight, probabilities[is_double]));
      branch.states[axis] = MfpAdd(graph, parent.states[axis], size);
      PetscCall(MfpGridAddBoundedBranch(builder, branch, nullptr));
    }
    if (!parent.has_exited)
      parent.weight =
          MfpMultiply(graph, parent.weight,
                      MfpSubtract(graph, MFP_ONE, MfpAdd(graph, probabilities[0], probabilities[1])));
    PetscCall(MfpGridAddBranch(builder, parent));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddDriftAndNoise(MfpGridBranchBuilder *builder, const MfpGridMesh *mesh)
{
  const MfpGridProblem *problem = builder->problem;
  MfpGraph *graph = problem->graph;
  MfpGridBranch branch = MfpGridGetRestingBranch(problem);
  MfpExpr drift_bounds[MFP_GRID_MAX_DIMENSION][2];

  PetscFunctionBegin;
  for (int k = 0; k < problem->dimension; k++) {
    for (int side = 0; side < 2; side++)
      drift_bounds[k][side] = MfpScale(graph, 1 / problem->step_size,
                                       MfpSubtract(graph, builder->bounds[k][side], branch.states[k]));
    branch.states[k] =
        MfpAdd(graph, branch.states[k], MfpScale(graph, problem->step_size, problem->axes[k].drift));
  }
  PetscCall(MfpGridConstrainControls(builder, drift_bounds));
  PetscCall(MfpGridAddBranch(builder, branch));
  for (int index = 0; index <= problem->dimension; index++) {
    const NoiseSource noise = GetNoiseSource(problem, index);
    MfpGridRule rule;
    if (noise.axis_count == 0 || (mesh && FilterNoise(mesh, &noise, builder->transition))) continue;
    if (mesh && HasTruncatedNoise(problem)) PetscFunctionReturn(ExpandTruncatedNoise(builder, &noise));
    if (mesh) PetscCall(CreateNoiseRule(builder->pool, mesh, &noise, &rule));
    PetscCall(ExpandNoise(builder, &noise, mesh ? &rule : nullptr, MfpGridGetWorkVariable(problem, index)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// `mesh` is nullptr for a sampled step.
static PetscErrorCode BuildStep(MfpPool pool, const MfpGridProblem *problem, const MfpGridMesh *mesh,
                                MfpGridTransition *transition)
{
  MfpGraph *graph = problem->graph;
  MfpGridBranch absorbed = MfpGridGetRestingBranch(problem);
  MfpGridBranchBuilder builder;

  PetscFunctionBegin;
  PetscCall(MfpGridBeginBranches(pool, problem, transition, &builder));
  if (MfpModelHasBoundary(problem->model, MFP_BOUNDARY_REFLECT) ||
      MfpModelHasBoundary(problem->model, MFP_BOUNDARY_CONSTRAIN)) {
    const MfpExpr exponential =
        MfpUnary(graph, MFP_NEGATE, MfpUnary(graph, MFP_LOG, MfpVariable(graph, MFP_UNIFORM, 0)));
    PetscCall(MfpGridCreateCompactRule(pool, graph, MfpUnary(graph, MFP_SQRT, exponential), 3,
                                       &builder.rayleigh_rule));
  }
  PetscCall(AddDriftAndNoise(&builder, mesh));
  for (int k = 0; k < problem->model->finite_state_count; k++)
    PetscCall(ExpandLevelChanges(&builder, &problem->discrete_states[k]));
  for (int k = 0; k < problem->dimension; k++)
    PetscCall(ApplyBounds(&builder, k, mesh && IsExtensible(problem, &problem->axes[k])));
  for (int k = 0; k < problem->model->jump_count; k++) PetscCall(ExpandJump(&builder, &problem->jumps[k]));
  absorbed.weight = MfpSubtract(graph, MFP_ONE, absorbed.weight);
  PetscCall(MfpGridAddBranch(&builder, absorbed));
  MfpGridMergeBranches(graph, transition);
  transition->exit_rate = MfpGridBuildTerminalStep(problem).exit_rate;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridBuildEulerStep(MfpPool pool, const MfpGridMesh *mesh, MfpGridTransition *transition)
{
  const MfpGridProblem *problem = mesh->problem;

  PetscFunctionBegin;
  PetscCall(BuildStep(pool, problem, mesh, transition));
  for (int k = 0; k < problem->dimension; k++)
    for (int side = 0; side < 2; side++) {
      const MfpGridAxis *axis = &problem->axes[k];
      const bool is_mirror = IsExtensible(problem, axis) && mesh->axes[k].limits[side] == axis->limits[side];
      transition->extensions[k][side] = axis->is_periodic ? MFP_GRID_EXTEND_PERIODIC
                                        : is_mirror       ? MFP_GRID_EXTEND_EVEN
                                                          : MFP_GRID_EXTEND_LINEAR;
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridBuildSampledEulerStep(MfpPool pool, const MfpGridProblem *problem,
                                            MfpGridTransition *transition)
{
  return BuildStep(pool, problem, nullptr, transition);
}

MfpGridTransition MfpGridBuildTerminalStep(const MfpGridProblem *problem)
{
  MfpGraph *graph = problem->graph;
  MfpGridTransition transition = {
      .cost = MfpIf(graph, MfpModelGetAlive(problem->model), problem->terminal_cost, MFP_ZERO)};

  if (problem->exit_flag_state >= 0)
    transition.exit_rate =
        MfpScale(graph, 1 / problem->step_size, MfpVariable(graph, MFP_STATE, problem->exit_flag_state));
  return transition;
}

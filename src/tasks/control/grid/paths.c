#include "tasks/control/grid/paths.h"

#include "backend/cpu/random.h"
#include "tasks/control/grid/euler_step.h"
#include "tasks/control/grid/initial_law.h"

enum {
  BLOCK_SIZE = MFP_GRID_BLOCK_SIZE,
  PATH_COUNT = BLOCK_SIZE,
  MIN_PATHS_PER_LABEL = 2,
  INITIAL_NODE_COUNT = 48
};

/// The outputs of the step: these, two noise variances, and then weight, mode and two states for each branch.
enum {
  OUTPUT_COST,
  OUTPUT_TERMINAL_COST,
  OUTPUT_VARIANCES,
  OUTPUT_BRANCHES = OUTPUT_VARIANCES + MFP_GRID_MAX_DIMENSION,
  BRANCH_OUTPUT_COUNT = 4
};

/// The components of the random stream. Those of the Brownian motions and of the controls follow.
enum {
  STREAM_BRANCH,
  STREAM_INITIAL,
  STREAM_NOISE,
  STREAM_CONTROLS = STREAM_NOISE + MFP_GRID_MAX_DIMENSION + 1
};

static constexpr double noise_inflation = 1.7;

typedef struct {
  const MfpGridSystem *system;
  const MfpGridProblem *problem;
  const MfpGridPathPlan *plan;
  MfpGridPaths *result;
  MfpPool pool;
  int branch_count;
  MfpGridFormulas step, bounds;
  int64_t paths_per_label, first, count; ///< The last two give this rank's paths.
  double time, **slots;
  double *outputs, *control_bounds; ///< [outputs][BLOCK_SIZE]
  double *perturbations;            ///< [controls][count], uniform in [0, 1]
  double *costs, *gross_costs;      ///< [count]
  bool *has_ended;                  ///< [count]
  MfpGridBox allowed;
  double
      sums[2 + 3 * MFP_GRID_MAX_DIMENSION]; ///< Of the costs; then the count and two variances for each axis.
} PathSampler;

static PetscErrorCode ReduceBox(MPI_Comm comm, MfpGridBox *box)
{
  PetscFunctionBegin;
  for (int k = 0; k < MFP_GRID_MAX_DIMENSION; k++) box->limits[k][0] *= -1;
  PetscCall(MfpAllreduceMax(comm, 2 * MFP_GRID_MAX_DIMENSION, (double *)box->limits));
  for (int k = 0; k < MFP_GRID_MAX_DIMENSION; k++) box->limits[k][0] *= -1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static inline void ExtendInterval(double limits[2], double value)
{
  if (value < limits[0]) limits[0] = value;
  if (value > limits[1]) limits[1] = value;
}

PetscErrorCode MfpGridFindInitialBox(MfpPool pool, const MfpGridProblem *problem, const MfpGridLabels *labels,
                                     MfpGridBox *box)
{
  MfpGridInitialLaw law;

  PetscFunctionBegin;
  *box = mfp_grid_empty_box;
  PetscCall(MfpGridInitialLawCreate(pool, problem, 4 * INITIAL_NODE_COUNT, &law));
  for (int64_t label = labels->local.first; label < labels->local.first + labels->local.count; label++) {
    MfpGridInitialLawEvaluate(&law, labels->u[label]);
    for (int64_t node = 0; node < law.rule.node_count; node++)
      for (int k = 0; k < problem->dimension && law.rule.weights[node] * (double)law.rule.node_count > 1e-5;
           k++)
        if (isfinite(law.values[k][node])) ExtendInterval(box->limits[k], law.values[k][node]);
  }
  PetscCall(ReduceBox(labels->comm, box));
  for (int k = 0; k < problem->dimension; k++)
    MfpCheck(box->limits[k][0] <= box->limits[k][1], problem->model->comm, "initial.%s is not finite",
             problem->axes[k].name);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpRandomStream GetStream(int64_t step, int component)
{
  return (MfpRandomStream){
      .purpose = MFP_DRAW_DATA, .step = (uint32_t)step, .component = (uint32_t)component};
}

static PetscErrorCode CompileStep(PathSampler *sampler)
{
  const MfpGridProblem *problem = sampler->problem;
  MfpGridTransition transition;
  MfpExpr *outputs;

  PetscFunctionBegin;
  PetscCall(MfpGridBuildSampledEulerStep(sampler->pool, problem, &transition));
  sampler->branch_count = transition.branch_count;
  const int output_count = OUTPUT_BRANCHES + BRANCH_OUTPUT_COUNT * transition.branch_count;
  PetscCall(MfpAllocate(sampler->pool, output_count, &outputs));
  outputs[OUTPUT_COST] = transition.cost;
  outputs[OUTPUT_TERMINAL_COST] = MfpGridBuildTerminalStep(problem).cost;
  for (int k = 0; k < problem->dimension; k++) outputs[OUTPUT_VARIANCES + k] = problem->axes[k].variance;
  for (int j = 0; j < transition.branch_count; j++) {
    const MfpGridBranch *branch = &transition.branches[j];
    memcpy(outputs + OUTPUT_BRANCHES + BRANCH_OUTPUT_COUNT * j,
           (MfpExpr[]){branch->weight, branch->mode, branch->states[0], branch->states[1]},
           BRANCH_OUTPUT_COUNT * sizeof *outputs);
  }
  PetscCall(MfpGridFormulasCreate(sampler->pool, problem, output_count, outputs, &sampler->step));
  PetscCall(MfpGridFormulasCreate(sampler->pool, problem, 2 * problem->control_count,
                                  (const MfpExpr *)transition.control_bounds, &sampler->bounds));
  PetscCall(MfpAllocate(sampler->pool, output_count * BLOCK_SIZE, &sampler->outputs));
  PetscCall(MfpAllocate(sampler->pool, 2 * problem->control_count * BLOCK_SIZE, &sampler->control_bounds));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void SetMode(PathSampler *sampler, int64_t path, int mode)
{
  const MfpGridProblem *problem = sampler->problem;

  for (const MfpGridDiscreteState *state = problem->discrete_states;
       state < problem->discrete_states + problem->discrete_count; state++)
    sampler->slots[MFP_GRID_SLOT_FIRST_STATE + state->state][path] =
        mode / state->stride % state->level_count;
}

/// Samples the nodes of the initial law's rule, with weights tempered like the noise.
static PetscErrorCode SampleInitialStates(PathSampler *sampler)
{
  const MfpGridProblem *problem = sampler->problem;
  MfpGridInitialLaw law;
  double *cumulative, samples[2];

  PetscFunctionBegin;
  PetscCall(MfpGridInitialLawCreate(sampler->pool, problem, INITIAL_NODE_COUNT, &law));
  PetscCall(MfpAllocate(sampler->pool, law.rule.node_count + 1, &cumulative));
  for (int64_t node = 0; node < law.rule.node_count; node++)
    cumulative[node + 1] = cumulative[node] + pow(law.rule.weights[node], 1 / PetscSqr(noise_inflation));
  for (int64_t path = 0; path < sampler->count; path++) {
    PetscInt node;
    int mode = 0;
    if (path % sampler->paths_per_label == 0)
      MfpGridInitialLawEvaluate(
          &law, sampler->system->mesh.labels->u[(sampler->first + path) / sampler->paths_per_label]);
    MFP_SIMD(MfpRandomUniform)(GetStream(0, STREAM_INITIAL), 2 * (sampler->first + path), 2, samples);
    PetscCall(PetscFindReal(samples[0] * cumulative[law.rule.node_count], (PetscInt)law.rule.node_count,
                            cumulative, 0, &node));
    if (node < 0) node = PetscMax(-node - 2, 0);
    while (mode < problem->mode_count - 1 &&
           (samples[1] -= MfpGridInitialLawGetProbability(&law, mode, node)) > 0)
      mode++;
    SetMode(sampler, path, mode);
    sampler->slots[MFP_GRID_SLOT_LABEL][path] = law.label;
    for (int k = 0; k < problem->dimension; k++)
      sampler->slots[MFP_GRID_SLOT_FIRST_STATE + problem->axes[k].state][path] = law.values[k][node];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateSampler(PathSampler *sampler)
{
  const MfpGridProblem *problem = sampler->problem;
  const MfpGridLabels *labels = sampler->system->mesh.labels;
  const int slot_count = MfpGridCountSlots(problem) + problem->dimension + 1;
  double *arrays;

  PetscFunctionBegin;
  sampler->paths_per_label =
      PetscMax(MIN_PATHS_PER_LABEL,
               PATH_COUNT * problem->dimension * (sampler->plan->explores ? 2 : 1) / labels->count);
  sampler->first = labels->local.first * sampler->paths_per_label;
  const int64_t count = sampler->count = labels->local.count * sampler->paths_per_label;
  PetscCall(CompileStep(sampler));
  PetscCall(MfpAllocate(sampler->pool, slot_count, &sampler->slots));
  PetscCall(MfpAllocate(sampler->pool, slot_count * count, &arrays));
  for (int k = 0; k < slot_count; k++)
    sampler->slots[k] = k == MFP_GRID_SLOT_TIME ? &sampler->time : arrays + k * count;
  PetscCall(MfpAllocate(sampler->pool, count, &sampler->costs));
  PetscCall(MfpAllocate(sampler->pool, count, &sampler->gross_costs));
  PetscCall(MfpAllocate(sampler->pool, count, &sampler->has_ended));
  PetscCall(MfpAllocate(sampler->pool, problem->control_count * count, &sampler->perturbations));
  for (int k = 0; k < problem->control_count; k++)
    MFP_SIMD(MfpRandomUniform)(GetStream(0, STREAM_CONTROLS + k), sampler->first, count,
                               sampler->perturbations + k * count);
  PetscCall(SampleInitialStates(sampler));
  for (int k = 0; k < problem->dimension; k++) {
    const MfpGridAxisMesh *axis = &sampler->system->mesh.axes[k];
    const bool is_limited = !sampler->plan->is_neutral && !sampler->plan->explores;
    sampler->allowed.limits[k][0] = is_limited ? MfpGridGetState(axis, -2.0 * axis->node_count) : -1e100;
    sampler->allowed.limits[k][1] = is_limited ? MfpGridGetState(axis, 3.0 * axis->node_count) : 1e100;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Interpolates values [local labels][nodes] at a block of paths.
static void InterpolateAtPaths(const PathSampler *sampler, const MfpGridCorners *corners, int64_t first,
                               int count, const double *values, double *out)
{
  for (int i = 0; i < count; i++) {
    const double *label_values =
        values + (first + i) / sampler->paths_per_label * sampler->system->node_count;
    out[i] = 0;
    for (int corner = 0; corner < corners->corner_count; corner++)
      out[i] += corners->weights[corner][i] * label_values[corners->nodes[corner][i]];
  }
}

/// Returns an exploring control from a uniform sample: often at a bound if there are two, and otherwise
/// offset by 1e-6 to 1e6 times its size.
static double PerturbControl(double control, double lower, double upper, double sample)
{
  if (isfinite(upper - lower)) return lower + (1.5 * sample - 0.25) * (upper - lower);
  return control + copysign(1 + fabs(control), sample - 0.5) * exp10(24 * fabs(sample - 0.5) - 6);
}

static void SetInputs(PathSampler *sampler, int64_t time_index, int64_t first, int count)
{
  const MfpGridSystem *system = sampler->system;
  const MfpGridProblem *problem = sampler->problem;
  const int64_t step = PetscMin(time_index, problem->step_count - 1);
  MfpGridCorners corners;

  MfpGridLocatePoints(&system->mesh, count, sampler->slots[MFP_GRID_SLOT_FIRST_STATE] + first, sampler->count,
                      &corners);
  for (int k = 0; k < problem->fields.count; k++) {
    const MfpGridField *field = &problem->fields.items[k];
    const bool is_terminal = (field->usage & MFP_GRID_USED_TERMINAL) &&
                             (time_index > step || !(field->usage & MFP_GRID_USED_RUNNING));
    const double *values =
        system->fields + MfpGridGetEntryOffset(system, is_terminal ? problem->step_count : step, k);
    double *slot = sampler->slots[MfpGridGetFieldSlot(problem, k)] + first;
    if (MfpGridFieldVariesInSpace(field)) InterpolateAtPaths(sampler, &corners, first, count, values, slot);
    else
      for (int i = 0; i < count; i++) slot[i] = values[(first + i) / sampler->paths_per_label];
    for (int i = 0; i < count && field->kind == MFP_GRID_FIELD_DENSITY; i++) slot[i] = fmax(slot[i], 1e-6);
  }
  MfpGridFormulasRun(sampler->bounds, sampler->slots, first, count, sampler->control_bounds, BLOCK_SIZE);
  for (int k = 0; k < problem->control_count; k++) {
    const double *lower = sampler->control_bounds + 2 * k * BLOCK_SIZE, *upper = lower + BLOCK_SIZE;
    double *controls = sampler->slots[MfpGridGetControlSlot(problem, k)] + first;
    InterpolateAtPaths(sampler, &corners, first, count,
                       system->controls + (k * problem->step_count + step) * system->point_count, controls);
    for (int i = 0; i < count; i++) {
      controls[i] = MfpGridClipControl(sampler->plan->is_neutral ? NAN : controls[i], lower[i], upper[i]);
      if (sampler->plan->explores)
        controls[i] =
            MfpGridClipControl(PerturbControl(controls[i], lower[i], upper[i],
                                              sampler->perturbations[k * sampler->count + first + i]),
                               lower[i], upper[i]);
    }
  }
  for (int k = 0; k <= problem->dimension; k++)
    if (k < problem->dimension ? problem->axes[k].variance != MFP_ZERO || problem->dimension > 1
                               : problem->model->has_common_noise)
      MFP_SIMD(MfpRandomNormal)(GetStream(step, STREAM_NOISE + k), sampler->first + first, count,
                                noise_inflation, sampler->slots[MfpGridCountSlots(problem) + k] + first);
}

/// Records the current state of a path, given its column of the outputs. Returns whether the path goes on.
static bool RecordState(PathSampler *sampler, int64_t path, const double *outputs, bool is_terminal,
                        double discount)
{
  const MfpGridProblem *problem = sampler->problem;
  const double terminal_cost = discount * outputs[OUTPUT_TERMINAL_COST * BLOCK_SIZE];
  const double cost = is_terminal ? terminal_cost : discount * outputs[OUTPUT_COST * BLOCK_SIZE];
  double states[MFP_GRID_MAX_DIMENSION];
  bool is_allowed = true;

  for (int k = 0; k < problem->dimension; k++) {
    states[k] = sampler->slots[MFP_GRID_SLOT_FIRST_STATE + problem->axes[k].state][path];
    if (!isfinite(states[k] + cost + outputs[(OUTPUT_VARIANCES + k) * BLOCK_SIZE]) ||
        (sampler->plan->is_positive[k] && states[k] <= 0))
      return false;
  }
  for (int k = 0; k < problem->dimension && isfinite(terminal_cost); k++) {
    const double variance = outputs[(OUTPUT_VARIANCES + k) * BLOCK_SIZE] * problem->step_size;
    const double state =
        PetscClipInterval(states[k], sampler->allowed.limits[k][0], sampler->allowed.limits[k][1]);
    is_allowed &= state == states[k];
    ExtendInterval(sampler->result->reachable.limits[k], state);
    if (!sampler->plan->explores || sampler->costs[path] + terminal_cost <= sampler->plan->max_cost)
      ExtendInterval(sampler->result->visited.limits[k], state);
    if (!(variance > 0)) continue;
    sampler->sums[2 + 3 * k]++;
    sampler->sums[3 + 3 * k] += variance;
    sampler->sums[4 + 3 * k] += variance / PetscSqr(state);
  }
  sampler->costs[path] += cost;
  sampler->gross_costs[path] += fabs(cost);
  return is_allowed;
}

/// Moves a path along a random branch. Every second path takes the unlikely branches more often.
static void TakeBranch(PathSampler *sampler, int64_t path, const double *outputs, double sample)
{
  const MfpGridProblem *problem = sampler->problem;
  const double *branches = outputs + OUTPUT_BRANCHES * BLOCK_SIZE,
               oversampling = (sampler->first + path) % 2 ? 2.5 : 1;
  constexpr int stride = BRANCH_OUTPUT_COUNT * BLOCK_SIZE;
  int likeliest = 0, chosen = -1;

  for (int j = 1; j < sampler->branch_count; j++)
    if (branches[j * stride] > branches[likeliest * stride]) likeliest = j;
  sample *= branches[likeliest * stride] + oversampling * (1 - branches[likeliest * stride]);
  for (int j = 0; j < sampler->branch_count && chosen < 0; j++)
    if (j != likeliest && (sample -= oversampling * fmax(branches[j * stride], 0)) < 0) chosen = j;
  branches += (chosen < 0 ? likeliest : chosen) * stride;
  SetMode(sampler, path, (int)branches[BLOCK_SIZE]);
  for (int k = 0; k < problem->dimension; k++) {
    const MfpGridAxis *axis = &problem->axes[k];
    const double state = branches[(2 + k) * BLOCK_SIZE], period = axis->limits[1] - axis->limits[0];
    sampler->slots[MFP_GRID_SLOT_FIRST_STATE + axis->state][path] =
        axis->is_periodic ? state - period * floor((state - axis->limits[0]) / period) : state;
  }
}

/// Collective. Confines the paths to 30 times the range of their first steps, so that unstable dynamics give
/// a usable box.
static PetscErrorCode LimitGrowth(PathSampler *sampler)
{
  PetscFunctionBegin;
  PetscCall(ReduceBox(sampler->system->mesh.labels->comm, &sampler->result->visited));
  for (int k = 0; k < sampler->problem->dimension; k++) {
    const double *limits = sampler->result->visited.limits[k], width = limits[1] - limits[0];
    for (int side = 0; side < 2 && width > 0; side++)
      sampler->allowed.limits[k][side] = limits[side] + (side ? 30 : -30) * width;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSamplePaths(const MfpGridSystem *system, const MfpGridPathPlan *plan,
                                  MfpGridPaths *paths)
{
  const MfpGridProblem *problem = system->problem;
  const MfpGridLabels *labels = system->mesh.labels;
  PathSampler sampler = {.system = system, .problem = problem, .plan = plan, .result = paths};
  double samples[BLOCK_SIZE], discount = 1;

  PetscFunctionBegin;
  *paths = (MfpGridPaths){.visited = mfp_grid_empty_box, .reachable = mfp_grid_empty_box};
  PetscCall(MfpPoolCreate(system->pool, &sampler.pool));
  PetscCall(CreateSampler(&sampler));
  for (int64_t n = 0; n <= problem->step_count; n++, discount *= problem->discount_factor) {
    sampler.time = problem->model->settings.horizon * (double)n / (double)problem->step_count;
    if (plan->is_neutral && !plan->explores && n == 2 + problem->step_count / 10)
      PetscCall(LimitGrowth(&sampler));
    for (int64_t first = 0; first < sampler.count; first += BLOCK_SIZE) {
      const int count = (int)PetscMin(BLOCK_SIZE, sampler.count - first);
      SetInputs(&sampler, n, first, count);
      MfpGridFormulasRun(sampler.step, sampler.slots, first, count, sampler.outputs, BLOCK_SIZE);
      if (sampler.branch_count > 1)
        MFP_SIMD(MfpRandomUniform)(GetStream(n, STREAM_BRANCH), sampler.first + first, count, samples);
      for (int i = 0; i < count; i++) {
        if (sampler.has_ended[first + i]) continue;
        sampler.has_ended[first + i] =
            !RecordState(&sampler, first + i, sampler.outputs + i, n == problem->step_count, discount);
        if (!sampler.has_ended[first + i])
          TakeBranch(&sampler, first + i, sampler.outputs + i, sampler.branch_count > 1 ? samples[i] : 0);
      }
    }
    PetscCall(MfpProgressUpdate(&system->work->progress, system->work->iteration_count));
  }
  for (int64_t path = 0; path < sampler.count; path++) {
    const double weight =
        labels->weights[(sampler.first + path) / sampler.paths_per_label] / (double)sampler.paths_per_label;
    sampler.sums[0] += weight * sampler.costs[path];
    sampler.sums[1] += weight * sampler.gross_costs[path];
  }
  PetscCall(MfpAllreduceSum(labels->comm, PETSC_STATIC_ARRAY_LENGTH(sampler.sums), sampler.sums));
  PetscCall(ReduceBox(labels->comm, &paths->visited));
  PetscCall(ReduceBox(labels->comm, &paths->reachable));
  paths->cost = sampler.sums[0];
  paths->gross_cost = sampler.sums[1];
  for (int k = 0; k < 2 * problem->dimension; k++)
    paths->noise_scales[k / 2][k % 2] =
        sqrt(sampler.sums[3 + 3 * (k / 2) + k % 2] / fmax(sampler.sums[2 + 3 * (k / 2)], 1));
  PetscCall(MfpPoolDestroy(&sampler.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

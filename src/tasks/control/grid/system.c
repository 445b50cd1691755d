#include "tasks/control/grid/system.h"

#include "tasks/control/grid/euler_step.h"
#include "tasks/control/grid/generator.h"
#include "tasks/control/grid/initial_law.h"

enum { BLOCK_SIZE = MFP_GRID_BLOCK_SIZE };

/// A cubic spline oscillates at a discontinuity that no noise smooths, and the minimiser would exploit that.
static bool NeedsMonotoneScheme(const MfpGridProblem *problem)
{
  for (const MfpGridAxis *axis = problem->axes; axis < problem->axes + problem->dimension; axis++)
    if (axis->variance == MFP_ZERO &&
        (axis->has_discontinuity || MfpGridIsExit(axis, 0) || MfpGridIsExit(axis, 1)))
      return true;
  return problem->is_stationary;
}

static PetscErrorCode CreateSpline(MfpGridSystem *system, const MfpGridTransition *transition)
{
  const MfpGridProblem *problem = system->problem;
  const int64_t label_count = system->mesh.labels->local.count;
  MfpGridSpline *spline = &system->spline;

  PetscFunctionBegin;
  *spline = (MfpGridSpline){
      .dimension = problem->dimension, .is_linear = NeedsMonotoneScheme(problem), .plane_size = 1};
  if (problem->dimension == 0) PetscFunctionReturn(PETSC_SUCCESS);
  system->filter = (MfpGridFilter){.pool = system->pool, .spline = spline};
  for (int k = 0; k < problem->dimension; k++) {
    spline->node_count[k] = system->mesh.axes[k].node_count;
    spline->row_size = spline->node_count[k] + 2 * MFP_GRID_GHOST_COUNT;
    spline->plane_size *= spline->row_size;
    for (int side = 0; side < 2; side++) {
      const MfpGridExtension extension = transition->extensions[k][side];
      system->filter.extensions[k][side] =
          spline->is_linear && extension == MFP_GRID_EXTEND_LINEAR ? MFP_GRID_EXTEND_CONSTANT : extension;
    }
  }
  PetscCall(MfpAllocate(system->pool, label_count * problem->mode_count * spline->plane_size,
                        &spline->coefficients));
  PetscCall(MfpAllocate(system->pool, label_count + 1, &system->stencils));
  for (int k = 0; k < problem->dimension; k++)
    PetscCall(MfpGridFilterSetStencil(&system->filter, 0, &system->stencils[label_count][k]));
  PetscCall(MfpGridFormulasCreate(system->pool, problem, problem->dimension, transition->filtered_variances,
                                  &system->filtered_variances));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateSlots(MfpGridSystem *system)
{
  const MfpGridProblem *problem = system->problem;
  const MfpGridLabels *labels = system->mesh.labels;
  const int slot_count = MfpGridCountSlots(problem),
            plane_slot = MfpGridGetExtraSlot(problem, MFP_GRID_EXTRA_PLANE);
  const int64_t node_count = system->node_count, point_count = system->point_count;
  double *arrays;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, slot_count, &system->slots));
  PetscCall(MfpAllocate(system->pool, slot_count * point_count, &arrays));
  PetscCall(MfpAllocate(system->pool, point_count, &system->point_weights));
  for (int k = 0; k < slot_count; k++) system->slots[k] = arrays + k * point_count;
  system->slots[MFP_GRID_SLOT_TIME] = &system->time;
  for (int64_t label = 0; label < labels->local.count; label++) {
    MfpGridFillStates(&system->mesh, point_count,
                      system->slots[MFP_GRID_SLOT_FIRST_STATE] + label * node_count);
    for (int64_t point = label * node_count; point < (label + 1) * node_count; point++) {
      system->slots[MFP_GRID_SLOT_LABEL][point] = labels->u[labels->local.first + label];
      system->slots[plane_slot][point] = (double)(label * problem->mode_count);
      system->point_weights[point] = labels->weights[labels->local.first + label];
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The arguments of a pair's kernel: each state of the target, and then each state of the source.
typedef struct {
  int state_count;
  int64_t node_count;
  double *node_states; ///< [states][nodes]
  double **inputs;     ///< [2 states][BLOCK_SIZE]
  MfpProgram program;
} KernelEvaluator;

static void EvaluateKernel(void *context, int count, const int targets[], const int sources[],
                           double values[])
{
  const KernelEvaluator *evaluator = context;

  for (int k = 0; k < evaluator->state_count; k++)
    for (int i = 0; i < count; i++) {
      evaluator->inputs[k][i] = evaluator->node_states[k * evaluator->node_count + targets[i]];
      evaluator->inputs[evaluator->state_count + k][i] =
          evaluator->node_states[k * evaluator->node_count + sources[i]];
    }
  MfpProgramRun(evaluator->program, count, (const double *const *)evaluator->inputs, &values);
}

static bool IsPrimed(const MfpGraph *graph, MfpExpr f, const void *)
{
  return graph->nodes[f].op == MFP_OTHER;
}

static PetscErrorCode CreateKernel(MfpGridSystem *system, MfpExpr formula, MfpGridPairKernel *kernel)
{
  const MfpGridProblem *problem = system->problem;
  MfpGraph *graph = problem->graph;
  KernelEvaluator evaluator = {.state_count = problem->state_count, .node_count = system->node_count};
  const int input_count = 2 * problem->state_count, column_count = system->mesh.axes[1].node_count;
  MfpExpr *inputs;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, problem->state_count * system->node_count, &evaluator.node_states));
  MfpGridFillStates(&system->mesh, system->node_count, evaluator.node_states);
  PetscCall(MfpAllocate(system->pool, input_count, &inputs));
  PetscCall(MfpAllocate(system->pool, input_count, &evaluator.inputs));
  for (int k = 0; k < input_count; k++) {
    inputs[k] = k < problem->state_count ? MfpVariable(graph, MFP_STATE, k)
                                         : MfpOther(graph, inputs[k - problem->state_count]);
    PetscCall(MfpAllocate(system->pool, BLOCK_SIZE, &evaluator.inputs[k]));
  }
  // A prime on a whole subexpression, as in sin(x)', becomes that subexpression of the primed states.
  PetscCall(MfpGraphWalk(system->pool, graph, 1, &formula, IsPrimed, nullptr, &walk));
  for (int k = 0; k < walk.count; k++) {
    if (!IsPrimed(graph, walk.order[k], nullptr)) continue;
    MfpExpr expanded = graph->nodes[walk.order[k]].arg[0];
    PetscCall(MfpSubstitute(graph, MFP_POPULATION_FROZEN, problem->state_count, inputs,
                            inputs + problem->state_count, 1, &expanded, &expanded));
    PetscCall(
        MfpSubstitute(graph, MFP_POPULATION_FROZEN, 1, &walk.order[k], &expanded, 1, &formula, &formula));
  }
  const MfpProgramSignature signature = {
      .input_count = input_count, .inputs = inputs, .output_count = 1, .outputs = &formula};
  PetscCall(MfpProgramCreate(system->pool, graph, &signature, &evaluator.program));
  PetscCall(MfpGridPairKernelCreate(system->pool, graph->comm, (int)system->node_count / column_count,
                                    column_count, EvaluateKernel, &evaluator, kernel));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateFields(MfpGridSystem *system, const MfpGridTransition *transition)
{
  const MfpGridProblem *problem = system->problem;
  const int field_count = problem->fields.count;

  PetscFunctionBegin;
  system->entry_count = field_count + problem->multiplier_count;
  PetscCall(MfpAllocate(system->pool, system->entry_count + 1, &system->entry_offsets));
  for (int entry = 0; entry < system->entry_count; entry++)
    system->entry_offsets[entry + 1] =
        system->entry_offsets[entry] +
        (MfpGridEntryVariesInSpace(problem, entry) ? system->point_count : system->mesh.labels->local.count);
  PetscCall(
      MfpAllocate(system->pool, MfpGridGetEntryOffset(system, problem->time_count, 0), &system->fields));
  PetscCall(
      MfpAllocate(system->pool, MfpGridGetEntryOffset(system, problem->time_count, 0), &system->measured));
  PetscCall(MfpAllocate(system->pool, field_count, &system->magnitudes));
  PetscCall(MfpAllocate(system->pool, field_count, &system->operands));
  PetscCall(MfpAllocate(system->pool, field_count, &system->kernels));
  for (int k = 0; k < field_count; k++) {
    const MfpGridField *field = &problem->fields.items[k];
    PetscCall(MfpGridFormulasCreate(system->pool, problem, 1,
                                    &(MfpExpr){MfpGridGetOperand(field, transition)}, &system->operands[k]));
    if (field->kind == MFP_GRID_FIELD_PAIR)
      PetscCall(CreateKernel(system, field->kernel, &system->kernels[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Scatters one label's initial law. Returns whether it is a probability law on finite states.
static bool ScatterInitialLaw(MfpGridSystem *system, const MfpGridInitialLaw *law, int64_t label)
{
  const MfpGridProblem *problem = system->problem;
  double locations[1 + MFP_GRID_MAX_DIMENSION][BLOCK_SIZE], masses[BLOCK_SIZE], total = 0;

  for (int64_t first = 0; first < law->rule.node_count; first += BLOCK_SIZE) {
    const int count = (int)PetscMin(BLOCK_SIZE, law->rule.node_count - first);
    for (int k = 0; k < problem->dimension; k++) {
      for (int i = 0; i < count; i++)
        if (!isfinite(law->values[k][first + i])) return false;
      MfpGridComputeCoordinates(&system->mesh, k, count, law->values[k] + first, locations[1 + k]);
    }
    for (int mode = 0; mode < problem->mode_count; mode++) {
      for (int i = 0; i < count; i++) {
        locations[0][i] = (double)(label * problem->mode_count + mode);
        total += masses[i] =
            law->rule.weights[first + i] * MfpGridInitialLawGetProbability(law, mode, first + i);
        if (masses[i] < -1e-9) return false;
      }
      MFP_SIMD(MfpGridSplineScatter)(&system->spline, count, *locations, masses);
    }
  }
  return fabs(total - 1) < 1e-5;
}

static PetscErrorCode ComputeInitialMasses(MfpGridSystem *system)
{
  const MfpGridLabels *labels = system->mesh.labels;
  const int max_node_count = PetscMax(system->mesh.axes[0].node_count, system->mesh.axes[1].node_count);
  MfpGridInitialLaw law;
  double invalid_label = -1;

  PetscFunctionBegin;
  PetscCall(MfpGridInitialLawCreate(system->pool, system->problem,
                                    PetscMax(8 * max_node_count, 8000 / labels->count), &law));
  MfpGridSystemBeginScatter(system, system->initial_masses);
  for (int64_t label = 0; label < labels->local.count; label++) {
    MfpGridInitialLawEvaluate(&law, labels->u[labels->local.first + label]);
    if (!ScatterInitialLaw(system, &law, label)) invalid_label = law.label;
  }
  MfpGridSystemEndScatter(system, false, system->initial_masses);
  PetscCall(MfpAllreduceMax(labels->comm, 1, &invalid_label));
  MfpCheck(
      invalid_label < 0, system->problem->model->comm,
      "at u = %.4g an initial state is not finite, or initial probabilities are negative or do not sum to 1",
      invalid_label);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AllocateSolution(MfpGridSystem *system)
{
  const MfpGridProblem *problem = system->problem;
  const int64_t control_length = problem->control_count * problem->step_count * system->point_count;
  double **arrays[] = {&system->masses, &system->response_masses, &system->values};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, control_length, &system->controls));
  PetscCall(MfpAllocate(system->pool, control_length, &system->responses));
  for (int64_t i = 0; i < control_length; i++) system->controls[i] = NAN;
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(arrays); k++)
    PetscCall(MfpAllocate(system->pool, problem->time_count * system->point_count, arrays[k]));
  PetscCall(MfpAllocate(system->pool, system->point_count, &system->initial_masses));
  PetscCall(MfpAllocate(system->pool, (problem->fields.count + 2) * system->point_count, &system->scratch));
  PetscCall(MfpAllocate(system->pool,
                        (MFP_GRID_OUTPUT_FIRST_WEIGHT + system->running.branch_count) * BLOCK_SIZE,
                        &system->block_outputs));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSystemCreate(MfpPool parent, const MfpGridMesh *mesh, MfpGridWork *work,
                                   MfpGridSystem **created)
{
  const MfpGridProblem *problem = mesh->problem;
  const MfpGridTransition terminal = MfpGridBuildTerminalStep(problem);
  MfpGridTransition transition;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(parent, &pool));
  PetscCall(MfpAllocate(pool, 1, created));
  MfpGridSystem *system = *created;
  *system = (MfpGridSystem){.pool = pool,
                            .problem = problem,
                            .work = work,
                            .mesh = *mesh,
                            .node_count = MfpGridCountNodes(mesh),
                            .point_count = MfpGridCountNodes(mesh) * mesh->labels->local.count};
  PetscCall(problem->is_stationary ? MfpGridBuildGenerator(pool, mesh, &transition)
                                   : MfpGridBuildEulerStep(pool, mesh, &transition));
  PetscCall(CreateSpline(system, &transition));
  PetscCall(MfpGridObjectiveCreate(pool, mesh, &system->spline, &transition, MFP_GRID_USED_RUNNING,
                                   &system->running));
  if (!problem->is_stationary)
    PetscCall(MfpGridObjectiveCreate(pool, mesh, &system->spline, &terminal, MFP_GRID_USED_TERMINAL,
                                     &system->terminal));
  PetscCall(MfpGridMinimiserCreate(pool, &system->running, &system->minimiser));
  PetscCall(CreateSlots(system));
  PetscCall(CreateFields(system, &transition));
  PetscCall(AllocateSolution(system));
  PetscCall(ComputeInitialMasses(system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpGridCountStoredValues(const MfpGridProblem *problem, double label_count, double node_count)
{
  constexpr double copies_per_entry = 18; // with the history of Anderson acceleration
  const double point_count = label_count * node_count;
  double record_size = 0, kernel_size = 0;

  for (int entry = 0; entry < problem->fields.count + problem->multiplier_count; entry++)
    record_size += MfpGridEntryVariesInSpace(problem, entry) ? point_count : label_count;
  for (const MfpGridField *field = problem->fields.items;
       field < problem->fields.items + problem->fields.count; field++) {
    if (field->kind == MFP_GRID_FIELD_PAIR && problem->dimension < 2) kernel_size += node_count * node_count;
    if (field->graphon && field->graphon->kind != MFP_GRAPHON_NETWORK)
      kernel_size += label_count * label_count;
  }
  // The sparse factors of a stationary problem have fill-in.
  const double values_per_point = 2 * problem->control_count + 3 + (problem->is_stationary ? 150 : 0);
  return (double)problem->time_count * (values_per_point * point_count + copies_per_entry * record_size) +
         kernel_size;
}

static PetscErrorCode TransferArray(const MfpGridSystem *source, const MfpGridSystem *target, bool has_nodes,
                                    int64_t time_count, const double *from, int64_t from_stride, double *to,
                                    int64_t to_stride)
{
  const MfpGridLabels *labels = target->mesh.labels;
  MfpGridTable table;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(target->pool, &scratch));
  PetscCall(MfpGridTableCreate(scratch, &source->mesh, has_nodes, time_count, from, from_stride, &table));
  MfpGridTableInterpolate(&table, (MfpRange){.count = time_count},
                          has_nodes ? target->point_count : labels->local.count,
                          has_nodes ? target->slots[MFP_GRID_SLOT_LABEL] : labels->u + labels->local.first,
                          target->slots[MFP_GRID_SLOT_FIRST_STATE], target->point_count, to, to_stride);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSystemTransfer(const MfpGridSystem *source, MfpGridSystem *target)
{
  const MfpGridProblem *problem = target->problem;
  const int64_t step_count = problem->step_count;

  PetscFunctionBegin;
  target->gross_cost = source->gross_cost;
  for (int k = 0; k < problem->control_count; k++)
    PetscCall(TransferArray(source, target, true, step_count,
                            source->controls + k * step_count * source->point_count, source->point_count,
                            target->controls + k * step_count * target->point_count, target->point_count));
  for (int entry = 0; entry < target->entry_count; entry++)
    PetscCall(
        TransferArray(source, target, MfpGridEntryVariesInSpace(problem, entry), problem->time_count,
                      source->fields + source->entry_offsets[entry], MfpGridGetEntryOffset(source, 1, 0),
                      target->fields + target->entry_offsets[entry], MfpGridGetEntryOffset(target, 1, 0)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSystemAddWork(MfpGridSystem *system, double evaluation_count)
{
  const double nanoseconds =
      8 + system->running.branch_count * (2 + 4 * PetscSqr(system->problem->dimension));
  MfpGridWork *work = system->work;

  PetscFunctionBegin;
  work->seconds +=
      1e-9 * nanoseconds * evaluation_count * (double)system->node_count * system->mesh.labels->count;
  MfpCheck(work->seconds <= work->max_seconds, system->problem->model->comm,
           "the grid needs more than its work limit, which is about %.3g seconds of one core",
           work->max_seconds);
  PetscCall(MfpProgressUpdate(&work->progress, work->iteration_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridSystemSelectTime(MfpGridSystem *system, int64_t time_index, double *controls)
{
  const MfpGridProblem *problem = system->problem;
  const int64_t step = PetscMin(time_index, problem->step_count - 1);

  system->time = time_index == 0
                     ? 0
                     : problem->model->settings.horizon * (double)time_index / (double)problem->step_count;
  for (int k = 0; k < problem->control_count; k++)
    system->slots[MfpGridGetControlSlot(problem, k)] =
        controls + (k * problem->step_count + step) * system->point_count;
}

PetscErrorCode MfpGridSystemSetStencils(MfpGridSystem *system)
{
  double variances[MFP_GRID_MAX_DIMENSION];

  PetscFunctionBegin;
  for (int64_t label = 0; label < system->mesh.labels->local.count && system->problem->dimension > 0;
       label++) {
    MfpGridFormulasRun(system->filtered_variances, system->slots, label * system->node_count, 1, variances,
                       1);
    for (int k = 0; k < system->problem->dimension; k++) {
      const MfpGridAxisMesh *axis = &system->mesh.axes[k];
      // Noise that is wider than the mesh only occurs while the domain is still being chosen.
      const double variance =
          fmin(variances[k] / PetscSqr(MfpGridGetSpacing(axis)), 4.0 * axis->node_count * axis->node_count);
      PetscCall(MfpGridFilterSetStencil(&system->filter, variance, &system->stencils[label][k]));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the stencils of a plane. Absorbed agents have no noise.
static const MfpGridStencil *GetStencils(const MfpGridSystem *system, int64_t plane, bool with_noise)
{
  const MfpGridProblem *problem = system->problem;

  if (problem->model->alive_state >= 0 &&
      plane / problem->discrete_states[problem->model->finite_state_count].stride % 2 == 0)
    with_noise = false;
  return system->stencils[with_noise ? plane / problem->mode_count : system->mesh.labels->local.count];
}

void MfpGridSystemFitSpline(MfpGridSystem *system, double *values)
{
  const int64_t plane_size = MfpGridCountPlaneNodes(&system->mesh);

  if (system->problem->dimension == 0) system->spline.coefficients = values;
  else
    for (int64_t plane = 0; plane < system->point_count / plane_size; plane++)
      MfpGridFilterApply(&system->filter, GetStencils(system, plane, !system->problem->is_stationary), plane,
                         values + plane * plane_size);
}

void MfpGridSystemBeginScatter(MfpGridSystem *system, double *masses)
{
  const int64_t plane_count = system->mesh.labels->local.count * system->problem->mode_count;

  if (system->problem->dimension == 0) system->spline.coefficients = masses;
  if (plane_count > 0)
    memset(system->spline.coefficients, 0, plane_count * system->spline.plane_size * sizeof(double));
}

void MfpGridSystemEndScatter(MfpGridSystem *system, bool with_noise, double *masses)
{
  const int64_t plane_size = MfpGridCountPlaneNodes(&system->mesh);

  if (system->problem->dimension == 0) return;
  for (int64_t plane = 0; plane < system->point_count / plane_size; plane++)
    MfpGridFilterApplyTranspose(&system->filter, GetStencils(system, plane, with_noise), plane,
                                masses + plane * plane_size);
  for (int64_t point = 0; point < system->point_count;
       point++) // Subnormal tails would slow every later step.
    masses[point] = fabs(masses[point]) < 1e-30 ? 0 : masses[point];
}

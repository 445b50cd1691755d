#include "tasks/control/grid/objective.h"

typedef struct {
  MfpPool pool;
  const MfpGridProblem *problem;
  int branch_count, result_count; ///< The latter counts the spline's results for one branch.
  MfpExpr *coordinates;           ///< [branches][dimension]
  MfpExpr *results;               ///< [branches][result_count] variables
} SplineTerms;

/// Differentiates `f` by variables [count], including its dependence on them through the spline's arguments.
static PetscErrorCode DifferentiateThroughSpline(const SplineTerms *terms, MfpExpr f, int count,
                                                 const MfpExpr variables[], MfpExpr gradient[])
{
  MfpGraph *graph = terms->problem->graph;
  const int dimension = terms->problem->dimension, coordinate_count = terms->branch_count * dimension;
  MfpExpr *results_bar, *roots, *seeds;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(terms->pool, terms->branch_count * terms->result_count, &results_bar));
  PetscCall(MfpAllocate(terms->pool, coordinate_count + 1, &roots));
  PetscCall(MfpAllocate(terms->pool, coordinate_count + 1, &seeds));
  PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &f, nullptr,
                             terms->branch_count * terms->result_count, terms->results, results_bar));
  for (int k = 0; k < coordinate_count; k++) {
    const int first = k / dimension * terms->result_count, axis = k % dimension;
    roots[k] = terms->coordinates[k];
    seeds[k] = MfpMultiply(graph, results_bar[first], terms->results[first + 1 + axis]);
    for (int other = 0; other < dimension; other++)
      seeds[k] = MfpAdd(graph, seeds[k],
                        MfpMultiply(graph, results_bar[first + 1 + other],
                                    terms->results[first + 1 + dimension + axis + other]));
  }
  roots[coordinate_count] = f;
  seeds[coordinate_count] = MFP_ONE;
  PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, coordinate_count + 1, roots, seeds, count,
                             variables, gradient));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompileLocations(MfpPool pool, const MfpGridMesh *mesh,
                                       const MfpGridTransition *transition, SplineTerms *terms,
                                       MfpGridObjective *objective)
{
  const MfpGridProblem *problem = mesh->problem;
  const int dimension = problem->dimension, row_count = transition->branch_count * (1 + dimension);
  const int result_count = terms->branch_count * terms->result_count, slot_count = MfpGridCountSlots(problem);
  MfpExpr *rows;
  double *results;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, row_count, &rows));
  PetscCall(MfpAllocate(pool, transition->branch_count * dimension, &terms->coordinates));
  for (int j = 0; j < transition->branch_count; j++) {
    rows[j * (1 + dimension)] =
        MfpAdd(problem->graph, MfpVariable(problem->graph, MFP_EXTRA, MFP_GRID_EXTRA_PLANE),
               transition->branches[j].mode);
    for (int k = 0; k < dimension; k++)
      rows[j * (1 + dimension) + 1 + k] = terms->coordinates[j * dimension + k] =
          MfpGridBuildCoordinate(mesh, k, transition->branches[j].states[k]);
  }
  PetscCall(MfpGridFormulasCreate(pool, problem, row_count, rows, &objective->locate));
  PetscCall(MfpAllocate(pool, row_count * MFP_GRID_BLOCK_SIZE, &objective->locations));
  PetscCall(MfpAllocate(pool, result_count, &terms->results));
  PetscCall(MfpAllocate(pool, result_count * MFP_GRID_BLOCK_SIZE, &results));
  PetscCall(MfpAllocate(pool, slot_count + result_count, &objective->slots));
  for (int k = 0; k < result_count; k++) {
    terms->results[k] = MfpGridGetWorkVariable(problem, k);
    objective->slots[slot_count + k] = results + k * MFP_GRID_BLOCK_SIZE;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Compiles the weights, and sets `value` to the formula of Q.
static PetscErrorCode CompileWeights(const SplineTerms *terms, const MfpGridTransition *transition,
                                     unsigned usage, MfpGridObjective *objective, MfpExpr *value)
{
  const MfpGridProblem *problem = terms->problem;
  MfpGraph *graph = problem->graph;
  const MfpExpr own_value =
      problem->is_stationary ? MfpVariable(graph, MFP_EXTRA, MFP_GRID_EXTRA_OWN_VALUE) : MFP_ZERO;
  MfpExpr *outputs, lagrangian = transition->cost, expectation = MFP_ZERO;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(terms->pool, MFP_GRID_OUTPUT_FIRST_WEIGHT + transition->branch_count, &outputs));
  for (int k = 0; k < problem->multiplier_count; k++)
    if (problem->fields.items[k].usage & usage)
      lagrangian = MfpAdd(graph, lagrangian,
                          MfpMultiply(graph, MfpGridGetFieldVariable(graph, problem->fields.count + k),
                                      MfpGridGetOperand(&problem->fields.items[k], transition)));
  for (int j = 0; j < transition->branch_count; j++) {
    const MfpExpr weight = outputs[MFP_GRID_OUTPUT_FIRST_WEIGHT + j] = transition->branches[j].weight;
    expectation = MfpAdd(
        graph, expectation,
        MfpMultiply(graph, weight, MfpSubtract(graph, terms->results[j * terms->result_count], own_value)));
  }
  outputs[MFP_GRID_OUTPUT_LAGRANGIAN] = problem->is_stationary ? lagrangian : MFP_ZERO;
  outputs[MFP_GRID_OUTPUT_COST] = transition->cost;
  outputs[MFP_GRID_OUTPUT_VIOLATION] = transition->violation;
  *value = MfpAdd(graph, lagrangian, MfpScale(graph, problem->discount_factor, expectation));
  PetscCall(MfpGridFormulasCreate(terms->pool, problem,
                                  MFP_GRID_OUTPUT_FIRST_WEIGHT + transition->branch_count, outputs,
                                  &objective->weights));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompileControlDerivatives(const SplineTerms *terms, MfpExpr value,
                                                MfpGridObjective *objective)
{
  const int control_count = terms->problem->control_count,
            count = (control_count + 1) * (control_count + 2) / 2;
  const MfpExpr *controls = terms->problem->model->controls.variables;
  MfpExpr *outputs;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(terms->pool, count, &outputs));
  outputs[0] = value;
  PetscCall(DifferentiateThroughSpline(terms, value, control_count, controls, outputs + 1));
  for (int k = 0; k < control_count; k++)
    PetscCall(DifferentiateThroughSpline(terms, outputs[1 + k], k + 1, controls,
                                         outputs + 1 + control_count + k * (k + 1) / 2));
  PetscCall(MfpGridFormulasCreate(terms->pool, terms->problem, count, outputs, &objective->derivatives));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompileBounds(MfpPool pool, const MfpGridMesh *mesh,
                                    const MfpGridTransition *transition, MfpGridObjective *objective)
{
  const MfpGridProblem *problem = mesh->problem;
  MfpGraph *graph = problem->graph;
  MfpExpr outputs[MFP_GRID_MAX_CONTROL_COUNT][3] = {}, slopes[MFP_GRID_MAX_CONTROL_COUNT];

  PetscFunctionBegin;
  for (int k = 0; k < problem->control_count; k++)
    memcpy(outputs[k], transition->control_bounds[k], 2 * sizeof(MfpExpr));
  for (int axis = 0; axis < problem->dimension && !problem->is_stationary; axis++) {
    const MfpGridAxisMesh *axis_mesh = &mesh->axes[axis];
    MfpExpr move =
        MfpScale(graph, problem->step_size / (axis_mesh->node_count * MfpGridGetSpacing(axis_mesh)),
                 problem->axes[axis].drift);
    if (axis_mesh->is_logarithmic) move = MfpDivide(graph, move, problem->axes[axis].variable);
    PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &move, nullptr, problem->control_count,
                               problem->model->controls.variables, slopes));
    for (int k = 0; k < problem->control_count; k++)
      outputs[k][2] = MfpBinary(graph, MFP_MAX, outputs[k][2], MfpUnary(graph, MFP_ABS, slopes[k]));
  }
  PetscCall(MfpGridFormulasCreate(pool, problem, 3 * problem->control_count, (const MfpExpr *)outputs,
                                  &objective->bounds));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompileFieldDerivatives(const SplineTerms *terms, MfpExpr value,
                                              MfpGridObjective *objective)
{
  const int field_count = terms->problem->fields.count;
  MfpExpr *outputs, *variables;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(terms->pool, field_count + 1, &outputs));
  PetscCall(MfpAllocate(terms->pool, field_count, &variables));
  for (int k = 0; k < field_count; k++) variables[k] = MfpGridGetFieldVariable(terms->problem->graph, k);
  outputs[0] = value;
  PetscCall(DifferentiateThroughSpline(terms, value, field_count, variables, outputs + 1));
  PetscCall(MfpGridFormulasCreate(terms->pool, terms->problem, field_count + 1, outputs,
                                  &objective->field_derivatives));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridObjectiveCreate(MfpPool pool, const MfpGridMesh *mesh, const MfpGridSpline *spline,
                                      const MfpGridTransition *transition, unsigned usage,
                                      MfpGridObjective *objective)
{
  const MfpGridProblem *problem = mesh->problem;
  SplineTerms terms = {.pool = pool,
                       .problem = problem,
                       .branch_count = transition->branch_count,
                       .result_count = MfpGridCountDerivatives(problem->dimension)};
  MfpExpr value;

  PetscFunctionBegin;
  *objective =
      (MfpGridObjective){.problem = problem, .spline = spline, .branch_count = transition->branch_count};
  PetscCall(CompileLocations(pool, mesh, transition, &terms, objective));
  PetscCall(CompileWeights(&terms, transition, usage, objective, &value));
  PetscCall(MfpGridFormulasCreate(pool, problem, 1, &value, &objective->value));
  if (problem->is_social) PetscCall(CompileFieldDerivatives(&terms, value, objective));
  if (usage == MFP_GRID_USED_TERMINAL) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(CompileControlDerivatives(&terms, value, objective));
  PetscCall(CompileBounds(pool, mesh, transition, objective));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridObjectiveSelectBlock(MfpGridObjective *objective, double *const slots[], int64_t first)
{
  const int slot_count = MfpGridCountSlots(objective->problem);

  for (int k = 0; k < slot_count; k++) objective->slots[k] = slots[k] + (k == MFP_GRID_SLOT_TIME ? 0 : first);
}

void MfpGridObjectiveEvaluate(MfpGridObjective *objective, MfpGridFormulas formulas, int count,
                              double *outputs, int64_t stride)
{
  const int dimension = objective->problem->dimension, result_count = MfpGridCountDerivatives(dimension);
  double *const *results = objective->slots + MfpGridCountSlots(objective->problem);

  MfpGridFormulasRun(objective->locate, objective->slots, 0, count, objective->locations,
                     MFP_GRID_BLOCK_SIZE);
  for (int j = 0; j < objective->branch_count; j++)
    MFP_SIMD(MfpGridSplineEvaluate)(objective->spline, count,
                                    objective->locations + j * (1 + dimension) * MFP_GRID_BLOCK_SIZE,
                                    formulas != objective->value, results[j * result_count]);
  MfpGridFormulasRun(formulas, objective->slots, 0, count, outputs, stride);
}

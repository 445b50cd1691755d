/// With means y_k = mean(G_k, f_k) among its operands, an affine formula f has the linear part
///
///     df/dz + sum_k df/dy_k G_k (linear part of f_k),
///
/// in which the derivatives are local, and the last factor is found in the same way.
#include "tasks/control/riccati/coefficients.h"

#include <cblas.h>

#include "formula/calculus.h"
#include "formula/program.h"
#include "tasks/control/riccati/moments.h"

/// A graphon, discretised as a map between scalar functions on the points.
typedef struct MfpGraphonMatrix {
  MfpExpr graphon;
  MfpAffine map[2]; ///< The map and its transpose.
  struct MfpGraphonMatrix *next;
} GraphonMatrix;

PetscErrorCode MfpQuadratureCreate(MfpPool pool, MfpModel model, const MfpPoints *points, MfpAffine centre,
                                   MfpQuadrature **created)
{
  const int state_count = model->states.count, control_count = model->controls.count;
  const int64_t point_count = points->local_range.count;
  MfpQuadrature *quadrature;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &quadrature));
  *quadrature = (MfpQuadrature){.pool = pool,
                                .model = model,
                                .points = points,
                                .variable_count = 2 * state_count + control_count,
                                .table_time = NAN};
  PetscCall(MfpAllocate(pool, quadrature->variable_count, &quadrature->variables));
  PetscCall(MfpAllocate(pool, quadrature->variable_count, &quadrature->origin));
  PetscCall(MfpAllocate(pool, (state_count + 2 * model->jump_count) * point_count, &quadrature->tables));
  PetscCall(PetscArraycpy(quadrature->variables, model->states.variables, state_count));
  PetscCall(PetscArraycpy(quadrature->variables + state_count, model->controls.variables, control_count));
  for (int k = 0; k < state_count; k++) {
    quadrature->variables[state_count + control_count + k] = MfpVariable(model->graph, MFP_COSTATE, k);
    if (centre.entries) quadrature->origin[k] = MfpVariable(model->graph, MFP_STAGE, k);
    for (int64_t point = 0; point < point_count; point++)
      quadrature->tables[k * point_count + point] = MfpAffineGetConstant(centre, point, k);
  }
  for (int k = 0; k < model->jump_count; k++)
    quadrature->has_time_dependent_tables |= MfpDepends(model->graph, model->jumps[k].size, MFP_ON(MFP_TIME));
  *created = quadrature;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TabulateJumpMoments(MfpPool scratch, MfpQuadrature *quadrature, double time)
{
  MfpModel model = quadrature->model;
  const int64_t point_count = quadrature->points->local_range.count;

  PetscFunctionBegin;
  if (quadrature->has_time_dependent_tables ? time == quadrature->table_time : !isnan(quadrature->table_time))
    PetscFunctionReturn(PETSC_SUCCESS);
  quadrature->table_time = time;
  for (int k = 0; k < model->jump_count; k++) {
    double *means = quadrature->tables + (model->states.count + 2 * k) * point_count,
           *mean_squares = means + point_count;
    MfpAffine moments;
    PetscCall(MfpComputeMoments(scratch, model->graph, 1, &model->jumps[k].size, time, quadrature->points,
                                &moments));
    MfpCheck(
        moments.entries, model->comm,
        "jump.%s is nonlinear in more than four random numbers, so the Riccati method cannot integrate it",
        model->states.names[model->jumps[k].state]);
    for (int64_t point = 0; point < point_count; point++) {
      means[point] = MfpAffineGetConstant(moments, point, 0);
      mean_squares[point] = *MfpAffineGetRow(moments, point, 0) + means[point] * means[point];
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateKernel(MfpQuadrature *quadrature, MfpExpr formula, GraphonMatrix *kernel)
{
  const MfpPoints *points = quadrature->points;
  const MfpGraphon *graphon = nullptr;

  PetscFunctionBegin;
  kernel->graphon = formula;
  kernel->map[0] = (MfpAffine){points, 1, 1, true};
  PetscCall(MfpAffineAllocate(quadrature->pool, &kernel->map[0]));
  if (formula != MFP_ONE) PetscCall(MfpModelGetGraphon(quadrature->model, formula, &graphon));
  const int64_t width = MfpAffineGetWidth(kernel->map[0]);
  double *dense = kernel->map[0].entries + 2;
  if (graphon)
    PetscCall(MfpGraphonDiscretise(graphon, &points->mesh, points->rule.node_count, points->local_range,
                                   width, dense));
  else
    for (int64_t point = 0; point < points->local_range.count; point++)
      PetscCall(PetscArraycpy(dense + point * width, points->weight, points->count));
  PetscCall(MfpAffineTranspose(quadrature->pool, kernel->map[0], &kernel->map[1]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FindKernel(MfpQuadrature *quadrature, MfpExpr mean, const MfpAffine **map)
{
  const MfpNode node = quadrature->model->graph->nodes[mean];
  GraphonMatrix **kernel = &quadrature->kernels;

  PetscFunctionBegin;
  while (*kernel && (*kernel)->graphon != node.graphon) kernel = &(*kernel)->next;
  if (!*kernel) {
    PetscCall(MfpAllocate(quadrature->pool, 1, kernel));
    PetscCall(CreateKernel(quadrature, node.graphon, *kernel));
  }
  *map = &(*kernel)->map[node.transposed];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsMean(const MfpGraph *graph, MfpExpr f, const void *context)
{
  (void)context;
  return graph->nodes[f].op == MFP_MEAN;
}

/// The outermost means of some formulas that depend on `dependency_mask`, with their operands and graphons.
typedef struct {
  int count;
  MfpExpr *nodes, *operands;
  const MfpAffine **kernels;
} OuterMeans;

static PetscErrorCode FindMeans(MfpQuadrature *quadrature, const MfpWalk *walk, unsigned dependency_mask,
                                OuterMeans *means)
{
  const MfpGraph *graph = quadrature->model->graph;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(quadrature->pool, walk->count, &means->nodes));
  for (int k = 0; k < walk->count; k++)
    if (IsMean(graph, walk->order[k], nullptr) && MfpDepends(graph, walk->order[k], dependency_mask))
      means->nodes[means->count++] = walk->order[k];
  PetscCall(MfpAllocate(quadrature->pool, means->count, &means->operands));
  PetscCall(MfpAllocate(quadrature->pool, means->count, &means->kernels));
  for (int k = 0; k < means->count; k++) {
    means->operands[k] = graph->nodes[means->nodes[k]].arg[0];
    PetscCall(FindKernel(quadrature, means->nodes[k], &means->kernels[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Evaluates formulas of t, u, K, tables and means of such formulas at the local points.
typedef struct PointEvaluator {
  MfpQuadrature *quadrature;
  OuterMeans means;
  struct PointEvaluator *operands;
  int input_count;
  MfpExpr *inputs; ///< The means, followed by the variables.
  MfpProgram program;
  double **input_values, **values; ///< [inputs or formulas][local points]
} PointEvaluator;

static PetscErrorCode AllocateRows(MfpPool pool, int count, int64_t length, double ***rows)
{
  double *values;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, rows));
  PetscCall(MfpAllocate(pool, count * length, &values));
  for (int k = 0; k < count; k++) (*rows)[k] = values + k * length;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreatePointEvaluator(MfpQuadrature *quadrature, int count, const MfpExpr formulas[],
                                           PointEvaluator **created)
{
  MfpPool pool = quadrature->pool;
  const MfpGraph *graph = quadrature->model->graph;
  MfpWalk walk;
  bool *uniform;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  PointEvaluator *evaluator = *created;
  evaluator->quadrature = quadrature;
  PetscCall(MfpGraphWalk(pool, graph, count, formulas, IsMean, nullptr, &walk));
  PetscCall(FindMeans(quadrature, &walk, MFP_ON_POPULATION, &evaluator->means));
  evaluator->inputs = evaluator->means.nodes;
  evaluator->input_count = evaluator->means.count;
  for (int k = 0; k < walk.count; k++)
    if (graph->nodes[walk.order[k]].op == MFP_VARIABLE)
      evaluator->inputs[evaluator->input_count++] = walk.order[k];
  PetscCall(MfpAllocate(pool, evaluator->input_count, &uniform));
  const MfpProgramSignature signature = {evaluator->input_count, evaluator->inputs, uniform, count, formulas};
  PetscCall(MfpProgramCreate(pool, graph, &signature, &evaluator->program));
  PetscCall(AllocateRows(pool, evaluator->input_count, quadrature->points->local_range.count,
                         &evaluator->input_values));
  PetscCall(AllocateRows(pool, count, quadrature->points->local_range.count, &evaluator->values));
  if (evaluator->means.count > 0)
    PetscCall(CreatePointEvaluator(quadrature, evaluator->means.count, evaluator->means.operands,
                                   &evaluator->operands));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateAtPoints(MfpPool scratch, PointEvaluator *evaluator, double time,
                                       MfpAffine costate)
{
  const MfpPoints *points = evaluator->quadrature->points;

  PetscFunctionBegin;
  if (evaluator->operands) PetscCall(EvaluateAtPoints(scratch, evaluator->operands, time, costate));
  for (int k = 0; k < evaluator->means.count; k++) {
    const MfpAffine kernel = *evaluator->means.kernels[k];
    const double *operand;
    PetscCall(MfpPointsGather(scratch, points, 1, evaluator->operands->values[k], &operand));
    cblas_dgemv(CblasRowMajor, CblasNoTrans, (int)points->local_range.count, points->count, 1,
                kernel.entries + 2, (int)MfpAffineGetWidth(kernel), operand, 1, 0, evaluator->input_values[k],
                1);
  }
  for (int k = evaluator->means.count; k < evaluator->input_count; k++) {
    const MfpNode *node = &evaluator->quadrature->model->graph->nodes[evaluator->inputs[k]];
    for (int64_t point = 0; point < points->local_range.count; point++)
      evaluator->input_values[k][point] =
          node->role == MFP_TIME ? time
          : node->role == MFP_STAGE
              ? evaluator->quadrature->tables[node->index * points->local_range.count + point]
          : node->role == MFP_LABEL ? points->u[points->local_range.first + point]
          : costate.entries
              ? MfpAffineGetRow(costate, point,
                                node->index / costate.row_count)[node->index % costate.row_count]
              : 0;
  }
  MfpProgramRun(evaluator->program, points->local_range.count, (const double *const *)evaluator->input_values,
                evaluator->values);
  PetscFunctionReturn(PETSC_SUCCESS);
}

struct MfpCoefficients_ {
  MfpQuadrature *quadrature;
  int row_count, column_count;
  OuterMeans means;
  MfpCoefficients operands;
  /// The nonzero entries of a matrix [row_count][columns, constant, means].
  int entry_count, *entry_indices;
  PointEvaluator *entries;
  bool time_dependent;
  MfpPool map_pool;
  MfpAffine map, local_part;
};

/// Lists each formula's derivatives with respect to the variables, its value at zero, and its derivatives
/// with respect to the means.
static PetscErrorCode FindEntries(MfpCoefficients coefficients, const MfpExpr formulas[],
                                  const MfpExpr variables[], bool with_constant)
{
  MfpQuadrature *quadrature = coefficients->quadrature;
  MfpGraph *graph = quadrature->model->graph;
  const int column_count = coefficients->column_count, width = column_count + 1 + coefficients->means.count,
            count = coefficients->row_count * width;
  MfpExpr *with_respect_to, *entries;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(quadrature->pool, width, &with_respect_to));
  PetscCall(MfpAllocate(quadrature->pool, count, &entries));
  PetscCall(MfpAllocate(quadrature->pool, count, &coefficients->entry_indices));
  for (int k = 0; k < width; k++)
    with_respect_to[k] = k < column_count    ? variables[k]
                         : k == column_count ? quadrature->variables[0]
                                             : coefficients->means.nodes[k - column_count - 1];
  for (int row = 0; row < coefficients->row_count; row++) {
    PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &formulas[row], nullptr, width,
                               with_respect_to, entries + row * width));
    entries[row * width + column_count] = with_constant ? formulas[row] : MFP_ZERO;
  }
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, quadrature->variable_count, quadrature->variables,
                          quadrature->origin, count, entries, entries));
  for (int k = 0; k < count; k++) {
    if (entries[k] == MFP_ZERO) continue;
    coefficients->time_dependent |=
        MfpDepends(graph, entries[k],
                   MFP_ON(MFP_TIME) | MFP_ON(MFP_EXTRA) |
                       (quadrature->has_time_dependent_tables ? MFP_ON(MFP_STAGE) : 0));
    coefficients->entry_indices[coefficients->entry_count] = k;
    entries[coefficients->entry_count++] = entries[k];
  }
  if (coefficients->entry_count > 0)
    PetscCall(CreatePointEvaluator(quadrature, coefficients->entry_count, entries, &coefficients->entries));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCoefficientsCreate(MfpQuadrature *quadrature, int row_count, const MfpExpr formulas[],
                                     int column_count, const MfpExpr variables[], bool with_constant,
                                     MfpCoefficients *created)
{
  const MfpGraph *graph = quadrature->model->graph;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(quadrature->pool, 1, created));
  MfpCoefficients coefficients = *created;
  *coefficients = (struct MfpCoefficients_){
      .quadrature = quadrature, .row_count = row_count, .column_count = column_count};
  PetscCall(MfpGraphWalk(quadrature->pool, graph, row_count, formulas, IsMean, nullptr, &walk));
  if (column_count > 0)
    PetscCall(FindMeans(quadrature, &walk, MFP_ON(graph->nodes[variables[0]].role), &coefficients->means));
  PetscCall(FindEntries(coefficients, formulas, variables, with_constant));
  if (coefficients->means.count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpCoefficientsCreate(quadrature, coefficients->means.count, coefficients->means.operands,
                                  column_count, variables, false, &coefficients->operands));
  coefficients->time_dependent |= coefficients->operands->time_dependent;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Scatters the evaluated entries into the map and into `by_operands`, the map df/dy_k G_k of the means'
/// operands.
static PetscErrorCode ScatterEntries(MfpPool scratch, MfpCoefficients coefficients, MfpAffine *by_operands)
{
  const MfpPoints *points = coefficients->quadrature->points;
  const int column_count = coefficients->column_count, mean_count = coefficients->means.count,
            width = column_count + 1 + mean_count;

  PetscFunctionBegin;
  *by_operands = (MfpAffine){points, coefficients->row_count, mean_count, true};
  for (int k = 0; k < coefficients->entry_count; k++) {
    const int row = coefficients->entry_indices[k] / width, column = coefficients->entry_indices[k] % width,
              mean = column - column_count - 1;
    const double *values = coefficients->entries->values[k];
    if (mean >= 0 && !by_operands->entries) PetscCall(MfpAffineAllocate(scratch, by_operands));
    for (int64_t point = 0; point < points->local_range.count; point++)
      if (mean < 0) MfpAffineGetRow(coefficients->map, point, row)[column] = values[point];
      else
        cblas_daxpy(points->count, values[point],
                    MfpAffineGetRow(*coefficients->means.kernels[mean], point, 0) + 2, 1,
                    MfpAffineGetRow(*by_operands, point, row) + mean_count + 1 + mean, mean_count);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AssembleMap(MfpCoefficients coefficients, double time, MfpAffine costate)
{
  MfpPool scratch;
  MfpAffine by_operands, operands = {0};

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(coefficients->map_pool, &scratch));
  PetscCall(TabulateJumpMoments(scratch, coefficients->quadrature, time));
  PetscCall(EvaluateAtPoints(scratch, coefficients->entries, time, costate));
  PetscCall(MfpAffineAllocate(coefficients->map_pool, &coefficients->map));
  PetscCall(ScatterEntries(scratch, coefficients, &by_operands));
  if (by_operands.entries)
    PetscCall(MfpCoefficientsEvaluate(coefficients->operands, time, costate, &operands));
  PetscCall(MfpAffineAddProduct(coefficients->map_pool, 1, by_operands, operands, &coefficients->map));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCoefficientsEvaluate(MfpCoefficients coefficients, double time, MfpAffine costate,
                                       MfpAffine *map)
{
  PetscFunctionBegin;
  if (coefficients->time_dependent || !coefficients->map_pool) {
    if (coefficients->time_dependent) {
      PetscCall(MfpPoolDestroy(&coefficients->map_pool));
      PetscCall(MfpPoolCreate(coefficients->quadrature->pool, &coefficients->map_pool));
    } else {
      coefficients->map_pool = coefficients->quadrature->pool;
    }
    coefficients->map =
        (MfpAffine){coefficients->quadrature->points, coefficients->row_count, coefficients->column_count};
    if (coefficients->entries) PetscCall(AssembleMap(coefficients, time, costate));
  }
  *map = coefficients->map;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCoefficientsEvaluateLocalPart(MfpCoefficients coefficients, MfpAffine *local)
{
  MfpAffine map;

  PetscFunctionBegin;
  if (!coefficients->local_part.points) {
    PetscCall(MfpCoefficientsEvaluate(coefficients, 0, (MfpAffine){0}, &map));
    PetscCall(MfpAffineGetLocalPart(coefficients->quadrature->pool, map, &coefficients->local_part));
  }
  *local = coefficients->local_part;
  PetscFunctionReturn(PETSC_SUCCESS);
}

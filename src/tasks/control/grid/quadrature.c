#include "tasks/control/grid/quadrature.h"

#include <math.h>
#include <petscblaslapack.h>

#include "formula/program.h"

enum { MAX_GAUSS_NODE_COUNT = 32, MAX_VARIABLE_COUNT = 6, FINE_NODE_COUNT = 1 << 16, FINE_AXIS_COUNT = 4000 };

static PetscErrorCode AllocateRule(MfpPool pool, int variable_count, int64_t node_count, MfpGridRule *rule)
{
  PetscFunctionBegin;
  rule->variable_count = variable_count;
  rule->node_count = node_count;
  PetscCall(MfpAllocate(pool, variable_count * node_count, &rule->nodes));
  PetscCall(MfpAllocate(pool, node_count, &rule->weights));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Creates the Gauss rule of a Jacobi matrix, whose two diagonals are overwritten (Golub and Welsch).
static PetscErrorCode DiagonaliseJacobiMatrix(MfpPool pool, PetscBLASInt size, double *diagonal,
                                              double *off_diagonal, MfpGridRule *rule)
{
  double vectors[MAX_GAUSS_NODE_COUNT * MAX_GAUSS_NODE_COUNT], work[2 * MAX_GAUSS_NODE_COUNT];
  PetscBLASInt info;

  PetscFunctionBegin;
  LAPACKsteqr_("I", &size, diagonal, off_diagonal, vectors, &size, work, &info);
  PetscCheck(!info, PETSC_COMM_SELF, PETSC_ERR_LIB, "LAPACK's steqr returned %d", (int)info);
  PetscCall(AllocateRule(pool, 1, size, rule));
  for (int k = 0; k < size; k++) {
    rule->nodes[k] = diagonal[k];
    rule->weights[k] = PetscSqr(vectors[k * size]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridCreateHermiteRule(MfpPool pool, int node_count, MfpGridRule *rule)
{
  double diagonal[MAX_GAUSS_NODE_COUNT] = {}, off_diagonal[MAX_GAUSS_NODE_COUNT];

  PetscFunctionBegin;
  *rule = (MfpGridRule){};
  for (int k = 0; k < node_count; k++) off_diagonal[k] = sqrt(k + 1);
  PetscCall(DiagonaliseJacobiMatrix(pool, node_count, diagonal, off_diagonal, rule));
  if (node_count % 2) rule->nodes[node_count / 2] = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Fills an equispaced rule on [-half_width, half_width] whose mass and variance are exactly 1.
static void FillNormalRule(int64_t count, double half_width, double *nodes, double *weights)
{
  double mass = 0, variance = 0;

  for (int64_t k = 0; k < count; k++) {
    nodes[k] = half_width * (double)(2 * k + 1 - count) / (double)(count - 1);
    mass += weights[k] = exp(-nodes[k] * nodes[k] / 2);
    variance += weights[k] * nodes[k] * nodes[k];
  }
  for (int64_t k = 0; k < count; k++) {
    nodes[k] *= sqrt(mass / variance);
    weights[k] /= mass;
  }
}

PetscErrorCode MfpGridCreateTrapezoidalRule(MfpPool pool, double spacing, MfpGridRule *rule)
{
  const int half_count = (int)ceil(3.9 / spacing);

  PetscFunctionBegin;
  *rule = (MfpGridRule){};
  PetscCall(AllocateRule(pool, 1, 2 * half_count + 1, rule));
  FillNormalRule(rule->node_count, half_count * spacing, rule->nodes, rule->weights);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Fills a composite two-point Gauss rule on [0, 1]. `count` is even.
static void FillUniformRule(int64_t count, double *nodes, double *weights)
{
  for (int64_t k = 0; k < count; k++) {
    nodes[k] = ((double)(k - k % 2) + 1 + (k % 2 ? 1 : -1) / sqrt(3)) / (double)count;
    weights[k] = 1 / (double)count;
  }
}

static bool IsNormal(const MfpNode *variable)
{
  return variable->role == MFP_NORMAL || variable->role == MFP_COMMON_NORMAL;
}

PetscErrorCode MfpGridCreateProductRule(MfpPool pool, const MfpGraph *graph, int count,
                                        const MfpExpr formulas[], int64_t max_node_count,
                                        int64_t max_axis_count, MfpGridRule *rule)
{
  int variable_count = 0;
  double *nodes, *weights;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, graph, count, formulas, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &rule->variables));
  for (int k = 0; k < walk.count; k++)
    if (graph->nodes[walk.order[k]].op == MFP_VARIABLE && MfpDepends(graph, walk.order[k], MFP_ON_DRAWS))
      rule->variables[variable_count++] = walk.order[k];
  MfpCheck(variable_count <= MAX_VARIABLE_COUNT, graph->comm,
           "the grid integrates at most %d random variables in an initial law or a jump, but found %d",
           MAX_VARIABLE_COUNT, variable_count);
  const double root = pow((double)max_node_count + 0.5, 1.0 / PetscMax(variable_count, 1));
  const int64_t axis_count = 2 * (int64_t)fmax(2, fmin(root, (double)max_axis_count) / 2);
  PetscCall(
      AllocateRule(pool, variable_count, (int64_t)PetscPowRealInt((double)axis_count, variable_count), rule));
  PetscCall(MfpAllocate(pool, axis_count, &nodes));
  PetscCall(MfpAllocate(pool, axis_count, &weights));
  for (int64_t i = 0; i < rule->node_count; i++) rule->weights[i] = 1;
  int64_t stride = 1;
  for (int k = 0; k < variable_count; k++, stride *= axis_count) {
    if (IsNormal(&graph->nodes[rule->variables[k]]))
      FillNormalRule(axis_count, fmin(6, sqrt(PETSC_PI * (double)axis_count) * (1 - 1 / (double)axis_count)),
                     nodes, weights);
    else FillUniformRule(axis_count, nodes, weights);
    for (int64_t i = 0; i < rule->node_count; i++) {
      rule->nodes[k * rule->node_count + i] = nodes[i / stride % axis_count];
      rule->weights[i] *= weights[i / stride % axis_count];
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Creates the Gauss rule of the law with the given values and weights, by the Stieltjes procedure.
static PetscErrorCode CompressLaw(MfpPool pool, int64_t count, const double *values, const double *weights,
                                  int node_count, MfpGridRule *rule)
{
  double diagonal[MAX_GAUSS_NODE_COUNT] = {}, off_diagonal[MAX_GAUSS_NODE_COUNT], *previous, *current;
  double previous_norm = 0, scale = 0;
  int size = 0;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, &previous));
  PetscCall(MfpAllocate(pool, count, &current));
  for (int64_t i = 0; i < count; i++) {
    current[i] = sqrt(weights[i]);
    scale += weights[i] * fabs(values[i]);
  }
  do {
    double squared_norm = 0;
    for (int64_t i = 0; i < count; i++) diagonal[size] += values[i] * current[i] * current[i];
    for (int64_t i = 0; i < count; i++) {
      const double next = (values[i] - diagonal[size]) * current[i] - previous_norm * previous[i];
      previous[i] = current[i];
      current[i] = next;
      squared_norm += next * next;
    }
    off_diagonal[size++] = previous_norm = sqrt(squared_norm);
    for (int64_t i = 0; i < count; i++) current[i] /= previous_norm;
  } while (size < node_count && previous_norm > 1e-7 * scale);
  PetscCall(DiagonaliseJacobiMatrix(pool, size, diagonal, off_diagonal, rule));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool DependsOnDrawsOnly(const MfpGraph *graph, MfpExpr f, const void *)
{
  return MfpDepends(graph, f, MFP_ON_DRAWS) && !MfpDepends(graph, f, ~(unsigned)(MFP_ON_DRAWS | MFP_VARIES));
}

PetscErrorCode MfpGridCreateCompactRule(MfpPool pool, const MfpGraph *graph, MfpExpr formula, int node_count,
                                        MfpGridRule *rule)
{
  const double *inputs[MAX_VARIABLE_COUNT];
  int subexpression_count = 0;
  MfpExpr *subexpressions;
  MfpGridRule fine;
  MfpProgram program;
  MfpWalk walk;
  double *values;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, graph, 1, &formula, DependsOnDrawsOnly, nullptr, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &subexpressions));
  for (int k = 0; k < walk.count; k++)
    if (DependsOnDrawsOnly(graph, walk.order[k], nullptr))
      subexpressions[subexpression_count++] = walk.order[k];
  if (subexpression_count != 1)
    PetscFunctionReturn(MfpGridCreateProductRule(pool, graph, 1, &formula, 4 * node_count * node_count,
                                                 2 * node_count, rule));

  PetscCall(
      MfpGridCreateProductRule(pool, graph, 1, subexpressions, FINE_NODE_COUNT, FINE_AXIS_COUNT, &fine));
  const bool uniform[MAX_VARIABLE_COUNT] = {};
  const MfpProgramSignature signature = {.input_count = fine.variable_count,
                                         .inputs = fine.variables,
                                         .uniform = uniform,
                                         .output_count = 1,
                                         .outputs = subexpressions};
  PetscCall(MfpProgramCreate(pool, graph, &signature, &program));
  PetscCall(MfpAllocate(pool, fine.node_count, &values));
  for (int k = 0; k < fine.variable_count; k++) inputs[k] = fine.nodes + k * fine.node_count;
  MfpProgramRun(program, fine.node_count, inputs, &values);
  for (int64_t i = 0; i < fine.node_count; i++)
    MfpCheck(isfinite(values[i]), graph->comm, "a jump size is %g for some values of its random variables",
             values[i]);
  PetscCall(CompressLaw(pool, fine.node_count, values, fine.weights, node_count, rule));
  rule->variables = subexpressions;
  PetscFunctionReturn(PETSC_SUCCESS);
}

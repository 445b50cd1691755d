/// Each pair of components is integrated over its own random variables. A variable in which the pair is
/// affine uses the two nodes that match its mean and variance, one variable at a time; the others use a
/// tensor product of fine rules.
#include "tasks/control/riccati/moments.h"

#include "formula/program.h"
#include "tasks/control/riccati/recognise.h"

enum { MAX_NONLINEAR_COUNT = 4, PANEL_NODE_COUNT = 4 };
static const int nodes_per_variable[MAX_NONLINEAR_COUNT + 1] = {1, 16000, 400, 80, 32};

typedef struct {
  int affine_count, nonlinear_count;
  MfpExpr *inputs; ///< The affine random variables, the nonlinear ones, then t and u.
  int64_t node_count;
  double **values, *weight;
} Cubature;

static bool IsRandomVariable(const MfpGraph *graph, MfpExpr f)
{
  return graph->nodes[f].op == MFP_VARIABLE && MfpDepends(graph, f, MFP_ON_DRAWS);
}

static PetscErrorCode ClassifyRandomVariables(MfpPool pool, MfpGraph *graph, const MfpExpr pair[2],
                                              Cubature *cubature)
{
  MfpWalk walk;
  int *degrees;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, graph, 2, pair, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &degrees));
  PetscCall(MfpAllocate(pool, walk.count + 2, &cubature->inputs));
  MfpExpr *variables = cubature->inputs;
  for (int k = 0; k < walk.count; k++) {
    if (!IsRandomVariable(graph, walk.order[k])) continue;
    variables[cubature->affine_count + cubature->nonlinear_count] = variables[cubature->affine_count];
    variables[cubature->affine_count] = walk.order[k];
    MfpComputeDegrees(graph, &walk, cubature->affine_count + 1, variables, degrees);
    ++*(degrees[walk.position[pair[0]]] <= 1 && degrees[walk.position[pair[1]]] <= 1
            ? &cubature->affine_count
            : &cubature->nonlinear_count);
  }
  variables[cubature->affine_count + cubature->nonlinear_count] = MfpVariable(graph, MFP_TIME, 0);
  variables[cubature->affine_count + cubature->nonlinear_count + 1] = MfpVariable(graph, MFP_LABEL, 0);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns node k of a `count`-node rule and multiplies `weight` by its weight: Gauss panels for a uniform
/// variable, and the midpoint rule for a normal one.
static double ComputeNode(bool normal, const MfpGaussRule *panel, int count, int k, double *weight)
{
  const double half_width = fmin(12, sqrt(PETSC_PI * count)), width = (double)PANEL_NODE_COUNT / count;
  const double z = half_width * (2 * (k + 0.5) / count - 1);
  const int panel_index = k / PANEL_NODE_COUNT;

  *weight *= normal ? exp(-z * z / 2) / sqrt(2 * PETSC_PI) * 2 * half_width / count
                    : panel->weight[k % PANEL_NODE_COUNT] * width / 2;
  return normal ? z : (panel_index + (panel->node[k % PANEL_NODE_COUNT] + 1) / 2) * width;
}

static PetscErrorCode BuildNodes(MfpPool pool, const MfpGraph *graph, Cubature *cubature)
{
  const int affine_count = cubature->affine_count, variable_count = affine_count + cubature->nonlinear_count,
            fine_node_count = nodes_per_variable[cubature->nonlinear_count];
  const int affine_node_count = PetscMax(1, 2 * affine_count);
  MfpGaussRule panel;

  PetscFunctionBegin;
  PetscCall(MfpGaussRuleCreate(PANEL_NODE_COUNT, &panel));
  cubature->node_count =
      affine_node_count * (int64_t)PetscPowRealInt(fine_node_count, cubature->nonlinear_count);
  PetscCall(MfpAllocate(pool, cubature->node_count, &cubature->weight));
  PetscCall(MfpAllocate(pool, variable_count + 2, &cubature->values));
  for (int d = 0; d < variable_count + 2; d++)
    PetscCall(MfpAllocate(pool, d < variable_count ? cubature->node_count : 1, &cubature->values[d]));
  for (int64_t i = 0; i < cubature->node_count; i++) {
    int64_t digits = i / affine_node_count;
    cubature->weight[i] = 1.0 / affine_node_count;
    for (int d = 0; d < variable_count; d++) {
      const bool normal = graph->nodes[cubature->inputs[d]].role == MFP_NORMAL;
      const double z = i % affine_node_count / 2 != d ? 0 : i % 2 ? sqrt(affine_count) : -sqrt(affine_count);
      if (d < affine_count) {
        cubature->values[d][i] = normal ? z : 0.5 + z / sqrt(12);
      } else {
        cubature->values[d][i] = ComputeNode(normal, &panel, fine_node_count, (int)(digits % fine_node_count),
                                             &cubature->weight[i]);
        digits /= fine_node_count;
      }
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode IntegratePair(MfpPool pool, MfpGraph *graph, const MfpExpr formulas[], int row,
                                    int column, double time, MfpAffine *moments)
{
  const MfpExpr pair[2] = {formulas[row], formulas[column]};
  Cubature cubature = {0};
  MfpProgram program;
  double *x[2];
  bool *uniform;

  PetscFunctionBegin;
  PetscCall(ClassifyRandomVariables(pool, graph, pair, &cubature));
  if (cubature.nonlinear_count > MAX_NONLINEAR_COUNT) moments->entries = nullptr;
  if (!moments->entries) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(BuildNodes(pool, graph, &cubature));
  const int variable_count = cubature.affine_count + cubature.nonlinear_count;
  PetscCall(MfpAllocate(pool, variable_count + 2, &uniform));
  uniform[variable_count] = uniform[variable_count + 1] = true;
  *cubature.values[variable_count] = time;
  PetscCall(MfpProgramCreate(
      pool, graph, &(MfpProgramSignature){variable_count + 2, cubature.inputs, uniform, 2, pair}, &program));
  for (int k = 0; k < 2; k++) PetscCall(MfpAllocate(pool, cubature.node_count, &x[k]));
  for (int64_t point = 0; point < moments->points->local_range.count; point++) {
    double mean[2] = {0, 0}, covariance = 0;
    *cubature.values[variable_count + 1] = moments->points->u[moments->points->local_range.first + point];
    MfpProgramRun(program, cubature.node_count, (const double *const *)cubature.values, x);
    for (int k = 0; k < 2; k++)
      for (int64_t i = 0; i < cubature.node_count; i++) mean[k] += cubature.weight[i] * x[k][i];
    for (int64_t i = 0; i < cubature.node_count; i++)
      covariance += cubature.weight[i] * (x[0][i] - mean[0]) * (x[1][i] - mean[1]);
    MfpAffineGetRow(*moments, point, row)[column] = MfpAffineGetRow(*moments, point, column)[row] =
        covariance;
    if (row == column) MfpAffineGetRow(*moments, point, row)[moments->column_count] = mean[0];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpComputeMoments(MfpPool pool, MfpGraph *graph, int count, const MfpExpr formulas[],
                                 double time, const MfpPoints *points, MfpAffine *moments)
{
  const unsigned unsupported_mask =
      MFP_ON(MFP_COMMON_NORMAL) | MFP_ON(MFP_COMMON_UNIFORM) | MFP_ON_POPULATION;

  MfpWalk *walks;

  PetscFunctionBegin;
  *moments = (MfpAffine){points, count, count};
  PetscCall(MfpAffineAllocate(pool, moments));
  PetscCall(MfpAllocate(pool, count, &walks));
  for (int k = 0; k < count; k++) {
    if (MfpDepends(graph, formulas[k], unsupported_mask)) moments->entries = nullptr;
    PetscCall(MfpGraphWalk(pool, graph, 1, &formulas[k], nullptr, nullptr, &walks[k]));
  }
  for (int row = 0; row < count; row++)
    for (int column = 0; column <= row && moments->entries; column++) {
      MfpPool scratch;
      bool correlated = row == column;
      for (const MfpExpr *f = walks[row].order; f < walks[row].order + walks[row].count; f++)
        correlated |= IsRandomVariable(graph, *f) && walks[column].position[*f] >= 0;
      if (!correlated) continue;
      PetscCall(MfpPoolCreate(pool, &scratch));
      PetscCall(IntegratePair(scratch, graph, formulas, row, column, time, moments));
      PetscCall(MfpPoolDestroy(&scratch));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

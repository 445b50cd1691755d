#include "tasks/forecast/predictors/interaction.h"

#include "formula/calculus.h"

enum { SIDE_BELOW, SIDE_ABOVE, SIDE_COUNT }; ///< v < u, and v > u
enum { MAX_TERM_COUNT = 7, MAX_FACTOR_COUNT = SIDE_COUNT * MAX_TERM_COUNT };

/// On each side of the diagonal, h H W(u, v) = sum_m left_m(u) right_m(v), so that no pair needs an
/// exponential or a sine. The factors are indexed by side * term_count + m, and are zero for an inactive
/// predictor.
typedef struct {
  const MfpPredictorsShape *shape;
  MfpGraph *graph;
  int term_count;
  MfpExpr left[MAX_FACTOR_COUNT], right[MAX_FACTOR_COUNT];
  MfpExpr *variables;          ///< the states, and then the agent's outputs
  MfpExpr *sources, *costates; ///< [channel_count] X_j as a formula of particle j, and dLoss/dX
  MfpGraphon *step_graphon;    ///< 1 if v < u
} InteractionBuilder;

int MfpCouplingGetTermCount(MfpPredictorGraphon graphon)
{
  return graphon == MFP_COUPLING_EXPONENTIAL ? 1 : graphon == MFP_COUPLING_COSINUSOIDAL ? MAX_TERM_COUNT : 0;
}

static double GetFrequency(int term)
{
  return ldexp(M_PI, -((term - 1) / 2));
}

void MfpCouplingAverageRow(const MfpPredictorsShape *shape, const double *g, int64_t term_stride,
                           int64_t step_stride, const double *labels, int64_t target, double *row)
{
  const int term_count = MfpCouplingGetTermCount(shape->graphon);
  double coefficients[MAX_TERM_COUNT] = {};

  for (int64_t k = 0; k < shape->step_count; k++)
    for (int m = 0; m < term_count; m++) {
      const double output = g[k * step_stride + m * term_stride];
      coefficients[m] += (fmax(output, 0) + log1p(exp(-fabs(output)))) / shape->step_count;
    }
  for (int j = 0; j < shape->predictor_count; j++) {
    const double distance = fabs(labels[target] - labels[j]);
    row[j] = coefficients[0] * (shape->graphon == MFP_COUPLING_EXPONENTIAL ? exp(-distance) : 1);
    for (int m = 1; m < term_count; m++)
      row[j] += coefficients[m] * (m % 2 ? cos : sin)(GetFrequency(m) * distance);
  }
}

/// Builds h H softplus(g).
static MfpExpr BuildCoefficient(const InteractionBuilder *b, int term)
{
  MfpGraph *graph = b->graph;
  const MfpExpr g = MfpVariable(graph, MFP_CONTROL, term), limit = MfpConstant(graph, 30);
  const MfpExpr smooth =
      MfpUnary(graph, MFP_LOG1P, MfpUnary(graph, MFP_EXP, MfpBinary(graph, MFP_MIN, g, limit)));
  const MfpExpr strength =
      MfpMultiply(graph, MfpVariable(graph, MFP_TIME, 1), MfpVariable(graph, MFP_CONTROL, b->term_count));

  return MfpMultiply(graph, strength, MfpIf(graph, MfpBinary(graph, MFP_LESS, limit, g), g, smooth));
}

static void BuildFactors(InteractionBuilder *b)
{
  MfpGraph *graph = b->graph;
  const MfpExpr u = MfpVariable(graph, MFP_EXTRA, 0);
  const MfpExpr is_active =
      MfpBinary(graph, MFP_LESS_EQUAL, MfpVariable(graph, MFP_EXTRA, 1), MfpVariable(graph, MFP_TIME, 0));
  const MfpExpr growth =
      b->shape->graphon == MFP_COUPLING_EXPONENTIAL ? MfpUnary(graph, MFP_EXP, u) : MFP_ONE;
  const MfpExpr first_factors[SIDE_COUNT] = {MfpMultiply(graph, is_active, growth),
                                             MfpDivide(graph, is_active, growth)};

  for (int side = 0; side < SIDE_COUNT; side++) {
    MfpExpr *left = b->left + side * b->term_count, *right = b->right + side * b->term_count;
    right[0] = first_factors[side];
    left[0] = MfpMultiply(graph, BuildCoefficient(b, 0), first_factors[1 - side]);
    for (int m = 1; m < b->term_count; m += 2) {
      const MfpExpr angle = MfpScale(graph, GetFrequency(m), u), even = BuildCoefficient(b, m);
      const MfpExpr odd = MfpScale(graph, side == SIDE_BELOW ? 1 : -1, BuildCoefficient(b, m + 1));
      right[m] = MfpMultiply(graph, is_active, MfpUnary(graph, MFP_COS, angle));
      right[m + 1] = MfpMultiply(graph, is_active, MfpUnary(graph, MFP_SIN, angle));
      left[m] = MfpAdd(graph, MfpMultiply(graph, even, right[m]), MfpMultiply(graph, odd, right[m + 1]));
      left[m + 1] =
          MfpSubtract(graph, MfpMultiply(graph, even, right[m + 1]), MfpMultiply(graph, odd, right[m]));
    }
  }
}

/// A mean counts particle i itself with half its weight on each side. That term is zero, except where X_j is
/// frozen.
static PetscErrorCode BuildLinearInteraction(const InteractionBuilder *b, MfpExpr *steps, MfpExpr *gradient)
{
  const int channel_count = b->shape->channel_count;
  MfpGraph *graph = b->graph;
  const MfpExpr position = MfpVariable(graph, MFP_LABEL, 0),
                below = MfpBinary(graph, MFP_LESS, MfpOther(graph, position), position);

  for (int c = 0; c < channel_count; c++)
    for (int k = 0; k < SIDE_COUNT * b->term_count; k++) {
      const bool is_above = k >= b->term_count;
      const MfpExpr own_weight = MfpScale(graph, 0.5 / b->shape->predictor_count, b->right[k]);
      const MfpExpr weight = MfpSubtract(graph, MfpMean(graph, below, is_above, b->right[k]), own_weight);
      const MfpExpr moment =
          MfpSubtract(graph, MfpMean(graph, below, is_above, MfpMultiply(graph, b->right[k], b->sources[c])),
                      MfpMultiply(graph, own_weight, b->sources[c]));
      steps[c] = MfpAdd(graph, steps[c],
                        MfpMultiply(graph, b->left[k],
                                    MfpSubtract(graph, moment, MfpMultiply(graph, weight, b->variables[c]))));
    }
  return MfpDifferentiate(graph, MFP_POPULATION_COUPLED, channel_count, steps, b->costates,
                          channel_count + b->term_count + 1, b->variables, gradient);
}

/// Sets kernels [term_count] to the symmetric functions of two active predictors that the coefficients
/// multiply.
static void BuildPairKernels(const InteractionBuilder *b, MfpExpr *kernels)
{
  MfpGraph *graph = b->graph;
  const MfpExpr *below = b->right, *above = b->right + b->term_count,
                position = MfpVariable(graph, MFP_LABEL, 0);
  const MfpExpr side = MfpUnary(graph, MFP_SIGN, MfpSubtract(graph, position, MfpOther(graph, position)));

#define PRODUCT(target, source) MfpMultiply(graph, target, MfpOther(graph, source))
  kernels[0] = MfpBinary(graph, MFP_MIN, PRODUCT(above[0], below[0]), PRODUCT(below[0], above[0]));
  for (int m = 1; m < b->term_count; m += 2) {
    kernels[m] = MfpAdd(graph, PRODUCT(below[m], below[m]), PRODUCT(below[m + 1], below[m + 1]));
    kernels[m + 1] = MfpMultiply(
        graph, side, MfpSubtract(graph, PRODUCT(below[m + 1], below[m]), PRODUCT(below[m], below[m + 1])));
  }
}

static MfpExpr BuildDifference(const InteractionBuilder *b, int channel)
{
  return MfpSubtract(b->graph, b->variables[channel], MfpOther(b->graph, b->sources[channel]));
}

/// With z = X_i - X_j, r = 1 / sqrt(z.z + softening^2) and the costates p, the step adds the mean of W_ij r
/// z, and
///
///     W_bar_ij = r p_i.z,   X_bar_i += mean of r q - r^3 (q.z) z,   q = W_ij p_i - W_ji p_j.
///
/// A Nash adjoint omits the last term of q. MfpDifferentiate would compute z and r twice, once for each order
/// of a pair.
static PetscErrorCode BuildUnitInteraction(const InteractionBuilder *b, MfpExpr *steps, MfpExpr *gradient)
{
  const int channel_count = b->shape->channel_count;
  MfpGraph *graph = b->graph;
  MfpExpr square = MfpConstant(graph, PetscSqr(b->shape->softening)), dot = MFP_ZERO, source_dot = MFP_ZERO;
  MfpExpr kernels[MAX_TERM_COUNT], coefficients[MAX_TERM_COUNT], coefficients_bar[MAX_TERM_COUNT];
  MfpExpr weight = MFP_ZERO, source_weight = MFP_ZERO;

  for (int c = 0; c < channel_count; c++) {
    const MfpExpr z = BuildDifference(b, c);
    square = MfpAdd(graph, square, MfpSquare(graph, z));
    dot = MfpAdd(graph, dot, MfpMultiply(graph, z, b->costates[c]));
    source_dot = MfpAdd(graph, source_dot, MfpMultiply(graph, z, MfpOther(graph, b->costates[c])));
  }
  const MfpExpr r = MfpUnary(graph, MFP_INVERSE_ROOT, square), position = MfpVariable(graph, MFP_LABEL, 0);
  // The term of a predictor with itself vanishes, except in a Nash adjoint.
  const MfpExpr is_excluded =
      b->shape->nash ? MfpBinary(graph, MFP_EQUAL, position, MfpOther(graph, position)) : MFP_ZERO;
  BuildPairKernels(b, kernels);
  for (int m = 0; m < b->term_count; m++) {
    const MfpExpr kernel = MfpMultiply(graph, kernels[m], MfpIf(graph, is_excluded, MFP_ZERO, r));
    coefficients[m] = BuildCoefficient(b, m);
    coefficients_bar[m] = MfpPair(graph, MfpMultiply(graph, kernel, dot));
    weight = MfpAdd(graph, weight, MfpMultiply(graph, coefficients[m], kernel));
    if (!b->shape->nash)
      source_weight =
          MfpAdd(graph, source_weight, MfpMultiply(graph, MfpOther(graph, coefficients[m]), kernel));
  }
  const MfpExpr z_factor = MfpMultiply(
      graph, MfpSquare(graph, r),
      MfpSubtract(graph, MfpMultiply(graph, weight, dot), MfpMultiply(graph, source_weight, source_dot)));
  for (int c = 0; c < channel_count; c++) {
    const MfpExpr z = BuildDifference(b, c);
    const MfpExpr term = MfpAdd(graph, MfpMultiply(graph, z_factor, z),
                                MfpMultiply(graph, source_weight, MfpOther(graph, b->costates[c])));
    steps[c] = MfpPair(graph, MfpMultiply(graph, weight, z));
    gradient[c] =
        MfpSubtract(graph, MfpMultiply(graph, MfpPair(graph, weight), b->costates[c]), MfpPair(graph, term));
  }
  return MfpDifferentiate(graph, MFP_POPULATION_FROZEN, b->term_count, coefficients, coefficients_bar,
                          b->term_count + 1, b->variables + channel_count, gradient + channel_count);
}

static void EvaluateStepGraphon(void *, int count, const double *u, const double *v, double *values)
{
  for (int i = 0; i < count; i++) values[i] = v[i] < u[i];
}

static PetscErrorCode GetStepGraphon(void *builder, MfpExpr, const MfpGraphon **graphon)
{
  *graphon = ((InteractionBuilder *)builder)->step_graphon;
  return PETSC_SUCCESS;
}

static PetscErrorCode CreateVariables(MfpPool pool, MPI_Comm comm, InteractionBuilder *b)
{
  const int channel_count = b->shape->channel_count;

  PetscFunctionBegin;
  PetscCall(MfpGraphCreate(pool, comm, &b->graph));
  PetscCall(MfpAllocate(pool, channel_count + b->term_count + 1, &b->variables));
  PetscCall(MfpAllocate(pool, channel_count, &b->sources));
  PetscCall(MfpAllocate(pool, channel_count, &b->costates));
  for (int c = 0; c < channel_count; c++) {
    b->variables[c] = MfpVariable(b->graph, MFP_STATE, c);
    b->sources[c] = MfpVariable(b->graph, b->shape->nash ? MFP_FROZEN_STATE : MFP_STATE, c);
    b->costates[c] = MfpVariable(b->graph, MFP_COSTATE, c);
  }
  for (int m = 0; m <= b->term_count; m++)
    b->variables[channel_count + m] = MfpVariable(b->graph, MFP_CONTROL, m);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpInteractionCreateEvaluators(MfpPool pool, const MfpPredictorsShape *shape,
                                              const MfpLabels *labels, int population_count,
                                              MfpEvaluator *step, MfpEvaluator *adjoint)
{
  InteractionBuilder b = {.shape = shape, .term_count = MfpCouplingGetTermCount(shape->graphon)};
  const int channel_count = shape->channel_count, control_count = b.term_count + 1;
  MfpExpr *steps, *gradient;

  PetscFunctionBegin;
  PetscCall(CreateVariables(pool, labels->comm, &b));
  PetscCall(MfpAllocate(pool, channel_count, &steps));
  PetscCall(MfpAllocate(pool, channel_count + control_count, &gradient));
  BuildFactors(&b);
  if (shape->interaction == MFP_INTERACTION_LINEAR) {
    PetscCall(MfpGraphonCreate(pool, labels->comm, "v < u",
                               (MfpGraphonFunction){.evaluate = EvaluateStepGraphon}, &b.step_graphon));
    PetscCall(BuildLinearInteraction(&b, steps, gradient));
  } else {
    PetscCall(BuildUnitInteraction(&b, steps, gradient));
  }
  const MfpEvaluatorScope scope = {.graph = b.graph,
                                   .state_count = channel_count,
                                   .control_count = control_count,
                                   .expected_run_count = shape->step_count,
                                   .get_graphon = GetStepGraphon,
                                   .context = &b};
  const MfpOutput outputs[] = {{.count = channel_count, .formulas = steps, .kind = MFP_OUTPUT_ADDED},
                               {.count = channel_count, .formulas = gradient, .kind = MFP_OUTPUT_ADDED},
                               {.count = control_count, .formulas = gradient + channel_count}};
  MfpEvaluatorPlan plan = {.labels = labels,
                           .population_count = population_count,
                           .extra_count = 2,
                           .allows_single_precision = true,
                           .output_count = 1,
                           .outputs = outputs};
  PetscCall(MfpEvaluatorCreateInScope(pool, &scope, &plan, step));
  plan.output_count = 2;
  plan.outputs = outputs + 1;
  PetscCall(MfpEvaluatorCreateInScope(pool, &scope, &plan, adjoint));
  PetscFunctionReturn(PETSC_SUCCESS);
}

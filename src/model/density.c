/// density() as a Gaussian kernel estimate, written as a truncated Fourier series whose coefficients are
/// means. It costs O(N), and its derivatives are those of any other formula.
#include "model/transform.h"

#include "formula/calculus.h"

/// The bandwidth over the standard deviation, in one and in two dimensions.
static const double default_bandwidths[] = {0.15, 0.35};

/// The period of the series over the standard deviation, for a coordinate that is not periodic.
constexpr double PERIOD_IN_DEVIATIONS = 10;

/// The series ends where the kernel's transform is exp(-CUTOFF^2 / 2).
constexpr double CUTOFF = 3.7;

typedef struct {
  MfpExpr cosine, sine;
} Phasor;

typedef struct {
  MfpExpr period, bandwidth;
  MfpExpr inside_mass; ///< The fraction of the kernel that lies within the bounds.
  Phasor *modes;       ///< [mode_count + 1] exp(2 pi i k x / period)
  MfpExpr *gains;      ///< [mode_count + 1] the kernel's transform.
} DensityAxis;

typedef struct {
  MfpModel model;
  MfpGraph *graph;
  MfpExpr alive;
  double relative_bandwidth;
  int mode_count;
} DensityBuilder;

static Phasor MultiplyPhasors(MfpGraph *g, Phasor a, Phasor b)
{
  return (Phasor){.cosine =
                      MfpSubtract(g, MfpMultiply(g, a.cosine, b.cosine), MfpMultiply(g, a.sine, b.sine)),
                  .sine = MfpAdd(g, MfpMultiply(g, a.sine, b.cosine), MfpMultiply(g, a.cosine, b.sine))};
}

static Phasor BuildFirstMode(MfpGraph *g, MfpExpr x, MfpExpr period)
{
  const MfpExpr angle = MfpMultiply(g, MfpDivide(g, MfpConstant(g, 2 * PETSC_PI), period), x);
  return (Phasor){.cosine = MfpUnary(g, MFP_COS, angle), .sine = MfpUnary(g, MFP_SIN, angle)};
}

/// Builds the mean of f over the particles that are alive.
static MfpExpr BuildConditionalMean(const DensityBuilder *builder, MfpExpr f)
{
  MfpGraph *g = builder->graph;
  const MfpExpr mass =
      MfpBinary(g, MFP_MAX, MfpMean(g, MFP_ONE, false, builder->alive), MfpConstant(g, 1e-300));
  return MfpDivide(g, MfpMean(g, MFP_ONE, false, MfpMultiply(g, builder->alive, f)), mass);
}

/// Builds the circular standard deviation, limited to the range that the series resolves.
static MfpExpr BuildCircularDeviation(const DensityBuilder *builder, Phasor first_mode, MfpExpr period)
{
  MfpGraph *g = builder->graph;
  const MfpExpr cosine = BuildConditionalMean(builder, first_mode.cosine);
  const MfpExpr sine = BuildConditionalMean(builder, first_mode.sine);
  // A wrapped normal law has |E exp(i angle)|^2 = exp(-variance of the angle).
  const MfpExpr squared_length = MfpClip(g, MfpAdd(g, MfpSquare(g, cosine), MfpSquare(g, sine)),
                                         MfpConstant(g, exp(-PetscSqr(PETSC_PI) / 3)),
                                         MfpConstant(g, exp(-PetscSqr(2 * PETSC_PI / PERIOD_IN_DEVIATIONS))));
  const MfpExpr angle = MfpUnary(g, MFP_SQRT, MfpScale(g, -1, MfpUnary(g, MFP_LOG, squared_length)));
  return MfpMultiply(g, MfpScale(g, 0.5 / PETSC_PI, period), angle);
}

/// Builds the standard deviation, with a floor at the rounding error of its two moments.
static MfpExpr BuildDeviation(const DensityBuilder *builder, MfpExpr x)
{
  MfpGraph *g = builder->graph;
  const MfpExpr second_moment = BuildConditionalMean(builder, MfpSquare(g, x));
  const MfpExpr variance = MfpSubtract(g, second_moment, MfpSquare(g, BuildConditionalMean(builder, x)));
  const MfpExpr min_variance = MfpAdd(g, MfpScale(g, 1e-12, second_moment), MfpConstant(g, 1e-24));
  return MfpUnary(g, MFP_SQRT, MfpBinary(g, MFP_MAX, variance, min_variance));
}

static MfpExpr BuildInsideMass(MfpModel model, int state, MfpExpr bandwidth)
{
  MfpGraph *g = model->graph;
  const MfpExpr x = model->states.variables[state];
  const MfpExpr bounds[] = {model->states.lower[state], model->states.upper[state]};
  MfpExpr sum = MFP_ZERO;

  for (int side = 0; side < 2; side++) {
    const MfpExpr distance = MfpUnary(g, MFP_ABS, MfpSubtract(g, x, bounds[side]));
    const MfpExpr mass = MfpUnary(g, MFP_ERF, MfpDivide(g, distance, MfpScale(g, M_SQRT2, bandwidth)));
    sum = MfpAdd(g, sum, MfpIsInfinite(g, bounds[side]) ? MFP_ONE : mass);
  }
  return MfpScale(g, 0.5, sum);
}

static PetscErrorCode BuildAxis(MfpPool pool, const DensityBuilder *builder, MfpExpr x, DensityAxis *axis)
{
  MfpModel model = builder->model;
  MfpGraph *g = builder->graph;
  const MfpNode node = g->nodes[x];
  const int state = node.op == MFP_VARIABLE && node.role == MFP_STATE ? node.index : -1;
  const bool is_periodic = MfpModelGetBoundary(model, state).kinds[0] == MFP_BOUNDARY_PERIODIC;

  PetscFunctionBegin;
  axis->period = is_periodic ? MfpSubtract(g, model->states.upper[state], model->states.lower[state])
                             : MfpScale(g, PERIOD_IN_DEVIATIONS, BuildDeviation(builder, x));
  const Phasor first_mode = BuildFirstMode(g, x, axis->period);
  const MfpExpr relative_deviation =
      is_periodic ? MfpDivide(g, BuildCircularDeviation(builder, first_mode, axis->period), axis->period)
                  : MfpConstant(g, 1 / PERIOD_IN_DEVIATIONS);
  const MfpExpr relative_width = MfpScale(g, builder->relative_bandwidth, relative_deviation);
  axis->bandwidth = MfpMultiply(g, relative_width, axis->period);
  axis->inside_mass = is_periodic || state < 0 ? MFP_ONE : BuildInsideMass(model, state, axis->bandwidth);
  PetscCall(MfpAllocate(pool, builder->mode_count + 1, &axis->modes));
  PetscCall(MfpAllocate(pool, builder->mode_count + 1, &axis->gains));
  for (int k = 0; k <= builder->mode_count; k++) {
    axis->modes[k] = k ? MultiplyPhasors(g, axis->modes[k - 1], first_mode) : (Phasor){.cosine = MFP_ONE};
    axis->gains[k] =
        MfpUnary(g, MFP_EXP, MfpScale(g, -2 * PetscSqr(PETSC_PI * k), MfpSquare(g, relative_width)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds gain E'[G cos(angle - angle')] to `sum`.
static PetscErrorCode AddMode(const DensityBuilder *builder, MfpExpr graphon, Phasor mode, MfpExpr gain,
                              MfpExpr *sum)
{
  MfpGraph *g = builder->graph;
  const MfpExpr parts[] = {mode.cosine, mode.sine};
  MfpExpr mean;

  PetscFunctionBegin;
  for (int k = 0; k < 2; k++) {
    PetscCall(MfpBuildGraphonMean(g, graphon, MfpMultiply(g, builder->alive, parts[k]), &mean));
    *sum = MfpAdd(g, *sum, MfpMultiply(g, MfpMultiply(g, gain, mean), parts[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildDensity(MfpPool pool, MfpModel model, const MfpAggregate *density,
                                   MfpExpr *estimate)
{
  MfpGraph *g = model->graph;
  DensityBuilder builder = {.model = model,
                            .graph = g,
                            .alive = MfpModelGetAlive(model),
                            .relative_bandwidth = isnan(model->settings.bandwidth)
                                                      ? default_bandwidths[density->dimension - 1]
                                                      : model->settings.bandwidth};
  DensityAxis axes[2] = {[1] = {.modes = &(Phasor){.cosine = MFP_ONE}, .gains = &(MfpExpr){MFP_ONE}}};
  MfpExpr sum = MFP_ZERO, volume = MFP_ONE, self_term = MfpVariable(g, MFP_LABEL, 1);

  PetscFunctionBegin;
  builder.mode_count = (int)(CUTOFF * PERIOD_IN_DEVIATIONS / (2 * PETSC_PI * builder.relative_bandwidth));
  for (int k = 0; k < density->dimension; k++) {
    PetscCall(BuildAxis(pool, &builder, density->arguments[k], &axes[k]));
    volume = MfpMultiply(g, volume, MfpMultiply(g, axes[k].period, axes[k].inside_mass));
    self_term = MfpDivide(g, self_term, MfpScale(g, sqrt(2 * PETSC_PI), axes[k].bandwidth));
  }
  // The wave vectors (j, k) fill half a disk; each stands for itself and its negative.
  for (int k = 0; k <= (density->dimension == 2 ? builder.mode_count : 0); k++)
    for (int j = k ? -builder.mode_count : 0; j <= builder.mode_count; j++) {
      if (j * j + k * k > builder.mode_count * builder.mode_count) continue;
      Phasor mode = axes[0].modes[abs(j)];
      if (j < 0) mode.sine = MfpUnary(g, MFP_NEGATE, mode.sine);
      const MfpExpr gain =
          MfpScale(g, j || k ? 2 : 1, MfpMultiply(g, axes[0].gains[abs(j)], axes[1].gains[k]));
      PetscCall(AddMode(&builder, density->graphon, MultiplyPhasors(g, mode, axes[1].modes[k]), gain, &sum));
    }
  // Truncation can take the series below the particle's own term, and so below zero, in an empty region. A
  // graphon's weights have any scale and sign, and get no floor.
  *estimate = MfpDivide(g, sum, volume);
  if (density->graphon == MFP_ONE) *estimate = MfpBinary(g, MFP_MAX, *estimate, self_term);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelExpandDensities(MfpPool pool, MfpModel model, MfpModel *result)
{
  PetscFunctionBegin;
  for (int k = 0; k < model->aggregate_count; k++) {
    const MfpAggregate density = model->aggregates[k];
    MfpExpr estimate;
    if (density.kind != MFP_AGGREGATE_DENSITY || !MfpAggregateIsUnresolved(model->graph, &density)) continue;
    PetscCall(BuildDensity(pool, model, &density, &estimate));
    PetscCall(MfpModelSubstitute(pool, model, 1, &density.variable, &estimate, &model));
  }
  *result = model;
  PetscFunctionReturn(PETSC_SUCCESS);
}

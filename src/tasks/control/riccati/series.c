/// With the canonical system dx/dt = A x + G y, -dy/dt = Q x + D y, a relation L y = M x between the means
/// and their costates evolves linearly in the time to go s:
///
///     dL/ds = -(L D + M G),      dM/ds = L Q + M A
///
/// Each segment of time starts from L = I and M = P, sums the Taylor series, and ends with P = inverse(L) M
/// (the modified Davison-Maki method). The cost then follows from the means, forward in time.
#include "backend/cpu/rows.h"
#include "base/progress.h"
#include "tasks/control/riccati/solution.h"

enum { MAX_TERM_COUNT = 48, MAX_SEGMENTS_PER_OUTPUT = 8, MAX_NODE_COUNT = 14 };

/// A segment's length times the system's norm is at most this, which bounds the growth of rounding errors.
constexpr double max_segment_norm = 4;
constexpr double series_tolerance = 1e-12;

typedef struct {
  MfpRiccati riccati;
  MfpPool pool;
  MfpCanonicalSystem system;
  int segments_per_output, segment_count;
  MfpAffine *costates; ///< [segment_count + 1] P at the ends of the segments.
  int term_count;      ///< The length of the longest series.
} SeriesSolver;

static double GetSegmentStart(const SeriesSolver *solver, int segment)
{
  MfpRiccati riccati = solver->riccati;
  const int output = segment / solver->segments_per_output, part = segment % solver->segments_per_output;
  const double start = MfpRiccatiGetTime(riccati, riccati->output_steps[output]);

  if (part == 0) return start;
  return start + (MfpRiccatiGetTime(riccati, riccati->output_steps[output + 1]) - start) * part /
                     solver->segments_per_output;
}

/// Leaves the segment count 0 if the series would be inefficient, or if a game might have a pole. Next to a
/// pole, the costate of the discrete solution is about 1 / (h G).
static PetscErrorCode PlanSegments(SeriesSolver *solver)
{
  constexpr double max_step_gain = 0.2;
  constexpr double max_stored_entries = 0x1p22;
  MfpRiccati riccati = solver->riccati;
  const MfpCanonicalSystem *system = &solver->system;
  const MfpAffine shape = riccati->costate_shape;
  double a, g, q, d, unused;
  int64_t max_step_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpAffineComputeNorms(system->drift[0], &a, &unused));
  PetscCall(MfpAffineComputeNorms(system->drift[1], &g, &unused));
  PetscCall(MfpAffineComputeNorms(system->force[0], &q, &unused));
  PetscCall(MfpAffineComputeNorms(system->force[1], &d, &unused));
  for (int k = 1; k < riccati->output_count; k++)
    max_step_count = PetscMax(max_step_count, riccati->output_steps[k] - riccati->output_steps[k - 1]);
  const double part_count = fmax(1, ceil((fmax(a, d) + sqrt(g * q)) *
                                         MfpRiccatiGetTime(riccati, max_step_count) / max_segment_norm)),
               segment_count = part_count * (riccati->output_count - 1),
               entry_count =
                   (double)riccati->points.count * shape.row_count * (double)MfpAffineGetWidth(shape);
  if (riccati->terms.is_game &&
      MfpRiccatiGetTime(riccati, 1) * g * riccati->discrete.max_linear_norm > max_step_gain)
    PetscFunctionReturn(PETSC_SUCCESS);
  if (!(part_count <= MAX_SEGMENTS_PER_OUTPUT) ||
      (part_count > 1 && segment_count > MAX_SEGMENTS_PER_OUTPUT &&
       segment_count * entry_count > max_stored_entries))
    PetscFunctionReturn(PETSC_SUCCESS);
  solver->segments_per_output = (int)part_count;
  solver->segment_count = (int)segment_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the Taylor series over `length` to `sums`, which holds L and M on entry.
static PetscErrorCode SumSeries(MfpPool pool, SeriesSolver *solver, double length, MfpAffine sums[static 2],
                                bool *converged)
{
  const MfpCanonicalSystem *system = &solver->system;
  MfpProgress progress = MfpProgressBegin(solver->riccati->points.comm, "Riccati series term", 0, 0);
  MfpAffine terms[2] = {sums[0], sums[1]};
  MfpPool term_pool = nullptr, next_pool;
  double max_norms[3] = {1}; // of L, and of the linear part and the constant of M

  PetscFunctionBegin;
  PetscCall(MfpAffineComputeNorms(sums[1], &max_norms[1], &max_norms[2]));
  *converged = false;
  for (int k = 1; k < MAX_TERM_COUNT && !*converged; k++) {
    MfpAffine next[2] = {};
    double norms[3], unused;
    PetscCall(MfpPoolCreate(pool, &next_pool));
    for (int side = 0; side < 2; side++) {
      const double scale = side ? length / k : -length / k;
      PetscCall(MfpAffineAddProduct(next_pool, scale, terms[0], system->force[1 - side], &next[side]));
      PetscCall(MfpAffineAddProduct(next_pool, scale, terms[1], system->drift[1 - side], &next[side]));
    }
    PetscCall(MfpPoolDestroy(&term_pool));
    term_pool = next_pool;
    for (int side = 0; side < 2; side++)
      PetscCall(MfpAffineAdd(pool, 1, terms[side] = next[side], &sums[side]));
    PetscCall(MfpAffineComputeNorms(terms[0], &norms[0], &unused));
    PetscCall(MfpAffineComputeNorms(terms[1], &norms[1], &norms[2]));
    *converged = true;
    for (int part = 0; part < 3; part++) {
      max_norms[part] = fmax(max_norms[part], norms[part]);
      *converged &= norms[part] <= series_tolerance * max_norms[part];
    }
    solver->term_count = PetscMax(solver->term_count, k + 1);
    PetscCall(MfpProgressUpdate(&progress, k));
  }
  PetscCall(MfpPoolDestroy(&term_pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveBackward(SeriesSolver *solver, bool *solved)
{
  MfpRiccati riccati = solver->riccati;
  MfpProgress progress = MfpProgressBegin(riccati->points.comm, "Riccati segment", 0, solver->segment_count);
  MfpAffine terminal;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(solver->pool, solver->segment_count + 1, &solver->costates));
  for (int segment = 0; segment <= solver->segment_count; segment++) {
    MfpAffine *costate = &solver->costates[segment];
    *costate = MfpRiccatiViewOutput(riccati, segment / solver->segments_per_output);
    if (segment % solver->segments_per_output) PetscCall(MfpAffineAllocate(solver->pool, costate));
  }
  PetscCall(MfpCoefficientsEvaluate(riccati->terms.individual.terminal.parts[MFP_BY_STATE], 0, (MfpAffine){0},
                                    &terminal));
  PetscCall(MfpAffineAdd(solver->pool, 1, terminal, &solver->costates[solver->segment_count]));
  *solved = true;
  for (int segment = solver->segment_count - 1; segment >= 0 && *solved; segment--) {
    MfpAffine relation[2] = {};
    MfpPool scratch;
    PetscCall(MfpPoolCreate(solver->pool, &scratch));
    PetscCall(MfpAffineCreateIdentity(scratch, &riccati->points, riccati->model->states.count, &relation[0]));
    PetscCall(MfpAffineAdd(scratch, 1, solver->costates[segment + 1], &relation[1]));
    PetscCall(SumSeries(scratch, solver,
                        GetSegmentStart(solver, segment + 1) - GetSegmentStart(solver, segment), relation,
                        solved));
    if (*solved)
      PetscCall(MfpAffineAddSolution(scratch, 1, relation[0], MFP_MATRIX_INVERTIBLE, relation[1],
                                     &solver->costates[segment], solved));
    PetscCall(MfpPoolDestroy(&scratch));
    PetscCall(MfpProgressUpdate(&progress, solver->segment_count - segment));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The linear equations pass through a pole without a sign. The discrete solution, which is known to be
/// convex, then differs from theirs.
static PetscErrorCode CompareWithDiscrete(SeriesSolver *solver, bool *is_close)
{
  const MfpAffine discrete = solver->riccati->discrete.state.costate;
  MfpAffine difference = {0};
  double norm, difference_norm, unused;

  PetscFunctionBegin;
  PetscCall(MfpAffineAdd(solver->pool, 1, solver->costates[0], &difference));
  PetscCall(MfpAffineAdd(solver->pool, -1, discrete, &difference));
  PetscCall(MfpAffineComputeNorms(discrete, &norm, &unused));
  PetscCall(MfpAffineComputeNorms(difference, &difference_norm, &unused));
  *is_close = difference_norm <= 0.25 * norm;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The Taylor series of the means and of their costates over one segment, in powers of the elapsed fraction.
typedef struct {
  int term_count;
  MfpAffine terms[2][MAX_TERM_COUNT + 1];
} MeanSeries;

static PetscErrorCode ExpandMeans(MfpPool pool, const SeriesSolver *solver, int segment, double length,
                                  MfpAffine x, MeanSeries *series)
{
  const MfpAffine *const maps[2] = {solver->system.drift, solver->system.force};

  PetscFunctionBegin;
  series->term_count = solver->term_count + 1;
  for (int side = 0; side < 2; side++)
    for (int k = 0; k < series->term_count; k++) {
      series->terms[side][k] = x;
      PetscCall(MfpAffineAllocate(pool, &series->terms[side][k]));
    }
  PetscCall(MfpAffineAdd(pool, 1, x, &series->terms[0][0]));
  PetscCall(MfpAffineAddImage(pool, 1, solver->costates[segment], x, &series->terms[1][0]));
  for (int k = 1; k < series->term_count; k++)
    for (int side = 0; side < 2; side++) {
      const double scale = side ? -length / k : length / k;
      MfpAffine *term = &series->terms[side][k];
      PetscCall((k == 1 ? MfpAffineAddImage : MfpAffineAddProduct)(pool, scale, maps[side][0],
                                                                   series->terms[0][k - 1], term));
      PetscCall(MfpAffineAddProduct(pool, scale, maps[side][1], series->terms[1][k - 1], term));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void EvaluateSeries(const MeanSeries *series, int side, double fraction, MfpAffine value)
{
  double powers[MAX_TERM_COUNT + 1];
  const double *rows[MAX_TERM_COUNT + 1];

  for (int k = 0; k < series->term_count; k++) {
    powers[k] = k ? powers[k - 1] * fraction : 1;
    rows[k] = series->terms[side][k].entries;
  }
  MFP_SIMD(MfpCombineRows)(MfpAffineGetLength(value), series->term_count, powers, rows, value.entries);
}

static PetscErrorCode IntegrateMeanCost(SeriesSolver *solver, double *cost)
{
  MfpRiccati riccati = solver->riccati;
  MfpGaussRule rule;
  MfpAffine x, y;

  PetscFunctionBegin;
  PetscCall(MfpGaussRuleCreate(PetscMin(solver->term_count + 1, MAX_NODE_COUNT), &rule));
  PetscCall(MfpAffineGetConstantPart(solver->pool, riccati->initial_law, &x));
  PetscCall(MfpAffineGetConstantPart(solver->pool, riccati->initial_law, &y));
  for (int segment = 0; segment < solver->segment_count; segment++) {
    const double start = GetSegmentStart(solver, segment),
                 length = GetSegmentStart(solver, segment + 1) - start;
    MeanSeries series;
    MfpPool scratch;
    PetscCall(MfpPoolCreate(solver->pool, &scratch));
    PetscCall(ExpandMeans(scratch, solver, segment, length, x, &series));
    for (int node = 0; node < rule.node_count; node++) {
      const double fraction = (rule.node[node] + 1) / 2,
                   weight = length * rule.weight[node] / 2 *
                            MfpRiccatiGetDiscountFactor(riccati, start + fraction * length);
      MfpAffine a = {0};
      EvaluateSeries(&series, 0, fraction, x);
      EvaluateSeries(&series, 1, fraction, y);
      PetscCall(MfpCanonicalSystemApply(scratch, 1, solver->system.control, x, y, &a));
      PetscCall(MfpAddMeanRunningCost(scratch, &riccati->terms, weight, x, a, cost));
    }
    EvaluateSeries(&series, 0, 1, x);
    PetscCall(MfpPoolDestroy(&scratch));
  }
  PetscCall(MfpAddMeanTerminalCost(solver->pool, &riccati->terms,
                                   MfpRiccatiGetDiscountFactor(riccati, riccati->model->settings.horizon), x,
                                   cost));
  PetscCall(MfpAllreduceSum(riccati->points.comm, 1, cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiSolveBySeries(MfpRiccati riccati, double *cost, bool *solved)
{
  SeriesSolver solver = {.riccati = riccati};

  PetscFunctionBegin;
  *cost = 0;
  *solved = false;
  PetscCall(MfpPoolCreate(riccati->solution_pool, &solver.pool));
  PetscCall(MfpCanonicalSystemCreate(solver.pool, &riccati->discrete.equations, &solver.system));
  PetscCall(PlanSegments(&solver));
  if (solver.segment_count > 0) PetscCall(SolveBackward(&solver, solved));
  if (*solved) PetscCall(CompareWithDiscrete(&solver, solved));
  if (*solved && riccati->initial_law.entries) PetscCall(IntegrateMeanCost(&solver, cost));
  PetscCall(MfpPoolDestroy(&solver.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

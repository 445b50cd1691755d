#include "tasks/control/grid/minimiser.h"

enum {
  BLOCK_SIZE = MFP_GRID_BLOCK_SIZE,
  MAX_CONTROL_COUNT = MFP_GRID_MAX_CONTROL_COUNT,
  MAX_ITERATION_COUNT = 60
};

/// Relative to the cost scale: the predicted decrease below which a Newton step is taken without evaluating
/// it, and that below which a search ends.
static constexpr double unverified_decrease = 1e-5;
static constexpr double negligible_decrease = 1e-10;

typedef double Row[BLOCK_SIZE];

/// The best controls so far at each point of a block, and the objective there.
typedef struct {
  Row *controls; ///< [controls]
  Row values;
} Candidates;

struct MfpGridMinimiser_ {
  MfpGridObjective *objective;
  int control_count, first_control_slot, slot_count;
  const MfpGridSearch *search;
  double cost_scale, step_fraction;
  Row *bounds;   ///< [controls][lower, upper, range]. The range is the extent of the search.
  Row *gathered; ///< [slots] The inputs at the active points.
  Row *outputs;  ///< Of objective->derivatives, at the active points.
  Row *steps;    ///< [controls]
  Row slopes;    ///< The derivative along the step.
  Row radii;     ///< Of the trust region, in ranges.
  Candidates best, other;
  int active[BLOCK_SIZE];
};

PetscErrorCode MfpGridMinimiserCreate(MfpPool pool, MfpGridObjective *objective, MfpGridMinimiser *created)
{
  const int count = objective->problem->control_count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  MfpGridMinimiser minimiser = *created;
  minimiser->objective = objective;
  minimiser->control_count = count;
  minimiser->step_fraction = 1 / (double)objective->problem->step_count;
  minimiser->first_control_slot = MfpGridGetControlSlot(objective->problem, 0);
  minimiser->slot_count = MfpGridCountSlots(objective->problem);
  PetscCall(MfpAllocate(pool, 3 * count, &minimiser->bounds));
  PetscCall(MfpAllocate(pool, minimiser->slot_count, &minimiser->gathered));
  PetscCall(MfpAllocate(pool, (count + 1) * (count + 2) / 2, &minimiser->outputs));
  PetscCall(MfpAllocate(pool, count, &minimiser->steps));
  PetscCall(MfpAllocate(pool, count, &minimiser->best.controls));
  PetscCall(MfpAllocate(pool, count, &minimiser->other.controls));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the magnitude of one step's cost at a point whose objective is `value`. It is small where little
/// cost remains, as late in a discounted problem, since those controls still move the population.
static inline double GetLocalScale(MfpGridMinimiser minimiser, double value)
{
  return PetscMin(minimiser->cost_scale, minimiser->step_fraction * fabs(value)) +
         1e-6 * minimiser->cost_scale + 1e-4 * fabs(value);
}

/// Makes the active points the objective's block, with the controls in `gathered`.
static void SelectActivePoints(MfpGridMinimiser minimiser, double *const slots[], int64_t first, int count)
{
  const bool is_contiguous = minimiser->active[count - 1] == count - 1;

  MfpGridObjectiveSelectBlock(minimiser->objective, slots, first);
  for (int k = MFP_GRID_SLOT_LABEL; k < minimiser->slot_count; k++) {
    const bool is_control =
        k >= minimiser->first_control_slot && k < minimiser->first_control_slot + minimiser->control_count;
    if (is_contiguous && !is_control) continue;
    for (int j = 0; j < count && !is_control; j++)
      minimiser->gathered[k][j] = slots[k][first + minimiser->active[j]];
    minimiser->objective->slots[k] = minimiser->gathered[k];
  }
}

/// Solves the Newton equations of the free controls by Cholesky factorisation. Returns false unless their
/// Hessian is positive definite.
[[gnu::always_inline]] static inline bool SolveNewtonEquations(int count, const Row *hessian, int j,
                                                               const double gradient[], const bool is_free[],
                                                               double step[])
{
  double factor[MAX_CONTROL_COUNT][MAX_CONTROL_COUNT], inverse_pivots[MAX_CONTROL_COUNT];

  for (int k = 0; k < count; k++) {
    double pivot = is_free[k] ? hessian[k * (k + 1) / 2 + k][j] : 1;
    step[k] = is_free[k] ? -gradient[k] : 0;
    for (int l = 0; l < k; l++) {
      double entry = is_free[k] && is_free[l] ? hessian[k * (k + 1) / 2 + l][j] : 0;
      for (int i = 0; i < l; i++) entry -= factor[k][i] * factor[l][i] / inverse_pivots[i];
      factor[k][l] = entry * inverse_pivots[l];
      pivot -= entry * factor[k][l];
      step[k] -= factor[k][l] * step[l];
    }
    if (!(pivot > 0 && pivot < INFINITY)) return false;
    inverse_pivots[k] = 1 / pivot;
  }
  for (int k = count - 1; k >= 0; k--) {
    step[k] *= inverse_pivots[k];
    for (int l = k + 1; l < count; l++) step[k] -= factor[l][k] * step[l];
  }
  return true;
}

/// Shortens `step` to the trust region and the bounds of point i, and returns the derivative along it.
[[gnu::always_inline]] static inline double LimitStep(MfpGridMinimiser minimiser, int count,
                                                      const Candidates *candidates, int i,
                                                      const double gradient[], double step[])
{
  double slope = 0;

  for (int k = 0; k < count; k++) {
    const double control = candidates->controls[k][i],
                 max_length = minimiser->radii[i] * minimiser->bounds[3 * k + 2][i];
    const double lower = PetscMax(minimiser->bounds[3 * k][i] - control, -max_length);
    const double upper = PetscMin(minimiser->bounds[3 * k + 1][i] - control, max_length);
    step[k] = PetscClipInterval(step[k], lower, upper);
    slope += gradient[k] * step[k];
  }
  return slope;
}

/// Chooses the next step of point i from the derivatives in column j of the outputs. Returns whether it must
/// be evaluated.
[[gnu::always_inline]] static inline bool ChooseStep(MfpGridMinimiser minimiser, int count,
                                                     Candidates *candidates, int i, int j)
{
  const Row *hessian = (const Row *)minimiser->outputs + 1 + count;
  double gradient[MAX_CONTROL_COUNT], step[MAX_CONTROL_COUNT], curvature = 0;
  bool is_free[MAX_CONTROL_COUNT];

  for (int k = 0; k < count; k++) {
    const double control = candidates->controls[k][i];
    gradient[k] = minimiser->outputs[1 + k][j];
    is_free[k] = gradient[k] > 0   ? control > minimiser->bounds[3 * k][i]
                 : gradient[k] < 0 ? control < minimiser->bounds[3 * k + 1][i]
                                   : gradient[k] == 0 && hessian[k * (k + 1) / 2 + k][j] > 0;
    if (!is_free[k]) gradient[k] = 0;
  }
  const bool is_convex = SolveNewtonEquations(count, hessian, j, gradient, is_free, step);
  double slope = is_convex ? LimitStep(minimiser, count, candidates, i, gradient, step) : 1;
  if (slope > 0) { // Each control moves by its own curvature, which always descends.
    for (int k = 0; k < count; k++) {
      const double diagonal = fabs(hessian[k * (k + 1) / 2 + k][j]);
      step[k] = gradient[k] == 0                      ? 0
                : diagonal > 0 && diagonal < INFINITY ? -gradient[k] / diagonal
                                                      : copysign(INFINITY, -gradient[k]);
    }
    slope = LimitStep(minimiser, count, candidates, i, gradient, step);
  }
  if (!(slope < 0)) return false;
  const double scale = GetLocalScale(minimiser, candidates->values[i]);
  if (-slope <=
      (is_convex && !minimiser->search->verifies_steps ? unverified_decrease : negligible_decrease) * scale) {
    for (int k = 0; k < count && is_convex; k++) {
      for (int l = 0; l <= k; l++)
        if (is_free[k] && is_free[l])
          curvature += (l == k ? 0.5 : 1) * hessian[k * (k + 1) / 2 + l][j] * step[k] * step[l];
      candidates->controls[k][i] += step[k];
    }
    if (is_convex) candidates->values[i] += slope + curvature;
    return false;
  }
  for (int k = 0; k < count; k++) minimiser->steps[k][i] = step[k];
  minimiser->slopes[i] = slope;
  return true;
}

/// Shortens the rejected step of point i to where the tangents at its ends meet, which finds a kink quickly.
/// Returns whether it must be evaluated.
static bool ShortenStep(MfpGridMinimiser minimiser, const Candidates *candidates, int i, int j)
{
  const double start_slope = minimiser->slopes[i],
               increase = minimiser->outputs[0][j] - candidates->values[i];
  double end_slope = 0, length = 0;

  for (int k = 0; k < minimiser->control_count; k++)
    end_slope += minimiser->outputs[1 + k][j] * minimiser->steps[k][i];
  const double intersection = (end_slope - increase) / (end_slope - start_slope);
  const double fraction =
      end_slope > 0 && intersection > 0 ? PetscClipInterval(intersection, 1e-3, 0.7) : 0.25;
  for (int k = 0; k < minimiser->control_count; k++) {
    minimiser->steps[k][i] *= fraction;
    if (minimiser->steps[k][i] != 0)
      length = fmax(length, fabs(minimiser->steps[k][i]) / minimiser->bounds[3 * k + 2][i]);
  }
  minimiser->radii[i] = length / 2;
  minimiser->slopes[i] *= fraction;
  return -minimiser->slopes[i] > negligible_decrease * GetLocalScale(minimiser, candidates->values[i]);
}

/// Accepts or rejects the evaluated controls, and returns the number of points that stay active.
[[gnu::always_inline]] static inline int UpdateActivePoints(MfpGridMinimiser minimiser, int count,
                                                            Candidates *candidates, int active_count,
                                                            bool is_first)
{
  const Row *trials = (const Row *)minimiser->gathered + minimiser->first_control_slot;
  int next_count = 0;

  for (int j = 0; j < active_count; j++) {
    const int i = minimiser->active[j];
    const double value = minimiser->outputs[0][j];
    bool stays_active;
    if (isfinite(value) && (is_first || value < candidates->values[i])) {
      for (int k = 0; k < count; k++) candidates->controls[k][i] = trials[k][j];
      candidates->values[i] = value;
      minimiser->radii[i] = is_first ? 1 : 2 * minimiser->radii[i];
      stays_active = ChooseStep(minimiser, count, candidates, i, j);
    } else {
      if (is_first) candidates->values[i] = INFINITY;
      stays_active = !is_first && ShortenStep(minimiser, candidates, i, j);
    }
    minimiser->active[next_count] = i;
    next_count += stays_active;
  }
  return next_count;
}

/// Improves the candidates of the active points to local minimisers.
static void SearchLocally(MfpGridMinimiser minimiser, double *const slots[], int64_t first, int active_count,
                          Candidates *candidates)
{
  const int count = minimiser->control_count;

  for (int iteration = 0; iteration < MAX_ITERATION_COUNT && active_count > 0; iteration++) {
    SelectActivePoints(minimiser, slots, first, active_count);
    for (int k = 0; k < count; k++)
      for (int j = 0; j < active_count; j++) {
        const int i = minimiser->active[j];
        const double trial = candidates->controls[k][i] + (iteration > 0 ? minimiser->steps[k][i] : 0);
        minimiser->gathered[minimiser->first_control_slot + k][j] = trial;
      }
    MfpGridObjectiveEvaluate(minimiser->objective, minimiser->objective->derivatives, active_count,
                             *minimiser->outputs, BLOCK_SIZE);

    // Constant counts let the compiler unroll the small loops.
    active_count = count == 1 ? UpdateActivePoints(minimiser, 1, candidates, active_count, iteration == 0)
                   : count == 2
                       ? UpdateActivePoints(minimiser, 2, candidates, active_count, iteration == 0)
                       : UpdateActivePoints(minimiser, count, candidates, active_count, iteration == 0);
  }
}

/// Samples the ray from the best controls in the direction signs [controls]. A sample that is lower than the
/// one before it lies in another basin, and the lowest such sample becomes the other candidate.
static void ScanRay(MfpGridMinimiser minimiser, int count, const int signs[], int sample_count)
{
  Row *trials = minimiser->gathered + minimiser->first_control_slot, previous;
  const double margin = unverified_decrease * minimiser->cost_scale;

  memcpy(previous, minimiser->best.values, sizeof previous);
  for (int k = 0; k < minimiser->control_count; k++)
    for (int i = 0; i < count; i++) {
      const double distance =
          fabs(minimiser->bounds[3 * k + (signs[k] > 0)][i] - minimiser->best.controls[k][i]);
      minimiser->steps[k][i] = signs[k] * PetscMin(distance, minimiser->bounds[3 * k + 2][i]);
    }
  for (int sample = 1; sample <= sample_count; sample++) {
    const double fraction = PetscSqr((double)sample / sample_count);
    for (int k = 0; k < minimiser->control_count; k++)
      for (int i = 0; i < count; i++)
        trials[k][i] = minimiser->best.controls[k][i] + fraction * minimiser->steps[k][i];
    MfpGridObjectiveEvaluate(minimiser->objective, minimiser->objective->value, count, *minimiser->outputs,
                             BLOCK_SIZE);
    for (int i = 0; i < count; i++) {
      const double value = isfinite(minimiser->outputs[0][i]) ? minimiser->outputs[0][i] : INFINITY;
      if (value < previous[i] - margin && value < minimiser->other.values[i]) {
        minimiser->other.values[i] = value;
        for (int k = 0; k < minimiser->control_count; k++) minimiser->other.controls[k][i] = trials[k][i];
      }
      previous[i] = value;
    }
  }
}

/// Returns the largest gain at a point that has a better minimum in another basin. Rays follow each control
/// and, for up to three controls, every diagonal.
static double SearchGlobally(MfpGridMinimiser minimiser, double *const slots[], int64_t first, int count)
{
  const int control_count = minimiser->control_count;
  const bool has_diagonals = control_count <= 3;
  const int ray_count = has_diagonals ? (int)PetscPowRealInt(3, control_count) - 1 : 2 * control_count;
  int active_count = 0;
  double max_gain = 0;

  for (int i = 0; i < count; i++) {
    minimiser->active[i] = i;
    minimiser->other.values[i] = INFINITY;
  }
  SelectActivePoints(minimiser, slots, first, count);
  for (int ray = 0; ray < ray_count; ray++) {
    int signs[MAX_CONTROL_COUNT] = {};
    if (!has_diagonals) signs[ray / 2] = ray % 2 ? 1 : -1;
    for (int k = 0, digits = ray + 1; k < control_count && has_diagonals; k++, digits /= 3)
      signs[k] = digits % 3 == 2 ? -1 : digits % 3;
    ScanRay(minimiser, count, signs, control_count == 1 ? 8 : 4);
  }
  for (int i = 0; i < count; i++)
    if (minimiser->other.values[i] < INFINITY) minimiser->active[active_count++] = i;
  SearchLocally(minimiser, slots, first, active_count, &minimiser->other);
  for (int i = 0; i < count; i++) {
    if (!(minimiser->other.values[i] < minimiser->best.values[i])) continue;
    max_gain = fmax(max_gain, minimiser->best.values[i] - minimiser->other.values[i]);
    minimiser->best.values[i] = minimiser->other.values[i];
    for (int k = 0; k < control_count; k++) minimiser->best.controls[k][i] = minimiser->other.controls[k][i];
  }
  return max_gain;
}

/// Evaluates the bounds of a block, and clips its controls in place.
static void ClipBlock(MfpGridMinimiser minimiser, double *const slots[], int64_t first, int count)
{
  MfpGridFormulasRun(minimiser->objective->bounds, slots, first, count, *minimiser->bounds, BLOCK_SIZE);
  for (int k = 0; k < minimiser->control_count; k++) {
    double *controls = slots[minimiser->first_control_slot + k] + first;
    for (int i = 0; i < count; i++)
      controls[i] =
          MfpGridClipControl(controls[i], minimiser->bounds[3 * k][i], minimiser->bounds[3 * k + 1][i]);
  }
}

void MfpGridClipControls(MfpGridMinimiser minimiser, double *const slots[], int64_t point_count)
{
  for (int64_t first = 0; first < point_count; first += BLOCK_SIZE)
    ClipBlock(minimiser, slots, first, (int)PetscMin(BLOCK_SIZE, point_count - first));
}

void MfpGridMinimise(MfpGridMinimiser minimiser, double *const slots[], int64_t point_count,
                     MfpGridSearch *search, double *minima)
{
  double *const *controls = slots + minimiser->first_control_slot;

  minimiser->search = search;
  minimiser->cost_scale = search->cost_scale;
  for (int64_t first = 0; first < point_count; first += BLOCK_SIZE) {
    const int count = (int)PetscMin(BLOCK_SIZE, point_count - first);
    bool is_global = search->is_global;
    ClipBlock(minimiser, slots, first, count);
    for (int k = 0; k < minimiser->control_count; k++) {
      const double *lower = minimiser->bounds[3 * k], *upper = minimiser->bounds[3 * k + 1];
      double *ranges = minimiser->bounds[3 * k + 2];
      memcpy(minimiser->best.controls[k], controls[k] + first, count * sizeof(double));
      for (int i = 0; i < count; i++) {
        const double width = PetscMax(upper[i] - lower[i], 0), crossing = 1 / ranges[i];
        const double default_range = width < INFINITY ? width : 16 * (1 + fabs(controls[k][first + i]));
        ranges[i] = crossing > 0 && crossing < width ? crossing : default_range;
      }
    }
    for (int i = 0; i < count; i++) minimiser->active[i] = i;
    SearchLocally(minimiser, slots, first, count, &minimiser->best);
    for (int i = 0; i < count; i++) is_global |= minimiser->best.values[i] == INFINITY;
    if (is_global)
      search->improvement = fmax(search->improvement, SearchGlobally(minimiser, slots, first, count) /
                                                          (search->cost_scale + 1e-300));
    memcpy(minima + first, minimiser->best.values, count * sizeof(double));
    for (int k = 0; k < minimiser->control_count; k++)
      memcpy(controls[k] + first, minimiser->best.controls[k], count * sizeof(double));
  }
}

#include "particles/stationary.h"

#include "base/progress.h"
#include "model/transform.h"

enum {
  MAX_PILOT_PARTICLE_COUNT = 2048,
  WINDOW_SAMPLE_COUNT = 16,
  MIN_BURN_IN_STEP_COUNT = 1 << 10,
  MAX_BURN_IN_STEP_COUNT = 1 << 18,
  MAX_REFINEMENT_COUNT = 5,
};

/// A mean squared displacement that grows by no more than this when its time doubles has saturated. For a
/// relaxation time T that takes a window of 3.8 T.
constexpr double MAX_DISPLACEMENT_GROWTH = 1.15;

/// Averages of one state over the particles and over a window of time.
typedef struct {
  double powers[3];            ///< Of x, x^2 and x^4.
  double squared_displacement; ///< From the start of the window to its end.
} WindowMoments;

typedef struct {
  MfpSystem system;
  double *window_start;              ///< [populations][states][local particles]
  WindowMoments *previous, *current; ///< [states]
  MfpProgress progress;
} BurnIn;

static void SampleWindow(BurnIn *burn_in, bool is_end)
{
  MfpSystem system = burn_in->system;
  const MfpLabels *labels = &system->labels;
  const double *x = MfpSystemGetStates(system);

  for (int64_t row = 0, index = 0; row < (int64_t)system->plan.population_count * system->state_count;
       row++) {
    WindowMoments *moments = &burn_in->current[row % system->state_count];
    for (int64_t i = 0; i < labels->local.count; i++, index++) {
      const double weight = labels->weight[i] / system->plan.population_count, square = PetscSqr(x[index]);
      const double powers[] = {x[index], square, PetscSqr(square)};
      for (int k = 0; k < 3; k++) moments->powers[k] += weight * powers[k] / WINDOW_SAMPLE_COUNT;
      if (!is_end) continue;
      moments->squared_displacement += weight * PetscSqr(x[index] - burn_in->window_start[index]);
      burn_in->window_start[index] = x[index];
    }
  }
}

/// Simulates up to step `end`, and replaces the moments of the window.
static PetscErrorCode SimulateWindow(BurnIn *burn_in, int64_t end)
{
  MfpSystem system = burn_in->system;
  const int64_t start = MfpSystemGetStepIndex(system);

  PetscFunctionBegin;
  PetscCall(PetscArraycpy(burn_in->previous, burn_in->current, system->state_count));
  PetscCall(PetscArrayzero(burn_in->current, system->state_count));
  for (int sample = 1; sample <= WINDOW_SAMPLE_COUNT; sample++) {
    while (MfpSystemGetStepIndex(system) < start + (end - start) * sample / WINDOW_SAMPLE_COUNT) {
      PetscCall(MfpSystemStep(system));
      PetscCall(MfpProgressUpdate(&burn_in->progress, MfpSystemGetStepIndex(system)));
    }
    SampleWindow(burn_in, sample == WINDOW_SAMPLE_COUNT);
  }
  PetscCall(MfpAllreduceSum(system->plan.comm,
                            system->state_count * (int64_t)(sizeof(WindowMoments) / sizeof(double)),
                            (double *)burn_in->current));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A state has settled if its displacement has saturated, and its first two moments differ between the
/// windows by no more than three standard errors of one time's sample.
static bool HasSettled(WindowMoments previous, WindowMoments current, double particle_count)
{
  const double scale = current.powers[1] + previous.squared_displacement;
  bool has_settled =
      current.squared_displacement <= MAX_DISPLACEMENT_GROWTH * previous.squared_displacement + 1e-20 * scale;

  for (int k = 0; k < 2; k++) {
    const double variance = fmax(current.powers[k + 1] - PetscSqr(current.powers[k]), 0);
    has_settled &= fabs(current.powers[k] - previous.powers[k]) <=
                   3 * sqrt(variance / particle_count) + 1e-3 * pow(scale, 0.5 + 0.5 * k);
  }
  return has_settled || current.squared_displacement <= 1e-8 * previous.squared_displacement;
}

/// Doubles the time until every state has settled. Sets `step_count` to 0 if a state is not finite.
static PetscErrorCode FindBurnIn(MfpPool pool, MfpModel model, const MfpSystemPlan *plan, int64_t *step_count)
{
  BurnIn burn_in = {.progress = MfpProgressBegin(plan->comm, "burn-in step", 0, 0)};
  int unsettled = 0;

  PetscFunctionBegin;
  PetscCall(MfpModelSetHorizon(pool, model, MAX_BURN_IN_STEP_COUNT, &model));
  PetscCall(MfpSystemCreate(pool, model, plan, &burn_in.system));
  MfpSystem system = burn_in.system;
  PetscCall(MfpAllocate(pool,
                        (int64_t)plan->population_count * system->state_count * system->labels.local.count,
                        &burn_in.window_start));
  PetscCall(MfpAllocate(pool, system->state_count, &burn_in.previous));
  PetscCall(MfpAllocate(pool, system->state_count, &burn_in.current));
  PetscCall(MfpSystemStart(system, MFP_SCORING_ITERATION, 0, false));
  PetscCall(SimulateWindow(&burn_in, WINDOW_SAMPLE_COUNT));
  PetscCall(SimulateWindow(&burn_in, 2 * (int64_t)WINDOW_SAMPLE_COUNT));
  for (*step_count = 4 * (int64_t)WINDOW_SAMPLE_COUNT; *step_count <= MAX_BURN_IN_STEP_COUNT;
       *step_count *= 2) {
    PetscCall(SimulateWindow(&burn_in, *step_count));
    unsettled = -1;
    for (int k = model->states.count - 1; k >= 0; k--) {
      if (!isfinite(burn_in.current[k].powers[2])) {
        *step_count = 0;
        PetscFunctionReturn(PETSC_SUCCESS);
      }
      if (!HasSettled(burn_in.previous[k], burn_in.current[k], (double)plan->particle_count)) unsettled = k;
    }
    if (unsettled < 0) PetscFunctionReturn(PETSC_SUCCESS);
  }
  MfpRaiseError(
      plan->comm,
      "the law of %s still changes at t = %g: it has no stationary law, or needs a larger model.step_size",
      model->states.names[unsettled], model->settings.horizon);
}

/// Returns the largest rate that is a constant.
static double GetMaxConstantRate(MfpModel model)
{
  double rate = 0;
  for (int k = 0; k < model->jump_count; k++)
    rate = fmax(rate, model->graph->nodes[model->jumps[k].rate].value);
  for (int k = 0; k < model->transition_count; k++)
    rate = fmax(rate, model->graph->nodes[model->transitions[k].rate].value);
  return rate;
}

PetscErrorCode MfpStationaryModelCreate(MfpPool pool, MfpModel model, MfpSystemPlan plan, MfpModel *result)
{
  const bool is_automatic = !MfpDeckIsKeySet(model->deck, "model.step_size");
  double step_size = model->settings.step_size;
  int64_t step_count = 0;
  MfpPool scratch;

  PetscFunctionBegin;
  plan.save_trajectory = plan.differentiates_parameters = false;
  plan.particle_count =
      PetscMin(plan.particle_count,
               PetscMax(MAX_PILOT_PARTICLE_COUNT, 2 * (int64_t)model->discontinuities.cell_count));
  if (is_automatic) step_size = fmin(step_size, 0.1 / GetMaxConstantRate(model));
  for (int refinement = 0;
       refinement <= (is_automatic ? MAX_REFINEMENT_COUNT : 0) && step_count < MIN_BURN_IN_STEP_COUNT;
       refinement++) {
    if (refinement) step_size *= step_count ? (double)step_count / MIN_BURN_IN_STEP_COUNT : 0.1;
    if (step_size != model->settings.step_size)
      PetscCall(MfpModelRebuild(pool, model, (MfpModelOverrides){.step_size = step_size}, &model));
    PetscCall(MfpPoolCreate(pool, &scratch));
    PetscCall(FindBurnIn(scratch, model, &plan, &step_count));
    PetscCall(MfpPoolDestroy(&scratch));
  }
  MfpCheck(step_count, plan.comm,
           "the states do not stay finite with model.step_size = %g: there is no stationary law, a formula "
           "is undefined "
           "where a particle went, or the step is unstable",
           step_size);
  PetscCall(MfpModelAverageOverTime(pool, model, step_count, result));
  PetscFunctionReturn(PETSC_SUCCESS);
}

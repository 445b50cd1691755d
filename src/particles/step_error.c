#include "particles/step_error.h"

#include "base/progress.h"
#include "model/terms.h"
#include "particles/outcome.h"

enum { DISPLACEMENT_SAMPLE_COUNT = 16, FINAL_STEP_COUNT = 3 };

/// A step is unstable if a state moves this many times as far, in RMS, as with half the step.
constexpr double MAX_DISPLACEMENT_RATIO = 4;

/// Half the step is unstable too if each of the final increments is below this multiple of the previous one.
constexpr double MIN_INCREMENT_RATIO = -2.5;

/// Weighted sums over the particles, for one state.
typedef struct {
  double squared_displacements[DISPLACEMENT_SAMPLE_COUNT];
  double products[FINAL_STEP_COUNT],
      squares[FINAL_STEP_COUNT]; ///< Of an increment's predecessor with it, and with itself.
} StateMotion;

typedef struct {
  MfpSystem system;
  double *initial, *previous, *increments; ///< [populations][states][local particles]
  StateMotion *motions;                    ///< [the system's states], auxiliary ones included
  double *values;                          ///< [observable_count + 1] the observables and the cost.
} TrialSolve;

static int64_t GetRowCount(MfpSystem system)
{
  return (int64_t)system->plan.population_count * system->state_count;
}

static void MeasureDisplacements(TrialSolve *trial, int64_t sample)
{
  const MfpLabels *labels = &trial->system->labels;
  const double *x = MfpSystemGetStates(trial->system);

  for (int64_t row = 0, index = 0; row < GetRowCount(trial->system); row++) {
    double *sum = &trial->motions[row % trial->system->state_count].squared_displacements[sample];
    for (int64_t i = 0; i < labels->local.count; i++, index++)
      *sum += labels->weight[i] * PetscSqr(x[index] - trial->initial[index]);
  }
}

/// Updates the increments, and with `remaining_count` < FINAL_STEP_COUNT steps to go compares them with the
/// previous ones.
static void MeasureIncrements(TrialSolve *trial, int64_t remaining_count)
{
  const MfpLabels *labels = &trial->system->labels;
  const double *x = MfpSystemGetStates(trial->system);

  for (int64_t row = 0, index = 0; row < GetRowCount(trial->system); row++) {
    StateMotion *motion = &trial->motions[row % trial->system->state_count];
    for (int64_t i = 0; i < labels->local.count; i++, index++) {
      const double increment = x[index] - trial->previous[index],
                   weighted = labels->weight[i] * trial->increments[index];
      if (remaining_count < FINAL_STEP_COUNT) {
        motion->products[remaining_count] += weighted * increment;
        motion->squares[remaining_count] += weighted * trial->increments[index];
      }
      trial->increments[index] = increment;
      trial->previous[index] = x[index];
    }
  }
}

static PetscErrorCode StartTrial(MfpPool pool, MfpModel model, const MfpSystemPlan *plan, TrialSolve *trial)
{
  PetscFunctionBegin;
  PetscCall(MfpSystemCreate(pool, model, plan, &trial->system));
  const int64_t length = GetRowCount(trial->system) * trial->system->labels.local.count;
  PetscCall(MfpAllocate(pool, length, &trial->initial));
  PetscCall(MfpAllocate(pool, length, &trial->previous));
  PetscCall(MfpAllocate(pool, length, &trial->increments));
  PetscCall(MfpSystemStart(trial->system, MFP_SCORING_ITERATION, 0, false));
  PetscCall(PetscArraycpy(trial->initial, MfpSystemGetStates(trial->system), length));
  PetscCall(PetscArraycpy(trial->previous, trial->initial, length));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// `result_pool` owns trial->motions, which outlive the system.
static PetscErrorCode SolveTrial(MfpPool pool, MfpPool result_pool, MfpModel model, const MfpSystemPlan *plan,
                                 TrialSolve *trial)
{
  MfpOutcome outcome;

  PetscFunctionBegin;
  PetscCall(StartTrial(pool, model, plan, trial));
  MfpSystem system = trial->system;
  PetscCall(MfpAllocate(result_pool, system->state_count, &trial->motions));
  const int64_t step_count = MfpSystemGetStepCount(system);
  PetscCall(MfpOutcomeCreate(system, model->observable_count, model->observables, &outcome));
  // The exits of one step are too few to compare.
  if (outcome.averaging_start == 0 && (MfpModelGetTerms(model) & MFP_TERM_EXIT_RATE))
    outcome.averaging_start =
        MfpSystemGetTime(system, model->settings.step_count * 4 / 5 * (plan->halves_steps ? 2 : 1));
  MfpProgress progress = MfpProgressBegin(plan->comm, "step of the error estimate", 0, step_count);
  for (int64_t index = 1; index <= step_count; index++) {
    const int64_t sample = (index - 1) * DISPLACEMENT_SAMPLE_COUNT / step_count;
    PetscCall(MfpOutcomeStep(&outcome));
    PetscCall(MfpProgressUpdate(&progress, index));
    if (index * DISPLACEMENT_SAMPLE_COUNT / step_count > sample) MeasureDisplacements(trial, sample);
    if (step_count - index < FINAL_STEP_COUNT + 2) MeasureIncrements(trial, step_count - index);
  }
  double *cost = &trial->values[model->observable_count];
  for (int p = 0; p < plan->population_count; p++) *cost += system->cost[p] / plan->population_count;
  PetscCall(MfpAllreduceSum(plan->comm, 1, cost));
  PetscCall(MfpOutcomeReduce(&outcome, plan->comm, plan->population_count, trial->values));
  PetscCall(MfpAllreduceSum(plan->comm, system->state_count * (int64_t)(sizeof(StateMotion) / sizeof(double)),
                            (double *)trial->motions));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetMaxDisplacement(const StateMotion *motion)
{
  double maximum = 0;
  for (int k = 0; k < DISPLACEMENT_SAMPLE_COUNT; k++)
    maximum = fmax(maximum, motion->squared_displacements[k]);
  return sqrt(maximum);
}

static PetscErrorCode CheckStability(MfpModel model, MPI_Comm comm, const TrialSolve trials[2])
{
  const char *remedy = model->averaging_start > 0 ? "lower model.step_size" : "raise model.steps";
  double rounding_error = 0;

  PetscFunctionBegin;
  for (int k = 0; k < model->states.count; k++)
    rounding_error = fmax(rounding_error, 1e-12 * GetMaxDisplacement(&trials[1].motions[k]));
  for (int k = 0; k < model->states.count; k++) {
    const StateMotion *motion = &trials[0].motions[k];
    const double coarse = GetMaxDisplacement(motion), fine = GetMaxDisplacement(&trials[1].motions[k]);
    bool oscillates = true;
    if (MfpModelFindFiniteState(model, k) || k == model->alive_state) continue;
    for (int j = 0; j < FINAL_STEP_COUNT; j++)
      oscillates &= motion->products[j] < MIN_INCREMENT_RATIO * motion->squares[j];
    const bool overshoots = model->settings.step_count > 2 && fine > rounding_error &&
                            coarse > MAX_DISPLACEMENT_RATIO * fine + 1e-12;
    MfpCheck(!oscillates && !overshoots, comm,
             "the time step %g is unstable: %s moves by %.3g, and by %.3g with half the step; %s, or "
             "simulate stiff "
             "drift with model.scheme = split",
             model->settings.step_size, model->states.names[k], coarse, fine, remedy);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns 2^p / (2^p - 1), with p the weak order of the scheme on this model.
static double GetExtrapolationFactor(MfpModel model)
{
  const bool has_events = model->states.is_bounded || model->jump_count || model->finite_state_count;
  return model->settings.scheme == MFP_SCHEME_WEAK2 && !has_events ? 4.0 / 3 : 2;
}

PetscErrorCode MfpEstimateStepError(MfpPool pool, MfpModel model, MfpSystemPlan plan, MfpStepError *error)
{
  const double factor = GetExtrapolationFactor(model);
  const int count = model->observable_count;
  TrialSolve trials[2] = {};
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, &error->observables));
  PetscCall(MfpPoolCreate(pool, &scratch));
  plan.save_trajectory = plan.differentiates_parameters = false;
  for (int k = 0; k < 2; k++) {
    MfpPool system_pool;
    plan.halves_steps = k;
    PetscCall(MfpAllocate(scratch, count + 1, &trials[k].values));
    PetscCall(MfpPoolCreate(scratch, &system_pool));
    PetscCall(SolveTrial(system_pool, scratch, model, &plan, &trials[k]));
    PetscCall(MfpPoolDestroy(&system_pool));
  }
  PetscCall(CheckStability(model, plan.comm, trials));
  for (int k = 0; k < count; k++)
    error->observables[k] = factor * (trials[0].values[k] - trials[1].values[k]);
  error->cost = factor * (trials[0].values[count] - trials[1].values[count]);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

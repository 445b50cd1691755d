#include "tasks/control/deep_graphon/dispersed_starts.h"

#include "base/progress.h"
#include "tasks/control/deep_graphon/path_moments.h"

/// Each candidate is evaluated on this many particles, all on the same noise.
enum { CANDIDATE_PARTICLE_COUNT = 32 };

/// Candidates come in pairs of opposite directions. Their amplitudes form a geometric sequence.
static constexpr double min_amplitude = 0.5;
static constexpr double max_amplitude = 256;

/// Relative distances of candidates. The first is an angle of 23 degrees or a ratio of 1.5 between the norms,
/// and the second 60 degrees or a ratio of 3.
static constexpr double basin_radius = 0.2;
static constexpr double separation_radius = 0.5;

/// The directions multiply with the number of controls, and beyond six no affordable sample covers them.
static int CountCandidates(int control_count)
{
  return control_count == 1 || control_count > 6 ? 128 : control_count == 2 ? 1024 : 4096;
}

/// Sets offsets [controls] to the displacement of candidate `index` from the output shift, in output scales.
static void SampleOffsets(const MfpLearnerPlan *plan, int index, double offsets[])
{
  const MfpFeedback *feedback = plan->feedback;
  const MfpScaling scaling = feedback->net->output_scaling;
  const int count = scaling.component_count, pair = index / 2;
  const MfpRandomStream stream = {.seed = plan->seed,
                                  .purpose = MFP_DRAW_DATA,
                                  .iteration = MFP_SCALE_ESTIMATION_ITERATION,
                                  .sample = pair};
  const double amplitude =
      min_amplitude * pow(max_amplitude / min_amplitude, 2.0 * pair / CountCandidates(count));
  double squared_norm = 0;

  MFP_SIMD(MfpRandomNormal)(stream, 0, count, 1, offsets);
  for (int c = 0; c < count; c++) squared_norm += PetscSqr(offsets[c]);
  for (int c = 0; c < count; c++) {
    const double offset = (index % 2 ? -1 : 1) * amplitude * offsets[c] * sqrt(count / squared_norm);
    offsets[c] = (PetscClipInterval(scaling.shift[c] + scaling.scale[c] * offset, feedback->lower[c],
                                    feedback->upper[c]) -
                  scaling.shift[c]) /
                 scaling.scale[c];
  }
}

/// Returns the distance of two offsets over the sum of their norms.
static double GetRelativeDistance(int64_t count, const double first[], const double second[])
{
  double distance = 0, first_norm = 0, second_norm = 0;

  for (int64_t c = 0; c < count; c++) {
    distance += PetscSqr(first[c] - second[c]);
    first_norm += PetscSqr(first[c]);
    second_norm += PetscSqr(second[c]);
  }
  return distance > 0 ? sqrt(distance) / (sqrt(first_norm) + sqrt(second_norm)) : 0;
}

typedef struct {
  int count;
  int64_t control_count;
  double *offsets; ///< [count][control_count]
  double *costs;   ///< [count]
} StartCandidates;

static PetscErrorCode EvaluateCandidates(MfpPool pool, const MfpLearnerPlan *plan,
                                         StartCandidates *candidates)
{
  MfpLearnerPlan reduced = MfpLearnerReducePlan(plan);
  const MfpScaling scaling = plan->feedback->net->output_scaling;
  const double *offsets = candidates->offsets;
  MfpProgress progress = MfpProgressBegin(plan->process_grid->world, "candidate start", 0, candidates->count);
  MfpScaling original;
  MfpLearner learner;

  PetscFunctionBegin;
  reduced.particle_count =
      PetscMin(reduced.particle_count,
               PetscMax(CANDIDATE_PARTICLE_COUNT, 2 * (int64_t)plan->model->strata.cell_count));
  PetscCall(MfpScalingCreate(pool, scaling.component_count, &original));
  MfpScalingCopy(scaling, original);
  PetscCall(MfpLearnerCreate(pool, &reduced, &learner));
  for (int k = 0; k < candidates->count; k++) {
    PetscCall(MfpProgressUpdate(&progress, k));
    for (int c = 0; c < scaling.component_count; c++)
      scaling.shift[c] = original.shift[c] + scaling.scale[c] * *offsets++;
    PetscCall(MfpLearnerStartBatch(&learner, MFP_SCALE_ESTIMATION_ITERATION, false));
    PetscCall(MfpLearnerComputeCost(&learner, learner.system, &candidates->costs[k]));
  }
  MfpScalingCopy(original, scaling);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Whether no candidate within `basin_radius` is cheaper than candidate `index`.
static bool IsLocalMinimum(const StartCandidates *candidates, int index)
{
  const int64_t count = candidates->control_count;

  for (int k = 0; k < candidates->count; k++)
    if (candidates->costs[k] < candidates->costs[index] &&
        GetRelativeDistance(count, candidates->offsets + index * count, candidates->offsets + k * count) <=
            basin_radius)
      return false;
  return isfinite(candidates->costs[index]);
}

PetscErrorCode MfpChooseDispersedStarts(const MfpLearnerPlan *plan, int start_count, double starts[],
                                        double exploration_levels[])
{
  // The priorities, from the highest.
  enum : char { LOCAL_MINIMUM, SEPARATED, EXCLUDED };
  const MfpScaling scaling = plan->feedback->net->output_scaling;
  const int64_t count = scaling.component_count;
  StartCandidates candidates = {.count = CountCandidates(scaling.component_count), .control_count = count};
  char *priorities;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(plan->model->pool, &pool));
  PetscCall(MfpAllocate(pool, candidates.count * count, &candidates.offsets));
  PetscCall(MfpAllocate(pool, candidates.count, &candidates.costs));
  PetscCall(MfpAllocate(pool, candidates.count, &priorities));
  for (int k = 0; k < candidates.count; k++) SampleOffsets(plan, k, candidates.offsets + k * count);
  PetscCall(EvaluateCandidates(pool, plan, &candidates));
  for (int k = 0; k < candidates.count; k++)
    priorities[k] = IsLocalMinimum(&candidates, k)  ? LOCAL_MINIMUM
                    : isfinite(candidates.costs[k]) ? SEPARATED
                                                    : EXCLUDED;
  for (int start = 0; start < start_count; start++) {
    // If all candidates are excluded, this picks one of the smallest amplitudes.
    int best = start;
    for (int k = 0; k < candidates.count; k++)
      if (priorities[k] < priorities[best] ||
          (priorities[k] == priorities[best] && priorities[k] != EXCLUDED &&
           candidates.costs[k] < candidates.costs[best]))
        best = k;
    const double *offsets = candidates.offsets + best * count;
    double squared_amplitude = 0;
    for (int c = 0; c < count; c++) squared_amplitude += PetscSqr(offsets[c]) / (double)count;
    // Strong noise would drive a distant start out of the basin that it has found.
    exploration_levels[start] =
        priorities[best] == LOCAL_MINIMUM && squared_amplitude > PetscSqr(MFP_MAX_EXPLORATION_LEVEL)
            ? MFP_MAX_EXPLORATION_LEVEL / 4
            : MFP_MAX_EXPLORATION_LEVEL;
    for (int c = 0; c < count; c++)
      starts[start * count + c] = scaling.shift[c] + scaling.scale[c] * offsets[c];
    for (int k = 0; k < candidates.count; k++)
      if (GetRelativeDistance(count, offsets, candidates.offsets + k * count) <=
          (priorities[k] == LOCAL_MINIMUM ? basin_radius : separation_radius))
        priorities[k] = EXCLUDED;
  }
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackSetStart(const MfpLearnerPlan *plan, const double start[])
{
  MfpLearnerPlan reduced = MfpLearnerReducePlan(plan);
  MfpDeepOnet net = plan->feedback->net;
  MfpScaling states, controls;
  bool is_finite = true;
  MfpLearner learner;
  MfpPool pool;

  PetscFunctionBegin;
  for (int c = 0; c < net->output_scaling.component_count; c++) {
    net->output_scaling.scale[c] =
        fmax(net->output_scaling.scale[c], fabs(start[c] - net->output_scaling.shift[c]) / 2);
    net->output_scaling.shift[c] = start[c];
  }
  reduced.population_strategy = nullptr;
  PetscCall(MfpPoolCreate(plan->model->pool, &pool));
  PetscCall(MfpScalingCreate(pool, net->state_scaling.component_count, &states));
  PetscCall(MfpScalingCreate(pool, net->output_scaling.component_count, &controls));
  PetscCall(MfpLearnerCreate(pool, &reduced, &learner));
  learner.policy.noise_level = plan->exploration / 2;
  PetscCall(MfpSystemFitScalings(learner.system, &reduced, true, states, controls, &is_finite));
  if (is_finite) {
    MfpScalingCopy(states, net->state_scaling);
    PetscCall(MfpSystemWhitenFeatures(learner.system, &reduced, net));
  }
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

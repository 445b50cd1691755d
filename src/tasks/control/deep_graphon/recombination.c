#include "tasks/control/deep_graphon/recombination.h"

#include "base/log.h"
#include "tasks/control/evaluate/score.h"

enum { MAX_PARTICLE_COUNT = 1024, PATH_COUNT = 1 << 14 };

/// Two mean paths are distinct if they are this many standard deviations apart at some time.
static constexpr double min_separation = 2;

/// The context of a policy that follows policies[1] beyond a moving hyperplane, and policies[0] elsewhere.
/// Its features are those of the first policy, followed by those of the second.
typedef struct {
  MfpPool pool;
  MfpModel model;
  const MfpPolicy *policies[2];
  double *normal;              ///< [states]
  double *midpoints;           ///< [steps + 1] Of the two mean paths, projected on the normal.
  double *standard_deviations; ///< [steps + 1] Of the states, projected on the normal.
  double offset;               ///< Of the hyperplane from the midpoint, in standard deviations.
  double *second_controls;     ///< [controls][particles] Workspace.
  MfpPolicy policy;
} PopulationSplit;

static PetscErrorCode ComputeFeatures(void *context, const MfpPolicyView *view, double *features)
{
  const PopulationSplit *split = context;

  PetscFunctionBegin;
  for (int k = 0; k < 2; features += split->policies[k++]->feature_count)
    if (split->policies[k]->feature_count)
      PetscCall(split->policies[k]->compute_features(split->policies[k]->context, view, features));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  PopulationSplit *split = context;
  const MfpPolicy *first = split->policies[0], *second = split->policies[1];
  const int64_t step = PetscMin(view->step.index, split->model->settings.step_count);
  const double threshold = split->midpoints[step] + split->offset * split->standard_deviations[step];

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(split->pool, split->model->controls.count * view->count, &split->second_controls));
  PetscCall(first->evaluate_policy(first->context, view, features, controls));
  PetscCall(second->evaluate_policy(second->context, view, features + first->feature_count,
                                    split->second_controls));
  for (int64_t i = 0; i < view->count; i++) {
    double projection = 0;
    for (int k = 0; k < split->model->states.count; k++)
      projection += split->normal[k] * view->states[k * view->count + i];
    for (int c = 0; c < split->model->controls.count && projection > threshold; c++)
      controls[c * view->count + i] = split->second_controls[c * view->count + i];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpScorePlan GetScorePlan(MfpControl control, MfpStrategy strategy)
{
  MfpScorePlan plan = MfpScoreGetCheckPlan(control, strategy);

  plan.particle_count =
      PetscMin(plan.particle_count, PetscMax(MAX_PARTICLE_COUNT, 2 * (int64_t)plan.model->strata.cell_count));
  plan.max_path_count = PetscMin(plan.max_path_count, PATH_COUNT);
  return plan;
}

typedef struct {
  double mean, variance;
} StateMoments;

/// Collective. Allocates and computes moments [steps + 1][states].
static PetscErrorCode ObserveMoments(MfpControl control, MfpStrategy strategy, StateMoments **moments)
{
  MfpModel model = control->model;
  const MfpScorePlan plan = GetScorePlan(control, strategy);
  const int64_t length = (model->settings.step_count + 1) * model->states.count;
  MfpExpr *formulas;
  double *means;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(control->run->pool, 2 * model->states.count, &formulas));
  PetscCall(MfpAllocate(control->run->pool, 2 * length, &means));
  PetscCall(MfpAllocate(control->run->pool, length, moments));
  for (int k = 0; k < model->states.count; k++) {
    formulas[2 * k] = model->states.variables[k];
    formulas[2 * k + 1] = MfpMultiply(model->graph, formulas[2 * k], formulas[2 * k]);
  }
  PetscCall(MfpScoreObserveMeans(control, &plan, 2 * model->states.count, formulas, means));
  for (int64_t i = 0; i < length; i++) {
    const double variance = means[2 * i + 1] - PetscSqr(means[2 * i]);
    // A smaller variance is rounding error.
    (*moments)[i] =
        (StateMoments){.mean = means[2 * i], .variance = variance > 1e-10 * means[2 * i + 1] ? variance : 0};
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the largest distance between two mean paths, in standard deviations. Sets normal [states], which
/// may be nullptr, to the linear discriminant at that time.
static double MeasureSeparation(MfpModel model, const StateMoments *first, const StateMoments *second,
                                double *normal)
{
  const int state_count = model->states.count;
  double max_squared_distance = 0;

  for (int64_t step = 0; step <= model->settings.step_count;
       step++, first += state_count, second += state_count) {
    double squared_distance = 0;
    for (int k = 0; k < state_count; k++) {
      const double variance = (first[k].variance + second[k].variance) / 2;
      if (variance > 0) squared_distance += PetscSqr(second[k].mean - first[k].mean) / variance;
    }
    if (!(squared_distance > max_squared_distance)) continue;
    max_squared_distance = squared_distance;
    for (int k = 0; k < state_count && normal; k++) {
      const double variance = (first[k].variance + second[k].variance) / 2;
      normal[k] = variance > 0 ? (second[k].mean - first[k].mean) / variance : 0;
    }
  }
  return sqrt(max_squared_distance);
}

static PetscErrorCode CreateSplit(MfpControl control, const MfpPolicy *const policies[2],
                                  const StateMoments *first, const StateMoments *second, double offset,
                                  MfpStrategy *strategy)
{
  MfpModel model = control->model;
  MfpPool pool = control->run->pool;
  PopulationSplit *split;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &split));
  *split =
      (PopulationSplit){.pool = pool,
                        .model = model,
                        .policies = {policies[0], policies[1]},
                        .offset = offset,
                        .policy = {.feature_count = policies[0]->feature_count + policies[1]->feature_count,
                                   .context = split,
                                   .compute_features = ComputeFeatures,
                                   .evaluate_policy = EvaluatePolicy}};
  PetscCall(MfpAllocate(pool, model->states.count, &split->normal));
  PetscCall(MfpAllocate(pool, model->settings.step_count + 1, &split->midpoints));
  PetscCall(MfpAllocate(pool, model->settings.step_count + 1, &split->standard_deviations));
  MeasureSeparation(model, first, second, split->normal);
  for (int64_t step = 0; step <= model->settings.step_count; step++) {
    double variance = 0;
    for (int k = 0; k < model->states.count; k++, first++, second++) {
      split->midpoints[step] += split->normal[k] * (first->mean + second->mean) / 2;
      variance += PetscSqr(split->normal[k]) * (first->variance + second->variance) / 2;
    }
    split->standard_deviations[step] = sqrt(variance);
  }
  *strategy = (MfpStrategy){.policy = &split->policy};
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Replaces `*best` and `*best_cost` if `strategy` is cheaper. All costs are on the same noise.
static PetscErrorCode KeepCheaper(MfpControl control, MfpStrategy strategy, MfpStrategy *best,
                                  double *best_cost)
{
  const MfpScorePlan plan = GetScorePlan(control, strategy);
  MfpScore score;

  PetscFunctionBegin;
  PetscCall(MfpScoreStrategy(control, &plan, &score));
  if (score.cost < *best_cost) {
    *best = strategy;
    *best_cost = score.cost;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecombineStrategies(MfpControl control, int count, const MfpStrategy alternatives[],
                                      MfpStrategy *best)
{
  const MfpStrategy first = *best;
  double best_cost = INFINITY;
  StateMoments **moments; // [count + 1], of `first` and then of the distinct alternatives
  int distinct_count = 1;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(control->run->pool, count + 1, &moments));
  PetscCall(ObserveMoments(control, first, &moments[0]));
  for (int k = 0; k < count; k++) {
    bool is_distinct = true;
    if (alternatives[k].feedback == first.feedback) continue;
    PetscCall(ObserveMoments(control, alternatives[k], &moments[distinct_count]));
    for (int j = 0; j < distinct_count; j++)
      is_distinct &=
          MeasureSeparation(control->model, moments[j], moments[distinct_count], nullptr) > min_separation;
    if (!is_distinct) continue;
    if (distinct_count == 1) PetscCall(KeepCheaper(control, first, best, &best_cost));
    for (int offset = -1; offset <= 2; offset++) {
      MfpStrategy split;
      PetscCall(CreateSplit(control, (const MfpPolicy *[]){first.policy, alternatives[k].policy}, moments[0],
                            moments[distinct_count], offset, &split));
      PetscCall(KeepCheaper(control, split, best, &best_cost));
    }
    distinct_count++;
  }
  if (best->policy != first.policy)
    MfpLog(control->run->comm, "Splitting the population between two local optima costs %.5g.", best_cost);
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/evaluate/test_laws.h"

#include "model/transform.h"

enum { POPULATIONS_PER_LAW = 8 };

/// Finds the random variables that each population samples once for its initial law.
static PetscErrorCode FindRandomVariables(MfpPool pool, MfpModel model, int *count,
                                          MfpExpr **random_variables)
{
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, model->graph, model->states.count, model->initial, nullptr, nullptr, &walk));
  *count = 0;
  *random_variables = walk.order;
  for (int k = 0; k < walk.count; k++) {
    const MfpNode *node = &model->graph->nodes[walk.order[k]];
    if (node->op == MFP_VARIABLE && (node->role == MFP_COMMON_NORMAL || node->role == MFP_COMMON_UNIFORM))
      walk.order[(*count)++] = walk.order[k];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets the model's initial law to one sample of the random law `initial`.
static PetscErrorCode SampleInitialLaw(MfpPool pool, MfpModel model, MfpRandomStream stream, int count,
                                       const MfpExpr *random_variables, MfpModel *sampled)
{
  MfpExpr *values;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, &values));
  for (int k = 0; k < count; k++) {
    const MfpNode node = model->graph->nodes[random_variables[k]];
    double value;
    stream.component = node.index;
    MfpSampleCommonNoise(stream, node.role, &value);
    values[k] = MfpConstant(model->graph, value);
  }
  PetscCall(MfpModelSubstitute(pool, model, count, random_variables, values, sampled));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteScores(MfpRun run, MfpFile results, int64_t law_count, const double *scores)
{
  const char *const names[] = {"unseen_laws/cost", "unseen_laws/gap", "unseen_laws/gap_error"};
  double worst_gap = 0;

  PetscFunctionBegin;
  for (int k = 0; k < 3; k++)
    PetscCall(MfpFileWrite(results, names[k], MFP_REPLICATED(MFP_FLOAT64, "law", law_count),
                           scores + k * law_count));
  for (const double *gap = scores + law_count; gap < scores + 2 * law_count; gap++)
    if (fabs(*gap) > fabs(worst_gap)) worst_gap = *gap;
  PetscCall(MfpRunReportReal(run, nullptr, "worst_gap", worst_gap));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoreTestLaws(MfpControl control, MfpScorePlan plan, MfpFile results)
{
  MfpModel model = control->model;
  MfpPool pool = control->run->pool;
  const int64_t law_count = control->settings.test_law_count;
  MfpExpr *random_variables;
  double *scores;
  int count;

  PetscFunctionBegin;
  PetscCall(FindRandomVariables(pool, model, &count, &random_variables));
  if (!count || !law_count || !plan.reference || !control->riccati || plan.finite_population)
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(pool, 3 * law_count, &scores));

  plan.max_path_count = PetscMin(plan.max_path_count, POPULATIONS_PER_LAW * plan.particle_count);
  for (int64_t law = 0; law < law_count; law++) {
    plan.iteration = 1 + (uint32_t)law;
    const MfpRandomStream stream = {(uint32_t)control->run->settings.seed, MFP_DRAW_INITIAL,
                                    MFP_SCORING_ITERATION + plan.iteration};
    MfpScore score;
    PetscCall(SampleInitialLaw(pool, model, stream, count, random_variables, &control->model));
    PetscCall(MfpScoreStrategy(control, &plan, &score));
    PetscCall(MfpScoreCheckFinite(control->run, &score));
    scores[law] = score.cost;
    scores[law_count + law] = score.gap;
    scores[2 * law_count + law] = score.gap_error;
  }
  control->model = model;
  PetscCall(WriteScores(control->run, results, law_count, scores));
  PetscFunctionReturn(PETSC_SUCCESS);
}

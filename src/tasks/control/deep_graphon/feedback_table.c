#include "tasks/control/deep_graphon/feedback_table.h"

#include "tasks/control/evaluate/score.h"
#include "tasks/control/problem/bounds.h"

enum {
  MAX_TIME_COUNT = 25,
  LABEL_COUNT = 20,
  POINT_COUNT = 41,
  CELL_COUNT = LABEL_COUNT * POINT_COUNT,
  MAX_TABULATED_STATE_COUNT = 4,
  MAX_TABULATED_CONTROL_COUNT = 8
};

typedef struct {
  MfpPool pool;
  MfpModel model;
  const MfpFeedback *feedback;
  double *centre;                 ///< [states] The values of the states that do not vary.
  int state_count, control_count; ///< The tabulated counts.
  int64_t time_count;
  double time[MAX_TIME_COUNT], label[LABEL_COUNT], point[MAX_TABULATED_STATE_COUNT][POINT_COUNT];
  double *values;
  // The slice of one state at one time, as particles.
  double slice_time, cell_labels[CELL_COUNT], *cell_states, *raw, *clipped;
  MfpControlBounds bounds;
} FeedbackTable;

/// Each state axis spans three standard deviations on either side of the mean, or one period.
static PetscErrorCode CreateAxes(FeedbackTable *table)
{
  MfpModel model = table->model;
  const MfpScaling *scaling = &table->feedback->net->state_scaling;
  const MfpPeriodicEmbedding *embedding = table->feedback->embedding;

  PetscFunctionBegin;
  table->state_count = PetscMin(model->states.count, MAX_TABULATED_STATE_COUNT);
  table->control_count = PetscMin(model->controls.count, MAX_TABULATED_CONTROL_COUNT);
  table->time_count = PetscMin(model->settings.step_count, MAX_TIME_COUNT);
  for (int l = 0; l < LABEL_COUNT; l++) table->label[l] = (l + 0.5) / LABEL_COUNT;
  for (int cell = 0; cell < CELL_COUNT; cell++) table->cell_labels[cell] = table->label[cell / POINT_COUNT];
  PetscCall(MfpAllocate(table->pool, model->states.count, &table->centre));
  for (int s = 0; s < model->states.count; s++) {
    const double period = embedding ? embedding->periods[s] : 0;
    const double half_width = period > 0 ? period / 2 : 3 * scaling->scale[s];
    table->centre[s] =
        period > 0 ? model->graph->nodes[model->states.lower[s]].value + half_width : scaling->shift[s];
    for (int k = 0; k < POINT_COUNT && s < table->state_count; k++)
      table->point[s][k] = table->centre[s] + half_width * (2.0 * k / (POINT_COUNT - 1) - 1);
  }
  PetscCall(MfpAllocate(table->pool,
                        table->state_count * table->time_count * CELL_COUNT * table->control_count,
                        &table->values));
  PetscCall(MfpAllocate(table->pool, (int64_t)model->states.count * CELL_COUNT, &table->cell_states));
  PetscCall(MfpAllocate(table->pool, (int64_t)model->controls.count * CELL_COUNT, &table->raw));
  PetscCall(MfpAllocate(table->pool, (int64_t)model->controls.count * CELL_COUNT, &table->clipped));
  PetscCall(MfpControlBoundsCreate(table->pool, model, false, &table->bounds));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FillSlice(FeedbackTable *table, int state, int64_t row)
{
  double *slice = table->values + (state * table->time_count + row) * CELL_COUNT * table->control_count;
  const MfpParticleView particles = {CELL_COUNT, table->cell_labels, nullptr, table->cell_states};

  PetscFunctionBegin;
  for (int s = 0; s < table->model->states.count; s++)
    for (int cell = 0; cell < CELL_COUNT; cell++)
      table->cell_states[s * CELL_COUNT + cell] =
          s == state ? table->point[s][cell % POINT_COUNT] : table->centre[s];
  PetscCall(MfpFeedbackEvaluate(table->feedback, table->slice_time, particles, table->raw));
  MfpControlBoundsApply(table->bounds, table->slice_time, particles, table->raw, table->clipped);
  for (int cell = 0; cell < CELL_COUNT; cell++)
    for (int c = 0; c < table->control_count; c++) *slice++ = table->clipped[c * CELL_COUNT + cell];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FillTable(FeedbackTable *table, MfpControl control, const MfpFeedback *feedback)
{
  MfpFeedbackContext context;
  const MfpPolicy policy = MfpFeedbackGetPolicy(feedback, &context);
  const MfpScorePlan score_plan = MfpScoreGetPlan(control, (MfpStrategy){&policy});
  const MfpSystemPlan plan = {.comm = control->run->comm,
                              .population_count = 1,
                              .particle_count = score_plan.particle_count,
                              .seed = control->run->settings.seed,
                              .antithetic = !score_plan.finite_population,
                              .finite_game = score_plan.finite_population,
                              .policy = &policy};
  MfpSystem system;

  PetscFunctionBegin;
  PetscCall(MfpSystemCreate(table->pool, table->model, &plan, &system));
  PetscCall(MfpSystemStart(system, MFP_SCORING_ITERATION, 0, false));
  for (int64_t row = 0; row < table->time_count; row++) {
    const int64_t step = row * (MfpSystemGetStepCount(system) - 1) / PetscMax(table->time_count - 1, 1);
    while (feedback->net->feature_count && MfpSystemGetStepIndex(system) < step)
      PetscCall(MfpSystemStep(system));
    PetscCall(MfpFeedbackObserveLaw(feedback, plan.comm, MfpSystemGetParticleView(system, 0)));
    table->slice_time = table->time[row] = MfpSystemGetTime(system, step);
    for (int s = 0; s < table->state_count; s++) PetscCall(FillSlice(table, s, row));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackTabulate(MfpControl control, const MfpFeedback *feedback, MfpFile results)
{
  MfpPool pool;
  FeedbackTable *table;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(control->run->pool, &pool));
  PetscCall(MfpAllocate(pool, 1, &table));
  table->pool = pool;
  table->model = control->model;
  table->feedback = feedback;
  PetscCall(CreateAxes(table));
  PetscCall(FillTable(table, control, feedback));
  PetscCall(MfpFileWrite(results, "feedback/time", MFP_REPLICATED(MFP_FLOAT64, "time", table->time_count),
                         table->time));
  PetscCall(MfpFileWrite(results, "feedback/labels", MFP_REPLICATED(MFP_FLOAT64, "label", LABEL_COUNT),
                         table->label));
  PetscCall(MfpFileWrite(results, "feedback/states",
                         MFP_REPLICATED(MFP_FLOAT64, "state,point", table->state_count, POINT_COUNT),
                         table->point));
  PetscCall(MfpFileWrite(results, "feedback/centre",
                         MFP_REPLICATED(MFP_FLOAT64, "state", table->model->states.count), table->centre));
  PetscCall(MfpFileWrite(results, "feedback/controls",
                         MFP_REPLICATED(MFP_FLOAT64, "state,time,label,point,control", table->state_count,
                                        table->time_count, LABEL_COUNT, POINT_COUNT, table->control_count),
                         table->values));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "particles/step_error_report.h"

#include "model/transform.h"
#include "particles/recorder.h"
#include "particles/step_error.h"

/// The step error costs five solves of a sample with 1 / SAMPLE_DIVISOR of the particles, within these
/// limits.
enum {
  SAMPLE_DIVISOR = 64,
  MIN_SAMPLE_COUNT = 64,
  MAX_SAMPLE_COUNT = 1 << 14,
  MAX_SAMPLE_POPULATION_COUNT = 16
};

/// The cost of the step error is negligible up to this many particle steps in the sample.
constexpr double NEGLIGIBLE_SAMPLE_WORK = 1e6;

/// A sample needs a particle on each node of a network. Where that makes it costly, only the stability of the
/// first steps is checked.
PetscErrorCode MfpReportStepError(MfpRun run, MfpModel model, MfpSystemPlan plan, bool has_cost)
{
  const int population_count = plan.population_count;
  MfpRecordSettings record;
  const int64_t particle_count = plan.particle_count, step_count = model->settings.step_count;
  MfpStepError error;
  double max_error = 0;

  PetscFunctionBegin;
  PetscCall(MfpDeckReadSection(run->deck, &mfp_record_section, &record));
  plan.population_count = PetscMin(MAX_SAMPLE_POPULATION_COUNT, (population_count + 7) / 8);
  plan.antithetic = false;
  const int64_t budget = PetscClipInterval(particle_count * population_count / SAMPLE_DIVISOR,
                                           MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT);
  const int64_t sample_count = PetscMax(budget / plan.population_count, 1);
  plan.particle_count = PetscMin(particle_count, PetscMax(sample_count, model->discontinuities.cell_count));
  const bool is_costly = plan.particle_count > PetscMax(sample_count, particle_count / SAMPLE_DIVISOR) &&
                         (double)plan.particle_count * (double)step_count > NEGLIGIBLE_SAMPLE_WORK;
  const bool is_estimated = record.step_error == MFP_AUTO ? !is_costly : record.step_error;
  if (!is_estimated)
    PetscCall(MfpModelSetHorizon(run->pool, model,
                                 PetscMin(step_count, PetscMax(5, step_count / SAMPLE_DIVISOR)), &model));
  PetscCall(MfpEstimateStepError(run->pool, model, plan, &error));
  if (!is_estimated || (!has_cost && !model->observable_count)) PetscFunctionReturn(PETSC_SUCCESS);
  for (int k = 0; k < model->observable_count; k++) {
    PetscCall(
        MfpRunReportReal(run, "observable_step_error", model->observable_names[k], error.observables[k]));
    if (!(fabs(error.observables[k]) <= max_error) && !isnan(max_error))
      max_error = fabs(error.observables[k]);
  }
  PetscCall(MfpRunReportReal(run, nullptr, "step_error", has_cost ? fabs(error.cost) : max_error));
  PetscFunctionReturn(PETSC_SUCCESS);
}

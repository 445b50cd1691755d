/// The tasks and their sections.
#include "api/tasks.h"
#include "backend/backend.h"
#include "base/phase.h"
#include "base/ranks.h"
#include "io/series/settings.h"
#include "particles/recorder.h"
#include "tasks/calibrate/calibrate.h"
#include "tasks/control/control.h"
#include "tasks/control/grid/grid.h"
#include "tasks/forecast/forecast.h"
#include "tasks/operator/operator.h"
#include "tasks/simulate/simulate.h"
#include "train/trainer.h"

// clang-format off
static PetscErrorCode (*const tasks[])(MfpRun) = {
    [MFP_TASK_FORECAST] = MfpForecastRun,

    [MFP_TASK_CONTROL] = MfpControlRun,

    [MFP_TASK_SIMULATE] = MfpSimulateRun,

    [MFP_TASK_OPERATOR] = MfpOperatorRun,

    [MFP_TASK_CALIBRATE] = MfpCalibrateRun,
};

const MfpSection *const mfp_sections[] = {
    &mfp_run_section,
    &mfp_train_section,
    &mfp_data_section,
    &mfp_forecast_section,
    MFP_MODEL_SECTIONS,
    &mfp_control_section,
    &mfp_grid_section,
    &mfp_operator_section,
    nullptr,
};
// clang-format on

/// After the task, raises any deferred device error and reports the largest device memory of any rank.
static PetscErrorCode RunTask(MfpRun run)
{
  PetscFunctionBegin;
  PetscCall(tasks[run->settings.task](run));
  if (!MfpBackendIsDevice()) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpSynchronizeError(run->comm, MfpBackendSynchronize()));
  double peak_mib = 0x1p-20 * (double)MfpBackendGetPeakBytes();
  PetscCall(MfpAllreduceMax(run->comm, 1, &peak_mib));
  PetscCall(MfpRunReportReal(run, nullptr, "device_peak_mib", peak_mib));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RunInPool(MfpPool pool, MPI_Comm comm, const MfpRunRequest *request,
                                MfpRunOutcome *outcome)
{
  const bool check_only = request->flags & MFP_CHECK_ONLY;
  MfpList overrides = {.items = (const char **)request->overrides};
  MfpDeck deck;
  MfpRun run;

  PetscFunctionBegin;
  while (overrides.items && overrides.items[overrides.count]) overrides.count++;
  PetscCall(MfpPhaseResetTimers());
  PetscCall(MfpDeckCreate(pool, comm, mfp_sections, request->deck, overrides, &deck));
  PetscCall(MfpRunCreate(pool, comm, deck, request->deck, check_only, &run));
  run->input_table = request->table;
  if (request->receive_output) MfpRunKeepOutputInMemory(run);
  // --check may run on a login node, so it opens no device.
  if (!check_only) PetscCall(MfpBackendSelect(run->pool, run->comm, run->settings.device));
  PetscCall(MfpRunExecute(run, RunTask));
  if (request->receive_output) MfpRunVisitOutputs(run, request->receive_output, request->context);
  if (outcome) outcome->finished = !check_only && !run->stopped;
  if (outcome && run->settings.output)
    snprintf(outcome->folder, sizeof outcome->folder, "%s", run->settings.output);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTaskRun(MPI_Comm comm, const MfpRunRequest *request, MfpRunOutcome *outcome)
{
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(nullptr, &pool));
  const PetscErrorCode error_code = RunInPool(pool, comm, request, outcome);
  if (!error_code || MfpErrorIsCollective(comm)) PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(error_code);
}

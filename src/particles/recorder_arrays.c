/// The arrays of a recorder.
#include "particles/recorder_private.h"

PetscErrorCode MfpRecorderAllocate(MfpRecorder recorder, int64_t length, double **values)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(recorder->system->pool, length, values));
  for (int64_t k = 0; k < length; k++) (*values)[k] = NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderAddArray(MfpRecorder recorder, const char *name, MfpSlab slab, double **values)
{
  int64_t length = 1;

  PetscFunctionBegin;
  for (int d = 0; d < slab.dimension_count; d++) length *= slab.shape[d];
  PetscCall(MfpRecorderAllocate(recorder, length, values));
  PetscCall(MfpGrowArray(recorder->system->pool, recorder->array_count + 1, &recorder->arrays));
  if (length)
    recorder->arrays[recorder->array_count++] =
        (MfpRecordedArray){.name = name, .slab = slab, .values = *values};
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderAddTimes(MfpRecorder recorder, const char *name, int64_t record_count)
{
  MfpSystem system = recorder->system;
  double *times;

  PetscFunctionBegin;
  PetscCall(
      MfpRecorderAddArray(recorder, name, MFP_REPLICATED(MFP_FLOAT64, "time", record_count + 1), &times));
  for (int64_t k = 0; k <= record_count; k++)
    times[k] = MfpSystemGetTime(system, MfpGetStepOfRecord(k, record_count, MfpSystemGetStepCount(system)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

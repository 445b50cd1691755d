/// Evaluates and cuts a graphon along one line of labels.
#include "graphon/expand.h"

enum : int { SLICE_TEST_POINT_COUNT = 512, CHUNK_SIZE = 256 };

void MfpSliceEvaluate(MfpSlice slice, int count, const double *labels, double *values)
{
  const MfpGraphonFunction *function = &slice.graphon->function;
  double fixed[CHUNK_SIZE];

  for (int i = 0; i < PetscMin(count, CHUNK_SIZE); i++) fixed[i] = slice.fixed;
  for (int first = 0; first < count; first += CHUNK_SIZE)
    function->evaluate(function->context, PetscMin(CHUNK_SIZE, count - first),
                       slice.transposed ? labels + first : fixed, slice.transposed ? fixed : labels + first,
                       values + first);
}

static PetscErrorCode EvaluateSlice(void *slice, int count, const double *labels, double *values)
{
  MfpSliceEvaluate(*(MfpSlice *)slice, count, labels, values);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpGraphonCheckBlockCount(const MfpGraphon *graphon, bool within_limit)
{
  PetscFunctionBegin;
  MfpCheck(within_limit, graphon->comm,
           "graphon %s has more than the maximum of %d discontinuities or oscillations; specify a graphon "
           "with this "
           "resolution as a network",
           graphon->name, MFP_MAX_LABEL_BLOCK_COUNT);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSliceCut(MfpSlice slice, MfpCut cut, MfpMesh *mesh)
{
  const MfpLabelFunction function = {.function_count = 1,
                                     .evaluate = EvaluateSlice,
                                     .context = &slice,
                                     .test_point_count = SLICE_TEST_POINT_COUNT,
                                     .min_scale = slice.graphon->rms};
  bool complete;

  PetscFunctionBegin;
  PetscCall(MfpMeshCut(mesh, &function, cut, MFP_MAX_LABEL_BLOCK_COUNT, &complete));
  PetscCall(MfpGraphonCheckBlockCount(slice.graphon, complete));
  PetscFunctionReturn(PETSC_SUCCESS);
}

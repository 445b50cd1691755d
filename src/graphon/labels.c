#include "graphon/labels.h"

#include <math.h>

#include "backend/backend.h"

static int FindStratum(const MfpLabels *labels, int64_t particle)
{
  int low = 0, high = labels->strata.cell_count;

  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    if (particle < labels->stratum_first[middle]) high = middle;
    else low = middle;
  }
  return low;
}

/// Returns the weight of each particle in `stratum`.
static double GetStratumWeight(const MfpLabels *labels, int stratum)
{
  return MfpCellGetWidth(&labels->strata, stratum) /
         (double)(labels->stratum_first[stratum + 1] - labels->stratum_first[stratum]);
}

static double ComputeLabel(const MfpLabels *labels, int stratum, int64_t particle)
{
  const int64_t index = particle - labels->stratum_first[stratum];
  const int64_t first_copy = labels->copy_count == 1 ? index : index - index % labels->copy_count;
  return labels->strata.edge[stratum] +
         ((double)first_copy + 0.5 * labels->copy_count) * GetStratumWeight(labels, stratum);
}

PetscErrorCode MfpLabelsCreate(MfpPool pool, MPI_Comm comm, const MfpMesh *strata, int64_t particle_count,
                               int copy_count, MfpLabels *labels)
{
  const int64_t label_count = (particle_count + copy_count - 1) / copy_count;
  const int stratum_count = strata ? strata->cell_count : 1;
  int rank, rank_count;

  PetscFunctionBegin;
  MfpCheck(label_count >= stratum_count, comm,
           "%" PRId64
           " particles are too few: the model has %d nodes or blocks of labels, and each needs %d. "
           "Set model.particles to at least %" PRId64,
           particle_count, stratum_count, copy_count, (int64_t)stratum_count * copy_count);
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  const MfpRange local_range = MfpPartitionRange(label_count, rank_count, rank);
  *labels = (MfpLabels){.comm = comm,
                        .global_count = label_count * copy_count,
                        .copy_count = copy_count,
                        .local = {local_range.first * copy_count, local_range.count * copy_count}};
  PetscCall(strata ? MfpMeshCopy(pool, strata, &labels->strata) : MfpMeshCreate(pool, 1, &labels->strata));

  // Each stratum gets one label, and the remaining labels are distributed in proportion to width.
  PetscCall(MfpAllocate(pool, (int64_t)stratum_count + 1, &labels->stratum_first));
  for (int k = 0; k <= stratum_count; k++)
    labels->stratum_first[k] =
        copy_count * (k + llround((double)(label_count - stratum_count) * labels->strata.edge[k]));

  labels->uniform_weight = 1 / (double)labels->global_count;
  // Rounding makes the widths of 10^6 equal nodes differ by 1e-10.
  for (int k = 0; k < stratum_count; k++)
    if (fabs(GetStratumWeight(labels, k) * (double)labels->global_count - 1) > 1e-15 * stratum_count)
      labels->uniform_weight = 0;

  PetscCall(MfpBufferCreate(pool, labels->local.count, &labels->u));
  PetscCall(MfpBufferCreate(pool, labels->local.count, &labels->weight));
  int stratum = FindStratum(labels, labels->local.first);
  for (int64_t i = 0; i < labels->local.count; i++) {
    const int64_t particle = labels->local.first + i;
    if (particle == labels->stratum_first[stratum + 1]) stratum++;
    labels->u[i] = ComputeLabel(labels, stratum, particle);
    labels->weight[i] =
        labels->uniform_weight > 0 ? labels->uniform_weight : GetStratumWeight(labels, stratum);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpLabelsGetLabel(const MfpLabels *labels, int64_t particle)
{
  return ComputeLabel(labels, FindStratum(labels, particle), particle);
}

int64_t MfpLabelsCountBelow(const MfpLabels *labels, double u)
{
  const int stratum = MfpMeshFindCell(&labels->strata, u);
  int64_t low = labels->stratum_first[stratum], high = labels->stratum_first[stratum + 1];

  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (ComputeLabel(labels, stratum, middle) < u) low = middle + 1;
    else high = middle;
  }
  return low;
}

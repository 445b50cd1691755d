#include "tasks/forecast/score/trained_rows.h"

#include <stdlib.h>
#include <xxhash.h>

constexpr int64_t RUN_LENGTH = 4;
constexpr int64_t MAX_ANCHORS_PER_SERIES = 16;

/// Stored as a row of two integers.
typedef struct {
  int64_t hash;
  int64_t distance; ///< in thousandths of a step, from the run's last row to the last trained row
} RowAnchor;

static int CompareAnchors(const void *a, const void *b)
{
  const int64_t left = ((const RowAnchor *)a)->hash, right = ((const RowAnchor *)b)->hash;
  return (left > right) - (left < right);
}

/// Hashes the time of `row` and the targets of the run that ends there. Returns 0 for a run that is constant
/// or missing, which would match other series.
static int64_t HashRun(const MfpDataset *data, int64_t row)
{
  const int64_t time = llround(1000 * data->time[row]), stride = data->channel_count;
  const double *values = data->raw_values + row * stride;
  uint64_t hash = XXH3_64bits(&time, sizeof time);
  bool varies = false;
  for (int64_t k = 0; k < RUN_LENGTH; k++) {
    hash = XXH3_64bits_withSeed(values - k * stride, data->target_count * sizeof *values, hash);
    for (int64_t c = 0; c < data->target_count && !varies; c++)
      varies = k > 0 && !isnan(values[c - k * stride]) && values[c - k * stride] != values[c];
  }
  return varies ? (int64_t)hash : 0;
}

PetscErrorCode MfpTrainedRowsSave(MfpPool pool, const MfpDataset *data, bool includes_test_rows,
                                  MfpFile model)
{
  RowAnchor *anchors;
  int64_t count = 0;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, MAX_ANCHORS_PER_SERIES * data->series_count + 1, &anchors));
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++) {
    const int64_t end = includes_test_rows ? series->end : series->cut[2];
    const double last_time = end > series->first ? data->time[end - 1] : data->time[series->first] - 1;
    const int64_t stride = PetscMax(RUN_LENGTH, (series->end - series->first) / MAX_ANCHORS_PER_SERIES + 1);
    for (int64_t row = series->end - 1; row >= series->first + RUN_LENGTH - 1; row -= stride) {
      anchors[count] =
          (RowAnchor){.hash = HashRun(data, row), .distance = llround(1000 * (last_time - data->time[row]))};
      count += anchors[count].hash != 0;
    }
  }
  qsort(anchors, (size_t)count, sizeof *anchors, CompareAnchors);
  if (count)
    PetscCall(
        MfpFileWrite(model, "trained_rows", MFP_REPLICATED(MFP_INT64, "anchor,field", count, 2), anchors));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrainedRowsExclude(MfpPool pool, MfpFile model, MfpDataset *data, bool *overlaps)
{
  RowAnchor *anchors;
  MfpSeries *copies;
  MfpSlab slab;

  PetscFunctionBegin;
  *overlaps = false;
  PetscCall(MfpFileGetShape(model, "trained_rows", &slab));
  if (slab.dimension_count < 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(pool, slab.shape[0], &anchors));
  PetscCall(
      MfpFileRead(model, "trained_rows", MFP_REPLICATED(MFP_INT64, nullptr, slab.shape[0], 2), anchors));
  PetscCall(MfpAllocate(pool, data->series_count, &copies));
  PetscCall(PetscArraycpy(copies, data->series, data->series_count));
  data->series = copies;
  for (MfpSeries *series = copies; series < copies + data->series_count; series++) {
    double last_time = -INFINITY;
    for (int64_t row = series->first + RUN_LENGTH - 1; row < series->end; row++) {
      const RowAnchor *anchor = bsearch(&(RowAnchor){.hash = HashRun(data, row)}, anchors,
                                        (size_t)slab.shape[0], sizeof *anchors, CompareAnchors);
      if (anchor) last_time = fmax(last_time, data->time[row] + (double)anchor->distance / 1000);
    }
    *overlaps = *overlaps || isfinite(last_time);
    while (series->cut[2] < series->cut[3] && data->time[series->cut[2]] < last_time + 1e-3) series->cut[2]++;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

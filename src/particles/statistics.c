#include "particles/statistics.h"

#include "backend/launch.h"
#include "kernels/statistics.h"
#include "particles/statistics_host.h"

static const char statistics_source[] = {
#embed "../kernels/statistics.h" suffix(, 0)
};

enum : int { MIN_SLICE_LENGTH = 1024, MAX_SLICE_COUNT = 16384 };

PetscErrorCode MfpLabelBinsCreate(MfpPool pool, const MfpLabels *labels, int64_t count, MfpLabelBins *bins)
{
  const char *const sources[] = {statistics_source, nullptr};

  PetscFunctionBegin;
  *bins = (MfpLabelBins){.labels = labels, .count = count};
  PetscCall(MfpBufferCreate(pool, count + 1, &bins->offsets));
  PetscCall(MfpAllocate(pool, count, &bins->weights));
  for (int64_t bin = 0; bin <= count; bin++) {
    const int64_t first = MfpLabelsCountBelow(labels, (double)bin / (double)count) - labels->local.first;
    bins->offsets[bin] = PetscClipInterval(first, 0, labels->local.count);
  }
  for (int64_t bin = 0; bin < count; bin++)
    for (int64_t i = bins->offsets[bin]; i < bins->offsets[bin + 1]; i++)
      bins->weights[bin] += labels->weight[i];
  PetscCall(MfpAllreduceSum(labels->comm, count, bins->weights));
  if (!MfpBackendIsDevice()) PetscFunctionReturn(PETSC_SUCCESS);
  bins->slice_count = 1 + PetscMin(labels->local.count / MIN_SLICE_LENGTH, MAX_SLICE_COUNT) / count;
  PetscCall(MfpBufferCreate(pool, count * bins->slice_count, &bins->summaries));
  PetscCall(MfpKernelCreate(sources, "SummarizeSlices", &bins->summarize));
  PetscCall(MfpKernelCreate(sources, "CountCells", &bins->count_cells));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpStatisticsArguments GetArguments(const MfpLabelBins *bins, const double *x)
{
  const MfpLabels *labels = bins->labels;
  return (MfpStatisticsArguments){
      .bin_count = bins->count,
      .slice_count = bins->slice_count,
      .offsets = MfpGetDeviceArray(bins->offsets, bins->count + 1, MFP_READ),
      .x = MfpGetDeviceArray(x, labels->local.count, MFP_READ),
      .weights =
          MfpGetDeviceArray(labels->weight, labels->uniform_weight > 0 ? 0 : labels->local.count, MFP_READ),
      .uniform_weight = labels->uniform_weight};
}

/// Fills bins->summaries on the host.
static PetscErrorCode SummarizeOnDevice(const MfpLabelBins *bins, const double *x, const double *centers,
                                        int64_t stride)
{
  const int64_t summary_count = bins->count * bins->slice_count;
  MfpStatisticsArguments arguments = GetArguments(bins, x);

  PetscFunctionBegin;
  arguments.centers = MfpGetDeviceArray(centers, (bins->count - 1) * stride + 1, MFP_READ);
  arguments.center_stride = stride;
  arguments.summaries = MfpGetDeviceArray(bins->summaries, summary_count, MFP_WRITE);
  PetscCall(MfpKernelLaunchThreads(bins->summarize, 32 * summary_count, &arguments));
  MfpGetHostArray(bins->summaries, summary_count, MFP_READ);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLabelBinsSumMoments(const MfpLabelBins *bins, const double *x, const double *centers,
                                      int64_t stride, double *moments)
{
  const MfpLabels *labels = bins->labels;
  const bool is_uniform = labels->uniform_weight > 0;

  PetscFunctionBegin;
  if (bins->summarize) PetscCall(SummarizeOnDevice(bins, x, centers, stride));
  for (int64_t bin = 0; bin < bins->count; bin++) {
    const int64_t first = bins->offsets[bin];
    double moment = 0;
    for (int64_t slice = 0; slice < bins->slice_count; slice++)
      moment += bins->summaries[bin * bins->slice_count + slice].moment;
    if (!bins->summarize)
      moment = (is_uniform ? labels->uniform_weight : 1) *
               MFP_SIMD(MfpComputeWeightedMoment)(bins->offsets[bin + 1] - first,
                                                  is_uniform ? nullptr : labels->weight + first, x + first,
                                                  centers ? &centers[bin * stride] : nullptr);
    moments[bin * stride] = moment;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLabelBinsFindExtrema(const MfpLabelBins *bins, const double *x, double extrema[2])
{
  PetscFunctionBegin;
  extrema[0] = extrema[1] = -INFINITY;
  if (bins->summarize) PetscCall(SummarizeOnDevice(bins, x, nullptr, 0));
  else MFP_SIMD(MfpComputeExtrema)(bins->labels->local.count, x, extrema);
  for (int64_t slice = 0; slice < bins->count * bins->slice_count; slice++)
    for (int k = 0; k < 2; k++) extrema[k] = fmax(extrema[k], bins->summaries[slice].extrema[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLabelBinsCountCells(const MfpLabelBins *bins, const double *x, const double *factors,
                                      MfpHistogramCells cells, double *masses)
{
  const int64_t mass_count = bins->count * cells.cell_count;
  const double *weights = bins->labels->weight;

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(masses, mass_count));
  for (int64_t bin = 0; bin < bins->count && !bins->count_cells; bin++)
    for (int64_t i = bins->offsets[bin]; i < bins->offsets[bin + 1]; i++)
      masses[bin * cells.cell_count +
             MfpFindHistogramCell(x[i], cells.low, cells.inverse_width, cells.cell_count)] +=
          factors ? factors[i] * weights[i] : weights[i];
  if (!bins->count_cells) PetscFunctionReturn(PETSC_SUCCESS);

  MfpStatisticsArguments arguments = GetArguments(bins, x);
  arguments.factors = MfpGetDeviceArray(factors, bins->labels->local.count, MFP_READ);
  arguments.low = cells.low;
  arguments.inverse_width = cells.inverse_width;
  arguments.cell_count = cells.cell_count;
  arguments.masses = (uint64_t *)MfpGetDeviceArray(masses, mass_count, MFP_READ_WRITE);
  PetscCall(MfpKernelLaunchThreads(bins->count_cells, 32 * bins->count * bins->slice_count, &arguments));
  MfpGetHostArray(masses, mass_count, MFP_READ_WRITE);
  for (int64_t k = 0; k < mass_count; k++) {
    uint64_t fixed_point_mass;
    memcpy(&fixed_point_mass, &masses[k], sizeof fixed_point_mass);
    masses[k] = (double)fixed_point_mass / MFP_FIXED_POINT_ONE;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Means, variances and histograms of the states, in bins of labels.
#include "particles/recorder_private.h"

static PetscErrorCode SetUpProbabilities(MfpRecorder recorder)
{
  MfpModel model = recorder->system->model;
  const char *name;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(recorder->system->pool, model->finite_state_count, &recorder->probabilities));
  for (int k = 0; k < model->finite_state_count; k++) {
    const MfpFiniteState *finite = &model->finite_states[k];
    const MfpSlab slab = MFP_REPLICATED(MFP_FLOAT64, "time,bin,level", recorder->settings.time_count + 1,
                                        recorder->settings.label_bin_count, finite->levels.count);
    PetscCall(MfpFormatString(recorder->system->pool, &name, "by_label/probabilities/%s",
                              model->states.names[finite->state]));
    PetscCall(MfpRecorderAddArray(recorder, name, slab, &recorder->probabilities[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderSetUpBins(MfpRecorder recorder)
{
  const MfpRecordSettings *settings = &recorder->settings;
  const MfpLabels *labels = &recorder->system->labels;
  const int64_t bin_count = settings->label_bin_count, state_count = recorder->system->model->states.count;
  const MfpSlab moments =
      MFP_REPLICATED(MFP_FLOAT64, "time,bin,state", settings->time_count + 1, bin_count, state_count);
  double *edges;

  PetscFunctionBegin;
  PetscCall(MfpRecorderAddTimes(recorder, "by_label/time", settings->time_count));
  PetscCall(MfpRecorderAddArray(recorder, "by_label/edges",
                                MFP_REPLICATED(MFP_FLOAT64, "edge", bin_count + 1), &edges));
  PetscCall(MfpRecorderAddArray(recorder, "by_label/mean", moments, &recorder->mean));
  PetscCall(MfpRecorderAddArray(recorder, "by_label/variance", moments, &recorder->variance));
  PetscCall(SetUpProbabilities(recorder));
  for (int64_t bin = 0; bin <= bin_count; bin++) edges[bin] = (double)bin / (double)bin_count;
  PetscCall(MfpLabelBinsCreate(recorder->system->pool, labels, bin_count, &recorder->bins));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderSetUpHistograms(MfpRecorder recorder)
{
  const int64_t time_count = recorder->settings.histogram_count + 1,
                state_count = recorder->system->model->states.count;
  const int64_t bin_count = recorder->settings.label_bin_count,
                cell_count = recorder->settings.histogram_bin_count;

  PetscFunctionBegin;
  PetscCall(MfpRecorderAddTimes(recorder, "histograms/time", time_count - 1));
  PetscCall(MfpRecorderAddArray(
      recorder, "histograms/edges",
      MFP_REPLICATED(MFP_FLOAT64, "time,state,edge", time_count, state_count, cell_count + 1),
      &recorder->histogram_edges));
  PetscCall(MfpRecorderAddArray(
      recorder, "histograms/density",
      MFP_REPLICATED(MFP_FLOAT64, "time,state,bin,cell", time_count, state_count, bin_count, cell_count),
      &recorder->density));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes moments [bin][state], the bin means of x, or of (x - center)^2 with `centers`. Empty bins get
/// NaN.
static PetscErrorCode AverageBins(MfpRecorder recorder, const double *centers, double *moments)
{
  const MfpLabels *labels = &recorder->system->labels;
  const int64_t state_count = recorder->system->model->states.count,
                length = recorder->settings.label_bin_count * state_count;
  const double *values = MfpSystemGetStateBuffer(recorder->system);

  PetscFunctionBegin;
  for (int64_t k = 0; k < state_count; k++)
    PetscCall(MfpLabelBinsSumMoments(&recorder->bins, values + k * labels->local.count,
                                     centers ? centers + k : nullptr, state_count, moments + k));
  PetscCall(MfpAllreduceSum(labels->comm, length, moments));
  for (int64_t k = 0; k < length; k++) moments[k] /= recorder->bins.weights[k / state_count];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes probabilities [bin][level] of a finite state, which MfpRecorderRecordObservables has found
/// finite.
static PetscErrorCode CountLevels(MfpRecorder recorder, const MfpFiniteState *finite, double *probabilities)
{
  const MfpLabels *labels = &recorder->system->labels;
  const int64_t bin_count = recorder->settings.label_bin_count, level_count = finite->levels.count;
  const double *levels = MfpSystemGetStateBuffer(recorder->system) + finite->state * labels->local.count;

  PetscFunctionBegin;
  PetscCall(MfpLabelBinsCountCells(&recorder->bins, levels, nullptr,
                                   (MfpHistogramCells){.inverse_width = 1, .cell_count = level_count},
                                   probabilities));
  PetscCall(MfpAllreduceSum(labels->comm, bin_count * level_count, probabilities));
  for (int64_t k = 0; k < bin_count * level_count; k++)
    probabilities[k] /= recorder->bins.weights[k / level_count];
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderRecordMoments(MfpRecorder recorder, int64_t record)
{
  const int64_t start = record * recorder->settings.label_bin_count * recorder->system->model->states.count;

  PetscFunctionBegin;
  PetscCall(AverageBins(recorder, nullptr, recorder->mean + start));
  PetscCall(AverageBins(recorder, recorder->mean + start, recorder->variance + start));
  for (int k = 0; k < recorder->system->model->finite_state_count; k++) {
    const MfpFiniteState *finite = &recorder->system->model->finite_states[k];
    PetscCall(CountLevels(recorder, finite,
                          recorder->probabilities[k] +
                              record * recorder->settings.label_bin_count * finite->levels.count));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes this rank's part of one state's density [bin][cell] between `low` and `high`. Absorbed ones
/// count only for `alive`.
static PetscErrorCode ComputeHistogram(MfpRecorder recorder, const double *x, double low, double high,
                                       double *edges, double *density)
{
  const int64_t cell_count = recorder->settings.histogram_bin_count;
  const MfpLabels *labels = &recorder->system->labels;
  const int alive_state = recorder->system->model->alive_state;
  const double *alive = alive_state < 0
                            ? nullptr
                            : MfpSystemGetStateBuffer(recorder->system) + alive_state * labels->local.count;

  PetscFunctionBegin;
  if (high - low <= 1e-9 * fabs(low)) high += 0.5 + 1e-3 * fabs(high), low -= 0.5 + 1e-3 * fabs(low);
  const double inverse_width = (double)cell_count / (high - low);
  for (int64_t cell = 0; cell <= cell_count; cell++) edges[cell] = low + (double)cell / inverse_width;
  PetscCall(MfpLabelBinsCountCells(
      &recorder->bins, x, alive == x ? nullptr : alive,
      (MfpHistogramCells){.low = low, .inverse_width = inverse_width, .cell_count = cell_count}, density));
  for (int64_t k = 0; k < recorder->bins.count * cell_count; k++)
    density[k] *= inverse_width / recorder->bins.weights[k / cell_count];
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderRecordHistograms(MfpRecorder recorder, int64_t record)
{
  const MfpLabels *labels = &recorder->system->labels;
  const int64_t state_count = recorder->system->model->states.count,
                cell_count = recorder->settings.histogram_bin_count;
  const int64_t length = recorder->settings.label_bin_count * cell_count, local_count = labels->local.count;
  const double *x = MfpSystemGetStateBuffer(recorder->system);
  double *ranges = recorder->reduction_buffer, *density = recorder->density + record * state_count * length;

  PetscFunctionBegin;
  for (int64_t k = 0; k < state_count; k++)
    PetscCall(MfpLabelBinsFindExtrema(&recorder->bins, x + k * local_count, &ranges[2 * k]));
  PetscCall(MfpAllreduceMax(labels->comm, 2 * state_count, ranges));
  for (int64_t k = 0; k < state_count; k++)
    PetscCall(ComputeHistogram(recorder, x + k * local_count, -ranges[2 * k], ranges[2 * k + 1],
                               recorder->histogram_edges + (record * state_count + k) * (cell_count + 1),
                               density + k * length));
  PetscCall(MfpAllreduceSum(labels->comm, state_count * length, density));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/forecast/score/results.h"

#include "io/series/forecast_file.h"
#include "tasks/forecast/score/scores.h"

constexpr int MAX_EXAMPLE_COUNT = 8;
constexpr int PATH_COUNT = 32;
constexpr int MAX_EXAMPLE_VALUE_COUNT = 1 << 22;
static const double fan_levels[] = {0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95};
constexpr int FAN_LEVEL_COUNT = sizeof fan_levels / sizeof *fan_levels;

/// The arrays from CURVE_SEASONAL_NAIVE on are written for examples only.
enum : int { CURVE_MEAN, CURVE_LOWER, CURVE_UPPER, CURVE_TRUTH, CURVE_SEASONAL_NAIVE, CURVE_COUNT };

/// This rank's windows, each padded with NaN to the same number of rows.
typedef struct {
  MfpRange range;
  int64_t row_count;
  bool is_example;
  float *curves[CURVE_COUNT]; ///< [windows][rows][targets]
  double *leads, *origins;
  int64_t *series;
  float *quantiles, *paths; ///< [windows][FAN_LEVEL_COUNT or PATH_COUNT][rows][targets]
  float *histories;         ///< [windows][context][targets], oldest first
  double *workspace;
} ForecastArrays;

static float StandardizeValue(const MfpDataset *data, int64_t channel, double value)
{
  return (float)((value - data->mean[channel]) * (data->scale[channel] > 0 ? 1 / data->scale[channel] : 0));
}

static void FillExample(MfpForecaster forecaster, const MfpWindow *window, const MfpPredictiveLaw *laws,
                        int64_t index, const ForecastArrays *arrays)
{
  const MfpDataset *data = &forecaster->data;
  const int64_t target_count = data->target_count, length = arrays->row_count * target_count;
  const int64_t value_count = PetscMin((window->end - window->origin) * target_count, length);
  MfpWindow shown = *window;
  double *path = arrays->workspace + MfpForecasterGetPathWorkspaceLength(forecaster);
  shown.end = shown.origin + value_count / target_count;
  for (int64_t k = 0; k < FAN_LEVEL_COUNT; k++) {
    const double score = MfpComputeNormalScore(fan_levels[k]);
    for (int64_t i = 0; i < length; i++)
      arrays->quantiles[(index * FAN_LEVEL_COUNT + k) * length + i] =
          i < value_count
              ? StandardizeValue(data, i % target_count, MfpPredictiveLawGetValue(&laws[i], score))
              : NAN;
  }
  for (uint32_t p = 0; p < PATH_COUNT; p++) {
    MfpForecasterSamplePath(forecaster, &shown, laws,
                            (MfpRandomStream){.iteration = MFP_SCORING_ITERATION, .sample = p},
                            arrays->workspace, path);
    for (int64_t i = 0; i < length; i++)
      arrays->paths[(index * PATH_COUNT + p) * length + i] =
          i < value_count ? StandardizeValue(data, i % target_count, path[i]) : NAN;
  }
  float *history = arrays->histories + index * forecaster->context * target_count;
  for (int64_t i = 0; i < forecaster->context * target_count; i++) history[i] = NAN;
  for (int64_t row = window->first; row < window->origin; row++) {
    const int64_t position =
        PetscMax(forecaster->context - 1 - llround(window->origin_time - data->time[row]), 0);
    for (int64_t c = 0; c < target_count; c++)
      if (!isnan(MfpDatasetGetZScore(data, row, c)))
        history[position * target_count + c] = MfpDatasetGetZScore(data, row, c);
  }
}

static void FillArrays(MfpForecaster forecaster, int64_t first, void *context)
{
  const ForecastArrays *arrays = context;
  const MfpDataset *data = &forecaster->data;
  const MfpPredictions *predictions = &forecaster->predictions;
  const int64_t target_count = data->target_count;
  for (int w = 0; w < predictions->count; w++) {
    const MfpWindow *window = &predictions->windows[w];
    const MfpPredictiveLaw *laws = predictions->laws + predictions->first_rows[w] * target_count;
    const int64_t index = first + w - arrays->range.first;
    arrays->series[index] = window->series;
    arrays->origins[index] = window->origin_time;
    if (arrays->is_example) FillExample(forecaster, window, laws, index, arrays);
    for (int64_t r = 0, row = window->origin; r < arrays->row_count; r++, row++) {
      arrays->leads[index * arrays->row_count + r] =
          row < window->end ? data->time[row] - window->origin_time : NAN;
      for (int c = 0; c < target_count; c++) {
        const MfpPredictiveLaw *law = &laws[r * target_count + c];
        double values[CURVE_COUNT] = {NAN, NAN, NAN, NAN, NAN};
        if (row < window->end) {
          values[CURVE_MEAN] = MfpPredictiveLawGetMean(law);
          values[CURVE_LOWER] = MfpPredictiveLawGetValue(law, -MFP_NORMAL_SCORE_95);
          values[CURVE_UPPER] = MfpPredictiveLawGetValue(law, MFP_NORMAL_SCORE_95);
          values[CURVE_TRUTH] = data->raw_values[row * data->channel_count + c];
          values[CURVE_SEASONAL_NAIVE] = MfpGetSeasonalNaiveValue(
              forecaster, window, row, c, predictions->last_values[w * target_count + c]);
        }
        for (int k = 0; k < CURVE_COUNT; k++)
          arrays->curves[k][(index * arrays->row_count + r) * target_count + c] =
              StandardizeValue(data, c, values[k]);
      }
    }
  }
}

static PetscErrorCode CreateArrays(MfpPool pool, MfpForecaster forecaster, const MfpWindowSample *sample,
                                   ForecastArrays *arrays)
{
  const MfpDataset *data = &forecaster->data;
  const MfpRange range = MfpWindowSampleGetLocalRange(sample, forecaster->batch_comm);
  double max_row_count = 1;

  PetscFunctionBegin;
  for (int64_t i = range.first; i < range.first + range.count; i++) {
    const MfpWindow window = MfpWindowSampleGetWindow(sample, i);
    max_row_count = fmax(max_row_count, (double)(window.end - window.origin));
  }
  PetscCall(MfpAllreduceMax(forecaster->batch_comm, 1, &max_row_count));
  arrays->range = range;
  // The limit keeps one window with many irregular rows from widening all of them.
  arrays->row_count = (int64_t)fmin(max_row_count, 4.0 * data->horizon + 16);
  const int64_t length = arrays->row_count * data->target_count;
  for (int k = 0; k < CURVE_COUNT; k++)
    PetscCall(MfpAllocate(pool, range.count * length, &arrays->curves[k]));
  PetscCall(MfpAllocate(pool, range.count * arrays->row_count, &arrays->leads));
  PetscCall(MfpAllocate(pool, range.count, &arrays->origins));
  PetscCall(MfpAllocate(pool, range.count, &arrays->series));
  if (!arrays->is_example) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(pool, range.count * FAN_LEVEL_COUNT * length, &arrays->quantiles));
  PetscCall(MfpAllocate(pool, range.count * PATH_COUNT * length, &arrays->paths));
  PetscCall(MfpAllocate(pool, range.count * forecaster->context * data->target_count, &arrays->histories));
  PetscCall(MfpAllocate(pool, MfpForecasterGetPathWorkspaceLength(forecaster) + length, &arrays->workspace));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteArrays(MfpPool pool, MfpForecaster forecaster, const MfpWindowSample *sample,
                                  bool is_example, MfpFile results, const char *group)
{
  constexpr int common_count = 7;
  const int64_t target_count = forecaster->data.target_count;
  const char *const curve_axes = "window,target,channel";
  ForecastArrays arrays = {.is_example = is_example};

  PetscFunctionBegin;
  PetscCall(CreateArrays(pool, forecaster, sample, &arrays));
  PetscCall(MfpForecasterForEachBatch(forecaster, sample, FillArrays, &arrays));
  const int64_t count = sample->count, row_count = arrays.row_count;
  const MfpSlab curve = MFP_REPLICATED(MFP_FLOAT32, curve_axes, count, row_count, target_count);
  const struct {
    const char *name;
    MfpSlab slab;
    const void *values;
  } datasets[] = {
      {"forecast", curve, arrays.curves[CURVE_MEAN]},
      {"lower_90", curve, arrays.curves[CURVE_LOWER]},
      {"upper_90", curve, arrays.curves[CURVE_UPPER]},
      {"truth", curve, arrays.curves[CURVE_TRUTH]},
      {"lead", MFP_REPLICATED(MFP_FLOAT64, "window,target", count, row_count), arrays.leads},
      {"origin", MFP_REPLICATED(MFP_FLOAT64, "window", count), arrays.origins},
      {"series", MFP_REPLICATED(MFP_INT64, "window", count), arrays.series},
      {"seasonal_naive", curve, arrays.curves[CURVE_SEASONAL_NAIVE]},
      {"quantiles",
       MFP_REPLICATED(MFP_FLOAT32, "window,level,target,channel", count, FAN_LEVEL_COUNT, row_count,
                      target_count),
       arrays.quantiles},
      {"samples",
       MFP_REPLICATED(MFP_FLOAT32, "window,sample,target,channel", count, PATH_COUNT, row_count,
                      target_count),
       arrays.paths},
      {"history",
       MFP_REPLICATED(MFP_FLOAT32, "window,time,channel", count, forecaster->context, target_count),
       arrays.histories}};
  for (size_t k = 0; k < (is_example ? PETSC_STATIC_ARRAY_LENGTH(datasets) : common_count); k++) {
    MfpSlab slab = datasets[k].slab;
    const char *name;
    slab.replicated = false;
    slab.box[0] = (MfpRange){arrays.range.first, forecaster->is_writer ? arrays.range.count : 0};
    for (int d = 1; d < slab.dimension_count; d++) slab.box[d] = (MfpRange){0, slab.shape[d]};
    PetscCall(MfpFormatString(pool, &name, "%s/%s", group, datasets[k].name));
    PetscCall(MfpFileWrite(results, name, slab, datasets[k].values));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastsWrite(MfpForecaster forecaster, const MfpWindowSample *sample, MfpFile results,
                                 const char *group)
{
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(forecaster->pool, &scratch));
  PetscCall(WriteArrays(scratch, forecaster, sample, false, results, group));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Writes the series' names and count, the origins in the data's time format, and the levels of the
/// quantiles.
static PetscErrorCode WriteCaptions(MfpPool pool, const MfpDataset *data, const MfpWindowSample *sample,
                                    MfpFile results, const char *group)
{
  const char *names[MAX_EXAMPLE_COUNT], *origins[MAX_EXAMPLE_COUNT], *path;

  PetscFunctionBegin;
  for (int64_t i = 0; i < sample->count; i++) {
    const MfpWindow window = MfpWindowSampleGetWindow(sample, i);
    names[i] = MfpDatasetGetSeriesName(data, window.series);
    PetscCall(MfpFormatString(pool, &origins[i], "%s",
                              MfpDatasetFormatRowTime(data, window.series, window.origin - 1).text));
  }
  PetscCall(MfpFormatString(pool, &path, "%s/series_name", group));
  PetscCall(MfpFileWriteStrings(results, path, (MfpList){(int)sample->count, names}));
  PetscCall(MfpFormatString(pool, &path, "%s/series_count", group));
  PetscCall(MfpFileWrite(results, path, MFP_SCALAR(MFP_INT64), &data->series_count));
  PetscCall(MfpFormatString(pool, &path, "%s/origin_text", group));
  PetscCall(MfpFileWriteStrings(results, path, (MfpList){(int)sample->count, origins}));
  PetscCall(MfpFormatString(pool, &path, "%s/quantile_level", group));
  PetscCall(MfpFileWrite(results, path, MFP_REPLICATED(MFP_FLOAT64, "level", FAN_LEVEL_COUNT), fan_levels));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Writes the local time, in seconds from 1970, of each step from the oldest of the context to the horizon.
static PetscErrorCode WriteDates(MfpPool pool, const MfpDataset *data, const MfpWindowSample *sample,
                                 int context, MfpFile results, const char *group)
{
  const int64_t step_count = context + data->horizon;
  const char *path;
  double *dates;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, sample->count * step_count, &dates));
  for (int64_t i = 0; i < sample->count; i++) {
    const MfpWindow window = MfpWindowSampleGetWindow(sample, i);
    for (int64_t step = 0; step < step_count; step++)
      dates[i * step_count + step] =
          data->calendar.axis.origin + data->series[window.series].utc_offset +
          MfpDatasetGetInstant(data, window.series, window.origin_time + (double)(step + 1 - context));
  }
  PetscCall(MfpFormatString(pool, &path, "%s/dates", group));
  PetscCall(MfpFileWrite(results, path, MFP_REPLICATED(MFP_FLOAT64, "window,step", sample->count, step_count),
                         dates));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetMaxExampleCount(MfpForecaster forecaster, const MfpDataset *data)
{
  const double value_count = ((double)PATH_COUNT * data->horizon + forecaster->context) * data->target_count;
  return PetscClipInterval(floor(MAX_EXAMPLE_VALUE_COUNT / value_count), 1,
                           PetscClipInterval(forecaster->max_example_count, 1, MAX_EXAMPLE_COUNT));
}

double MfpExamplesEstimateBytes(MfpForecaster forecaster)
{
  const MfpDataset *data = &forecaster->data;
  return GetMaxExampleCount(forecaster, data) * sizeof(float) * data->target_count *
         ((double)(PATH_COUNT + FAN_LEVEL_COUNT + CURVE_COUNT) * data->horizon + forecaster->context);
}

PetscErrorCode MfpExamplesWrite(MfpForecaster forecaster, const MfpDataset *data, MfpWindowSample sample,
                                MfpFile results, const char *group)
{
  MfpPool scratch;

  PetscFunctionBegin;
  sample = MfpWindowSampleLimitCount(sample, GetMaxExampleCount(forecaster, data));
  PetscCall(MfpPoolCreate(forecaster->pool, &scratch));
  PetscCall(WriteArrays(scratch, forecaster, &sample, true, results, group));
  PetscCall(WriteCaptions(scratch, data, &sample, results, group));
  if (data->calendar.axis.kind == MFP_AXIS_DATE)
    PetscCall(WriteDates(scratch, data, &sample, forecaster->context, results, group));
  PetscCall(MfpPoolDestroy(&scratch));
  if (forecaster->operations->write_examples)
    PetscCall(forecaster->operations->write_examples(forecaster, &sample, results, group));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/forecast/point/examples.h"

#include "tasks/forecast/features/knots.h"

constexpr int MAX_GRAPHON_NODES = 512;

/// Returns the difference between the population's forecast and its weighted mean at a target row of window
/// 0.
static double ComputeCommonShift(MfpPointForecaster f, const MfpPopulation *p, int64_t row, int channel)
{
  const int64_t target_count = f->config.data->target_count;
  const MfpKnotPosition step = MfpFindKnotPosition(f->batch.knots, (int)f->config.settings.steps,
                                                   f->batch.leads[row], (MfpKnotPosition){0});
  const double *means = p->weighted_means + step.left * target_count + channel;
  return f->member_forecasts[MFP_RIDGE_COUNT + (p - f->populations)][row * target_count + channel] -
         p->normalizations[channel].center -
         p->normalizations[channel].scale * MfpInterpolateKnots(step, means[0], means[target_count]);
}

/// Converts paths from the agent's normalization to z-scores, and adds the common drift.
static void DenormalizePaths(MfpPointForecaster f, const MfpPopulation *p, double *paths)
{
  const int64_t target_count = f->config.data->target_count, predictor_count = f->config.settings.predictors;
  const int row_count = (int)f->batch.first_row[1];
  for (int64_t n = 0; n <= f->config.settings.steps; n++) {
    const double lead = f->batch.knots[n];
    const MfpKnotPosition position =
        row_count > 1 ? MfpFindKnotPosition(f->batch.leads, row_count - 1, lead, (MfpKnotPosition){0})
                      : (MfpKnotPosition){0};
    for (int c = 0; c < target_count; c++) {
      double shift = 0;
      if (row_count > 0 && lead > 0)
        shift = MfpInterpolateKnots(position, ComputeCommonShift(f, p, position.left, c),
                                    ComputeCommonShift(f, p, position.left + (row_count > 1), c));
      for (int64_t i = 0; i < predictor_count; i++) {
        double *state = &paths[(n * predictor_count + i) * target_count + c];
        *state = p->normalizations[c].center + p->normalizations[c].scale * *state + shift;
      }
    }
  }
}

/// The destination of example `index` of `count`.
typedef struct {
  MfpPool pool;
  MfpFile file;
  const char *group;
  int64_t index, count;
  bool is_writer;
} ExampleLocation;

/// Writes one example of the array whose other dimensions `slab` gives from the second on.
static PetscErrorCode WriteExample(ExampleLocation example, const char *name, MfpSlab slab,
                                   const double *values)
{
  PetscFunctionBegin;
  slab.replicated = false;
  slab.box[0] = (MfpRange){example.index, example.is_writer};
  for (int k = 1; k < slab.dimension_count; k++) slab.box[k] = (MfpRange){0, slab.shape[k]};
  PetscCall(MfpFormatString(example.pool, &name, "%s/%s", example.group, name));
  PetscCall(MfpFileWrite(example.file, name, slab, values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WritePopulation(MfpPointForecaster f, ExampleLocation example)
{
  const int64_t time_count = f->config.settings.steps + 1, count = f->config.settings.predictors;
  const int64_t target_count = f->config.data->target_count, examples = example.count;
  const MfpPopulation *main_population = MfpPointForecasterGetMainPopulation(f);
  double *paths, *weights, *graphon = nullptr;
  MfpPool scratch;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(example.pool, &scratch));
  PetscCall(MfpAllocate(scratch, time_count * count * target_count, &paths));
  PetscCall(MfpAllocate(scratch, time_count * count, &weights));
  if (count <= MAX_GRAPHON_NODES) PetscCall(MfpAllocate(scratch, count * count, &graphon));
  if (f->grid.batch_rank == 0) {
    PetscCall(MfpPredictorsGatherPopulation(main_population->engine, 0, paths, weights, graphon));
    DenormalizePaths(f, main_population, paths);
  }
  PetscCall(WriteExample(example, "labels", MFP_REPLICATED(MFP_FLOAT64, "window,predictor", examples, count),
                         f->batch.labels));
  PetscCall(WriteExample(
      example, "paths",
      MFP_REPLICATED(MFP_FLOAT64, "window,time,predictor,channel", examples, time_count, count, target_count),
      paths));
  PetscCall(WriteExample(example, "shares",
                         MFP_REPLICATED(MFP_FLOAT64, "window,time,predictor", examples, time_count, count),
                         weights));
  if (graphon)
    PetscCall(WriteExample(example, "graphon",
                           MFP_REPLICATED(MFP_FLOAT64, "window,predictor,other", examples, count, count),
                           graphon));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointExamplesWrite(MfpPointForecaster f, const MfpWindowSample *sample, MfpFile results,
                                     const char *group)
{
  const MfpPopulation *main_population = MfpPointForecasterGetMainPopulation(f);
  const unsigned member_mask = 1U << (MFP_RIDGE_COUNT + (main_population - f->populations));
  const MfpSamplingOptions options = {.noise = sample->noise};
  ExampleLocation example = {.pool = f->pool,
                             .file = results,
                             .group = group,
                             .count = sample->count,
                             .is_writer = f->grid.rank == 0};
  PetscFunctionBegin;
  if (!main_population->engine) PetscFunctionReturn(PETSC_SUCCESS);
  for (; example.index < sample->count; example.index++) {
    const MfpWindow window = MfpWindowSampleGetWindow(sample, example.index);
    if (f->grid.batch_rank == 0)
      PetscCall(MfpPointForecasterEvaluate(f, 1, &window, &options, member_mask, nullptr));
    PetscCall(WritePopulation(f, example));
  }
  PetscCall(MfpFormatString(f->pool, &group, "%s/path_lead", group));
  PetscCall(MfpFileWrite(results, group, MFP_REPLICATED(MFP_FLOAT64, "time", f->config.settings.steps + 1),
                         f->batch.knots));
  PetscFunctionReturn(PETSC_SUCCESS);
}

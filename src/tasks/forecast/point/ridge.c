#include "tasks/forecast/point/ridge.h"

#include <petscblaslapack.h>

#include "backend/cpu/product.h"
#include "tasks/forecast/features/knots.h"

/// The moments are accumulated over about this many equations at once.
constexpr int CHUNK_ROW_COUNT = 256;

/// Returns a regression with its sizes, and no arrays.
static MfpRidge GetShape(const MfpDataset *data, MfpRidgeConfig config)
{
  const int bin_count = (int)config.bin_count, lead_count = data->horizon + 1;
  return (MfpRidge){
      .config = config,
      .data = data,
      .equation_count = config.joint ? 1 : data->target_count,
      .input_count = 1 + (config.joint ? data->channel_count * bin_count + data->known_count * data->horizon
                                       : bin_count),
      .output_count = config.joint ? data->target_count * lead_count : lead_count};
}

PetscErrorCode MfpRidgeCreate(MfpPool pool, const MfpDataset *data, int context, double min_unit,
                              MfpRidgeConfig config, MfpRidge *ridge)
{
  const int bin_count = (int)config.bin_count;
  PetscFunctionBegin;
  *ridge = GetShape(data, config);
  ridge->min_unit = min_unit;
  PetscCall(MfpAllocate(pool, bin_count + 1, &ridge->edges));
  PetscCall(MfpAllocate(pool, (int64_t)ridge->input_count * MfpGetPaddedWidth(ridge->output_count),
                        &ridge->weights));
  PetscCall(MfpAllocate(pool, bin_count, &ridge->inverse_widths));
  MfpComputeGeometricEdges(context, bin_count, ridge->edges);
  for (int k = 0; k < bin_count; k++)
    ridge->inverse_widths[k] = 1.0 / (ridge->edges[k + 1] - ridge->edges[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpRidgeComputeRegressors(const MfpRidge *ridge, const MfpHistory *history, MfpReal *x,
                               MfpNormalization *normalizations)
{
  const MfpDataset *data = ridge->data;
  const int64_t bin_count = ridge->config.bin_count, stride = MfpGetPaddedWidth(ridge->input_count);
  const bool joint = ridge->config.joint;
  for (int c = 0; c < (joint ? data->channel_count : data->target_count); c++) {
    MfpReal *regressors = x + c * (joint ? bin_count : stride);
    MfpNormalization normalization = {0, 1};
    if (c < data->target_count)
      normalizations[c] = normalization =
          MfpHistoryGetNormalization(history, c, (MfpWindowScaling)ridge->config.scaling, 0);
    const double inverse_scale = 1 / normalization.scale;
    const double *integral = history->integral + c;
    double previous_sum = 0;
    for (int k = 0; k < bin_count; k++) {
      const double sum = integral[(int64_t)ridge->edges[k + 1] * data->channel_count];
      regressors[k] =
          (MfpReal)(inverse_scale * ((sum - previous_sum) * ridge->inverse_widths[k] - normalization.center));
      previous_sum = sum;
    }
  }
  if (joint)
    for (int i = 0; i < data->known_count * data->horizon; i++)
      x[data->channel_count * bin_count + i] = (MfpReal)history->known_values[data->known_count + i];
  for (int e = 0; e < ridge->equation_count; e++) x[e * stride + ridge->input_count - 1] = 1;
}

void MfpRidgeApply(const MfpRidge *ridge, int window_count, const MfpReal *x, MfpReal *y)
{
  const int stride = MfpGetPaddedWidth(ridge->output_count);
  const MfpProductShape shape = {window_count * ridge->equation_count,  stride, ridge->input_count,
                                 MfpGetPaddedWidth(ridge->input_count), stride, stride};
  if (window_count) MfpMultiplyMatrices(shape, x, ridge->weights, y);
}

/// Returns the index of the regressor that holds the last value of an output's channel.
static int GetLastValueInput(const MfpRidge *ridge, int output)
{
  return output / (ridge->data->horizon + 1) * (int)ridge->config.bin_count;
}

/// The equations of a range of windows. The response is the change from the last value, or NaN if unobserved.
typedef struct {
  MfpHistory history;
  int row_count;
  MfpReal *x, *change;  ///< [rows][MfpGetPaddedWidth(inputs)], [rows][MfpGetPaddedWidth(outputs)]
  double *error_scales; ///< [rows] the factor on the errors of each equation
  MfpNormalization *normalizations;
} RidgeEquations;

static PetscErrorCode CreateEquations(MfpPool pool, const MfpRidge *ridge, int64_t window_count,
                                      RidgeEquations *e)
{
  PetscFunctionBegin;
  PetscCall(MfpHistoryCreate(pool, ridge->data, ridge->edges[ridge->config.bin_count], ridge->min_unit,
                             &e->history));
  PetscCall(
      MfpAllocate(pool, window_count * ridge->equation_count * MfpGetPaddedWidth(ridge->input_count), &e->x));
  PetscCall(MfpAllocate(pool, window_count * ridge->equation_count * MfpGetPaddedWidth(ridge->output_count),
                        &e->change));
  PetscCall(MfpAllocate(pool, ridge->data->target_count, &e->normalizations));
  PetscCall(MfpAllocate(pool, window_count * ridge->equation_count, &e->error_scales));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// At irregular times, each integer lead takes the last target that rounds to it.
static PetscErrorCode FillEquations(RidgeEquations *e, const MfpRidge *ridge, const MfpWindowSample *sample,
                                    MfpRange range)
{
  const MfpDataset *data = ridge->data;
  // In relative units, the change after a constant history is unbounded, so it is clipped.
  const double max_change = ridge->min_unit > 0 ? 12 : INFINITY;
  PetscFunctionBegin;
  e->row_count = (int)range.count * ridge->equation_count;
  for (int64_t i = 0; i < (int64_t)e->row_count * MfpGetPaddedWidth(ridge->output_count); i++)
    e->change[i] = NAN;
  for (int w = 0; w < range.count; w++) {
    PetscCall(MfpWindowSampleReadHistory(sample, range.first + w, &e->history));
    const MfpWindow window = e->history.window;
    MfpRidgeComputeRegressors(
        ridge, &e->history, e->x + (int64_t)w * ridge->equation_count * MfpGetPaddedWidth(ridge->input_count),
        e->normalizations);
    for (int c = 0; c < data->target_count; c++) {
      MfpReal *change = e->change + MfpRidgeGetOutputOffset(ridge, w, c);
      const double inverse_scale = 1 / e->normalizations[c].scale;
      if (c < ridge->equation_count)
        e->error_scales[w * ridge->equation_count + c] =
            ridge->config.relative ? 1 : e->normalizations[c].scale;
      for (int64_t row = window.origin; row < window.end; row++) {
        const float value = MfpDatasetGetZScore(data, row, c);
        const int lead = (int)(data->time[row] - window.origin_time + 0.5);
        if (!isnan(value))
          change[PetscMin(lead, data->horizon)] = (MfpReal)PetscClipInterval(
              inverse_scale * (value - e->history.last[c]), -max_change, max_change);
      }
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// With missing targets, each output would need its own Gram matrix. Instead they share one, in which an
/// equation is weighted by its number of observed targets, and the moments of each output are rescaled to the
/// total weight. Only the change from the last value is estimated this way, which limits the variance. The
/// estimate is exact if no target is missing.
typedef struct {
  double *products; ///< [inputs][inputs + outputs] X'X beside X'change
  double *counts;   ///< [outputs] the weighted number of observed targets
  double *weight;   ///< the total weight of the equations
  int64_t length;   ///< the total length of the three arrays, which are contiguous
} RidgeMoments;

static void AccumulateMoments(RidgeMoments *moments, const MfpRidge *ridge, const RidgeEquations *e,
                              double *table)
{
  const int input_count = ridge->input_count, output_count = ridge->output_count,
            width = input_count + output_count;
  for (int64_t r = 0; r < e->row_count; r++) {
    const MfpReal *x = e->x + r * MfpGetPaddedWidth(input_count),
                  *change = e->change + r * MfpGetPaddedWidth(output_count);
    double *row = table + r * width;
    int observed_count = 0;
    for (int o = 0; o < output_count; o++) observed_count += !isnan(change[o]);
    const double size = e->error_scales[r], root = size * sqrt(observed_count),
                 inverse = observed_count ? size / sqrt(observed_count) : 0;
    for (int i = 0; i < input_count; i++) row[i] = root * x[i];
    for (int o = 0; o < output_count; o++) {
      row[input_count + o] = isnan(change[o]) ? 0 : inverse * change[o];
      moments->counts[o] += isnan(change[o]) ? 0 : size * size;
    }
    *moments->weight += size * size * observed_count;
  }
  // The Gram matrix is symmetric, so each band of rows is computed from the diagonal onward.
  for (int first = 0, band = 64; first < input_count; first += band) {
    const MfpProductShape shape = {PetscMin(band, input_count - first),
                                   width - first,
                                   e->row_count,
                                   width,
                                   width,
                                   width,
                                   .transpose_a = true,
                                   .accumulate = true};
    MfpMultiplyMatricesDouble(shape, table + first, table + first,
                              moments->products + (int64_t)first * (width + 1));
  }
}

static PetscErrorCode ComputeMoments(MfpPool pool, MPI_Comm comm, const MfpRidge *ridge,
                                     const MfpWindowSample *train, RidgeMoments *moments)
{
  const int64_t width = ridge->input_count + ridge->output_count,
                chunk = PetscMax(1, CHUNK_ROW_COUNT / ridge->equation_count);
  MfpBatchIterator iterator = MfpBatchIteratorCreate(train, comm, comm, chunk, "ridge window");
  RidgeEquations equations;
  double *table;
  PetscFunctionBegin;
  moments->length = ridge->input_count * width + ridge->output_count + 1;
  PetscCall(MfpAllocate(pool, moments->length, &moments->products));
  moments->counts = moments->products + ridge->input_count * width;
  moments->weight = moments->counts + ridge->output_count;
  PetscCall(CreateEquations(pool, ridge, chunk, &equations));
  PetscCall(MfpAllocate(pool, chunk * ridge->equation_count * width, &table));
  while (MfpBatchIteratorAdvance(&iterator)) {
    PetscCall(FillEquations(&equations, ridge, train, iterator.batch));
    AccumulateMoments(moments, ridge, &equations, table);
  }
  PetscCall(iterator.error);
  PetscCall(MfpAllreduceSum(comm, moments->length, moments->products));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Solves for the weights with the configured penalty. `workspace` is [inputs + outputs][inputs].
static PetscErrorCode SolveNormalEquations(MfpRidge *ridge, const RidgeMoments *moments, double *workspace)
{
  const int64_t input_count = ridge->input_count, output_count = ridge->output_count,
                width = input_count + output_count;
  const double *products = moments->products;
  double *gram = workspace, *solution = workspace + input_count * input_count, mean_square = 0;
  PetscBLASInt order = (PetscBLASInt)input_count, columns = (PetscBLASInt)output_count, info;
  PetscFunctionBegin;
  for (int64_t i = 0; i < input_count; i++) {
    for (int64_t j = i; j < input_count; j++)
      gram[i * input_count + j] = gram[j * input_count + i] = products[i * width + j];
    mean_square += products[i * width + i] / (double)input_count;
  }
  for (int o = 0; o < output_count; o++) {
    const double scale = moments->counts[o] > 0 ? *moments->weight / moments->counts[o] : 0;
    const double *latest = gram + GetLastValueInput(ridge, o) * input_count;
    for (int64_t i = 0; i < input_count; i++)
      solution[o * input_count + i] = latest[i] + scale * products[i * width + input_count + o];
  }
  for (int64_t i = 0; i < input_count; i++)
    gram[i * (input_count + 1)] += ridge->config.penalty * fmax(mean_square, 1e-9);
  LAPACKpotrf_("L", &order, gram, &order, &info);
  MfpCheck(info == 0, PETSC_COMM_SELF,
           "the training values are too extreme for a regression; see data.outliers");
  LAPACKpotrs_("L", &order, &columns, gram, &order, solution, &order, &info);
  for (int64_t i = 0; i < input_count; i++)
    for (int64_t o = 0; o < output_count; o++)
      ridge->weights[i * MfpGetPaddedWidth(ridge->output_count) + o] = (MfpReal)solution[o * input_count + i];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveAndBroadcast(MfpRidge *ridge, MPI_Comm comm, const RidgeMoments *moments,
                                        double *workspace)
{
  int rank;
  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCall(
      MfpSynchronizeError(comm, rank == 0 ? SolveNormalEquations(ridge, moments, workspace) : PETSC_SUCCESS));
  PetscCallMPI(MPI_Bcast(ridge->weights, ridge->input_count * MfpGetPaddedWidth(ridge->output_count),
                         sizeof(MfpReal) == sizeof(double) ? MPI_DOUBLE : MPI_FLOAT, 0, comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeMeanSquaredError(const MfpRidge *ridge, MPI_Comm comm, const RidgeEquations *e,
                                              MfpReal *y, double *error)
{
  const int64_t stride = MfpGetPaddedWidth(ridge->output_count), lead_count = ridge->data->horizon + 1;
  double squares = 0, count = 0;
  PetscFunctionBegin;
  MfpRidgeApply(ridge, e->row_count / ridge->equation_count, e->x, y);
  for (int64_t r = 0; r < e->row_count; r++)
    for (int first = 0; first < ridge->output_count; first += (int)lead_count) {
      const double latest = e->x[r * MfpGetPaddedWidth(ridge->input_count) + GetLastValueInput(ridge, first)];
      for (int64_t i = r * stride + first; i < r * stride + first + lead_count; i++)
        if (!isnan(e->change[i])) {
          squares += PetscSqr(e->error_scales[r] * (y[i] - latest - e->change[i]));
          count++;
        }
    }
  double sums[2] = {squares, count};
  PetscCall(MfpAllreduceSum(comm, 2, sums));
  *error = sums[0] / fmax(sums[1], 1);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Decreases the penalty until four consecutive values give no improvement.
static PetscErrorCode SelectPenalty(MfpRidge *ridge, MfpPool pool, MPI_Comm comm, const RidgeMoments *moments,
                                    const MfpWindowSample *validation, double *workspace)
{
  static const double penalties[] = {30, 3, 1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6};
  const MfpRange local_range = MfpWindowSampleGetLocalRange(validation, comm);
  RidgeEquations equations;
  MfpReal *y;
  int best = 0;
  PetscFunctionBegin;
  PetscCall(CreateEquations(pool, ridge, local_range.count, &equations));
  PetscCall(FillEquations(&equations, ridge, validation, local_range));
  PetscCall(MfpAllocate(pool, (int64_t)equations.row_count * MfpGetPaddedWidth(ridge->output_count), &y));
  ridge->error = INFINITY;
  MfpProgress progress = MfpProgressBegin(comm, "ridge penalty", 0, 0);
  for (int k = 0; k < (int)(sizeof penalties / sizeof *penalties) && k <= best + 4; k++) {
    double error = 0;
    PetscCall(MfpProgressUpdate(&progress, k));
    ridge->config.penalty = penalties[k];
    PetscCall(SolveAndBroadcast(ridge, comm, moments, workspace));
    PetscCall(ComputeMeanSquaredError(ridge, comm, &equations, y, &error));
    if (error < ridge->error * (1 - 1e-5)) {
      ridge->error = error;
      best = k;
    }
  }
  ridge->config.penalty = penalties[best];
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpRidgeEstimateFitBytes(const MfpDataset *data, MfpRidgeConfig config, double validation_count)
{
  const MfpRidge ridge = GetShape(data, config);
  const double width = ridge.input_count + ridge.output_count,
               row_count = PetscMax(CHUNK_ROW_COUNT, ridge.equation_count);
  return width * (ridge.input_count * (2 * sizeof(double) + sizeof(MfpReal)) +
                  row_count * (sizeof(double) + sizeof(MfpReal))) +
         validation_count * ridge.equation_count * (width + ridge.output_count) * sizeof(MfpReal);
}

PetscErrorCode MfpRidgeFit(MfpRidge *ridge, MfpPool pool, MPI_Comm comm, MfpWindowSample train,
                           const MfpWindowSample *validation, double max_multiplications)
{
  const MfpDataset *data = ridge->data;
  const double read_cost = 40.0 * data->channel_count * (train.windows.context + data->horizon);
  const double cost = read_cost + (double)ridge->equation_count * ridge->input_count *
                                      (ridge->input_count / 2.0 + ridge->output_count);
  MfpPool scratch;
  RidgeMoments moments;
  double *workspace;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpAllocate(scratch, (int64_t)ridge->input_count * (ridge->input_count + ridge->output_count),
                        &workspace));
  train = MfpWindowSampleLimitCount(train, fmax(max_multiplications / cost, 64));
  PetscCall(ComputeMoments(scratch, comm, ridge, &train, &moments));
  if (validation) PetscCall(SelectPenalty(ridge, scratch, comm, &moments, validation, workspace));
  PetscCall(SolveAndBroadcast(ridge, comm, &moments, workspace));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

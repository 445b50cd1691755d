#include "tasks/forecast/features/panel.h"

#include "base/progress.h"
#include "tasks/forecast/features/knots.h"

constexpr int MAX_RANK = 8;
constexpr int MAX_CHANNEL_COUNT = 8;
constexpr int MAX_FITTED_SLOT_COUNT = 2048;
constexpr int POWER_ITERATION_COUNT = 8;

/// In units of a series' scale.
constexpr double MIN_SPIKE_SIZE = 8;

/// The field tables may have this many time slots for each row of the dataset.
constexpr int64_t MAX_SLOTS_PER_ROW = 8;

static int64_t GetStep(const MfpDataset *data, int64_t row)
{
  return (int64_t)floor(data->time[row] + 0.5);
}

/// Returns the range of steps of all series.
static MfpRange GetStepRange(const MfpDataset *data)
{
  int64_t first = INT64_MAX, last = INT64_MIN;
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++) {
    first = PetscMin(first, GetStep(data, series->first));
    last = PetscMax(last, GetStep(data, series->end - 1));
  }
  return (MfpRange){first, last - first + 1};
}

bool MfpPanelHasCommonTimes(const MfpDataset *data)
{
  int64_t row_count = 0;
  for (int64_t s = 0; s < data->series_count; s++) row_count += data->series[s].end - data->series[s].first;
  return data->series_count > 1 && 2 * row_count >= 3 * GetStepRange(data).count;
}

PetscErrorCode MfpPanelCreate(MfpPool pool, const MfpFeatureLayout *layout, MfpPanelCoupling coupling,
                              MfpList names, MfpPanel *panel)
{
  const MfpDataset *data = layout->data;
  const int length = (int)PetscMin(layout->config.context, PetscMax(2 * data->horizon, 8));
  int label;

  PetscFunctionBegin;
  *panel = (MfpPanel){.layout = layout, .coupling = coupling, .names = {.pool = pool}};
  for (int i = 0; i < names.count; i++) PetscCall(MfpNamesAdd(&panel->names, names.items[i], &label));
  if (coupling == MFP_PANEL_UNCOUPLED) PetscFunctionReturn(PETSC_SUCCESS);
  panel->rank = coupling == MFP_PANEL_NETWORK ? 1 : PetscMin(names.count, MAX_RANK);
  panel->channel_count = PetscMin(data->target_count, MAX_CHANNEL_COUNT);
  panel->bin_count = PetscMin(length, MFP_FIELD_BIN_COUNT);
  panel->feature_count = 1 + panel->channel_count * MfpPanelGetChannelFeatureCount(panel);
  MfpComputeGeometricEdges(length, panel->bin_count, panel->bin_edges);
  PetscCall(MfpAllocate(pool, 2 * (int64_t)names.count * panel->channel_count, &panel->normalizations));
  PetscCall(MfpAllocate(pool, (int64_t)names.count * panel->rank, &panel->loadings));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPanelSetNetwork(MfpPanel *panel, MPI_Comm comm, const MfpNetwork *network)
{
  PetscFunctionBegin;
  PetscCall(
      MfpAllocate(panel->names.pool, 3 * network->row_start[network->node_count], &panel->network_edges));
  for (int node = 0; node < network->node_count; node++) {
    const int reader = MfpNamesFind(&panel->names, MfpNetworkGetNodeName(network, node));
    for (int64_t k = network->row_start[node]; reader >= 0 && k < network->row_start[node + 1]; k++) {
      const int source = MfpNamesFind(&panel->names, MfpNetworkGetNodeName(network, network->column[k]));
      if (source < 0 || source == reader) continue;
      double *edge = panel->network_edges + 3 * panel->edge_count++;
      edge[0] = reader;
      edge[1] = source;
      edge[2] = network->weight[k];
    }
  }
  MfpCheck(
      panel->edge_count > 0, comm,
      "forecast.coupling: no edge of the network joins two series of the data; the nodes have ids such as "
      "'%s', and the series such as '%s'",
      MfpNetworkGetNodeName(network, 0), MfpNamesGet(&panel->names, 0));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns x_v at a row of `series`, or NaN if it is missing or the first row of an extreme jump, which may
/// be a typo. An unknown series has the normalization of the dataset.
static float GetStandardizedValue(const MfpPanel *panel, int64_t series, int label, int64_t row, int channel)
{
  const MfpDataset *data = panel->layout->data;
  const MfpColumnStatistics *statistics = &panel->layout->statistics[channel];
  const double *values = data->raw_values + row * data->channel_count + channel;
  if (label < 0 && panel->layout->config.is_heterogeneous) return NAN;
  const double *normalization =
      label < 0 ? (const double[]){statistics->center, statistics->scale}
                : panel->normalizations + 2 * ((int64_t)label * panel->channel_count + channel);
  const double value = (values[0] - normalization[0]) / normalization[1];
  if (fabs(value) > MIN_SPIKE_SIZE && row > data->series[series].first &&
      4 * fabs(values[-data->channel_count] - normalization[0]) < fabs(values[0] - normalization[0]))
    return NAN;
  return MfpCompressFeature((float)value);
}

/// Sets the center and the scale from winsorized moments. A series with no rows in `split` uses its first
/// ones.
static void FitNormalization(const MfpPanel *panel, const MfpSeries *series, MfpSplit split, int channel,
                             double normalization[static 2])
{
  const MfpDataset *data = panel->layout->data;
  const int64_t row_count =
      PetscMax(MfpSeriesGetRows(series, split).count, PetscMin(series->end - series->first, 8));
  double center = 0, scale = INFINITY;
  for (int iteration = 0; iteration < 5; iteration++) {
    double count = 0, sum = 0, deviation = 0;
    for (int64_t row = series->first; row < series->first + row_count; row += 1 + row_count / 1000) {
      const double difference = data->raw_values[row * data->channel_count + channel] - center;
      if (isnan(difference)) continue;
      count++;
      sum += PetscClipInterval(difference, -5 * scale, 5 * scale);
      deviation += fmin(fabs(difference), 5 * scale);
    }
    center += sum / fmax(count, 1);
    scale = 1.25 * deviation / fmax(count, 1);
  }
  normalization[0] = center;
  normalization[1] = scale > 1e-12 * fabs(center) ? scale : panel->layout->statistics[channel].scale;
}

/// Fields on every `stride`-th step of a range, with the number of series that are present.
typedef struct {
  MfpRange steps;
  int64_t stride;
  MfpSplit split;
  float *fields, *counts; ///< [slots][channel_count][rank], [slots][channel_count]
} FieldTable;

typedef enum : int { SUM_MEAN, SUM_COMPONENTS, SUM_LOADINGS } FieldPass;

/// One pass over the observations of a series. The components are those of its deviations from the panel's
/// mean.
static void AccumulateSeries(const MfpPanel *panel, int64_t series, int label, FieldPass pass,
                             const FieldTable *table)
{
  const MfpDataset *data = panel->layout->data;
  const MfpRange rows = MfpSeriesGetRows(&data->series[series], table->split);
  if (label < 0 && pass != SUM_MEAN) return;
  double *loadings = panel->loadings + (int64_t)PetscMax(label, 0) * panel->rank;
  for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
    const int64_t step = GetStep(data, row) - table->steps.first;
    if (step % table->stride) continue;
    for (int c = 0; c < panel->channel_count; c++) {
      const int64_t cell = step / table->stride * panel->channel_count + c;
      const float value = GetStandardizedValue(panel, series, label, row, c);
      float *fields = table->fields + cell * panel->rank;
      if (isnan(value)) continue;
      if (pass == SUM_MEAN) fields[0] += (value - fields[0]) / ++table->counts[cell];
      for (int r = 1; r < panel->rank && pass == SUM_COMPONENTS; r++)
        fields[r] += (float)loadings[r] * (value - fields[0]) / table->counts[cell];
      for (int r = 1; r < panel->rank && pass == SUM_LOADINGS; r++)
        loadings[r] += fields[r] * (value - fields[0]);
    }
  }
}

static PetscErrorCode CreateFieldTable(MfpPool pool, const MfpPanel *panel, FieldTable *table)
{
  const int64_t cell_count = (table->steps.count / table->stride + 1) * panel->channel_count;
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, cell_count * panel->rank, &table->fields));
  PetscCall(MfpAllocate(pool, cell_count, &table->counts));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Gram-Schmidt on the columns of the loadings, to a mean square of 1.
static void OrthonormalizeLoadings(const MfpPanel *panel)
{
  const int64_t count = panel->names.count, rank = panel->rank;
  double *loadings = panel->loadings;
  for (int r = 1; r < rank; r++)
    for (int q = 0; q <= r; q++) {
      double product = 0;
      for (int64_t v = 0; v < count; v++)
        product += loadings[v * rank + r] * loadings[v * rank + q] / (double)count;
      for (int64_t v = 0; v < count; v++)
        if (q < r) loadings[v * rank + r] -= product * loadings[v * rank + q];
        else loadings[v * rank + r] /= sqrt(product) + 1e-12;
    }
}

/// Collective. Updates `progress` at about 32 of the series of pass `pass_index`.
static PetscErrorCode PollSeriesLoop(MfpProgress *progress, const MfpDataset *data, int64_t series,
                                     int pass_index)
{
  return series % (data->series_count / 32 + 1) ? PETSC_SUCCESS : MfpProgressUpdate(progress, pass_index);
}

PetscErrorCode MfpPanelFit(MfpPanel *panel, MPI_Comm comm, MfpSplit split)
{
  const MfpDataset *data = panel->layout->data;
  const int64_t rank = panel->rank;
  FieldTable table = {.steps = GetStepRange(data), .split = split};
  MfpProgress progress =
      MfpProgressBegin(comm, "graphon pass", 0, 1 + (rank > 1) * POWER_ITERATION_COUNT * 3);
  MfpPool scratch;

  PetscFunctionBegin;
  for (int64_t s = 0; s < data->series_count; s++) {
    PetscCall(PollSeriesLoop(&progress, data, s, 0));
    for (int c = 0; c < panel->channel_count; c++)
      FitNormalization(panel, &data->series[s], split, c,
                       panel->normalizations + 2 * (s * panel->channel_count + c));
    for (int r = 0; r < rank; r++)
      panel->loadings[s * rank + r] = cos(PETSC_PI * r * ((double)s + 0.5) / (double)data->series_count);
  }
  table.stride = (table.steps.count / MAX_FITTED_SLOT_COUNT) | 1;
  for (int iteration = 0; rank > 1 && iteration < POWER_ITERATION_COUNT; iteration++) {
    PetscCall(MfpPoolCreate(panel->names.pool, &scratch));
    PetscCall(CreateFieldTable(scratch, panel, &table));
    for (FieldPass pass = SUM_MEAN; pass <= SUM_LOADINGS; pass++)
      for (int s = 0; s < data->series_count; s++) {
        PetscCall(PollSeriesLoop(&progress, data, s, 1 + 3 * iteration + pass));
        AccumulateSeries(panel, s, s, pass, &table);
      }
    OrthonormalizeLoadings(panel);
    PetscCall(MfpPoolDestroy(&scratch));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int64_t GetMaxSlotCount(const MfpDataset *data)
{
  return MAX_SLOTS_PER_ROW * data->row_count + (1 << 20);
}

static PetscErrorCode CheckSlotCount(MPI_Comm comm, const MfpDataset *data, int64_t slot_count)
{
  PetscFunctionBegin;
  MfpCheck(slot_count <= GetMaxSlotCount(data), comm,
           "forecast.coupling: the series span %" PRId64 " time steps with only %" PRId64
           " rows; select a common period with data.span, or train with forecast.coupling = none",
           slot_count, data->row_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeLearnedFields(MfpPanel *panel, MfpPool pool, MPI_Comm comm)
{
  const MfpDataset *data = panel->layout->data;
  FieldTable table = {.steps = GetStepRange(data), .stride = 1, .split = MFP_SPLIT_ALL};
  MfpProgress progress = MfpProgressBegin(comm, "graphon pass", 0, 2);

  PetscFunctionBegin;
  PetscCall(CheckSlotCount(comm, data, table.steps.count));
  PetscCall(CreateFieldTable(pool, panel, &table));
  for (FieldPass pass = SUM_MEAN; pass <= SUM_COMPONENTS; pass++)
    for (int64_t s = 0; s < data->series_count; s++) {
      PetscCall(PollSeriesLoop(&progress, data, s, pass));
      AccumulateSeries(panel, s, panel->labels[s], pass, &table);
    }
  for (int64_t cell = 0; cell < table.steps.count * panel->channel_count; cell++)
    if (table.counts[cell] < 2) table.fields[cell * panel->rank] = NAN;
  for (int64_t s = 0; s < data->series_count; s++) panel->slot_offsets[s] = -table.steps.first;
  panel->fields = table.fields;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeNetworkFields(MfpPanel *panel, MfpPool pool, MPI_Comm comm)
{
  const MfpDataset *data = panel->layout->data;
  const int64_t channel_count = panel->channel_count;
  int64_t slot_count = 0, *series_of_label;
  float *weights;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, panel->names.count, &series_of_label)); // holds the index plus 1
  for (int64_t s = 0; s < data->series_count; s++) {
    panel->slot_offsets[s] = slot_count - GetStep(data, data->series[s].first);
    slot_count = panel->slot_offsets[s] + GetStep(data, data->series[s].end - 1) + 1;
    if (panel->labels[s] >= 0) series_of_label[panel->labels[s]] = s + 1;
  }
  PetscCall(CheckSlotCount(comm, data, slot_count));
  PetscCall(MfpAllocate(pool, slot_count * channel_count, &panel->fields));
  PetscCall(MfpAllocate(pool, slot_count * channel_count, &weights));
  MfpProgress progress = MfpProgressBegin(comm, "coupling edge", 0, panel->edge_count);
  for (int64_t k = 0; k < panel->edge_count; k++) {
    const double *edge = panel->network_edges + 3 * k;
    if (k % 64 == 0) PetscCall(MfpProgressUpdate(&progress, k));
    const int64_t reader = series_of_label[(int)edge[0]] - 1, source = series_of_label[(int)edge[1]] - 1;
    if (reader < 0 || source < 0) continue;
    const int64_t first = GetStep(data, data->series[reader].first),
                  last = GetStep(data, data->series[reader].end - 1);
    for (int64_t row = data->series[source].first; row < data->series[source].end; row++) {
      const int64_t step = GetStep(data, row), cell = (panel->slot_offsets[reader] + step) * channel_count;
      for (int c = 0; c < channel_count && step >= first && step <= last; c++) {
        const float value = GetStandardizedValue(panel, source, (int)edge[1], row, c);
        if (isnan(value)) continue;
        panel->fields[cell + c] += (float)edge[2] * value;
        weights[cell + c] += (float)fabs(edge[2]);
      }
    }
  }
  for (int64_t cell = 0; cell < slot_count * channel_count; cell++)
    panel->fields[cell] = weights[cell] > 0 ? panel->fields[cell] / weights[cell] : NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpPanelEstimateFieldBytes(const MfpPanel *panel)
{
  const MfpDataset *data = panel->layout->data;
  const int64_t slot_count = panel->coupling == MFP_PANEL_LEARNED
                                 ? PetscMin(GetStepRange(data).count, GetMaxSlotCount(data))
                                 : data->row_count;
  return (double)slot_count * panel->channel_count * (panel->rank + 1) * sizeof(float) +
         (double)data->series_count * (sizeof *panel->labels + sizeof *panel->slot_offsets);
}

PetscErrorCode MfpPanelAttach(MfpPanel *panel, MfpPool pool, MPI_Comm comm)
{
  const MfpDataset *data = panel->layout->data;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, data->series_count, &panel->labels));
  PetscCall(MfpAllocate(pool, data->series_count, &panel->slot_offsets));
  for (int64_t s = 0; s < data->series_count; s++)
    panel->labels[s] = MfpNamesFind(&panel->names, MfpDatasetGetSeriesName(data, s));
  if (panel->coupling == MFP_PANEL_LEARNED) PetscCall(ComputeLearnedFields(panel, pool, comm));
  if (panel->coupling == MFP_PANEL_NETWORK) PetscCall(ComputeNetworkFields(panel, pool, comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpPanelComputeFeatures(const MfpPanel *panel, const MfpWindow *window, MfpReal *values)
{
  const MfpDataset *data = panel->layout->data;
  // At irregular times, the origin's own slot may hold later observations of other series.
  const int64_t origin_step = GetStep(data, window->origin - 1) - !data->is_regular;
  const int64_t max_lag = origin_step - GetStep(data, data->series[window->series].first);
  const int64_t origin_slot = panel->slot_offsets[window->series] + origin_step, rank = panel->rank;
  MfpReal *is_present = values++;
  *is_present = 0;
  for (int c = 0; c < panel->channel_count; c++) {
    float previous[MAX_RANK] = {};
    for (int k = 0; k < panel->bin_count; k++) {
      float sums[MAX_RANK] = {}, count = 0;
      for (int lag = panel->bin_edges[k]; lag < panel->bin_edges[k + 1] && lag <= max_lag; lag++) {
        const float *fields = panel->fields + ((origin_slot - lag) * panel->channel_count + c) * rank;
        if (isnan(fields[0])) continue;
        count++;
        for (int r = 0; r < rank; r++) sums[r] += fields[r];
      }
      if (k == 0) {
        const float value =
            GetStandardizedValue(panel, window->series, panel->labels[window->series], window->origin - 1, c);
        *values++ = count > 0 && !isnan(value) ? 2 * (sums[0] / count - value) : 0;
      }
      if (count > 0) *is_present = 1;
      // The first bin gives a level, and each later one its difference from the bin before.
      for (int r = 0; r < rank; r++) {
        const float mean = count > 0 ? sums[r] / count : previous[r];
        *values++ = MfpCompressFeature((mean - previous[r]) * (r ? 6.0F : k ? 4.0F : 1.0F));
        previous[r] = mean;
      }
    }
  }
}

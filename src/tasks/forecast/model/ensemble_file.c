#include "tasks/forecast/model/ensemble_file.h"

/// Saving and loading traverse the same list of arrays.
typedef struct {
  MfpPool pool;
  MfpFile file;
  const char *prefix;
  bool is_saving;
} EnsembleTransfer;

static PetscErrorCode FormatPath(EnsembleTransfer transfer, const char *name, const char **path)
{
  return MfpFormatString(transfer.pool, path, "%sensemble/%s", transfer.prefix, name);
}

static PetscErrorCode TransferArray(EnsembleTransfer transfer, const char *name, MfpSlab slab, void *values)
{
  PetscFunctionBegin;
  for (int k = 0; k < slab.dimension_count; k++)
    if (slab.shape[k] == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(FormatPath(transfer, name, &name));
  PetscCall(transfer.is_saving ? MfpFileWrite(transfer.file, name, slab, values)
                               : MfpFileRead(transfer.file, name, slab, values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferStrings(EnsembleTransfer transfer, const char *name, MfpList *strings)
{
  PetscFunctionBegin;
  PetscCall(FormatPath(transfer, name, &name));
  PetscCall(transfer.is_saving ? MfpFileWriteStrings(transfer.file, name, *strings)
                               : MfpFileReadStrings(transfer.file, name, transfer.pool, strings));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#define INTEGER_RECORD(record) MFP_REPLICATED(MFP_INT64, "field", sizeof(record) / sizeof(int64_t))

static PetscErrorCode TransferConfig(EnsembleTransfer transfer, MPI_Comm comm, MfpEnsembleConfig *config)
{
  const char *name_items[MFP_MAX_NETWORK_COUNT], *path;
  MfpList names = {config->network_count, name_items};
  int64_t series_count = config->series_names.count;

  PetscFunctionBegin;
  for (int k = 0; k < names.count; k++) name_items[k] = config->networks[k].name;
  PetscCall(TransferStrings(transfer, "networks", &names));
  MfpCheck(names.count <= MFP_MAX_NETWORK_COUNT, comm, "run.load has %d networks, and the limit is %d",
           names.count, MFP_MAX_NETWORK_COUNT);
  config->network_count = names.count;
  for (int k = 0; k < names.count; k++) {
    config->networks[k].name = names.items[k];
    PetscCall(MfpFormatString(transfer.pool, &path, "%s/shape", names.items[k]));
    PetscCall(
        TransferArray(transfer, path, INTEGER_RECORD(MfpForecastNetworkShape), &config->networks[k].shape));
  }
  PetscCall(TransferArray(transfer, "features", INTEGER_RECORD(MfpFeatureConfig), &config->features));
  PetscCall(TransferArray(transfer, "panel/coupling", MFP_SCALAR(MFP_INT64), &config->coupling));
  PetscCall(TransferArray(transfer, "panel/series_count", MFP_SCALAR(MFP_INT64), &series_count));
  if (series_count) PetscCall(TransferStrings(transfer, "panel/series", &config->series_names));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferPanel(EnsembleTransfer transfer, MfpPanel *panel)
{
  const int64_t count = panel->names.count;

  PetscFunctionBegin;
  PetscCall(TransferArray(transfer, "panel/normalizations",
                          MFP_REPLICATED(MFP_FLOAT64, "series,channel,field", count, panel->channel_count, 2),
                          panel->normalizations));
  PetscCall(TransferArray(transfer, "panel/loadings",
                          MFP_REPLICATED(MFP_FLOAT64, "series,rank", count, panel->rank), panel->loadings));
  PetscCall(TransferArray(transfer, "panel/edge_count", MFP_SCALAR(MFP_INT64), &panel->edge_count));
  if (!transfer.is_saving)
    PetscCall(MfpAllocate(transfer.pool, 3 * panel->edge_count, &panel->network_edges));
  PetscCall(TransferArray(transfer, "panel/edges",
                          MFP_REPLICATED(MFP_FLOAT64, "edge,field", panel->edge_count, 3),
                          panel->network_edges));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferFittedValues(EnsembleTransfer transfer, MfpEnsemble self)
{
  MfpPathDependence *dependence = &self->base.dependence;
  const int64_t lead_order = dependence->lead_order, channel_order = dependence->channel_order;
  int64_t min_test_history = self->base.min_test_history;
  const struct {
    const char *name;
    MfpSlab slab;
    void *values;
  } arrays[] = {
      {"min_test_history", MFP_SCALAR(MFP_INT64), &min_test_history},
      {"statistics",
       MFP_REPLICATED(MFP_FLOAT64, "column,field",
                      self->layout.column_count + self->layout.static_column_count,
                      sizeof(MfpColumnStatistics) / sizeof(double)),
       self->layout.statistics},
      {"linear",
       MFP_REPLICATED(MFP_FLOAT64, "group,input", self->linear.group_count, self->linear.input_count + 1),
       self->linear.coefficients},
      {"weights", MFP_REPLICATED(MFP_FLOAT64, "member", self->mixture.member_count), self->mixture.weights},
      {"log_spreads", MFP_REPLICATED(MFP_FLOAT64, "end", 2), self->mixture.log_spreads},
      {"lead_factor", MFP_REPLICATED(MFP_FLOAT64, "knot,other", lead_order, lead_order),
       dependence->lead_factor},
      {"channel_factor", MFP_REPLICATED(MFP_FLOAT64, "target,other", channel_order, channel_order),
       dependence->channel_factor},
      {"series_correlation", MFP_SCALAR(MFP_FLOAT64), &dependence->series_correlation}};
  const char *path;

  PetscFunctionBegin;
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(arrays); k++)
    PetscCall(TransferArray(transfer, arrays[k].name, arrays[k].slab, arrays[k].values));
  self->base.min_test_history = (int)min_test_history;
  PetscCall(TransferPanel(transfer, &self->panel));
  for (int k = 0; k < self->config.network_count; k++) {
    MfpHistoryFeatures *features = MfpForecastNetworkGetFeatures(self->networks[k]);
    PetscCall(MfpFormatString(transfer.pool, &path, "%s/difference_scales", self->config.networks[k].name));
    PetscCall(TransferArray(transfer, path, MFP_REPLICATED(MFP_FLOAT64, "bin", features->bin_count),
                            features->difference_scales));
  }
  PetscCall(FormatPath(transfer, "parameters", &path));
  PetscCall(
      (transfer.is_saving ? MfpParametersSave : MfpParametersLoad)(self->parameters, transfer.file, path));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEnsembleSave(MfpForecaster forecaster, MfpFile file, const char *prefix)
{
  const EnsembleTransfer transfer = {
      .pool = forecaster->pool, .file = file, .prefix = prefix, .is_saving = true};
  MfpEnsemble self = (MfpEnsemble)forecaster;

  PetscFunctionBegin;
  PetscCall(TransferConfig(transfer, forecaster->comm, &self->config));
  PetscCall(TransferFittedValues(transfer, self));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEnsembleLoad(const struct MfpForecaster_ *base, MfpFile file, const char *prefix,
                               MfpForecaster *forecaster)
{
  static const MfpForecasterOperations operations = {
      .save = MfpEnsembleSave, .attach = MfpEnsembleAttach, .predict = MfpEnsemblePredict};
  const EnsembleTransfer transfer = {.pool = base->pool, .file = file, .prefix = prefix};
  MfpEnsembleConfig config = {};
  MfpEnsemble self;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(base->pool, 1, &self));
  self->base = *base;
  self->base.operations = &operations;
  PetscCall(TransferConfig(transfer, base->comm, &config));
  PetscCall(MfpEnsembleSetUp(self, &config, MFP_MAX_PREDICTED_WINDOW_COUNT, 0));
  PetscCall(TransferFittedValues(transfer, self));
  *forecaster = &self->base;
  PetscFunctionReturn(PETSC_SUCCESS);
}

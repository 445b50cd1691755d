#include "tasks/forecast/point/model_file.h"

/// Saving and loading traverse the same list of arrays.
typedef struct {
  MfpPool pool;
  MfpFile file;
  bool save;
} PointModelTransfer;

static PetscErrorCode TransferArray(PointModelTransfer transfer, const char *owner, const char *name,
                                    MfpSlab slab, void *values)
{
  const char *path;
  PetscFunctionBegin;
  PetscCall(MfpFormatString(transfer.pool, &path, "forecast/%s/%s", owner, name));
  PetscCall(transfer.save ? MfpFileWrite(transfer.file, path, slab, values)
                          : MfpFileRead(transfer.file, path, slab, values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferView(PointModelTransfer transfer, MfpView *view)
{
  PetscFunctionBegin;
  PetscCall(TransferArray(transfer, view->name, "scaling", MFP_SCALAR(MFP_INT64), &view->scaling));
  PetscCall(TransferArray(transfer, view->name, "base", MFP_SCALAR(MFP_INT64), &view->base));
  PetscCall(TransferArray(transfer, view->name, "bins", MFP_SCALAR(MFP_INT64), &view->bin_count));
  PetscCall(
      TransferArray(transfer, view->name, "sees_level", MFP_SCALAR(MFP_INT64), &view->has_level_features));
  PetscCall(TransferArray(transfer, view->name, "rank", MFP_SCALAR(MFP_INT64), &view->rank));
  PetscCall(TransferArray(transfer, view->name, "joint_width", MFP_SCALAR(MFP_INT64), &view->joint_width));
  PetscCall(
      TransferArray(transfer, view->name, "joint_blocks", MFP_SCALAR(MFP_INT64), &view->joint_block_count));
  PetscCall(
      TransferArray(transfer, view->name, "channel_width", MFP_SCALAR(MFP_INT64), &view->channel_width));
  PetscCall(TransferArray(transfer, view->name, "channel_blocks", MFP_SCALAR(MFP_INT64),
                          &view->channel_block_count));
  PetscCall(TransferArray(transfer, view->name, "steered", MFP_SCALAR(MFP_INT64), &view->has_agent));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The names of the views must be set.
static PetscErrorCode TransferConfig(PointModelTransfer transfer, MfpPointConfig *config)
{
  MfpTrainingStatistics *statistics = &config->statistics;
  const MfpSlab by_channel = MFP_REPLICATED(MFP_FLOAT64, "channel", config->data->channel_count);
  int64_t context = config->context;
  PetscFunctionBegin;
  PetscCall(TransferArray(transfer, "windows", "context", MFP_SCALAR(MFP_INT64), &context));
  config->context = (int)context;
  PetscCall(
      TransferArray(transfer, "windows", "gaps", MFP_SCALAR(MFP_FLOAT64), &statistics->missing_fraction));
  PetscCall(TransferArray(transfer, "windows", "least_unit", MFP_SCALAR(MFP_FLOAT64), &statistics->min_unit));
  PetscCall(TransferArray(transfer, "windows", "deviation", by_channel, statistics->standard_deviation));
  PetscCall(TransferArray(transfer, "windows", "lowest", by_channel, statistics->min_mean));
  PetscCall(TransferArray(transfer, "windows", "highest", by_channel, statistics->max_mean));
  PetscCall(TransferArray(transfer, "windows", "harmonics", MFP_REPLICATED(MFP_INT64, "cycle", 3),
                          statistics->harmonic_counts));
  for (int v = 0; v < config->view_count; v++) PetscCall(TransferView(transfer, &config->views[v]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferRidge(PointModelTransfer transfer, MfpPointForecaster f, int k)
{
  const char *name = MfpPointForecasterGetMemberName(f, k);
  MfpRidge *ridge = &f->ridges[k];
  PetscFunctionBegin;
  PetscCall(TransferArray(transfer, name, "joint", MFP_SCALAR(MFP_INT64), &ridge->config.joint));
  PetscCall(TransferArray(transfer, name, "scaling", MFP_SCALAR(MFP_INT64), &ridge->config.scaling));
  PetscCall(TransferArray(transfer, name, "bins", MFP_SCALAR(MFP_INT64), &ridge->config.bin_count));
  PetscCall(TransferArray(transfer, name, "penalty", MFP_SCALAR(MFP_FLOAT64), &ridge->config.penalty));
  if (!transfer.save)
    PetscCall(MfpRidgeCreate(f->pool, f->config.data, f->config.context, f->config.statistics.min_unit,
                             ridge->config, ridge));
  PetscCall(TransferArray(transfer, name, "weights",
                          MFP_REPLICATED(MFP_REAL_TYPE, "input,output", ridge->input_count,
                                         MfpGetPaddedWidth(ridge->output_count)),
                          ridge->weights));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferFittedValues(PointModelTransfer transfer, MfpPointForecaster f)
{
  const MfpDataset *data = f->config.data;
  PetscFunctionBegin;
  for (int k = 0; k < MFP_RIDGE_COUNT; k++) PetscCall(TransferRidge(transfer, f, k));
  for (int member = 0; member < f->member_count; member++)
    PetscCall(TransferArray(transfer, MfpPointForecasterGetMemberName(f, member), "pooling_weight",
                            MFP_SCALAR(MFP_FLOAT64), &f->weights[member]));
  for (const MfpPopulation *p = f->populations; p < f->populations + f->config.view_count; p++)
    if (p->view->bin_count)
      PetscCall(TransferArray(transfer, p->view->name, "change_gain",
                              MFP_REPLICATED(MFP_FLOAT64, "bin", p->view->bin_count),
                              p->branch.features.inverse_change_scale));
  PetscCall(
      TransferArray(transfer, "bands", "steady", MFP_SCALAR(MFP_FLOAT64), &f->intervals.volatility_offset));
  PetscCall(TransferArray(transfer, "bands", "spread",
                          MFP_REPLICATED(MFP_FLOAT64, "lead,channel", data->horizon + 1, data->target_count),
                          f->intervals.half_widths));
  PetscCall(
      (transfer.save ? MfpParametersSave : MfpParametersLoad)(f->parameters, transfer.file, "parameters"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointForecasterSave(MfpPointForecaster f, MfpFile file)
{
  const PointModelTransfer transfer = {f->pool, file, true};
  const char *names[MFP_MAX_VIEWS];
  PetscFunctionBegin;
  for (int v = 0; v < f->config.view_count; v++) names[v] = f->config.views[v].name;
  PetscCall(MfpFileWriteStrings(file, "forecast/views", (MfpList){f->config.view_count, names}));
  PetscCall(TransferConfig(transfer, &f->config));
  PetscCall(TransferFittedValues(transfer, f));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointForecasterLoad(MfpPool pool, MPI_Comm comm, MfpFile file, const MfpDataset *data,
                                      const MfpForecastSettings *settings, int64_t particle_rank_count,
                                      MfpPointForecaster *forecaster)
{
  const PointModelTransfer transfer = {pool, file, false};
  MfpPointConfig config = {.settings = *settings, .data = data};
  MfpList names;
  MfpProcessGrid grid;
  PetscFunctionBegin;
  PetscCall(MfpFileReadStrings(file, "forecast/views", pool, &names));
  MfpCheck(names.count >= 1 && names.count <= MFP_MAX_VIEWS, comm, "the model has %d views", names.count);
  config.view_count = names.count;
  for (int v = 0; v < names.count; v++) config.views[v].name = names.items[v];
  PetscCall(MfpTrainingStatisticsCreate(pool, data->channel_count, &config.statistics));
  PetscCall(TransferConfig(transfer, &config));
  PetscCall(MfpProcessGridCreate(pool, comm, PetscMax(particle_rank_count, 1), data->series_count,
                                 PetscMax(settings->predictors, 1), &grid));
  PetscCall(MfpPointForecasterCreate(pool, &grid, &config, 32, 0, forecaster));
  PetscCall(TransferFittedValues(transfer, *forecaster));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Rank 0 prepares the dataset, and then each node receives one copy.
#include "io/series/dataset.h"

#include "base/log.h"
#include "base/phase.h"
#include "io/series/forecast_file.h"
#include "io/series/formats/readers.h"
#include "io/series/prepare/stages.h"
#include "io/series/shared.h"

#include <string.h>

// Sets `names` [count] to consecutive null-terminated strings, and advances `text` past them.
static PetscErrorCode SplitNames(MfpPool pool, int count, const char **text, const char ***names)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, names));
  for (int k = 0; k < count; k++, *text += strlen(*text) + 1) (*names)[k] = *text;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DistributeDataset(MfpPool pool, MPI_Comm comm, int rank, MfpDatasetBuilder *builder,
                                        MfpDataset *data)
{
  MfpSharedMemory *shared;

  PetscFunctionBegin;
  *data = builder->data;
  PetscCallMPI(MPI_Bcast(data, sizeof *data, MPI_BYTE, 0, comm)); // its pointers are all replaced below
  const int name_count = MfpDatasetGetNameCount(data);
  MfpSharedArray arrays[] = {
      MFP_SHARED_ARRAY(data->raw_values, data->row_count * data->channel_count),
      MFP_SHARED_ARRAY(data->time, data->row_count),
      MFP_SHARED_ARRAY(data->series, data->series_count),
      MFP_SHARED_ARRAY(data->mean, name_count),
      MFP_SHARED_ARRAY(data->scale, name_count),
      MFP_SHARED_ARRAY(data->constant_values, data->series_count * data->constant_count),
      MFP_SHARED_ARRAY(data->static_values, data->series_count * data->static_count),
      MFP_SHARED_ARRAY(data->has_target, data->series_count * (data->target_count + data->constant_count)),
      MFP_SHARED_ARRAY(data->category_counts, name_count),
      MFP_SHARED_ARRAY(data->category_text, builder->category_text_bytes),
      MFP_SHARED_ARRAY(data->future_instants, rank == 0 ? MfpDatasetGetFutureRowCount(data) : 0),
      MFP_SHARED_ARRAY(data->text, builder->text_bytes),
      MFP_SHARED_ARRAY(data->description, builder->description_bytes)};
  PetscCall(MfpSharedMemoryCreate(pool, comm, sizeof arrays / sizeof *arrays, arrays, &shared));
  PetscCall(MfpSharedMemoryPopulate(shared, data->raw_values, data->time + data->row_count));
  PetscCall(MfpSynchronizeError(
      comm, rank == 0 ? MfpDatasetBuilderFillArrays(builder, shared->window != MPI_WIN_NULL,
                                                    (double *)data->raw_values, (double *)data->time)
                      : PETSC_SUCCESS));
  PetscCall(MfpSharedMemoryBroadcast(shared));
  PetscCall(MfpAllocate(pool, data->channel_count, &data->inverse_scale));
  for (int k = 0; k < data->channel_count; k++)
    data->inverse_scale[k] = data->scale[k] > 0 ? 1 / data->scale[k] : 0;
  PetscCall(SplitNames(pool, name_count, &(const char *){data->text}, &data->channel_names));
  PetscCall(MfpAllocate(pool, name_count, &data->category_names));
  const char *category_text = data->category_text;
  for (int k = 0; k < name_count; k++)
    if (data->category_counts[k])
      PetscCall(SplitNames(pool, data->category_counts[k], &category_text, &data->category_names[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Collective. Rank 0 prepares the dataset, while the other ranks parse chunks of its large files.
static PetscErrorCode PrepareOnRoot(MPI_Comm comm, int rank, MfpDatasetBuilder *builder)
{
  PetscErrorCode error_code;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_dup(comm, &builder->raw.comm));
  if (rank == 0) {
    error_code = MfpDatasetBuilderPrepare(builder);
    PetscCall(MfpChunksStopServers(builder->raw.comm));
  } else error_code = MfpServeFileReader(builder->raw.comm, builder->raw.settings);
  PetscCallMPI(MPI_Comm_free(&builder->raw.comm));
  PetscCall(MfpSynchronizeError(comm, error_code));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateDataset(MfpPool pool, MPI_Comm comm, MfpDatasetBuilder builder, MfpDataset *data)
{
  MfpPool scratch;
  int rank;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCall(MfpPoolCreate(pool, &scratch));
  builder.raw.pool = scratch;
  PetscCall(PrepareOnRoot(comm, rank, &builder));
  PetscCall(DistributeDataset(pool, comm, rank, &builder, data));
  PetscCall(MfpPoolDestroy(&scratch));
  data->paths = builder.raw.table ? (MfpList){0} : builder.raw.settings->path;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDatasetCreate(MfpPool pool, MPI_Comm comm, const MfpDataSettings *settings, MfpFile model,
                                MfpDataset *data)
{
  MfpDataset saved;

  PetscFunctionBegin;
  if (model) PetscCall(MfpDatasetReadSaved(pool, comm, model, &saved));
  PetscCall(CreateDataset(
      pool, comm, (MfpDatasetBuilder){{.settings = settings}, model ? &saved : nullptr, !model}, data));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDatasetCreateFromArrays(MfpPool pool, const MfpDataSettings *settings,
                                          const MfpDataset *saved, const struct MfpForecastInput *arrays,
                                          MfpDataset *data)
{
  MfpDataSettings user_settings = *settings;

  user_settings.span = user_settings.forecast_times = (MfpList){0};
  return CreateDataset(pool, PETSC_COMM_SELF,
                       (MfpDatasetBuilder){{.settings = &user_settings, .arrays = arrays}, saved}, data);
}

PetscErrorCode MfpDatasetCreateFromTable(MfpPool pool, MPI_Comm comm, const MfpDataSettings *settings,
                                         const MfpDataset *saved, const struct MfpInputTable *table,
                                         MfpDataset *data)
{
  return CreateDataset(pool, comm, (MfpDatasetBuilder){{.settings = settings, .table = table}, saved, !saved},
                       data);
}

// The model's keys are the defaults, except for those that refer to its own files and dates.
PetscErrorCode MfpDatasetInheritSettings(MfpRun run, MfpDataSettings *settings, MfpDataset *saved)
{
  const MfpDataSettings user_settings = *settings;

  PetscFunctionBegin;
  PetscCall(MfpDatasetReadSaved(run->pool, run->comm, run->model, saved));
  PetscCall(MfpDeckInheritSection(run->deck, &mfp_data_section, run->model_deck));
  PetscCall(MfpDeckReadSection(run->deck, &mfp_data_section, settings));
  // A model that predates the key was trained under the global rule.
  if (!MfpDeckGetEntry(run->deck, "data.outlier_rule")) settings->outlier_rule = MFP_OUTLIERS_GLOBAL;
  if (!user_settings.path.count && !run->input_table) PetscFunctionReturn(PETSC_SUCCESS);
  settings->test_path = user_settings.test_path;
  settings->source = user_settings.source;
  settings->forecast_times = user_settings.forecast_times;
  if (saved->calendar.axis.kind == MFP_AXIS_DATE || !settings->resample) settings->span = user_settings.span;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDatasetLoad(MfpRun run, MfpDataset *data)
{
  MfpDataSettings settings;
  MfpDataset saved;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_DATA);
  const double start_time = MfpGetTime();
  PetscCall(MfpDeckReadSection(run->deck, &mfp_data_section, &settings));
  if (run->model) PetscCall(MfpDatasetInheritSettings(run, &settings, &saved));
  const MfpDatasetBuilder builder = {{.settings = &settings, .table = run->input_table},
                                     run->model ? &saved : nullptr,
                                     run->settings.mode == MFP_MODE_TRAIN};
  PetscCall(CreateDataset(run->pool, run->comm, builder, data));
  MfpDeckAddInputHash(run->deck, data->label_hash);
  for (const char *line = data->description; line;
       line = strchr(line, '\n') ? strchr(line, '\n') + 1 : nullptr)
    MfpLog(run->comm, "%.*s", (int)strcspn(line, "\n"), line);
  PetscCall(MfpRunReportReal(run, nullptr, "data_seconds", MfpGetTime() - start_time));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

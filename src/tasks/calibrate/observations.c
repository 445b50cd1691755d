#include "tasks/calibrate/observations.h"

#include <xxhash.h>

#include "base/log.h"
#include "io/series/table_options.h"
#include "io/text/paths.h"

/// Rank 0 broadcasts the data in one message.
enum { MAX_DATUM_COUNT = 10000000 };

typedef struct {
  MfpPool pool;
  MfpModel model;
  MfpDataSettings settings;
  MfpObservedSeries *series;
  int *columns; ///< [observable_count] in the current table, or -1.
} ObservationReader;

static PetscErrorCode ReadCell(MfpTable *table, int column, double *value)
{
  MfpCellKind kind;

  PetscFunctionBegin;
  PetscCall(MfpTableParseNumber(table, column, table->cells[column], value, &kind));
  MfpCheckAt(kind == MFP_CELL_MISSING || (kind == MFP_CELL_NUMBER && isfinite(*value)), table,
             "\"%.60s\" in column %s is not a number", table->cells[column], table->columns[column].name);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadRow(ObservationReader *reader, MfpTable *table, int time_column)
{
  const double horizon = reader->model->settings.horizon;
  MfpObservedSeries *series = reader->series;
  MfpDatum datum = {};

  PetscFunctionBegin;
  PetscCall(MfpTableCheckCellCount(table));
  PetscCall(ReadCell(table, time_column, &datum.time));
  MfpCheckAt(datum.time >= 0 && datum.time <= horizon * (1 + 1e-9), table,
             "the time is %g, expected a number from 0 to model.horizon = %g", datum.time, horizon);
  for (; datum.observable < reader->model->observable_count; datum.observable++) {
    if (reader->columns[datum.observable] < 0) continue;
    PetscCall(ReadCell(table, reader->columns[datum.observable], &datum.value));
    if (isnan(datum.value)) continue;
    MfpCheckAt(series->count < MAX_DATUM_COUNT, table, "a calibration takes at most %d values",
               MAX_DATUM_COUNT);
    PetscCall(MfpGrowArray(reader->pool, series->count + 1, &series->data));
    series->data[series->count++] = datum;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Matches the table's columns to the observables, by their exact names.
static PetscErrorCode MatchColumns(ObservationReader *reader, const MfpTable *table, int time_column)
{
  MfpModel model = reader->model;
  int match_count = 0;
  const char *list;

  PetscFunctionBegin;
  for (int k = 0; k < model->observable_count; k++) reader->columns[k] = -1;
  for (int column = 0; column < table->column_count; column++) {
    int k = 0;
    if (column == time_column) continue;
    while (k < model->observable_count &&
           strcmp(model->observable_names[k], table->columns[column].name) != 0)
      k++;
    if (k < model->observable_count) reader->columns[k] = column, match_count++;
    else
      MfpLog(model->comm, "The column %s of %s names no observable, and is not fitted.",
             table->columns[column].name, table->path);
  }
  PetscCall(MfpTableColumnsList(reader->pool, table->column_count, table->columns, &list));
  MfpCheck(time_column >= 0, PETSC_COMM_SELF, "%s has no time column; name one of %s in data.time",
           table->path, list);
  MfpCheck(match_count, PETSC_COMM_SELF, "no column of %s has the name of a line in [observables]; it has %s",
           table->path, list);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadFile(MfpSource *source, void *context)
{
  ObservationReader *reader = context;
  const MfpList time = reader->settings.time;

  MfpTable table;

  PetscFunctionBegin;
  PetscCall(MfpTableOpen(source, MfpDataSettingsGetTableOptions(&reader->settings), &table));
  int time_column =
      MfpTableColumnsFind(table.column_count, table.columns, time.count ? time.items[0] : "time");
  if (time_column < 0 && !time.count)
    time_column = MfpTableColumnsFind(table.column_count, table.columns, "t");
  PetscCall(MatchColumns(reader, &table, time_column));
  for (bool found = true; found;) {
    PetscCall(MfpTableReadRow(&table, &found));
    if (found && !MfpTableRowIsBlank(&table)) PetscCall(ReadRow(reader, &table, time_column));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadFiles(ObservationReader *reader)
{
  MfpNames files = {.pool = reader->pool};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(reader->pool, reader->model->observable_count, &reader->columns));
  for (int k = 0; k < reader->settings.path.count; k++)
    PetscCall(MfpPathListFiles(reader->settings.path.items[k], reader->settings.source, &files));
  for (int k = 0; k < files.count; k++)
    PetscCall(MfpSourceForEach(MfpNamesGet(&files, k), reader->settings.encoding, ReadFile, reader));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A column with too few values for a standard deviation is scaled by its root mean square.
static double ComputeWeight(const MfpObservedSeries *series, int observable)
{
  double count = 0, mean = 0, squared_deviations = 0;

  for (const MfpDatum *datum = series->data; datum < series->data + series->count; datum++) {
    if (datum->observable != observable) continue;
    const double deviation = datum->value - mean;
    mean += deviation / ++count;
    squared_deviations += deviation * (datum->value - mean);
  }
  const double variance = squared_deviations / count;
  const double scale = sqrt(count > 2 && variance > 0 ? variance : variance + mean * mean);
  return scale > 0 ? 1 / scale : 1;
}

PetscErrorCode MfpObservedSeriesRead(MfpPool pool, MfpModel model, MfpObservedSeries *series)
{
  ObservationReader reader = {.pool = pool, .model = model, .series = series};
  int rank;

  PetscFunctionBegin;
  *series = (MfpObservedSeries){};
  PetscCall(MfpDeckReadSection(model->deck, &mfp_data_section, &reader.settings));
  if (!reader.settings.path.count)
    PetscCall(MfpDeckRaiseError(model->deck, "run.task",
                                "calibrate needs data.path, a table of times and observed values"));
  PetscCallMPI(MPI_Comm_rank(model->comm, &rank));
  PetscCall(MfpSynchronizeError(model->comm, rank == 0 ? ReadFiles(&reader) : PETSC_SUCCESS));
  PetscCallMPI(MPI_Bcast(&series->count, 1, MPI_INT64_T, 0, model->comm));
  if (rank) PetscCall(MfpAllocate(pool, series->count, &series->data));
  const int byte_count = (int)(series->count * sizeof *series->data);
  PetscCallMPI(MPI_Bcast(series->data, byte_count, MPI_BYTE, 0, model->comm));
  series->checksum = XXH64(series->data, byte_count, model->checksum);
  PetscCall(MfpAllocate(pool, model->observable_count, &series->weights));
  for (int k = 0; k < model->observable_count; k++) series->weights[k] = ComputeWeight(series, k);
  PetscFunctionReturn(PETSC_SUCCESS);
}

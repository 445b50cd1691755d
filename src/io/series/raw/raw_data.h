/// The raw data on rank 0: series of rows in their original units. Every reader fills this structure, and
/// each preparation stage transforms it in place.
#pragma once

#include "io/series/settings.h"
#include "io/text/names.h"
#include "io/time/parser.h"

typedef enum {
  MFP_ROLE_TARGET,
  MFP_ROLE_COVARIATE,
  MFP_ROLE_KNOWN,
  MFP_ROLE_CONSTANT,
  MFP_ROLE_STATIC,
  MFP_ROLE_NONE
} MfpColumnRole;

/// The two lowest distinct values of a column, or the two highest ones negated.
typedef struct {
  double first, second;
  int64_t first_count; ///< the number of cells that hold `first`
} MfpExtremes;

/// A column of the files, or a variable name in a long table.
typedef struct {
  const char *name;
  MfpColumnRole role;
  bool is_selected;             ///< selected by a key or a saved model, not by default
  bool is_named;                ///< selected by its full name, without wildcards
  const char *exclusion_reason; ///< why the role is MFP_ROLE_NONE
  bool may_be_time;             ///< it is left out as a time or a counter
  int slot;                     ///< the index within a row; -1 if the values are not stored
  int last_file;                ///< the index of the last file that had this column

  // Statistics of the cells.
  int64_t number_count, text_count;
  const char *first_text_message; ///< "file:line: ..."
  int64_t unit_step_count;        ///< the number of values that differ from the previous one by exactly 1
  double previous_value;
  MfpExtremes lowest, highest;
  bool has_fractions;
  int64_t number_like_count; ///< text cells that contain a quantity, such as "<1" or "2.5k"
  double first_text_value;   ///< the placeholder of the first text cell
  bool has_distinct_texts;

  bool is_categorical;
  MfpList categories; ///< the name of each category index

  double mean, scale; ///< statistics of the training rows
} MfpColumn;

/// One series or, before the join stage, the part of a series that is in one file.
typedef struct {
  MfpPool pool;   ///< owns the arrays; nullptr until there are any
  const char *id; ///< nullptr if the series is the entire file
  const char *name;
  int file_index;
  int64_t row_count, row_capacity;
  int slot_count;   ///< slots at or beyond this index are missing
  double *instants; ///< [row_count]
  double *values;   ///< [row_count][slot_count]; NaN is missing
  int *utc_offsets; ///< [row_count], or nullptr
  int *slots;       ///< [row_count] for a long table, where a row is one value; otherwise nullptr
  bool is_long;
  double test_start; ///< the first instant that came from data.test_path

  int64_t recorded_count; ///< later rows hold only known covariates
  int64_t cut[4];         ///< split k is rows [cut[k], cut[k + 1])
} MfpRawSeries;

typedef struct {
  MfpPool pool;
  const MfpDataSettings *settings;
  const struct MfpForecastInput *arrays; ///< in-memory input that replaces the files, or nullptr
  const struct MfpInputTable *table;     ///< likewise
  MPI_Comm comm;                         ///< its other ranks parse parts of large files
  MfpList saved_names; ///< a loaded model's columns, which override the keys that select columns
  int saved_channel_count,
      saved_constant_count; ///< new data may lack the constants, which follow the channels
  MfpNames saved_set, saved_categorical_set;

  MfpNames files, stems; ///< the paths, with and without extensions
  bool is_reading_test;  ///< the current file is from data.test_path
  MfpTimestampParser time_parser;
  MfpTimeFormat time_format; ///< data.time_format
  MfpNames time_names;       ///< the time columns of all files
  int declared_horizon;      ///< the horizon that a file declares, or 0
  bool is_simulated;

  MfpColumn *columns; ///< [names.count]
  MfpNames names, folded_names;
  int *folded_columns; ///< [folded_names.count] indices into `columns`
  int slot_count;
  int64_t cell_count, read_value_count;
  MfpNames texts; ///< the distinct text cells of the columns that may be categorical

  MfpRawSeries *series; ///< [series_count]
  int64_t series_count;
  MfpNames notes;       ///< lines for the log
  MfpProgress progress; ///< of all stages after parsing
} MfpRawData;

/// Registers `path` as the current file.
PetscErrorCode MfpRawDataBeginFile(MfpRawData *raw, const char *path);

/// Declares that the current file's times are its row indices.
PetscErrorCode MfpRawDataUseRowIndexAxis(MfpRawData *raw);

/// Appends an empty series of the current file, with a slot for each column registered so far.
PetscErrorCode MfpRawDataAddSeries(MfpRawData *raw, const char *id, bool is_long);

/// Like MfpRawDataAddSeries. If `id` is nullptr, the series is named after the file and its 1-based
/// `position`.
PetscErrorCode MfpRawDataAddCase(MfpRawData *raw, const char *id, int64_t position, bool is_long);

/// Ensures the capacity for `row_count` rows in all.
PetscErrorCode MfpRawSeriesReserveRows(MfpRawData *raw, MfpRawSeries *series, int64_t row_count);

/// Appends `new_row_count` rows of missing values at `timestamp`.
PetscErrorCode MfpRawSeriesAppendRows(MfpRawData *raw, MfpRawSeries *series, int64_t new_row_count,
                                      MfpTimestamp timestamp);

/// Appends rows of missing values, whose times are their indices, until the series has `row_count` rows.
PetscErrorCode MfpRawSeriesPadRows(MfpRawData *raw, MfpRawSeries *series, int64_t row_count);

/// Moves the series' arrays to `old` and leaves the series empty. The caller destroys old->pool.
PetscErrorCode MfpRawSeriesDetachArrays(MfpRawData *raw, MfpRawSeries *series, MfpRawSeries *old);

/// Shows that a stage has reached `unit` number `index`, and raises MFP_ERROR_STOPPED if a stop was
/// requested.
PetscErrorCode MfpRawDataUpdateProgress(MfpRawData *raw, const char *unit, int64_t index);

/// The same, for a loop whose iterations are too short to be timed.
static inline PetscErrorCode MfpRawDataUpdateRowProgress(MfpRawData *raw, const char *unit, int64_t row)
{
  return row % 4096 ? PETSC_SUCCESS : MfpRawDataUpdateProgress(raw, unit, row);
}

/// Adds a line to the log, unless it is a duplicate.
PetscErrorCode MfpRawDataAddNote(MfpRawData *raw, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline double MfpRawSeriesGetValue(const MfpRawSeries *series, int64_t row, int slot)
{
  return slot >= 0 && slot < series->slot_count ? series->values[row * series->slot_count + slot] : NAN;
}

static inline MfpTimestamp MfpRawSeriesGetTimestamp(const MfpRawSeries *series, int64_t row)
{
  return (MfpTimestamp){series->instants[row], series->utc_offsets ? series->utc_offsets[row] : 0};
}

static inline double MfpRawSeriesGetStepIndex(const MfpRawSeries *series, int64_t row,
                                              const MfpCalendar *calendar)
{
  return MfpCalendarGetStepIndex(calendar, series->instants[row],
                                 MfpRawSeriesGetTimestamp(series, row).utc_offset);
}

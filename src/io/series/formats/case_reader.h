/// Code shared by the .ts, .tsf and ARFF readers: a line is one series, and a channel is a list of numbers.
#pragma once

#include "io/series/raw/raw_data.h"
#include "io/table/table.h"

typedef struct {
  MfpRawData *raw;
  MfpSource *source;
  MfpMissingMarkers markers;
  int channel_count, *columns; ///< [channel_count] indices into raw->columns
  int64_t series_count;
  MfpRawSeries *series;       ///< the current series
  int64_t observed_row_count; ///< its rows up to the last non-missing value
  int *cell_offsets;          ///< scratch for the cells of a channel

  // The channels that have been parsed and not yet stored, one after another.
  int64_t length_count, value_count;
  int *lengths;   ///< [length_count]
  double *values; ///< [value_count]
} MfpCaseReader;

/// `raw` is nullptr on a rank that only parses.
PetscErrorCode MfpCaseReaderOpen(MfpRawData *raw, const MfpDataSettings *settings, MfpSource *source,
                                 MfpCaseReader *reader);

/// Reads the next header line "@key rest". `key` is nullptr at @data.
PetscErrorCode MfpCaseReaderReadHeaderLine(MfpCaseReader *reader, const char **key, char **rest);

/// Calls `read` with `header` for each remaining line. Stops early if the dates need to be reread.
PetscErrorCode MfpCaseReaderForEachLine(MfpCaseReader *reader,
                                        PetscErrorCode (*read)(MfpCaseReader *, const void *, char *),
                                        const void *header);

/// Declares the channels as `names` [count], or as dim_0, dim_1, ... if `names` is nullptr.
PetscErrorCode MfpCaseReaderDeclareChannels(MfpCaseReader *reader, int count, const char *const *names);

/// Starts a series. Without an `id`, it is named after the file and its 1-based position in it.
PetscErrorCode MfpCaseReaderAddSeries(MfpCaseReader *reader, const char *id, bool is_long);

/// Parses the number or missing value at *text, which ends at one of `ends`, and advances *text to that end.
PetscErrorCode MfpCaseReaderReadNumber(MfpCaseReader *reader, int channel, char **text, const char *ends,
                                       double *value);

/// Parses "1.5,?,2" as a further channel, and advances *text to `end` or the terminating null.
PetscErrorCode MfpCaseReaderParseChannel(MfpCaseReader *reader, char **text, char end);

/// Sets the rows of the current series to channels of `lengths` [channel_count], which lie one after another
/// at *values, and advances *values past them. The parsed channels then count as stored.
PetscErrorCode MfpCaseReaderStoreChannels(MfpCaseReader *reader, const int *lengths, const double **values);

/// Starts a series, as MfpCaseReaderAddSeries does, and stores the parsed channels in it.
PetscErrorCode MfpCaseReaderAddParsedSeries(MfpCaseReader *reader, const char *id);

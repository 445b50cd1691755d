/// The state that the stages of reading a frame share.
#pragma once

#include "io/series/raw/raw_data.h"
#include "io/table/frame.h"
#include "io/table/vocabulary.h"

/// The columns that hold the time. Each is an index, or -1.
typedef struct {
  int primary;                     ///< a date, a date and time, or a number
  int time_of_day;                 ///< beside a date
  int part[MFP_PART_COUNT];        ///< of a time in several columns, or the hour beside a date
  int formatted_count, *formatted; ///< the columns of data.time, or the one that follows data.time_format
  enum {
    MFP_TIME_FROM_ROWS,    ///< no column: the time is the row's index
    MFP_TIME_FROM_TEXT,    ///< the cells, joined, are a date or an elapsed time
    MFP_TIME_FROM_NUMBERS, ///< `primary` holds plain numbers
    MFP_TIME_FROM_DIGITS,  ///< `primary` holds dates such as 202401
    MFP_TIME_FROM_FORMAT
  } source;
  bool is_hhmm;         ///< the hour's column holds the minutes too, as in 930
  bool has_short_years; ///< all years have two digits
} MfpTimeColumns;

typedef struct {
  MfpRawData *raw;
  MfpFrame *frame;
  bool *is_reserved; ///< [column_count] by the time, the ids, or a long table's name and value
  bool *is_time;     ///< [column_count] holds times, but not those of the rows

  int id_count, *id_columns;
  MfpNames ids;
  int *row_ids; ///< [row_count] indices into `ids`, or -1 for an empty id; nullptr without id columns

  double *previous_values; ///< [series count] scratch for column profiles

  MfpTimeColumns time;
} MfpFrameReader;

/// Returns the index of the row's series within the frame, or -1 if its id is empty.
static inline int MfpFrameReaderGetSeries(const MfpFrameReader *reader, int64_t row)
{
  return reader->row_ids ? reader->row_ids[row] : 0;
}

/// Finds the columns that data.time names, or else those that the whole frame shows to be the time, and
/// reserves them. Fails if it finds none, but a column may be the time.
PetscErrorCode MfpTimeColumnsFind(MfpFrameReader *reader);

/// Returns the value of a cell as `part` of a time, or NaN. It may be the name of a month, or be like Q1.
double MfpTimePartRead(const MfpFrame *frame, int64_t row, int column, MfpTimePart part);

/// Reads the time of `row`. If it has none, `invalid_text` is the text that is not a time; otherwise nullptr.
PetscErrorCode MfpTimeColumnsRead(MfpFrameReader *reader, int64_t row, MfpTimestamp *timestamp,
                                  const char **invalid_text);

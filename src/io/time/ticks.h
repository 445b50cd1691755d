/// Times that are stored as integer ticks, as in NumPy, pandas and netCDF. They are read through their ISO
/// text, so that they give the same dataset as that text in a CSV file.
#pragma once

#include "base/pool.h"
#include "io/time/calendar.h"

constexpr int64_t MFP_MISSING_TICKS = INT64_MIN;

typedef struct {
  int64_t count;
  const int64_t *values; ///< [count] since 1970, or since zero if is_duration
  int64_t per_second;    ///< a power of 1000
  bool is_duration;
  const int32_t *utc_offsets; ///< [count] if the values are in UTC, otherwise nullptr
} MfpTicks;

/// Sets ticks->utc_offsets from `zone`, a name of the tz database. An unknown zone counts as UTC, which
/// leaves the instants correct.
PetscErrorCode MfpTicksSetZone(MfpPool pool, const char *zone, MfpTicks *ticks);

/// Returns the shortest ISO format that represents every value exactly.
MfpTimeFormat MfpTicksChooseFormat(const MfpTicks *ticks);

/// Formats one value. The text is empty if it is missing, and is no valid time if it is out of range.
void MfpTicksFormat(const MfpTicks *ticks, const MfpTimeFormat *format, int64_t index, MfpTimeText *text);

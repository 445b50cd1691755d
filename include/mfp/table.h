/// A table of named, typed columns in memory. It takes the place of data.path, and gives the same dataset as
/// a CSV file with the same contents.
#ifndef MFP_TABLE_H
#define MFP_TABLE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  MFP_COLUMN_REAL,      ///< `values` is double; NaN is missing
  MFP_COLUMN_TEXT,      ///< `values` is int32_t, an index into `strings`; a negative index is missing
  MFP_COLUMN_TIMESTAMP, ///< `values` is int64_t, ticks since 1970-01-01 00:00; INT64_MIN is missing
  MFP_COLUMN_DURATION   ///< `values` is int64_t, ticks of elapsed time; INT64_MIN is missing
} MfpColumnType;

typedef struct {
  const char *name; ///< UTF-8
  MfpColumnType type;
  const void *values; ///< [row_count]

  int32_t string_count;
  const char *const *strings; ///< [string_count] UTF-8

  int64_t ticks_per_second; ///< 1, 1000, 1000000 or 1000000000
  /// If one of these two is set, the timestamps are in UTC. Otherwise they are local times without a zone.
  const int32_t *utc_offsets; ///< [row_count] in seconds, or NULL
  const char *zone;           ///< a name of the tz database, such as "Europe/Paris", or NULL
} MfpInputColumn;

typedef struct MfpInputTable {
  const char *name; ///< used like a file's name, in messages and for a single series; NULL means "data"
  int64_t row_count;
  int32_t column_count;
  const MfpInputColumn *columns; ///< [column_count]
} MfpInputTable;

#ifdef __cplusplus
}
#endif

#endif

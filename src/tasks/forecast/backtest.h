/// run.mode = backtest: retrains at rolling origins, one horizon apart, and forecasts the rows after each.
#pragma once

#include "tasks/forecast/outputs.h"

/// The columns that follow those of a forecast: truth, last_value, seasonal_naive and linear.
constexpr int MFP_BACKTEST_COLUMN_COUNT = 4;

/// Rows of the dataset; MfpDatasetFormatRowTime formats their times.
typedef struct {
  int64_t series, origin_row, row; ///< origin_row is the last row of the history
} MfpBacktestRow;

/// The rows of backtest.csv, ordered by origin, series and time. The arrays are set on rank 0 only.
typedef struct {
  const char *header; ///< the names of the value columns, with commas between them
  int column_count;
  int64_t row_count;
  MfpBacktestRow *rows;
  double *values; ///< [row_count][targets][column_count] in the data's units; a missing truth is NaN
} MfpBacktestTable;

/// Collective. Begins the run, and writes backtest.csv, results.h5 and the scores. `table`, in the run's
/// pool, has no rows if the run stops or does not proceed.
PetscErrorCode MfpForecastBacktest(MfpRun run, const MfpDataset *data, MfpBacktestTable *table);

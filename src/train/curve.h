/// A bounded-size history of a few values per iteration. When it is full, every second row is discarded.
#pragma once

#include "io/store/run.h"

enum { MFP_CURVE_MAX_ROWS = 16384, MFP_CURVE_COLUMN_COUNT = 4 };

typedef struct {
  /// Dataset names in the results; nullptr for an unused column.
  const char *names[MFP_CURVE_COLUMN_COUNT];
  struct {
    int64_t rows, added_count, decimation_count;
  } count;
  double (*rows)[MFP_CURVE_COLUMN_COUNT];
} MfpCurve;

/// Collective. Allocates the rows, and registers them for checkpointing under `group`.
PetscErrorCode MfpCurveBegin(MfpCurve *curve, MfpRun run, const char *group);

void MfpCurveAddRow(MfpCurve *curve, const double row[MFP_CURVE_COLUMN_COUNT]);

/// Collective. Writes one dataset for each column under `group`.
PetscErrorCode MfpCurveWrite(const MfpCurve *curve, MfpPool pool, MfpFile file, const char *group);

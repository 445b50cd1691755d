#include "train/curve.h"

#include "io/store/checkpoint.h"

PetscErrorCode MfpCurveBegin(MfpCurve *curve, MfpRun run, const char *group)
{
  const char *rows_path, *counts_path;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, MFP_CURVE_MAX_ROWS, &curve->rows));
  PetscCall(MfpFormatString(run->pool, &rows_path, "%s/%s_curve", group, curve->names[1]));
  PetscCall(MfpFormatString(run->pool, &counts_path, "%s_counts", rows_path));
  PetscCall(MfpCheckpointRegisterArray(
      run, rows_path, MFP_REPLICATED(MFP_FLOAT64, nullptr, MFP_CURVE_MAX_ROWS, MFP_CURVE_COLUMN_COUNT),
      curve->rows, nullptr));
  PetscCall(MfpCheckpointRegisterArray(run, counts_path, MFP_REPLICATED(MFP_INT64, nullptr, 3), &curve->count,
                                       nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpCurveAddRow(MfpCurve *curve, const double row[MFP_CURVE_COLUMN_COUNT])
{
  if (curve->count.added_count++ % ((int64_t)1 << curve->count.decimation_count)) return;
  if (curve->count.rows == MFP_CURVE_MAX_ROWS) {
    curve->count.rows /= 2;
    curve->count.decimation_count++;
    for (int64_t i = 1; i < curve->count.rows; i++)
      memcpy(curve->rows[i], curve->rows[2 * i], sizeof *curve->rows);
  }
  memcpy(curve->rows[curve->count.rows++], row, sizeof *curve->rows);
}

PetscErrorCode MfpCurveWrite(const MfpCurve *curve, MfpPool pool, MfpFile file, const char *group)
{
  const int64_t row_count = curve->count.rows;
  double *column;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, row_count, &column));
  for (int c = 0; c < MFP_CURVE_COLUMN_COUNT && row_count > 0; c++) {
    const char *path;
    if (!curve->names[c]) continue;
    for (int64_t i = 0; i < row_count; i++) column[i] = curve->rows[i][c];
    PetscCall(MfpFormatString(pool, &path, "%s/%s", group, curve->names[c]));
    PetscCall(MfpFileWrite(file, path, MFP_REPLICATED(MFP_FLOAT64, curve->names[0], row_count), column));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/grid/pair_kernel.h"

#include <cblas.h>
#include <math.h>

#include "backend/cpu/random.h"
#include "tasks/control/grid/spline.h"

enum { SAMPLE_COUNT = 16 * MFP_GRID_BLOCK_SIZE, MAX_RANK = 160 };

/// The largest error on the samples, relative to the largest sample.
static constexpr double relative_tolerance = 1e-6;

/// The kernel as a matrix whose row index is (target row, source row) and whose column index is (target
/// column, source column). Index 0 of each array below refers to the former.
typedef struct {
  MfpGridPairKernel *kernel;
  MfpGridKernelFunction function;
  void *context;
  int64_t sizes[2];
  int64_t samples[2][SAMPLE_COUNT];
  double residuals[SAMPLE_COUNT];
} CrossApproximation;

static void EvaluateEntries(const CrossApproximation *cross, int count, const int64_t *row_pairs,
                            const int64_t *column_pairs, double *values)
{
  const int row_count = cross->kernel->row_count, column_count = cross->kernel->column_count;
  int targets[MFP_GRID_BLOCK_SIZE], sources[MFP_GRID_BLOCK_SIZE];

  for (int i = 0; i < count; i++) {
    targets[i] = (int)(row_pairs[i] / row_count * column_count + column_pairs[i] / column_count);
    sources[i] = (int)(row_pairs[i] % row_count * column_count + column_pairs[i] % column_count);
  }
  cross->function(cross->context, count, targets, sources, values);
  for (int i = 0; i < count; i++) // As for particles, a singular term of a node with itself is omitted.
    if (!isfinite(values[i]) && targets[i] == sources[i]) values[i] = 0;
}

/// Sets the next factor of `side` to the residual along that index, with the other index at `fixed`.
static double *ComputeResidualLine(const CrossApproximation *cross, int side, int64_t fixed)
{
  const MfpGridPairKernel *kernel = cross->kernel;
  double *factors[2] = {kernel->row_factors, kernel->column_factors};
  const int64_t size = cross->sizes[side];
  double *line = factors[side] + kernel->rank * size;
  int64_t indices[2][MFP_GRID_BLOCK_SIZE];

  for (int64_t first = 0; first < size; first += MFP_GRID_BLOCK_SIZE) {
    const int count = (int)PetscMin(MFP_GRID_BLOCK_SIZE, size - first);
    for (int i = 0; i < count; i++) {
      indices[side][i] = first + i;
      indices[!side][i] = fixed;
    }
    EvaluateEntries(cross, count, indices[0], indices[1], line + first);
  }
  for (int r = 0; r < kernel->rank; r++)
    cblas_daxpy((int)size, -factors[!side][r * cross->sizes[!side] + fixed], factors[side] + r * size, 1,
                line, 1);
  return line;
}

/// Samples pairs of nodes at all distances, on a logarithmic scale, so that a narrow kernel is not missed.
static void SampleEntries(CrossApproximation *cross)
{
  const int counts[2] = {cross->kernel->row_count, cross->kernel->column_count};
  double draws[6];

  for (int i = 0; i < SAMPLE_COUNT; i++) {
    MFP_SIMD(MfpRandomUniform)((MfpRandomStream){.purpose = MFP_DRAW_DATA}, 6 * i, 6, draws);
    const double distance_scale = pow(PetscMax(counts[0], counts[1]), -draws[4]);
    for (int side = 0; side < 2; side++) {
      const int64_t count = counts[side], target = (int64_t)(draws[side] * (double)count);
      const int64_t offset = llround((2 * draws[2 + side] - 1) * distance_scale * (double)count);
      cross->samples[side][i] = target * count + (target + offset + count) % count;
    }
  }
  for (int first = 0; first < SAMPLE_COUNT; first += MFP_GRID_BLOCK_SIZE)
    EvaluateEntries(cross, MFP_GRID_BLOCK_SIZE, cross->samples[0] + first, cross->samples[1] + first,
                    cross->residuals + first);
}

PetscErrorCode MfpGridPairKernelCreate(MfpPool pool, MPI_Comm comm, int row_count, int column_count,
                                       MfpGridKernelFunction function, void *context,
                                       MfpGridPairKernel *kernel)
{
  CrossApproximation *cross;

  PetscFunctionBegin;
  *kernel = (MfpGridPairKernel){.row_count = row_count, .column_count = column_count};
  PetscCall(MfpAllocate(pool, (int64_t)row_count * column_count, &kernel->work));
  PetscCall(MfpAllocate(pool, 1, &cross));
  cross->kernel = kernel;
  cross->function = function;
  cross->context = context;
  cross->sizes[0] = (int64_t)row_count * row_count;
  cross->sizes[1] = (int64_t)column_count * column_count;
  SampleEntries(cross);
  MfpCheck(isfinite(cblas_dasum(SAMPLE_COUNT, cross->residuals, 1)), comm,
           "the body of a pair is not finite on the grid");
  const double tolerance =
      relative_tolerance * fabs(cross->residuals[cblas_idamax(SAMPLE_COUNT, cross->residuals, 1)]);
  for (;; kernel->rank++) {
    const size_t worst = cblas_idamax(SAMPLE_COUNT, cross->residuals, 1);
    if (fabs(cross->residuals[worst]) <= tolerance) break;
    MfpCheck(kernel->rank < MAX_RANK, comm,
             "the body of a pair is not smooth enough for the grid: it is not a sum of %d products",
             MAX_RANK);
    PetscCall(MfpGrowArray(pool, (kernel->rank + 1) * cross->sizes[0], &kernel->row_factors));
    PetscCall(MfpGrowArray(pool, (kernel->rank + 1) * cross->sizes[1], &kernel->column_factors));
    double *columns = ComputeResidualLine(cross, 1, cross->samples[0][worst]);
    const int64_t pivot = (int64_t)cblas_idamax((int)cross->sizes[1], columns, 1);
    const double *rows = ComputeResidualLine(cross, 0, pivot);
    cblas_dscal((int)cross->sizes[1], 1 / columns[pivot], columns, 1);
    for (int i = 0; i < SAMPLE_COUNT; i++)
      cross->residuals[i] -= rows[cross->samples[0][i]] * columns[cross->samples[1][i]];
  }
  // Subnormal entries in the kernel's tails would slow every product down.
  for (int64_t i = 0; i < kernel->rank * cross->sizes[0]; i++)
    if (fabs(kernel->row_factors[i]) < 1e-20 * tolerance) kernel->row_factors[i] = 0;
  for (int64_t i = 0; i < kernel->rank * cross->sizes[1]; i++)
    if (fabs(kernel->column_factors[i]) < 1e-30) kernel->column_factors[i] = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridPairKernelApply(const MfpGridPairKernel *kernel, bool transposed, const double *in, double *out)
{
  const int row_count = kernel->row_count, column_count = kernel->column_count;
  const enum CBLAS_TRANSPOSE row_form = transposed ? CblasTrans : CblasNoTrans,
                             column_form = transposed ? CblasNoTrans : CblasTrans;

  memset(out, 0, (size_t)row_count * column_count * sizeof *out);
  for (int64_t r = 0; r < kernel->rank; r++) {
    const double *rows = kernel->row_factors + r * row_count * row_count;
    const double *columns = kernel->column_factors + r * column_count * column_count;
    if (column_count == 1) {
      cblas_dgemv(CblasRowMajor, row_form, row_count, row_count, *columns, rows, row_count, in, 1, 1, out, 1);
      continue;
    }
    cblas_dgemm(CblasRowMajor, CblasNoTrans, column_form, row_count, column_count, column_count, 1, in,
                column_count, columns, column_count, 0, kernel->work, column_count);
    cblas_dgemm(CblasRowMajor, row_form, CblasNoTrans, row_count, column_count, row_count, 1, rows, row_count,
                kernel->work, column_count, 1, out, column_count);
  }
}

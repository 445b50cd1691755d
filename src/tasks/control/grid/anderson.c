#include "tasks/control/grid/anderson.h"

#include <cblas.h>

#include "base/ranks.h"

enum { MAX_DEPTH = 40, ACCEPTED_NORM_COUNT = 3, MAX_REJECTION_COUNT = 4 };

/// A residual difference is ignored if its sine to the span of the newer ones is smaller than this.
static constexpr double min_sine = 1e-3;

struct MfpGridAnderson_ {
  MPI_Comm comm;
  int length, depth;
  const double *weights;
  int64_t pair_count, accepted_count;
  double *point, *residual; ///< [length] The last accepted point, and its weighted residual.
  double *trial_residual;   ///< [length], weighted
  double *point_differences, *residual_differences; ///< [depth][length] Ring buffers; residuals are weighted.
  double gram[MAX_DEPTH][MAX_DEPTH];                ///< The inner products of the residual differences.
  double accepted_norms[ACCEPTED_NORM_COUNT];
  double radius, step_norm;
  int rejection_count; ///< Since the last accepted point.
};

PetscErrorCode MfpGridAndersonCreate(MfpPool pool, MPI_Comm comm, int64_t length, int depth,
                                     const double *weights, MfpGridAnderson *created)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  MfpGridAnderson anderson = *created;
  *anderson = (struct MfpGridAnderson_){.comm = comm,
                                        .length = (int)length,
                                        .depth = PetscMin(depth, MAX_DEPTH),
                                        .weights = weights,
                                        .radius = INFINITY};
  PetscCall(MfpAllocate(pool, length, &anderson->point));
  PetscCall(MfpAllocate(pool, length, &anderson->residual));
  PetscCall(MfpAllocate(pool, length, &anderson->trial_residual));
  PetscCall(MfpAllocate(pool, anderson->depth * length, &anderson->point_differences));
  PetscCall(MfpAllocate(pool, anderson->depth * length, &anderson->residual_differences));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int CountStoredPairs(MfpGridAnderson anderson)
{
  return (int)PetscMin(anderson->pair_count, anderson->depth);
}

/// Collective. Sets products [stored pairs] to the inner products of the residual differences with `vector`.
static PetscErrorCode MultiplyDifferences(MfpGridAnderson anderson, const double *vector, double *products)
{
  const int count = CountStoredPairs(anderson);

  for (int64_t j = 0; j < count; j++)
    products[j] =
        cblas_ddot(anderson->length, anderson->residual_differences + j * anderson->length, 1, vector, 1);
  return MfpAllreduceSum(anderson->comm, count, products);
}

static PetscErrorCode AddSecantPair(MfpGridAnderson anderson, const double *x)
{
  const int64_t newest = anderson->pair_count++ % anderson->depth, offset = newest * anderson->length;

  PetscFunctionBegin;
  for (int i = 0; i < anderson->length; i++) {
    anderson->point_differences[offset + i] = x[i] - anderson->point[i];
    anderson->residual_differences[offset + i] = anderson->trial_residual[i] - anderson->residual[i];
  }
  PetscCall(MultiplyDifferences(anderson, anderson->residual_differences + offset, anderson->gram[newest]));
  for (int j = 0; j < CountStoredPairs(anderson); j++) anderson->gram[j][newest] = anderson->gram[newest][j];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Solves the normal equations by a Cholesky factorisation that takes the newest pair first and skips
/// dependent ones. Returns the number of pairs used, and sets their ring indices and coefficients.
static int SolveLeastSquares(MfpGridAnderson anderson, const double *products, int indices[],
                             double coefficients[])
{
  double factor[MAX_DEPTH][MAX_DEPTH];
  int rank = 0;

  for (int age = 0; age < CountStoredPairs(anderson); age++) {
    const int index = (int)((anderson->pair_count - 1 - age) % anderson->depth);
    double *row = factor[rank], pivot = anderson->gram[index][index];
    for (int j = 0; j < rank; j++) {
      row[j] = (anderson->gram[index][indices[j]] - cblas_ddot(j, row, 1, factor[j], 1)) / factor[j][j];
      pivot -= row[j] * row[j];
    }
    if (!(pivot > min_sine * min_sine * anderson->gram[index][index])) continue;
    row[rank] = sqrt(pivot);
    coefficients[rank] = (products[index] - cblas_ddot(rank, row, 1, coefficients, 1)) / row[rank];
    indices[rank++] = index;
  }
  for (int i = rank - 1; i >= 0; i--) {
    for (int j = i + 1; j < rank; j++) coefficients[i] -= factor[j][i] * coefficients[j];
    coefficients[i] /= factor[i][i];
  }
  return rank;
}

/// Collective. Sets x to the accepted point plus the Anderson step, shortened to the trust radius.
static PetscErrorCode TakeStep(MfpGridAnderson anderson, double *x)
{
  const int64_t length = anderson->length;
  double products[MAX_DEPTH], coefficients[MAX_DEPTH], squared_norm = 0;
  int indices[MAX_DEPTH];

  PetscFunctionBegin;
  PetscCall(MultiplyDifferences(anderson, anderson->residual, products));
  const int rank = SolveLeastSquares(anderson, products, indices, coefficients);
  PetscCall(PetscArraycpy(x, anderson->residual, length));
  for (int j = 0; j < rank; j++)
    cblas_daxpy(anderson->length, -coefficients[j], anderson->residual_differences + indices[j] * length, 1,
                x, 1);
  for (int64_t i = 0; i < length; i++) x[i] = anderson->weights[i] > 0 ? x[i] / anderson->weights[i] : 0;
  for (int j = 0; j < rank; j++)
    cblas_daxpy(anderson->length, -coefficients[j], anderson->point_differences + indices[j] * length, 1, x,
                1);
  for (int64_t i = 0; i < length; i++) squared_norm += PetscSqr(anderson->weights[i] * x[i]);
  PetscCall(MfpAllreduceSum(anderson->comm, 1, &squared_norm));
  anderson->step_norm = fmin(sqrt(squared_norm), anderson->radius);
  const double fraction = squared_norm > 0 ? anderson->step_norm / sqrt(squared_norm) : 0;
  for (int64_t i = 0; i < length; i++) x[i] = anderson->point[i] + fraction * x[i];
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridAndersonUpdate(MfpGridAnderson anderson, const double *residual, double *x,
                                     double *residual_norm)
{
  double squared_norm = 0, max_accepted_norm = anderson->accepted_count > 0 ? 0 : INFINITY;

  PetscFunctionBegin;
  for (int i = 0; i < anderson->length; i++) {
    anderson->trial_residual[i] = anderson->weights[i] * residual[i];
    squared_norm += PetscSqr(anderson->trial_residual[i]);
  }
  PetscCall(MfpAllreduceSum(anderson->comm, 1, &squared_norm));
  *residual_norm = isfinite(squared_norm) ? sqrt(squared_norm) : INFINITY;
  if (anderson->accepted_count > 0 && isfinite(squared_norm)) PetscCall(AddSecantPair(anderson, x));
  for (int k = 0; k < ACCEPTED_NORM_COUNT; k++)
    max_accepted_norm = fmax(max_accepted_norm, anderson->accepted_norms[k]);
  if (*residual_norm <= max_accepted_norm) {
    anderson->accepted_norms[anderson->accepted_count++ % ACCEPTED_NORM_COUNT] = *residual_norm;
    anderson->rejection_count = 0;
    anderson->radius = fmax(anderson->radius, 2 * anderson->step_norm);
    PetscCall(PetscArraycpy(anderson->point, x, anderson->length));
    PetscCall(PetscArraycpy(anderson->residual, anderson->trial_residual, anderson->length));
  } else {
    anderson->radius = anderson->step_norm / 4;
    if (++anderson->rejection_count % MAX_REJECTION_COUNT == 0)
      anderson->pair_count = 0; // The secants are stale.
  }
  PetscCall(TakeStep(anderson, x));
  PetscFunctionReturn(PETSC_SUCCESS);
}

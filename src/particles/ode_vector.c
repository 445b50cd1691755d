#include "particles/ode_vector.h"

#include "backend/cpu/rows.h"

/// Runge-Kutta tables have many zeros, whose terms are not read.
static int CombineVectors(int count, sunrealtype *factors, N_Vector *vectors, N_Vector sum)
{
  constexpr int max_count = 16;
  const double *rows[max_count];
  double nonzero_factors[max_count];
  int nonzero_count = 0;

  if (count > max_count) return N_VLinearCombination_Serial(count, factors, vectors, sum);
  for (int k = 0; k < count; k++)
    if (factors[k] != 0)
      nonzero_factors[nonzero_count] = factors[k], rows[nonzero_count++] = NV_DATA_S(vectors[k]);
  MFP_SIMD(MfpCombineRows)(NV_LENGTH_S(sum), nonzero_count, nonzero_factors, rows, NV_DATA_S(sum));
  return 0;
}

static void AddVectors(sunrealtype a, N_Vector x, sunrealtype b, N_Vector y, N_Vector sum)
{
  CombineVectors(2, (sunrealtype[]){a, b}, (N_Vector[]){x, y}, sum);
}

static void ScaleVector(sunrealtype factor, N_Vector x, N_Vector product)
{
  CombineVectors(1, &factor, &x, product);
}

static void FillVector(sunrealtype value, N_Vector vector)
{
  double *entries = NV_DATA_S(vector);
  for (sunindextype i = 0, length = NV_LENGTH_S(vector); i < length; i++) entries[i] = value;
}

static void MultiplyVectors(N_Vector x, N_Vector y, N_Vector product)
{
  const double *a = NV_DATA_S(x), *b = NV_DATA_S(y);
  double *entries = NV_DATA_S(product);
  for (sunindextype i = 0, length = NV_LENGTH_S(x); i < length; i++) entries[i] = a[i] * b[i];
}

static void DivideVectors(N_Vector x, N_Vector y, N_Vector quotient)
{
  const double *a = NV_DATA_S(x), *b = NV_DATA_S(y);
  double *entries = NV_DATA_S(quotient);
  for (sunindextype i = 0, length = NV_LENGTH_S(x); i < length; i++) entries[i] = a[i] / b[i];
}

void MfpOdeVectorAccelerate(N_Vector vector)
{
  vector->ops->nvlinearcombination = CombineVectors;
  vector->ops->nvlinearsum = AddVectors;
  vector->ops->nvscale = ScaleVector;
  vector->ops->nvconst = FillVector;
  vector->ops->nvprod = MultiplyVectors;
  vector->ops->nvdiv = DivideVectors;
}

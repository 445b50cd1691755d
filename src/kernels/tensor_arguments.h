/// The arguments of the tensor operations, valid as C and as CUDA. Matrices are row-major, and their rows are
/// padded with zeros to MfpGetPaddedWidth. `v_bar` means dLoss/dv.
#ifndef MFP_JIT
#pragma once

#include "kernels/random.h"
#include "kernels/real.h"
#endif

/// The elementwise function that a product applies to v = A B + bias + addend.
typedef enum {
  MFP_EPILOGUE_NONE,
  MFP_EPILOGUE_TANH,
  MFP_EPILOGUE_SWISH,        ///< also writes its derivative to `auxiliary`
  MFP_EPILOGUE_TANH_ADJOINT, ///< v (1 - auxiliary^2)
  MFP_EPILOGUE_SCALE         ///< v auxiliary
} MfpEpilogue;

/// C [m][n] = epilogue(A B + bias + addend), for A [m][k] and B [k][n]. With k = 0 it is the epilogue alone.
/// A product with `transpose_a` is a weight's gradient, and has no bias, preactivation or epilogue.
typedef struct {
  int m, n, k;
  const MfpReal *a, *b;
  bool transpose_a, transpose_b; ///< A is stored as [k][m]; B is stored as [n][k]
  bool reduced_precision;        ///< the factors may be rounded: to bfloat16 on a CPU, and to TF32 on a GPU
  const MfpReal *panels;         ///< optional, on a CPU: B as MfpPackWeight leaves it
  const MfpReal *bias;           ///< optional [n]
  const MfpReal *addend;         ///< optional [m][n]; may be `c`
  MfpEpilogue epilogue;
  MfpReal *auxiliary;     ///< [m][n]
  MfpReal *preactivation; ///< optional [m][n], receives v
  MfpReal *c;
} MfpTensorProduct;

/// Maps row r of a matrix y to row indices[r] of x, or without `indices` to row r / repeat_count % period.
///
///     broadcast:  y[r] = x[map(r)] * factor[r] + addend[r]
///     reduction:  x[map(r)] += y[r] * factor[r]
typedef struct {
  int row_count, stride;
  int repeat_count, period; ///< `period` is the number of rows of x
  const int32_t *indices;   ///< optional; a negative index stands for a row of zeros
  MfpReal *x, *y;
  const MfpReal *factor, *addend; ///< optional
} MfpRowMap;

MFP_FUNCTION int64_t MfpMapRow(const MfpRowMap *map, int row)
{
  return map->indices ? map->indices[row] : row / map->repeat_count % map->period;
}

/// y = (1 + scale) (x - mean x) / sqrt(var x + 1e-5) + shift, for each row. The adjoint adds into scale_bar
/// and shift_bar, and sets x_bar, or adds into it if it `accumulates`.
typedef struct {
  int row_count, column_count;
  bool is_shared; ///< scale and shift have one row
  bool accumulates;
  const MfpReal *x, *scale, *shift, *y_bar;
  MfpReal *moments; ///< [2][row_count] means and inverse standard deviations, which the adjoint reads
  MfpReal *y, *x_bar, *scale_bar, *shift_bar;
} MfpLayerNorm;

/// y = x * mask + addend, where the mask is 0 with probability threshold / 256, and has mean 1. Sample s
/// takes sample_length / 4 numbers of the stream with `s` added to its sample, and uses one byte for each
/// entry.
typedef struct {
  int64_t sample_count, sample_length;
  int threshold;
  MfpRandomStream stream;
  const MfpReal *x, *addend; ///< `addend` is optional
  MfpReal *y;
  MfpReal *slopes; ///< optional; multiplied by the mask in place
} MfpDropoutMask;

/// Applies the mask at `index`, which is in the given quarter of its sample.
MFP_FUNCTION void MfpDropOutEntry(const MfpDropoutMask *mask, double uniform, int quarter, int64_t index)
{
  const int byte = (int)((uint32_t)(int32_t)((uniform - 0.5) * 4294967295.0) >> 8 * quarter & 255);
  const MfpReal factor =
      (MfpReal)(byte >= mask->threshold) * ((MfpReal)256 / (MfpReal)(256 - mask->threshold));

  mask->y[index] = mask->addend ? mask->x[index] * factor + mask->addend[index] : mask->x[index] * factor;
  if (mask->slopes) mask->slopes[index] *= factor;
}

/// One step of Adam on arrays [length]. With g = gradient_scale * gradient, and m and v the moving averages
/// of g and g^2 with decay rates beta1 and beta2:
///
///     value = decay_factor * value - learning_rate * m / sqrt(v + epsilon)
///     average += average_weight * (value - average)
typedef struct {
  int64_t length; ///< a multiple of MFP_PADDING
  MfpReal gradient_scale, beta1, beta2, learning_rate, epsilon, decay_factor, average_weight;
  const MfpReal *gradient;
  MfpReal *m, *v, *value;
  MfpReal *average; ///< optional
} MfpAdamStep;

MFP_FUNCTION void MfpUpdateAdamEntry(const MfpAdamStep *step, int64_t i)
{
  const MfpReal g = step->gradient_scale * step->gradient[i];
  const MfpReal m = step->m[i] = step->beta1 * step->m[i] + (1 - step->beta1) * g;
  const MfpReal v = step->v[i] = step->beta2 * step->v[i] + (1 - step->beta2) * g * g;
  const MfpReal value = step->value[i] =
      step->decay_factor * step->value[i] - step->learning_rate * m / MfpComputeSquareRoot(v + step->epsilon);

  if (step->average) step->average[i] += step->average_weight * (value - step->average[i]);
}

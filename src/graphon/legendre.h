/// Legendre polynomials and Gauss quadrature on [-1, 1].
#pragma once

#include "base/error.h"

enum { MFP_MAX_GAUSS_NODE_COUNT = 16 };

typedef struct {
  int node_count;
  double node[MFP_MAX_GAUSS_NODE_COUNT], weight[MFP_MAX_GAUSS_NODE_COUNT];
  /// The polynomial through values f at the nodes is sum_k c_k P_k, with c_k = sum_q analysis[k][q] f_q.
  double analysis[MFP_MAX_GAUSS_NODE_COUNT][MFP_MAX_GAUSS_NODE_COUNT];
} MfpGaussRule;

PetscErrorCode MfpGaussRuleCreate(int node_count, MfpGaussRule *rule);

/// Sets values [count] to P_0(s), P_1(s), ...
void MfpLegendreEvaluate(int count, double s, double *values);

/// Sets values [rule->node_count] to the Lagrange polynomials of the rule's nodes at s.
void MfpLagrangeEvaluate(const MfpGaussRule *rule, double s, double *values);

/// Computes the Legendre coefficients [rule->node_count] of the polynomial through `values`, which has stride
/// `stride`.
void MfpLegendreComputeCoefficients(const MfpGaussRule *rule, const double *values, int64_t stride,
                                    double *coefficients);

/// Converts the coefficients of P_0, P_1, ..., with stride `stride`, to those of 1, s, s^2, ...
void MfpLegendreConvertToMonomials(int count, int64_t stride, double *coefficients);

static inline double MfpPolynomialEvaluate(int count, const double *coefficients, double s)
{
  double value = 0;
  for (int k = count - 1; k >= 0; k--) value = value * s + coefficients[k];
  return value;
}

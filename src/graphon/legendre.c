#include "graphon/legendre.h"

#include <petscdt.h>

PetscErrorCode MfpGaussRuleCreate(int node_count, MfpGaussRule *rule)
{
  double legendre[MFP_MAX_GAUSS_NODE_COUNT];

  PetscFunctionBegin;
  rule->node_count = node_count;
  PetscCall(PetscDTGaussQuadrature(node_count, -1, 1, rule->node, rule->weight));
  for (int q = 0; q < node_count; q++) {
    MfpLegendreEvaluate(node_count, rule->node[q], legendre);
    for (int k = 0; k < node_count; k++) rule->analysis[k][q] = (k + 0.5) * rule->weight[q] * legendre[k];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpLegendreEvaluate(int count, double s, double *values)
{
  double previous = 0, current = 1;

  for (int k = 0; k < count; k++) {
    values[k] = current;
    // The divisions do not depend on `current`.
    current = (2.0 * k + 1) / (k + 1) * s * current - k / (k + 1.0) * previous;
    previous = values[k];
  }
}

void MfpLagrangeEvaluate(const MfpGaussRule *rule, double s, double *values)
{
  double legendre[MFP_MAX_GAUSS_NODE_COUNT];

  MfpLegendreEvaluate(rule->node_count, s, legendre);
  for (int q = 0; q < rule->node_count; q++) {
    values[q] = 0;
    for (int k = 0; k < rule->node_count; k++) values[q] += rule->analysis[k][q] * legendre[k];
  }
}

void MfpLegendreComputeCoefficients(const MfpGaussRule *rule, const double *values, int64_t stride,
                                    double *coefficients)
{
  for (int k = 0; k < rule->node_count; k++) {
    double sum = 0;
    for (int q = 0; q < rule->node_count; q++) sum += rule->analysis[k][q] * values[q * stride];
    coefficients[k] = sum;
  }
}

void MfpLegendreConvertToMonomials(int count, int64_t stride, double *coefficients)
{
  double previous[MFP_MAX_GAUSS_NODE_COUNT + 1] = {0}, current[MFP_MAX_GAUSS_NODE_COUNT + 1] = {1},
                                             monomials[MFP_MAX_GAUSS_NODE_COUNT] = {0};

  for (int k = 0; k < count; k++) {
    for (int a = 0; a <= k; a++) monomials[a] += coefficients[k * stride] * current[a];
    for (int a = k + 1; a >= 0; a--) {
      const double next = ((2 * k + 1) * (a > 0 ? current[a - 1] : 0) - k * previous[a]) / (k + 1);
      previous[a] = current[a];
      current[a] = next;
    }
  }
  for (int a = 0; a < count; a++) coefficients[a * stride] = monomials[a];
}

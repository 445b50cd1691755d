#include "tasks/forecast/features/knots.h"

#include <math.h>

static double GetNextEdge(double edge, double growth)
{
  return edge + fmax(1, growth * edge);
}

void MfpComputeGeometricEdges(int length, int bin_count, int *edges)
{
  double min_growth = 0, max_growth = length;
  for (int bisection = 0; bisection < 80; bisection++) {
    const double growth = (min_growth + max_growth) / 2;
    double edge = 0;
    for (int k = 0; k < bin_count && edge <= length; k++) edge = GetNextEdge(edge, growth);
    if (edge > length) max_growth = growth;
    else min_growth = growth;
  }
  double edge = 0;
  for (int k = 0; k < bin_count; k++) {
    edges[k] = (int)(edge + 0.25); // an offset of 0.5 would make exact halves depend on rounding
    edge = GetNextEdge(edge, min_growth);
  }
  edges[bin_count] = length;
}

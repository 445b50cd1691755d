/// mfp_hpc with two functions of our own, for the drift and the cost of a model that formulas cannot state:
///
///     mpirun -n 2 ./example_callbacks callbacks.in
#include <math.h>
#include <stdlib.h>

#include <mfp/callbacks.h>
#include <mfp/main.h>

/// The flow q that a difference in level drives through a pipe. It solves q + q^3 = head, by Newton's method.
static double Flow(double head)
{
  double q = head;
  for (double change = INFINITY; fabs(change) > 1e-9 * fabs(q); q -= change)
    change = (q + q * q * q - head) / (1 + 3 * q * q);
  return q;
}

static void Flows(void *context, int count, const double *const arguments[], double *const results[])
{
  (void)context;
  for (int i = 0; i < count; i++) results[0][i] = Flow(arguments[0][i]);
}

static void FlowSlopes(void *context, int count, const double *const arguments[], double *const results[])
{
  (void)context;
  for (int i = 0; i < count; i++) results[0][i] = 1 / (1 + 3 * pow(Flow(arguments[0][i]), 2));
}

enum { PERIODS = 4 };

/// bill(t, a): what it costs to pump at rate a, at the price of the period of the day that holds t.
static void Bills(void *context, int count, const double *const arguments[], double *const results[])
{
  const double *prices = context, *t = arguments[0], *a = arguments[1];
  for (int i = 0; i < count; i++) results[0][i] = prices[(int)(PERIODS * (t[i] - floor(t[i])))] * a[i] * a[i];
}

int main(int argc, char **argv)
{
  static double prices[PERIODS] = {0.1, 0.4, 0.2, 0.3};
  const MfpCallback flow = {.name = "flow",
                            .arguments = 1,
                            .results = 1,
                            .evaluate = Flows,
                            .differentiate = FlowSlopes,
                            .version = "1"};
  const MfpCallback bill = {
      .name = "bill", .arguments = 2, .results = 1, .evaluate = Bills, .context = prices, .version = "1"};

  if (MfpCallbackRegister(&flow) || MfpCallbackRegister(&bill)) return EXIT_FAILURE;
  return MfpMain(argc, argv);
}

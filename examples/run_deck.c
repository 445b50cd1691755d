/// A sweep in which each rank runs a deck for itself, with values of its own:
///
///     mpirun -n 2 ./example_run_deck ../input/kuramoto.in
#include <stdio.h>

#include <mfp/run.h>

static MfpStatus Run(MPI_Comm comm, const char *deck, int coupling, double *order)
{
  char setting[64], output[64];
  MfpRunOutcome outcome;

  snprintf(setting, sizeof setting, "equations.coupling=%d", coupling);
  snprintf(output, sizeof output, "run.output=out/coupling_%d", coupling);
  const char *overrides[] = {setting, output, "model.particles=2000", NULL};
  const MfpStatus status = MfpRunDeck(comm, deck, overrides, MFP_QUIET, &outcome);
  return status ? status : MfpSummaryRead(comm, outcome.folder, "observables.order", order);
}

int main(int argc, char **argv)
{
  int rank, ranks, failures = 0;

  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int k = rank; k < 4; k += ranks) {
    double order;
    const MfpStatus status = Run(MPI_COMM_SELF, argv[1], k, &order);
    if (status == MFP_OK) printf("coupling %d: order %.6f\n", k, order);
    else fprintf(stderr, "coupling %d: %s\n", k, MfpLastError());
    if (status == MFP_MUST_ABORT) MPI_Abort(MPI_COMM_WORLD, 1);
    failures += status != MFP_OK;
  }
  MPI_Finalize();
  return failures > 0;
}

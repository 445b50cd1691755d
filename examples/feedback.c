/// Steers particles with a learned feedback, in a simulation of our own that the ranks share:
///
///     mfp_hpc feedback.in run.output=out/feedback
///     mpirun -n 2 ./example_feedback out/feedback
#include <stdio.h>
#include <stdlib.h>

#include <mfp/feedback.h>

enum { PARTICLES = 1000, STEPS = 20 };

static void Check(MfpStatus status)
{
  if (status == MFP_OK) return;
  fprintf(stderr, "error: %s\n", MfpLastError());
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int main(int argc, char **argv)
{
  static double u[PARTICLES], x[PARTICLES], a[PARTICLES];
  MfpParticles mine = {.labels = u, .states = x};
  MfpFeedbackModel model;
  int rank, ranks;
  double cost = 0;

  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  Check(MfpFeedbackModelLoad(MPI_COMM_WORLD, argv[1], &model));
  const MfpFeedbackModelInfo info = MfpFeedbackModelGetInfo(model);
  if (info.states != 1 || info.controls != 1) {
    fprintf(stderr, "error: this example needs the model of feedback.in\n");
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }

  for (int i = rank; i < PARTICLES; i += ranks, mine.count++) u[mine.count] = (i + 0.5) / PARTICLES;
  const double h = info.horizon / STEPS;
  for (int step = 0; step < STEPS; step++) {
    Check(MfpFeedbackModelObserve(model, &mine, NULL));
    Check(MfpFeedbackModelEvaluate(model, step * h, &mine, a));
    for (int i = 0; i < mine.count; i++) {
      cost += h * a[i] * a[i] / PARTICLES;
      x[i] += h * a[i];
    }
  }
  for (int i = 0; i < mine.count; i++) cost += (x[i] - u[i]) * (x[i] - u[i]) / PARTICLES;
  MPI_Allreduce(MPI_IN_PLACE, &cost, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) printf("cost %.6f; the least possible is 1/6\n", cost);

  Check(MfpFeedbackModelDestroy(&model));
  MPI_Finalize();
  return EXIT_SUCCESS;
}

// Prints the peak rate, in GFLOP/s summed over the ranks, of products of matrices that fit in the cache.
#include <math.h>
#include <mpi.h>
#include <stdio.h>

#include "backend/cpu/product.h"

enum { SIZE = 96, REPEAT_COUNT = 500, TRIAL_COUNT = 30 };

int main(int argc, char **argv)
{
  static _Alignas(64) MfpReal a[SIZE * SIZE], b[SIZE * SIZE], c[SIZE * SIZE];
  double max_rate = 0;
  int rank, rank_count;

  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  for (int i = 0; i < SIZE * SIZE; i++) a[i] = b[i] = (MfpReal)sin(i);
  for (int trial = 0; trial < TRIAL_COUNT; trial++) {
    const int m = trial % 2 ? 48 : SIZE, n = 64, k = trial % 3 ? 64 : SIZE;
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int repeat = 0; repeat < REPEAT_COUNT; repeat++)
      MfpMultiplyMatrices((MfpProductShape){m, n, k, k, n, n}, a, b, c);
    MPI_Barrier(MPI_COMM_WORLD);
    max_rate = fmax(max_rate, 2e-9 * m * n * k * REPEAT_COUNT * rank_count / (MPI_Wtime() - start));
  }
  if (rank == 0) printf("%.1f\n", max_rate);
  return MPI_Finalize();
}

#include "support/unit.h"
#include "train/butterfly.h"

/// Rank r contributes (r + 1) (i mod 1001) at index i. Sums of such small integers are exact.
TEST(local_ranges_partition_the_vector_and_hold_its_sums)
{
  const int64_t lengths[] = {0, MFP_PADDING, 7 * MFP_PADDING, 50001 * MFP_PADDING};
  int rank, rank_count;

  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(lengths); k++) {
    MfpButterfly butterfly;
    MfpReal *values;
    assert_ok(MfpButterflyCreate(test_pool, MPI_COMM_WORLD, lengths[k], &butterfly));
    assert_ok(MfpAllocate(test_pool, lengths[k], &values));
    for (int64_t i = 0; i < lengths[k]; i++) values[i] = (MfpReal)((rank + 1) * (i % 1001));
    assert_ok(MfpButterflyReduceScatter(&butterfly, values));
    assert_ok(MfpButterflyAllgather(&butterfly, values));
    for (int64_t i = 0; i < lengths[k]; i++)
      assert_int_equal((int64_t)values[i], rank_count * (rank_count + 1) / 2 * (i % 1001));

    double total_count = (double)butterfly.local_range.count;
    assert_ok(MfpAllreduceSum(MPI_COMM_WORLD, 1, &total_count));
    assert_int_equal((int64_t)total_count, lengths[k]);
  }
}

TEST_MAIN(cmocka_unit_test(local_ranges_partition_the_vector_and_hold_its_sums))

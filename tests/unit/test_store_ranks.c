/// Tests of files, checkpoints and output directories, using a small task with a known result.
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/progress.h"
#include "io/store/checkpoint.h"
#include "support/unit.h"

static char directory[] = "/tmp/mfp-test-XXXXXX";
static int rank, rank_count;

static const char *GetPath(const char *name)
{
  const char *path;
  assert_ok(MfpFormatString(test_pool, &path, "%s/%s", directory, name));
  return path;
}

static bool FileExists(const char *name)
{
  int exists = access(GetPath(name), F_OK) == 0;
  MPI_Bcast(&exists, 1, MPI_INT, 0, PETSC_COMM_WORLD);
  MPI_Barrier(PETSC_COMM_WORLD);
  return exists;
}

TEST(creates_directory)
{
  MPI_Comm_rank(PETSC_COMM_WORLD, &rank);
  MPI_Comm_size(PETSC_COMM_WORLD, &rank_count);
  if (rank == 0) assert_non_null(mkdtemp(directory));
  MPI_Bcast(directory, sizeof directory, MPI_CHAR, 0, PETSC_COMM_WORLD);
}

TEST(round_trips_boxes_strings_and_attributes)
{
  const MfpRange rows = MfpPartitionRange(2, rank_count, rank); // a third rank has an empty range
  const double table[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const int64_t count = 7;
  float read[2][3];
  int64_t number;
  uint64_t checksum;
  const char *text;
  MfpList names;
  MfpFile file;

  assert_ok(MfpFileCreate(test_pool, PETSC_COMM_WORLD, GetPath("a.h5"), true, nullptr, &file));
  assert_ok(MfpFileWrite(file, "deep/in/table",
                         (MfpSlab){MFP_FLOAT64, 2, {2, 3}, {rows, {0, 3}}, .axes = "a,b"},
                         table + rows.first));
  assert_ok(MfpFileWrite(file, "count", MFP_SCALAR(MFP_INT64), &count));
  assert_ok(MfpFileWrite(file, "empty", MFP_REPLICATED(MFP_FLOAT64, nullptr, 0, 3), nullptr));
  assert_ok(MfpFileWriteStrings(file, "names", (MfpList){3, (const char *[]){"Zürich", "", "=1"}}));
  assert_ok(MfpFileSetText(file, "note", "text"));
  assert_false(FileExists("a.h5"));
  assert_ok(MfpFileClose(&file));

  assert_ok(MfpFileOpen(test_pool, PETSC_COMM_WORLD, GetPath("a.h5"), true, &checksum, &file));
  assert_ok(MfpFileRead(file, "deep/in/table", MFP_REPLICATED(MFP_FLOAT32, nullptr, 2, 3), read));
  for (int i = 0; i < 6; i++) assert_close(read[i / 3][i % 3], i + 1, 0);
  assert_ok(MfpFileRead(file, "count", MFP_SCALAR(MFP_INT64), &number));
  assert_int_equal(number, 7);
  assert_ok(MfpFileRead(file, "empty", MFP_REPLICATED(MFP_FLOAT64, nullptr, 0, 3), nullptr));
  assert_ok(MfpFileReadStrings(file, "names", test_pool, &names));
  assert_int_equal(names.count, 3);
  assert_string_equal(names.items[0], "Zürich");
  assert_string_equal(names.items[2], "=1");
  assert_ok(MfpFileGetText(file, "note", test_pool, &text));
  assert_string_equal(text, "text");
  assert_refused(MfpFileRead(file, "deep/in/table", MFP_REPLICATED(MFP_FLOAT32, nullptr, 3, 2), read),
                 "has size 2");
  assert_refused(MfpFileRead(file, "no/such", MFP_SCALAR(MFP_INT64), &number), "holds no no/such");
  assert_ok(MfpFileClose(&file));
}

static void FlipBit(const char *path, off_t offset)
{
  if (rank == 0) {
    const int descriptor = open(path, O_RDWR);
    char byte;
    assert_int_equal(pread(descriptor, &byte, 1, offset), 1);
    byte ^= 4;
    assert_int_equal(pwrite(descriptor, &byte, 1, offset), 1);
    close(descriptor);
  }
  MPI_Barrier(PETSC_COMM_WORLD);
}

TEST(detects_flipped_bits)
{
  uint64_t checksum;
  MfpFile file;

  for (off_t offset = 0; offset < 2000; offset += 97) {
    FlipBit(GetPath("a.h5"), offset);
    assert_refused(MfpFileOpen(test_pool, PETSC_COMM_WORLD, GetPath("a.h5"), true, &checksum, &file),
                   "damaged");
    FlipBit(GetPath("a.h5"), offset);
  }
}

enum { PARTICLE_COUNT = 5, STEP_COUNT = 6 };

static int executed_step_count;

/// A task that adds step * particle to each particle, and writes the sums.
static PetscErrorCode AccumulateSums(MfpRun run)
{
  double sums[PARTICLE_COUNT] = {};
  int64_t step = 0;
  int comm_rank, comm_size;
  bool proceed;
  MfpFile results;

  PetscFunctionBegin;
  MPI_Comm_rank(run->comm, &comm_rank);
  MPI_Comm_size(run->comm, &comm_size);
  const MfpRange local_range = MfpPartitionRange(PARTICLE_COUNT, comm_size, comm_rank);
  const MfpSlab slab = {MFP_FLOAT64, 1, {PARTICLE_COUNT}, {local_range}};
  executed_step_count = 0;
  PetscCall(MfpRunBegin(run, 0, &proceed));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpCheckpointRegisterArray(run, "step", MFP_SCALAR(MFP_INT64), &step, nullptr));
  PetscCall(MfpCheckpointRegisterArray(run, "sums", slab, sums, nullptr));
  for (; step < STEP_COUNT && !run->stopped; executed_step_count++) {
    step++;
    for (int i = 0; i < local_range.count; i++) sums[i] += step * (local_range.first + i);
    PetscCall(MfpCheckpointPoll(run));
  }
  for (int i = 0; i < local_range.count; i++)
    assert_close(sums[i], (local_range.first + i) * step * (step + 1) / 2.0, 0);
  PetscCall(MfpRunCreateFile(run, "model.h5", &results));
  PetscCall(MfpFileWrite(results, "sums", slab, sums));
  PetscCall(MfpFileClose(&results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpRun CreateRun(MfpPool pool, MPI_Comm comm, const char *name, const char *seed,
                        const char *wall_limit)
{
  static const MfpSection *const sections[] = {&mfp_run_section, nullptr};
  const char *overrides[] = {"run.task=simulate", seed, wall_limit, nullptr};
  MfpDeck deck;
  MfpRun run;

  assert_ok(MfpFormatString(pool, &overrides[3], "run.output=%s", GetPath(name)));
  assert_ok(MfpDeckCreate(pool, comm, sections, nullptr, (MfpList){4, overrides}, &deck));
  assert_ok(MfpRunCreate(pool, comm, deck, nullptr, false, &run));
  return run;
}

/// Returns the number of steps that this call executed.
static int RunCounterTask(MPI_Comm comm, const char *seed, const char *wall_limit)
{
  MfpPool pool;

  assert_ok(MfpPoolCreate(nullptr, &pool));
  assert_ok(MfpRunExecute(CreateRun(pool, comm, "run", seed, wall_limit), AccumulateSums));
  assert_ok(MfpPoolDestroy(&pool));
  return executed_step_count;
}

typedef struct {
  const char *name;
  const void **bytes;
  int64_t *byte_count;
} OutputQuery;

static void MatchOutput(void *context, const char *name, const void *bytes, int64_t byte_count)
{
  const OutputQuery *query = context;

  if (strcmp(name, query->name) != 0) return;
  *query->bytes = bytes;
  *query->byte_count = byte_count;
}

static void GetOutput(MfpRun run, const char *name, const void **bytes, int64_t *byte_count)
{
  *bytes = nullptr;
  MfpRunVisitOutputs(run, MatchOutput,
                     &(OutputQuery){.name = name, .bytes = bytes, .byte_count = byte_count});
}

TEST(keeps_outputs_in_memory_on_every_rank)
{
  MfpRun run = CreateRun(test_pool, PETSC_COMM_WORLD, "unused", "run.seed=1", "run.checkpoint_every=0s");
  double sums[PARTICLE_COUNT];
  const void *bytes;
  int64_t byte_count;
  uint64_t checksum;
  MfpFile file;

  MfpRunKeepOutputInMemory(run);
  assert_ok(MfpRunExecute(run, AccumulateSums));
  assert_false(FileExists("unused"));
  GetOutput(run, "summary.json", &bytes, &byte_count);
  assert_non_null(strstr(bytes, "\"finished\""));
  GetOutput(run, "results.h5", &bytes, &byte_count);
  assert_null(bytes);
  GetOutput(run, "model.h5", &bytes, &byte_count);
  if (rank == rank_count - 1) {
    FILE *copy = fopen(GetPath("copy.h5"), "w");
    fwrite(bytes, 1, byte_count, copy);
    fclose(copy);
  }
  MPI_Barrier(PETSC_COMM_WORLD);
  assert_ok(MfpFileOpen(test_pool, PETSC_COMM_WORLD, GetPath("copy.h5"), true, &checksum, &file));
  assert_ok(MfpFileRead(file, "sums", MFP_REPLICATED(MFP_FLOAT64, nullptr, PARTICLE_COUNT), sums));
  for (int i = 0; i < PARTICLE_COUNT; i++) assert_close(sums[i], i * STEP_COUNT * (STEP_COUNT + 1) / 2.0, 0);
  assert_ok(MfpFileClose(&file));
}

/// A task that never ends, and has no checkpoints.
static PetscErrorCode LoopForever(MfpRun run)
{
  bool proceed;

  PetscFunctionBegin;
  PetscCall(MfpRunBegin(run, 0, &proceed));
  MfpProgress progress = MfpProgressBegin(run->comm, "unit", 0, 0);
  for (int64_t unit = 1; proceed; unit++) {
    usleep(1000);
    PetscCall(MfpProgressUpdate(&progress, unit));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int RequestStop(void *, const char *unit, int64_t completed_count, int64_t total_count, const char *)
{
  return strcmp(unit, "unit") == 0 && completed_count > 0 && total_count == 0;
}

TEST(a_hook_on_one_rank_stops_all_ranks)
{
  MfpRun run = CreateRun(test_pool, PETSC_COMM_WORLD, "unused", "run.seed=1", "run.wall_limit=1m");
  const void *summary;
  int64_t byte_count;

  MfpRunKeepOutputInMemory(run);
  if (rank == rank_count - 1) MfpProgressSetHook(RequestStop, nullptr);
  assert_ok(MfpRunExecute(run, LoopForever));
  MfpProgressSetHook(nullptr, nullptr);
  assert_true(run->stopped);
  GetOutput(run, "summary.json", &summary, &byte_count);
  assert_non_null(strstr(summary, "\"stopped_by\": \"callback\""));
}

TEST(resumes_on_another_rank_count)
{
  assert_int_equal(RunCounterTask(PETSC_COMM_WORLD, "run.seed=1", "run.wall_limit=0s"), 1);
  if (rank == 0) assert_int_equal(RunCounterTask(PETSC_COMM_SELF, "run.seed=1", "run.wall_limit=0s"), 1);
  assert_int_equal(RunCounterTask(PETSC_COMM_WORLD, "run.seed=1", "run.wall_limit=0s"), 1);
  FlipBit(GetPath("run/checkpoint.h5"), 1000);
  assert_int_equal(RunCounterTask(PETSC_COMM_WORLD, "run.seed=1", "run.wall_limit=never"), STEP_COUNT - 2);
  assert_int_equal(RunCounterTask(PETSC_COMM_WORLD, "run.seed=1", "run.wall_limit=1h"), 0);
  assert_false(FileExists("run/previous"));
  assert_int_equal(RunCounterTask(PETSC_COMM_WORLD, "run.seed=2", "run.wall_limit=never"), STEP_COUNT);
  assert_true(FileExists("run/previous/1/summary.json"));
}

static int RemoveEntry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

TEST(removes_directory)
{
  if (rank == 0) assert_int_equal(nftw(directory, RemoveEntry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

TEST_MAIN(cmocka_unit_test(creates_directory), cmocka_unit_test(round_trips_boxes_strings_and_attributes),
          cmocka_unit_test(detects_flipped_bits), cmocka_unit_test(resumes_on_another_rank_count),
          cmocka_unit_test(keeps_outputs_in_memory_on_every_rank),
          cmocka_unit_test(a_hook_on_one_rank_stops_all_ranks), cmocka_unit_test(removes_directory))

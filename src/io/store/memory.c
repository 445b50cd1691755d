/// Compares a run's memory with the limits of its nodes, control groups and processes.
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "io/store/private.h"

typedef enum : int { LIMIT_PHYSICAL, LIMIT_CGROUP, LIMIT_ADDRESS_SPACE, LIMIT_DATA, LIMIT_COUNT } LimitKind;

static const char *const limit_names[LIMIT_COUNT] = {"a node's physical memory", "the cgroup's memory limit",
                                                     "the address space limit (ulimit -v)",
                                                     "the data limit (ulimit -d)"};

/// OpenBLAS maps a work buffer at its first large product, and retries forever if that fails.
constexpr double blas_buffer_bytes = 136 << 20;

typedef struct {
  LimitKind kind;
  double required_bytes, limit_bytes;
} MemoryUsage;

double MfpGetProcessMemory(const char *field)
{
  FILE *status = fopen("/proc/self/status", "re");
  const size_t length = strlen(field);
  char line[256];
  double kibibytes = 0;

  if (!status) return 0;
  while (fgets(line, sizeof line, status))
    if (strncmp(line, field, length) == 0 && line[length] == ':')
      kibibytes = strtod(line + length + 1, nullptr);
  fclose(status);
  return kibibytes * 1024;
}

/// Lowers `limit_bytes` to the least value of `file_name` in the control group `group` and its ancestors
/// below `root`. `group_id` identifies the group that sets it.
static void ReadCgroupLimit(const char *root, char *group, const char *file_name, double *limit_bytes,
                            double *group_id)
{
  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    char path[2 * PATH_MAX];
    char text[32], *text_end = nullptr;
    struct stat status;
    *end = '\0';
    snprintf(path, sizeof path, "%s%s/%s", root, group, file_name);
    FILE *file = fopen(path, "re");
    if (!file) continue;
    const double value = fgets(text, sizeof text, file) ? strtod(text, &text_end) : 0; // or "max"
    if (text_end && text_end != text && value <= *limit_bytes && fstat(fileno(file), &status) == 0) {
      *limit_bytes = value;
      *group_id = (double)status.st_ino;
    }
    fclose(file);
  }
}

static void FindCgroupLimit(double *limit_bytes, double *group_id)
{
  FILE *groups = fopen("/proc/self/cgroup", "re");
  char line[PATH_MAX];

  *limit_bytes = INFINITY;
  *group_id = 0;
  if (!groups) return;
  while (fgets(line, sizeof line, groups)) {
    char *version_1 = strstr(line, ":memory:");
    line[strcspn(line, "\n")] = '\0';
    if (version_1)
      ReadCgroupLimit("/sys/fs/cgroup/memory", version_1 + 8, "memory.limit_in_bytes", limit_bytes, group_id);
    else if (strncmp(line, "0::", 3) == 0)
      ReadCgroupLimit("/sys/fs/cgroup", line + 3, "memory.max", limit_bytes, group_id);
  }
  fclose(groups);
}

/// A process limit applies to what is already mapped, `field` of /proc/self/status, and to `future_bytes`.
static MemoryUsage GetProcessUsage(LimitKind kind, int resource, const char *field, double future_bytes)
{
  struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

  getrlimit(resource, &limit);
  return (MemoryUsage){.kind = kind,
                       .required_bytes = MfpGetProcessMemory(field) + future_bytes + blas_buffer_bytes,
                       .limit_bytes = limit.rlim_cur == RLIM_INFINITY ? INFINITY : (double)limit.rlim_cur};
}

/// Collective. Computes this rank's usage of each limit. Its arrays take `array_bytes`, of which
/// `future_bytes` are not yet allocated.
static PetscErrorCode ComputeUsages(MfpRun run, double array_bytes, double future_bytes,
                                    MemoryUsage usages[static LIMIT_COUNT])
{
  struct {
    double byte_count, group_id;
  } local = {.byte_count = run->state->initial_resident_bytes + array_bytes}, *node_ranks;
  MPI_Comm node_comm;
  int node_rank_count;

  PetscFunctionBegin;
  usages[LIMIT_PHYSICAL] = (MemoryUsage){
      .kind = LIMIT_PHYSICAL, .limit_bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE)};
  usages[LIMIT_CGROUP] = (MemoryUsage){.kind = LIMIT_CGROUP};
  FindCgroupLimit(&usages[LIMIT_CGROUP].limit_bytes, &local.group_id);
  usages[LIMIT_ADDRESS_SPACE] = GetProcessUsage(LIMIT_ADDRESS_SPACE, RLIMIT_AS, "VmSize", future_bytes);
  usages[LIMIT_DATA] = GetProcessUsage(LIMIT_DATA, RLIMIT_DATA, "VmData", future_bytes);

  PetscCallMPI(MPI_Comm_split_type(run->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node_comm));
  PetscCallMPI(MPI_Comm_size(node_comm, &node_rank_count));
  PetscCall(MfpAllocate(run->pool, node_rank_count, &node_ranks));
  PetscCallMPI(MPI_Allgather(&local, 2, MPI_DOUBLE, node_ranks, 2, MPI_DOUBLE, node_comm));
  PetscCallMPI(MPI_Comm_free(&node_comm));
  for (int rank = 0; rank < node_rank_count; rank++) {
    usages[LIMIT_PHYSICAL].required_bytes += node_ranks[rank].byte_count;
    if (node_ranks[rank].group_id == local.group_id)
      usages[LIMIT_CGROUP].required_bytes += node_ranks[rank].byte_count;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetUsedFraction(MemoryUsage usage)
{
  return usage.required_bytes / usage.limit_bytes;
}

/// Collective. Finds the largest used fraction over the ranks, among the first `kind_count` kinds of limit.
static PetscErrorCode FindTightestLimit(MfpRun run, int kind_count, const MemoryUsage usages[],
                                        MemoryUsage *tightest)
{
  PetscFunctionBegin;
  *tightest = usages[0];
  for (int kind = 1; kind < kind_count; kind++)
    if (GetUsedFraction(usages[kind]) > GetUsedFraction(*tightest)) *tightest = usages[kind];
  struct {
    double fraction;
    int rank;
  } maximum = {GetUsedFraction(*tightest), run->state->rank};
  PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &maximum, 1, MPI_DOUBLE_INT, MPI_MAXLOC, run->comm));
  PetscCallMPI(MPI_Bcast(tightest, sizeof *tightest, MPI_BYTE, maximum.rank, run->comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckUsage(MfpRun run, const char *key, MemoryUsage usage)
{
  const char *message;

  PetscFunctionBegin;
  if (GetUsedFraction(usage) <= 1) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpFormatString(
      run->pool, &message,
      "the run needs at least %.4g GiB of memory, and %s is %.4g GiB; use more nodes or memory, or "
      "fewer particles or steps",
      0x1p-30 * usage.required_bytes, limit_names[usage.kind], 0x1p-30 * usage.limit_bytes));
  MfpCheck(key, run->comm, "%s", message);
  PetscFunctionReturn(MfpDeckRaiseError(run->deck, key, "%s", message));
}

PetscErrorCode MfpRunCheckMemory(MfpRun run, const char *key, double gib)
{
  MemoryUsage usages[LIMIT_COUNT], tightest;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(run->comm, &rank_count));
  const double byte_count = 0x1p30 * gib / rank_count;
  PetscCall(
      ComputeUsages(run, byte_count, fmax(0, byte_count - (double)MfpPoolGetByteCount(run->pool)), usages));
  PetscCall(FindTightestLimit(run, LIMIT_COUNT, usages, &tightest));
  PetscCall(CheckUsage(run, key, tightest));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LogEstimate(MfpRun run, double array_bytes)
{
  double max_mib = 0x1p-20 * array_bytes, total_mib = max_mib;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(run->comm, &rank_count));
  PetscCall(MfpAllreduceMax(run->comm, 1, &max_mib));
  PetscCall(MfpAllreduceSum(run->comm, 1, &total_mib));
  MfpLog(run->comm, "Memory for arrays on %d rank%s: %.1f MiB in all, and %.1f MiB on the largest rank.",
         rank_count, rank_count == 1 ? "" : "s", total_mib, max_mib);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the memory that the set-up has taken at its peak, as in parsing a file; 0 if an earlier peak hides
/// it.
static double GetSetUpPeakBytes(MfpRun run)
{
  const double peak_bytes = MfpGetProcessMemory("VmHWM");
  if (peak_bytes <= run->state->initial_peak_bytes) return 0;
  return peak_bytes - MfpGetProcessMemory("RssFile") - MfpGetProcessMemory("RssShmem") -
         run->state->initial_resident_bytes;
}

PetscErrorCode MfpRunCheckTotalMemory(MfpRun run)
{
  const double future_bytes = MfpPoolGetDeclaredByteCount(run->pool),
               array_bytes =
                   fmax((double)MfpPoolGetByteCount(run->pool) + future_bytes, GetSetUpPeakBytes(run));
  MemoryUsage usages[LIMIT_COUNT], physical, tightest;

  PetscFunctionBegin;
  PetscCall(ComputeUsages(run, array_bytes, future_bytes, usages));
  PetscCall(FindTightestLimit(run, LIMIT_COUNT, usages, &tightest));
  if (!run->check_only) PetscFunctionReturn(CheckUsage(run, nullptr, tightest));

  PetscCall(LogEstimate(run, array_bytes));
  PetscCall(FindTightestLimit(run, LIMIT_PHYSICAL + 1, usages, &physical));
  if (GetUsedFraction(physical) > 1) { // a check on a login node, for a job on other nodes
    MfpLog(run->comm, "That exceeds the %.4g GiB of this node: the run needs at least %.0f such nodes.",
           0x1p-30 * physical.limit_bytes, ceil(GetUsedFraction(physical)));
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(CheckUsage(run, nullptr, tightest));
  MfpLog(run->comm, "The run needs %.0f%% of %s, %.4g GiB.", ceil(100 * GetUsedFraction(tightest)),
         limit_names[tightest.kind], 0x1p-30 * tightest.limit_bytes);
  PetscFunctionReturn(PETSC_SUCCESS);
}

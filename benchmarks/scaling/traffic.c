/// A profiler to preload into mfp_hpc under Open MPI. For one unit of work, an iteration or a time step, it
/// measures each rank's processor time outside MPI and the messages that MPI really sends, those inside
/// collectives included. The messages do not depend on the cores, so a laptop can count those of 256 ranks.
///
/// It lets one unit pass, averages the next $MFP_TRAFFIC_UNITS, prints a line for each rank and ends the job.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MARK = 7, RANKS_PER_NODE = 64 }; // MARK is MFP_PCONTROL_POLL_LEVEL of io/store/checkpoint.h
enum { SECONDS, CALLS, MESSAGES, BYTES, NODE_BYTES, FIGURES };

static double seconds_in_mpi, figures[FIGURES];
static int node;

static double ProcessorSeconds(void)
{
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#define WRAP(name, parameters, ...)                  \
  int MPI_##name parameters                          \
  {                                                  \
    int ranks;                                       \
    PMPI_Comm_size(comm, &ranks);                    \
    if (ranks == 1) return PMPI_##name(__VA_ARGS__); \
    seconds_in_mpi -= ProcessorSeconds();            \
    const int result = PMPI_##name(__VA_ARGS__);     \
    seconds_in_mpi += ProcessorSeconds();            \
    figures[CALLS]++;                                \
    return result;                                   \
  }

// clang-format off
WRAP(Allreduce, (const void *in, void *out, int n, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
     in, out, n, type, op, comm)
WRAP(Exscan, (const void *in, void *out, int n, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
     in, out, n, type, op, comm)
WRAP(Allgather, (const void *in, int m, MPI_Datatype from, void *out, int n, MPI_Datatype to, MPI_Comm comm),
     in, m, from, out, n, to, comm)
WRAP(Sendrecv, (const void *in, int m, MPI_Datatype in_type, int to, int tag, void *out, int n,
                MPI_Datatype out_type, int from, int from_tag, MPI_Comm comm, MPI_Status *status),
     in, m, in_type, to, tag, out, n, out_type, from, from_tag, comm, status)
WRAP(Allgatherv, (const void *in, int m, MPI_Datatype from, void *out, const int n[], const int at[],
                  MPI_Datatype to, MPI_Comm comm),
     in, m, from, out, n, at, to, comm)
WRAP(Bcast, (void *values, int n, MPI_Datatype type, int root, MPI_Comm comm), values, n, type, root, comm)
WRAP(Sendrecv_replace, (void *values, int n, MPI_Datatype type, int to, int tag, int from, int from_tag,
                        MPI_Comm comm, MPI_Status *status),
     values, n, type, to, tag, from, from_tag, comm, status)
// clang-format on

/// Ranks that wait for each other to start or to end leave the cores to the rest.
int usleep(__attribute__((unused)) useconds_t useconds)
{
  return nanosleep(&(struct timespec){.tv_nsec = 50000000}, nullptr);
}

/// Open MPI's monitoring layer reports each message here. Its MPI_T counters cannot be read in version 4.1.
void mca_common_monitoring_record_pml(int peer, size_t bytes, __attribute__((unused)) int tag)
{
  figures[MESSAGES]++;
  figures[BYTES] += (double)bytes;
  if (peer / RANKS_PER_NODE != node) figures[NODE_BYTES] += (double)bytes;
}

/// Memory that only this rank holds, without the libraries and the data that a node shares.
static double PrivateMebibytes(void)
{
  FILE *status = fopen("/proc/self/status", "r");
  char line[256];
  double kibibytes = 0;

  while (fgets(line, sizeof line, status))
    if (strncmp(line, "RssAnon:", 8) == 0) kibibytes = strtod(line + 8, nullptr);
  fclose(status);
  return kibibytes / 1024;
}

int MPI_Pcontrol(const int level, ...)
{
  static double started;
  static int marks;
  const char *wanted = getenv("MFP_TRAFFIC_UNITS");
  const int units = wanted ? (int)strtol(wanted, nullptr, 10) : 1;

  if (level != MARK) return MPI_SUCCESS;
  if (marks == 0) {
    PMPI_Comm_rank(MPI_COMM_WORLD, &node);
    node /= RANKS_PER_NODE;
    memset(figures, 0, sizeof figures);
    started = ProcessorSeconds() - seconds_in_mpi;
  }
  if (marks++ < units) return MPI_SUCCESS;
  figures[SECONDS] = ProcessorSeconds() - seconds_in_mpi - started;
  printf("\ntraffic %d %g %g %g %g %g %g\n", node, figures[SECONDS] / units, figures[CALLS] / units,
         figures[MESSAGES] / units, figures[BYTES] / units, figures[NODE_BYTES] / units, PrivateMebibytes());
  fflush(stdout);
  PMPI_Finalize();
  _exit(0);
}

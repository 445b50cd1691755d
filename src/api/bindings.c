#include "mfp/bindings.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/mpi_defaults.h"
#include "api/tasks.h"

bool MfpBindingsInitializeMpi(void)
{
  int is_initialized, variable_count = 0;

  MPI_Initialized(&is_initialized);
  if (is_initialized) return false;
  // A child process that inherited the variables set by MPI_Init would take itself for a rank of this job.
  while (environ[variable_count]) variable_count++;
  static char **saved_environment; // becomes the environment, and so is never freed
  saved_environment = calloc(variable_count + 1, sizeof *saved_environment);
  if (saved_environment) memcpy(saved_environment, environ, variable_count * sizeof *environ);
  MfpMpiSetDefaults();
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &(int){});
  if (saved_environment) environ = saved_environment;
  return true;
}

void MfpBindingsFinalizeMpi(void)
{
  int is_finalized;

  MPI_Finalized(&is_finalized);
  if (!is_finalized) MPI_Finalize();
}

int MfpBindingsGetCommunicator(int handle, MPI_Comm *comm, int *rank)
{
  int is_finalized, rank_count;

  MPI_Finalized(&is_finalized);
  if (is_finalized) return 0;
  *comm = handle == MFP_COMM_WORLD  ? MPI_COMM_WORLD
          : handle == MFP_COMM_SELF ? MPI_COMM_SELF
                                    : MPI_Comm_f2c(handle);
  if (*comm == MPI_COMM_NULL) return 0;
  MPI_Comm_rank(*comm, rank);
  MPI_Comm_size(*comm, &rank_count);
  return rank_count;
}

const char *MfpBindingsGetKeyName(int index)
{
  static char name[128];

  for (const MfpSection *const *section = mfp_sections; *section; section++)
    for (const MfpKey *key = (*section)->keys; key && key->name; key++)
      if (index-- == 0) {
        snprintf(name, sizeof name, "%s.%s", (*section)->name, key->name);
        return name;
      }
  return nullptr;
}

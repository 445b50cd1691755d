#include "api/mpi_defaults.h"

#include <stdlib.h>
#include <string.h>

void MfpMpiSetDefaults(void)
{
  const char *rank_count = getenv("OMPI_COMM_WORLD_SIZE"),
             *local_rank_count = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  const bool launched = rank_count || getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("SLURM_STEP_ID");

  if (!launched) {
    setenv("OMPI_MCA_ess_singleton_isolated", "1", false);
    // Isolated singletons would share one session directory, and remove it while another creates it.
    setenv("OMPI_MCA_orte_create_session_dirs", "0", false);
  }
  if (launched && !(rank_count && local_rank_count && strcmp(rank_count, local_rank_count) == 0)) return;
  setenv("OMPI_MCA_pml", "ob1", false);
  setenv("OMPI_MCA_btl", "self,vader",
         false); // shared memory; Open MPI 5 prints errors as it tries the others
  setenv("OMPI_MCA_osc", "sm", false);
}

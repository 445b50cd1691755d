/// Calls for bindings in other languages, which cannot include mpi.h.
#ifndef MFP_BINDINGS_H
#define MFP_BINDINGS_H

#include <mpi.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Initializes MPI as mfp_hpc does, unless it is initialized already, and returns whether it did so. The
/// environment is left as it was, so that the process can still launch other MPI programs.
bool MfpBindingsInitializeMpi(void);

/// Finalizes MPI, unless it is finalized already.
void MfpBindingsFinalizeMpi(void);

enum { MFP_COMM_WORLD = -1, MFP_COMM_SELF = -2 };

/// Converts a Fortran handle, such as mpi4py's `py2f()` gives, or one of the constants above. Returns the
/// number of ranks and sets `rank`; returns 0 for the null communicator, or if MPI is finalized.
int MfpBindingsGetCommunicator(int handle, MPI_Comm *comm, int *rank);

/// Returns "section.key" for each `index` from 0, and NULL after the last key. It holds until the next call.
const char *MfpBindingsGetKeyName(int index);

#ifdef __cplusplus
}
#endif

#endif

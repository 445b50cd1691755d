/// What file.c, which opens and commits a file, shares with file_contents.c, which reads and writes its
/// objects.
#pragma once

#include <hdf5.h>

#include "io/store/file.h"
#include "io/store/watchdog.h"

enum { MFP_MAX_HANDLE_COUNT = 12 };

struct MfpFile_ {
  MfpPool pool;
  MPI_Comm comm;
  int rank, rank_count;
  hid_t id;
  const char *path, *temporary_path, *backup_path; // temporary_path is set only while writing
  bool with_checksum;
  MfpFileImage *image; // only for a file in memory
  MfpPool image_pool;
  MfpWatchdog watchdog; // only for a file that several ranks write
  int64_t required_bytes, reserved_bytes;
  int64_t unflushed_bytes;             // written by this rank since it last began a writeback
  hid_t handles[MFP_MAX_HANDLE_COUNT]; // HDF5 handles of the current operation
  int handle_count;
};

/// Returns `id`, which is released when the current operation finishes. An HDF5 call on an invalid handle
/// fails too, so a sequence of calls needs only one check at its end.
hid_t MfpFileTrackHandle(MfpFile file, hid_t id);

/// Collective. Ends a sequence of calls with the same result on all ranks. After a failed write HDF5 cannot
/// close the file, so that error is raised on PETSC_COMM_SELF, which aborts the job.
PetscErrorCode MfpFileFinishOperation(MfpFile file, bool succeeded, const char *name);

/// Collective. Preallocates disk space, because HDF5 cannot close a file that it failed to extend.
PetscErrorCode MfpFileReserveSpace(MfpFile file, int64_t bytes);

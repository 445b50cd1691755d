/// Crash-safe files. Each is written to a hidden temporary path, synced, and then renamed atomically.
#pragma once

#include <errno.h>
#include <string.h>

#include "base/ranks.h"

/// Checks a system call on one rank, as in MfpCheckSystem(rename(a, b) == 0, "move", a).
#define MfpCheckSystem(succeeded, verb, path) \
  MfpCheck(succeeded, PETSC_COMM_SELF, "cannot %s %s: %s", verb, path, strerror(errno))

/// Returns a random number for a file name.
uint64_t MfpDiskGenerateNonce(void);

/// Collective. Returns the temporary path to which `path` is written. For several ranks its base name is
/// unique, because Open MPI names a node-wide semaphore after it.
PetscErrorCode MfpDiskGetTemporaryPath(MfpPool pool, MPI_Comm comm, const char *path,
                                       const char **temporary_path);

/// Returns the directory that contains the absolute `path`.
PetscErrorCode MfpDiskGetParent(MfpPool pool, const char *path, const char **parent);

/// Creates the directory `path` and its missing ancestors.
PetscErrorCode MfpDiskCreateDirectories(const char *path);

/// Starts to write this node's cached writes to the disk, without waiting, so that a later sync is short.
void MfpDiskBeginWriteback(const char *path);

/// Releases this node's cached pages of a synced file, which the next file can then reuse.
void MfpDiskReleaseCache(const char *path);

/// Flushes this node's cached writes to `temporary_path`. An error names the final `path`.
PetscErrorCode MfpDiskSync(const char *temporary_path, const char *path);

/// Syncs `temporary_path` and renames it to `path`. If `backup_path` is not nullptr, an existing file at
/// `path` is renamed to it first.
PetscErrorCode MfpDiskCommit(const char *temporary_path, const char *path, const char *backup_path);

/// Calls `write` to fill a temporary text file, and commits it.
PetscErrorCode MfpDiskWriteText(MfpPool pool, const char *path, PetscErrorCode (*write)(FILE *, void *),
                                void *data);

/// Collective. Appends a checksum trailer, which lies past HDF5's end-of-file address.
PetscErrorCode MfpDiskAppendChecksum(MfpPool pool, MPI_Comm comm, const char *path);

/// Appends the same trailer to the file contents `bytes` [*byte_count], which must have room for it.
constexpr int MFP_CHECKSUM_TRAILER_SIZE = 16;
void MfpAppendChecksumInMemory(char *bytes, int64_t *byte_count);

/// Collective. Computes the file's `checksum`, and sets `has_checksum` if it has a trailer. Fails if the
/// trailer does not match.
PetscErrorCode MfpDiskVerifyChecksum(MfpPool pool, MPI_Comm comm, const char *path, uint64_t *checksum,
                                     bool *has_checksum);

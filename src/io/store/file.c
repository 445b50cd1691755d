// Creates, opens and commits HDF5 files.
#include "io/store/file_private.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/phase.h"
#include "io/store/disk.h"

enum { METADATA_MARGIN = 64 << 10, METADATA_PER_DATASET = 2 << 10, MIN_UNCACHED_BYTES = 16 << 20 };

static bool write_failed;

bool MfpFileHasWriteFailed(void)
{
  return write_failed;
}

hid_t MfpFileTrackHandle(MfpFile file, hid_t id)
{
  if (id >= 0 && !file->handle_count) MfpWatchdogArm(file->watchdog);
  if (id >= 0) file->handles[file->handle_count++] = id;
  return id;
}

static void ReleaseHandles(MfpFile file)
{
  while (file->handle_count) H5Idec_ref(file->handles[--file->handle_count]);
}

PetscErrorCode MfpFileFinishOperation(MfpFile file, bool succeeded, const char *name)
{
  int error_number = file->temporary_path && MfpIsWriteFailure(errno) ? errno : succeeded ? 0 : EIO;

  PetscFunctionBegin;
  ReleaseHandles(file);
  PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &error_number, 1, MPI_INT, MPI_MAX, file->comm));
  MfpWatchdogDisarm(file->watchdog);
  if (!error_number) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(!file->image, file->comm, "cannot write %s to %s in memory", name, file->path);
  MfpCheck(file->temporary_path, file->comm, "cannot read %s from %s", name, file->path);
  unlink(file->temporary_path);
  write_failed = true;
  MfpRaiseError(PETSC_COMM_SELF, "cannot write %s to %s: %s", name, file->path, strerror(error_number));
}

static PetscErrorCode PreallocateFile(MfpFile file)
{
  PetscFunctionBegin;
  const int descriptor = open(file->temporary_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  MfpCheckSystem(descriptor >= 0, "write", file->path);
  const int error_number = fallocate(descriptor, 0, 0, file->reserved_bytes) == 0 ? 0 : errno;
  close(descriptor);
  MfpCheck(!MfpIsWriteFailure(error_number), PETSC_COMM_SELF, "cannot write %s: %s", file->path,
           strerror(error_number));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileReserveSpace(MfpFile file, int64_t bytes)
{
  PetscFunctionBegin;
  file->required_bytes += bytes + METADATA_PER_DATASET;
  if (file->image || file->required_bytes + METADATA_MARGIN / 2 <= file->reserved_bytes)
    PetscFunctionReturn(PETSC_SUCCESS);
  file->reserved_bytes = file->required_bytes + METADATA_MARGIN;
  MfpCallOnRoot(file->comm, PreallocateFile(file));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReleaseFile(void *object)
{
  MfpFile file = object;
  if (file->temporary_path && file->rank == 0) unlink(file->temporary_path);
  MfpWatchdogArm(file->watchdog);
  if (file->id >= 0 && H5Fclose(file->id) < 0 && file->temporary_path) write_failed = true;
  return PETSC_SUCCESS;
}

static PetscErrorCode AllocateFile(MfpPool parent, MPI_Comm comm, const char *path, MfpFile *file)
{
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(parent, &pool));
  PetscCall(MfpAllocate(pool, 1, file));
  **file = (struct MfpFile_){.pool = pool, .comm = comm, .id = H5I_INVALID_HID};
  PetscCall(MfpFormatString(pool, &(*file)->path, "%s", path));
  PetscCallMPI(MPI_Comm_rank(comm, &(*file)->rank));
  PetscCallMPI(MPI_Comm_size(comm, &(*file)->rank_count));
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Only writes to disk use MPI-IO; ranks read independently.
static hid_t CreateAccessProperties(MfpFile file, bool collective)
{
  const hid_t access = MfpFileTrackHandle(file, H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V110); // attributes over 64 kB need the 1.8 format
  H5Pset_file_locking(access, false, true);
  if (file->image) H5Pset_fapl_core(access, METADATA_MARGIN, false);
  if (collective && file->rank_count > 1) H5Pset_fapl_mpio(access, file->comm, MPI_INFO_NULL);
  return access;
}

static PetscErrorCode RemoveStaleFile(const char *temporary_path, const char *path)
{
  PetscFunctionBegin;
  MfpCheckSystem(unlink(temporary_path) == 0 || errno == ENOENT, "write", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileCreate(MfpPool pool, MPI_Comm comm, const char *path, bool with_checksum,
                             const char *backup_path, MfpFile *created)
{
  MfpFile file;

  PetscFunctionBegin;
  PetscCall(AllocateFile(pool, comm, path, &file));
  PetscCall(MfpDiskGetTemporaryPath(file->pool, comm, path, &file->temporary_path));
  if (file->rank_count > 1) PetscCall(MfpWatchdogCreate(file->pool, comm, file->path, &file->watchdog));
  PetscCall(MfpPoolDefer(file->pool, ReleaseFile, file));
  file->with_checksum = with_checksum;
  file->backup_path = backup_path;
  MfpCallOnRoot(comm, RemoveStaleFile(file->temporary_path, path));
  PetscCall(MfpFileReserveSpace(file, 0)); // detects a full disk before HDF5 does
  file->id = H5Fcreate(file->temporary_path, H5F_ACC_TRUNC, H5P_DEFAULT, CreateAccessProperties(file, true));
  PetscCall(MfpFileFinishOperation(file, file->id >= 0, "the header"));
  file->reserved_bytes = 0;
  PetscCall(MfpFileReserveSpace(file, 0));
  *created = file;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileCreateInMemory(MfpPool pool, MPI_Comm comm, const char *name, bool with_checksum,
                                     MfpFileImage *image, MfpFile *created)
{
  char unique_name[32]; // HDF5 identifies a file in memory by its name
  MfpFile file;

  PetscFunctionBegin;
  PetscCall(AllocateFile(pool, comm, name, &file));
  PetscCall(MfpPoolDefer(file->pool, ReleaseFile, file));
  file->with_checksum = with_checksum;
  file->image = image;
  file->image_pool = pool;
  snprintf(unique_name, sizeof unique_name, "mfp-%016" PRIx64, MfpDiskGenerateNonce());
  file->id = H5Fcreate(unique_name, H5F_ACC_TRUNC, H5P_DEFAULT, CreateAccessProperties(file, false));
  PetscCall(MfpFileFinishOperation(file, file->id >= 0, "the header"));
  *created = file;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileOpen(MfpPool pool, MPI_Comm comm, const char *path, bool require_checksum,
                           uint64_t *checksum, MfpFile *opened)
{
  MfpFile file;
  bool has_checksum;

  PetscFunctionBegin;
  PetscCall(MfpDiskVerifyChecksum(pool, comm, path, checksum, &has_checksum));
  MfpCheck(has_checksum || !require_checksum, comm,
           "%s is damaged or foreign: it does not end with a checksum", path);
  PetscCall(AllocateFile(pool, comm, path, &file));
  PetscCall(MfpPoolDefer(file->pool, ReleaseFile, file));
  file->id = H5Fopen(path, H5F_ACC_RDONLY, CreateAccessProperties(file, false));
  MfpCheck(!MfpFileFinishOperation(file, file->id >= 0, "the header"), comm,
           "%s is cut short, or is not an HDF5 file", path);
  *opened = file;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Releases unused preallocated space. Reopening the file also verifies that it is complete.
static PetscErrorCode TruncateFile(MfpFile file)
{
  haddr_t end = 0;

  PetscFunctionBegin;
  const hid_t id = H5Fopen(file->temporary_path, H5F_ACC_RDONLY, CreateAccessProperties(file, false));
  ReleaseHandles(file);
  MfpWatchdogDisarm(file->watchdog);
  H5Fget_eoa(id, &end);
  H5Fclose(id);
  MfpCheck(end > 0, PETSC_COMM_SELF, "cannot write %s: part of it did not reach the disk", file->path);
  MfpCheckSystem(truncate(file->temporary_path, (off_t)end) == 0, "write", file->path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CommitFile(MfpFile file)
{
  PetscFunctionBegin;
  MfpWatchdogArm(file->watchdog);
  const herr_t closed = H5Fclose(file->id);
  file->id = H5I_INVALID_HID;
  PetscCall(MfpFileFinishOperation(file, closed >= 0, "the end"));
  // Rank 0 cannot flush what ranks on other nodes wrote.
  PetscCall(MfpSynchronizeError(file->comm, file->rank > 0 ? MfpDiskSync(file->temporary_path, file->path)
                                                           : PETSC_SUCCESS));
  MfpCallOnRoot(file->comm, TruncateFile(file));
  if (file->with_checksum) PetscCall(MfpDiskAppendChecksum(file->pool, file->comm, file->temporary_path));
  MfpCallOnRoot(file->comm, MfpDiskCommit(file->temporary_path, file->path, file->backup_path));
  if (file->required_bytes >= MIN_UNCACHED_BYTES) MfpDiskReleaseCache(file->path);
  file->temporary_path = nullptr;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reads the driver's buffer, because H5Fget_file_image of HDF5 1.10 invalidates the superblock's checksum.
static PetscErrorCode CopyImage(MfpFile file)
{
  MfpFileImage *image = file->image;
  void *buffer_address = nullptr;

  PetscFunctionBegin;
  const bool is_flushed = H5Fflush(file->id, H5F_SCOPE_LOCAL) >= 0 &&
                          H5Fget_vfd_handle(file->id, H5P_DEFAULT, &buffer_address) >= 0;
  const ssize_t size = H5Fget_file_image(file->id, nullptr, 0);
  PetscCall(MfpFileFinishOperation(file, is_flushed && size > 0, "the end"));
  PetscCall(MfpAllocate(file->image_pool, size + MFP_CHECKSUM_TRAILER_SIZE, &image->bytes));
  PetscCall(PetscMemcpy(image->bytes, *(void **)buffer_address, size));
  image->byte_count = size;
  if (file->with_checksum) MfpAppendChecksumInMemory(image->bytes, &image->byte_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileClose(MfpFile *file)
{
  PetscFunctionBegin;
  if (!*file) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPool pool = (*file)->pool;
  MfpPhaseBegin(MFP_PHASE_OUTPUT);
  if ((*file)->temporary_path) PetscCall(CommitFile(*file));
  if ((*file)->image) PetscCall(CopyImage(*file));
  MfpPhaseEnd();
  *file = nullptr;
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "io/store/disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { HASH_BLOCK_BYTES = 1 << 20 };

typedef struct {
  char magic[8];
  XXH64_canonical_t checksum;
} ChecksumTrailer;

static_assert(sizeof(ChecksumTrailer) == MFP_CHECKSUM_TRAILER_SIZE);

static const char trailer_magic[8] = "mfp-xxh";

/// The length of a file without its checksum trailer, and the stored checksum, as read by rank 0.
typedef struct {
  int64_t byte_count;
  bool has_checksum;
  uint64_t checksum;
} FileExtent;

uint64_t MfpDiskGenerateNonce(void)
{
  uint64_t nonce;
  return getrandom(&nonce, sizeof nonce, 0) == sizeof nonce ? nonce : (uint64_t)getpid();
}

PetscErrorCode MfpDiskGetTemporaryPath(MfpPool pool, MPI_Comm comm, const char *path,
                                       const char **temporary_path)
{
  const char *name = strrchr(path, '/') + 1;
  char suffix[24] = "";
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  if (rank_count > 1) snprintf(suffix, sizeof suffix, ".%016" PRIx64, MfpDiskGenerateNonce());
  PetscCall(
      MfpFormatString(pool, temporary_path, "%.*s.%s%s.partial", (int)(name - path), path, name, suffix));
  PetscCall(MfpBroadcastString(pool, comm, temporary_path));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDiskGetParent(MfpPool pool, const char *path, const char **parent)
{
  return MfpFormatString(pool, parent, "%.*s", (int)(strrchr(path, '/') - path), path);
}

PetscErrorCode MfpDiskCreateDirectories(const char *path)
{
  char prefix[PATH_MAX];

  PetscFunctionBegin;
  for (const char *end = path; *end;) {
    end = strchrnul(end + 1, '/');
    snprintf(prefix, sizeof prefix, "%.*s", (int)(end - path), path);
    MfpCheckSystem(access(prefix, F_OK) == 0 || mkdir(prefix, 0777) == 0 || errno == EEXIST,
                   "create the output folder", path);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int SyncPath(const char *path)
{
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return -1;
  const int result = fsync(descriptor);
  return close(descriptor) | result;
}

void MfpDiskBeginWriteback(const char *path)
{
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
  close(descriptor);
}

void MfpDiskReleaseCache(const char *path)
{
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  close(descriptor);
}

PetscErrorCode MfpDiskSync(const char *temporary_path, const char *path)
{
  PetscFunctionBegin;
  MfpCheckSystem(SyncPath(temporary_path) == 0, "write", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDiskCommit(const char *temporary_path, const char *path, const char *backup_path)
{
  char directory[PATH_MAX];

  PetscFunctionBegin;
  PetscCall(MfpDiskSync(temporary_path, path));
  MfpCheckSystem(!backup_path || rename(path, backup_path) == 0 || errno == ENOENT, "keep the earlier", path);
  MfpCheckSystem(rename(temporary_path, path) == 0, "write", path);
  snprintf(directory, sizeof directory, "%.*s", (int)(strrchr(path, '/') + 1 - path), path);
  (void)SyncPath(directory); // some file systems cannot sync a directory
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDiskWriteText(MfpPool pool, const char *path, PetscErrorCode (*write)(FILE *, void *),
                                void *data)
{
  const char *temporary_path;

  PetscFunctionBegin;
  PetscCall(MfpDiskGetTemporaryPath(pool, PETSC_COMM_SELF, path, &temporary_path));
  FILE *stream = fopen(temporary_path, "we");
  MfpCheckSystem(stream, "write", path);
  const PetscErrorCode error_code = write(stream, data);
  const bool is_complete = !(ferror(stream) | fclose(stream));
  const int error_number = errno;
  if (error_code || !is_complete) unlink(temporary_path);
  PetscCall(error_code);
  MfpCheck(is_complete, PETSC_COMM_SELF, "cannot write %s: %s", path, strerror(error_number));
  PetscCall(MfpDiskCommit(temporary_path, path, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadExtent(const char *path, FileExtent *extent)
{
  struct stat status;
  ChecksumTrailer trailer;

  PetscFunctionBegin;
  MfpCheckSystem(stat(path, &status) == 0, "read", path);
  MfpCheck(S_ISREG(status.st_mode), PETSC_COMM_SELF, "%s is not a file", path);
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  MfpCheckSystem(descriptor >= 0, "read", path);
  const off_t trailer_offset = status.st_size - (off_t)sizeof trailer;
  extent->has_checksum = pread(descriptor, &trailer, sizeof trailer, trailer_offset) == sizeof trailer &&
                         memcmp(trailer.magic, trailer_magic, sizeof trailer_magic) == 0;
  close(descriptor);
  extent->byte_count = extent->has_checksum ? trailer_offset : status.st_size;
  if (extent->has_checksum) extent->checksum = XXH64_hashFromCanonical(&trailer.checksum);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode HashBlocks(const char *path, int64_t byte_count, MfpRange blocks, char *buffer,
                                 uint64_t *sum)
{
  PetscFunctionBegin;
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  MfpCheck(descriptor >= 0, PETSC_COMM_SELF, "cannot read %s on every node: %s", path, strerror(errno));
  bool is_complete = true;
  for (int64_t block = blocks.first; is_complete && block < blocks.first + blocks.count; block++) {
    const int64_t length = PetscMin(HASH_BLOCK_BYTES, byte_count - block * HASH_BLOCK_BYTES);
    is_complete = pread(descriptor, buffer, length, block * HASH_BLOCK_BYTES) == length;
    *sum += XXH64(buffer, length, block);
  }
  close(descriptor);
  MfpCheck(is_complete, PETSC_COMM_SELF, "cannot read %s to its end", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the sum over 1 MiB blocks of XXH64 seeded with the block index, which is independent of the rank
/// count.
static PetscErrorCode HashFile(MfpPool pool, MPI_Comm comm, const char *path, FileExtent *extent,
                               uint64_t *sum)
{
  MfpPool scratch;
  char *buffer;
  int rank, rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  MfpCallOnRoot(comm, ReadExtent(path, extent));
  PetscCallMPI(MPI_Bcast(extent, sizeof *extent, MPI_BYTE, 0, comm));
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpAllocate(scratch, PetscMin(HASH_BLOCK_BYTES, extent->byte_count), &buffer));
  *sum = 0;
  const MfpRange blocks =
      MfpPartitionRange((extent->byte_count + HASH_BLOCK_BYTES - 1) / HASH_BLOCK_BYTES, rank_count, rank);
  PetscCall(MfpSynchronizeError(comm, HashBlocks(path, extent->byte_count, blocks, buffer, sum)));
  PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, sum, 1, MPI_UINT64_T, MPI_SUM, comm));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static ChecksumTrailer CreateTrailer(uint64_t checksum)
{
  ChecksumTrailer trailer;

  memcpy(trailer.magic, trailer_magic, sizeof trailer_magic);
  XXH64_canonicalFromHash(&trailer.checksum, checksum);
  return trailer;
}

void MfpAppendChecksumInMemory(char *bytes, int64_t *byte_count)
{
  uint64_t sum = 0;

  for (int64_t offset = 0; offset < *byte_count; offset += HASH_BLOCK_BYTES)
    sum += XXH64(bytes + offset, PetscMin(HASH_BLOCK_BYTES, *byte_count - offset), offset / HASH_BLOCK_BYTES);
  const ChecksumTrailer trailer = CreateTrailer(sum);
  memcpy(bytes + *byte_count, &trailer, sizeof trailer);
  *byte_count += sizeof trailer;
}

static PetscErrorCode AppendTrailer(const char *path, uint64_t checksum)
{
  const ChecksumTrailer trailer = CreateTrailer(checksum);

  PetscFunctionBegin;
  FILE *stream = fopen(path, "ae");
  MfpCheckSystem(stream, "write", path);
  const size_t written = fwrite(&trailer, sizeof trailer, 1, stream);
  MfpCheckSystem(fclose(stream) == 0 && written == 1, "write", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDiskAppendChecksum(MfpPool pool, MPI_Comm comm, const char *path)
{
  FileExtent extent = {0};
  uint64_t checksum;

  PetscFunctionBegin;
  PetscCall(HashFile(pool, comm, path, &extent, &checksum));
  MfpCallOnRoot(comm, AppendTrailer(path, checksum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDiskVerifyChecksum(MfpPool pool, MPI_Comm comm, const char *path, uint64_t *checksum,
                                     bool *has_checksum)
{
  FileExtent extent = {0};

  PetscFunctionBegin;
  PetscCall(HashFile(pool, comm, path, &extent, checksum));
  *has_checksum = extent.has_checksum;
  MfpCheck(!extent.has_checksum || extent.checksum == *checksum, comm,
           "%s is damaged: its checksum does not match", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

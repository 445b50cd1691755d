#include "backend/buffer.h"

#include <search.h>
#include <string.h>

#include "base/ranks.h"

MfpBackendState mfp_backend;

/// Bits of the sides that hold the current values.
enum : int { ON_HOST = 1, ON_DEVICE = 2 };

/// A byte range that starts at the end of the previous segment.
typedef struct {
  int64_t end;
  int valid_sides;
} BufferSegment;

typedef struct {
  char *host, *device;
  int64_t byte_count;
  MfpPool pool;
  const MfpBackendTable *table;
  int segment_count;
  BufferSegment *segments;
} MfpBuffer;

/// The search tree of all buffers, ordered by host address.
static void *buffers;

/// Device copies of arrays that are in no buffer. The first `staged_count` belong to the next launch.
enum : int { MAX_STAGED_COUNT = 64 };
static struct StagedArray {
  void *device, *written_host;
  int64_t capacity, byte_count;
} staged_arrays[MAX_STAGED_COUNT];
static int staged_count;

/// Overlapping ranges compare equal, so a search for one byte finds the buffer that contains it.
static int CompareRanges(const void *first, const void *second)
{
  const MfpBuffer *a = first, *b = second;
  return ((uintptr_t)a->host >= (uintptr_t)b->host + b->byte_count) -
         ((uintptr_t)b->host >= (uintptr_t)a->host + a->byte_count);
}

static MfpBuffer *FindBuffer(const void *address)
{
  MfpBuffer **node = tfind(&(MfpBuffer){.host = (char *)address, .byte_count = 1}, &buffers, CompareRanges);
  return node ? *node : nullptr;
}

static PetscErrorCode AllocateOnDevice(int64_t byte_count, void **device)
{
  int64_t available_bytes = 0;

  PetscFunctionBegin;
  PetscCall(mfp_backend.table->allocate(byte_count, device, &available_bytes));
  MfpCheck(*device, PETSC_COMM_SELF,
           "too little device memory: a rank holds %.0f MiB and needs a further %.0f MiB, but %.0f MiB are "
           "free; use more GPUs, a smaller problem, or run.device = cpu",
           0x1p-20 * (double)mfp_backend.allocated_bytes, 0x1p-20 * (double)byte_count,
           0x1p-20 * (double)available_bytes);
  mfp_backend.allocated_bytes += byte_count;
  mfp_backend.peak_bytes = PetscMax(mfp_backend.peak_bytes, mfp_backend.allocated_bytes);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReleaseOnDevice(const MfpBackendTable *table, void *device, int64_t byte_count)
{
  if (!device) return PETSC_SUCCESS;
  mfp_backend.allocated_bytes -= byte_count;
  return table->release(device, byte_count);
}

static PetscErrorCode ReleaseBuffer(void *object)
{
  MfpBuffer *buffer = object;
  tdelete(buffer, &buffers, CompareRanges);
  return ReleaseOnDevice(buffer->table, buffer->device, buffer->byte_count);
}

PetscErrorCode MfpBufferCreateBytes(MfpPool pool, int64_t count, size_t size, void *array)
{
  MfpBuffer *buffer;

  PetscFunctionBegin;
  PetscCall(MfpAllocateBytes(pool, count, size, array));
  if (!mfp_backend.table || count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(pool, 1, &buffer));
  *buffer = (MfpBuffer){
      .byte_count = count * (int64_t)size, .pool = pool, .table = mfp_backend.table, .segment_count = 1};
  memcpy(&buffer->host, array, sizeof buffer->host);
  PetscCall(MfpGrowArray(pool, 1, &buffer->segments));
  buffer->segments[0] = (BufferSegment){.end = buffer->byte_count, .valid_sides = ON_HOST};
  PetscCheck(tsearch(buffer, &buffers, CompareRanges), PETSC_COMM_SELF, PETSC_ERR_MEM,
             "could not register a buffer");
  PetscCall(MfpPoolDefer(pool, ReleaseBuffer, buffer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Makes `offset` a boundary between segments. The array must have capacity for one more.
static void SplitSegment(MfpBuffer *buffer, int64_t offset)
{
  BufferSegment *segment = buffer->segments;
  while (segment->end < offset) segment++;
  if (offset == 0 || segment->end == offset) return;
  memmove(segment + 1, segment, (buffer->segments + buffer->segment_count++ - segment) * sizeof *segment);
  segment->end = offset;
}

static void MergeSegments(MfpBuffer *buffer)
{
  int last = 0;
  for (int k = 1; k < buffer->segment_count; k++) {
    last += buffer->segments[k].valid_sides != buffer->segments[last].valid_sides;
    buffer->segments[last] = buffer->segments[k];
  }
  buffer->segment_count = last + 1;
}

static PetscErrorCode AccessSegment(MfpBuffer *buffer, int64_t start, BufferSegment *segment, int side,
                                    MfpAccess access)
{
  const int64_t byte_count = segment->end - start;
  char *host = buffer->host + start;

  PetscFunctionBegin;
  if ((access & MFP_READ) && !(segment->valid_sides & side))
    PetscCall(side == ON_HOST ? buffer->table->download(host, buffer->device + start, byte_count)
                              : buffer->table->upload(buffer->device + start, host, byte_count));
  const int valid_sides = access & MFP_WRITE ? side : segment->valid_sides | side;
  if (buffer->table->poisons_stale_copies && (segment->valid_sides & ~valid_sides & ON_HOST))
    memset(host, 0xff, byte_count);
  segment->valid_sides = valid_sides;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AccessRange(MfpBuffer *buffer, const char *array, int64_t byte_count, int side,
                                  MfpAccess access)
{
  const int64_t first = array - buffer->host, end = first + byte_count;

  PetscFunctionBegin;
  PetscCheck(end <= buffer->byte_count, PETSC_COMM_SELF, PETSC_ERR_ARG_OUTOFRANGE,
             "an access ends at byte %" PRId64 " of a buffer of %" PRId64 " bytes", end, buffer->byte_count);
  if (side == ON_DEVICE && !buffer->device)
    PetscCall(AllocateOnDevice(buffer->byte_count, (void **)&buffer->device));
  PetscCall(MfpGrowArray(buffer->pool, buffer->segment_count + 2, &buffer->segments));
  SplitSegment(buffer, first);
  SplitSegment(buffer, end);
  BufferSegment *segment = buffer->segments;
  for (int64_t start = 0; start < end; start = segment++->end)
    if (start >= first) PetscCall(AccessSegment(buffer, start, segment, side, access));
  MergeSegments(buffer);
  PetscFunctionReturn(PETSC_SUCCESS);
}

void *MfpGetHostBytes(const void *array, int64_t byte_count, MfpAccess access)
{
  MfpBuffer *buffer = buffers && byte_count > 0 ? FindBuffer(array) : nullptr;

  if (buffer && buffer->device) {
    if (!mfp_backend.deferred_error)
      mfp_backend.deferred_error = AccessRange(buffer, array, byte_count, ON_HOST, access);
    // Until the error is raised, NaNs keep stale values from being taken for results.
    if (mfp_backend.deferred_error)
      memset((void *)array, 0xff, PetscMin(byte_count, buffer->host + buffer->byte_count - (char *)array));
  }
  return (void *)array;
}

static PetscErrorCode StageArray(const void *array, int64_t byte_count, MfpAccess access, void **device)
{
  PetscFunctionBegin;
  PetscCheck(staged_count < MAX_STAGED_COUNT, PETSC_COMM_SELF, PETSC_ERR_ARG_SIZ,
             "a launch has more than %d arrays that are in no buffer", MAX_STAGED_COUNT);
  struct StagedArray *staged = &staged_arrays[staged_count++];
  if (staged->capacity < byte_count) {
    PetscCall(ReleaseOnDevice(mfp_backend.table, staged->device, staged->capacity));
    *staged = (struct StagedArray){};
    PetscCall(AllocateOnDevice(byte_count, &staged->device));
    staged->capacity = byte_count;
  }
  staged->byte_count = byte_count;
  staged->written_host = access & MFP_WRITE ? (void *)array : nullptr;
  if (access & MFP_READ) PetscCall(mfp_backend.table->upload(staged->device, array, byte_count));
  *device = staged->device;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpStagingFinish(void)
{
  const struct StagedArray *end = staged_arrays + staged_count;

  PetscFunctionBegin;
  staged_count = 0;
  for (const struct StagedArray *staged = staged_arrays; staged < end; staged++)
    if (staged->written_host)
      PetscCall(mfp_backend.table->download(staged->written_host, staged->device, staged->byte_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpStagingRelease(void)
{
  PetscFunctionBegin;
  staged_count = 0;
  for (struct StagedArray *staged = staged_arrays; staged < staged_arrays + MAX_STAGED_COUNT; staged++) {
    const struct StagedArray released = *staged;
    *staged = (struct StagedArray){};
    PetscCall(ReleaseOnDevice(mfp_backend.table, released.device, released.capacity));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void *MfpGetDeviceBytes(const void *array, int64_t byte_count, MfpAccess access)
{
  void *device = nullptr;

  if (!mfp_backend.table) return (void *)array;
  if (!array || byte_count == 0 || mfp_backend.deferred_error) return nullptr;
  MfpBuffer *buffer = FindBuffer(array);
  mfp_backend.deferred_error = buffer ? AccessRange(buffer, array, byte_count, ON_DEVICE, access)
                                      : StageArray(array, byte_count, access, &device);
  return buffer && buffer->device ? buffer->device + ((const char *)array - buffer->host) : device;
}

void MfpBufferZeroBytes(void *array, int64_t byte_count)
{
  if (byte_count == 0) return;
  if (!mfp_backend.table || !FindBuffer(array)) {
    memset(array, 0, byte_count);
    return;
  }
  void *device = MfpGetDeviceBytes(array, byte_count, MFP_WRITE);
  if (!mfp_backend.deferred_error) mfp_backend.deferred_error = mfp_backend.table->zero(device, byte_count);
}

void MfpBufferCopyBytes(void *destination, const void *source, int64_t byte_count)
{
  const MfpBackendTable *table = mfp_backend.table;

  if (byte_count == 0 || destination == source) return;
  if (!table || !FindBuffer(destination)) {
    memcpy(destination, MfpGetHostBytes(source, byte_count, MFP_READ), byte_count);
    return;
  }
  const bool is_on_device = FindBuffer(source);
  const void *from = is_on_device ? MfpGetDeviceBytes(source, byte_count, MFP_READ) : source;
  void *to = MfpGetDeviceBytes(destination, byte_count, MFP_WRITE);
  if (!mfp_backend.deferred_error)
    mfp_backend.deferred_error = (is_on_device ? table->copy : table->upload)(to, from, byte_count);
}

PetscErrorCode MfpBufferAllreduceSum(MPI_Comm comm, int64_t count, double *values)
{
  int rank_count = 0;

  PetscFunctionBegin;
  if (mfp_backend.table) PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  if (rank_count != 1)
    PetscCall(MfpAllreduceSum(comm, count, MfpGetHostArray(values, count, MFP_READ_WRITE)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

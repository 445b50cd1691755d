#include "base/pool.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, TRIM_THRESHOLD_BYTES = 2 << 20 };

/// One resource to release. Memory from MfpAllocate follows its entry in the same allocation.
typedef struct PoolEntry {
  struct PoolEntry *next;
  PetscErrorCode (*release)(void *);
  void *object;
  int64_t byte_count;
} PoolEntry;

struct MfpPool_ {
  PoolEntry *head;
  PoolEntry *entry_in_parent;
  double persistent_bytes, transient_bytes; // see MfpPoolDeclareMemory
};

/// Precedes the elements of an array that MfpGrowArray manages.
typedef union {
  PoolEntry *entry;
  max_align_t alignment;
} ArrayHeader;

static PetscErrorCode RaiseOutOfMemory(double bytes)
{
  PetscFunctionBegin;
  MfpRaiseError(PETSC_COMM_SELF, "out of memory: one rank could not allocate a further %.0f MiB",
                bytes / (1 << 20));
}

static PetscErrorCode AddEntry(MfpPool pool, size_t trailing_bytes)
{
  PetscFunctionBegin;
  PoolEntry *entry = calloc(1, sizeof *entry + trailing_bytes);
  if (!entry) PetscFunctionReturn(RaiseOutOfMemory((double)trailing_bytes));
  entry->next = pool->head;
  pool->head = entry;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckSize(int64_t count, size_t size)
{
  const double bytes = (double)count * (double)size;
  return count >= 0 && bytes < 0x1p60 ? PETSC_SUCCESS : RaiseOutOfMemory(bytes);
}

static PetscErrorCode ReleasePool(void *object)
{
  MfpPool pool = object;
  return MfpPoolDestroy(&pool);
}

static PetscErrorCode ReleasePetscObject(void *object)
{
  PetscObject handle = object;
  return PetscObjectDestroy(&handle);
}

static PetscErrorCode ReleaseMemory(void *object)
{
  free(object);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpPoolCreate(MfpPool parent, MfpPool *pool)
{
  PetscFunctionBegin;
  *pool = calloc(1, sizeof **pool);
  if (!*pool) PetscFunctionReturn(RaiseOutOfMemory(sizeof **pool));
  if (parent) {
    PetscCall(MfpPoolDefer(parent, ReleasePool, *pool));
    (*pool)->entry_in_parent = parent->head;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPoolDestroy(MfpPool *pool)
{
  PetscErrorCode first_error = PETSC_SUCCESS;

  if (!*pool) return PETSC_SUCCESS;
  const bool should_trim = MfpPoolGetByteCount(*pool) >= TRIM_THRESHOLD_BYTES;
  if ((*pool)->entry_in_parent) (*pool)->entry_in_parent->release = nullptr;
  for (PoolEntry *entry = (*pool)->head, *next; entry; entry = next) {
    const PetscErrorCode error = entry->release ? entry->release(entry->object) : PETSC_SUCCESS;
    if (!first_error) first_error = error;
    next = entry->next;
    free(entry);
  }
  free(*pool);
  if (should_trim) malloc_trim(0); // otherwise one phase's work arrays add to the next phase's peak
  *pool = nullptr;
  return first_error;
}

PetscErrorCode MfpPoolDefer(MfpPool pool, PetscErrorCode (*release)(void *), void *object)
{
  PetscFunctionBegin;
  PetscCall(AddEntry(pool, 0));
  pool->head->release = release;
  pool->head->object = object;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPoolAdopt(MfpPool pool, void *petsc_object)
{
  return MfpPoolDefer(pool, ReleasePetscObject, petsc_object);
}

int64_t MfpPoolGetByteCount(MfpPool pool)
{
  int64_t bytes = 0;
  for (const PoolEntry *entry = pool->head; entry; entry = entry->next)
    bytes += entry->release == ReleasePool ? MfpPoolGetByteCount(entry->object) : entry->byte_count;
  return bytes;
}

PetscErrorCode MfpPoolDeclareMemory(MfpPool pool, double byte_count, MfpMemoryLifetime lifetime)
{
  if (lifetime == MFP_MEMORY_PERSISTENT) pool->persistent_bytes += byte_count;
  else pool->transient_bytes = PetscMax(pool->transient_bytes, byte_count);
  return PETSC_SUCCESS;
}

static void AccumulateDeclarations(MfpPool pool, double *persistent_bytes, double *transient_bytes)
{
  *persistent_bytes += pool->persistent_bytes;
  *transient_bytes = PetscMax(*transient_bytes, pool->transient_bytes);
  for (const PoolEntry *entry = pool->head; entry; entry = entry->next)
    if (entry->release == ReleasePool)
      AccumulateDeclarations(entry->object, persistent_bytes, transient_bytes);
}

double MfpPoolGetDeclaredByteCount(MfpPool pool)
{
  double persistent_bytes = 0, transient_bytes = 0;

  AccumulateDeclarations(pool, &persistent_bytes, &transient_bytes);
  return persistent_bytes + transient_bytes;
}

PetscErrorCode MfpAllocateBytes(MfpPool pool, int64_t count, size_t size, void *array)
{
  PetscFunctionBegin;
  PetscCall(CheckSize(count, size));
  PetscCall(AddEntry(pool, (size_t)count * size + ALIGNMENT - 1));
  pool->head->byte_count = count * (int64_t)size;
  char *start = (char *)(pool->head + 1);
  start += -(uintptr_t)start % ALIGNMENT;
  memcpy(array, &start, sizeof start);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGrowArrayBytes(MfpPool pool, int64_t count, size_t size, void *array)
{
  ArrayHeader *elements;

  PetscFunctionBegin;
  PetscCall(CheckSize(count, size));
  memcpy(&elements, array, sizeof(void *));
  if (!elements) PetscCall(MfpPoolDefer(pool, ReleaseMemory, nullptr));
  PoolEntry *entry = elements ? elements[-1].entry : pool->head;
  const int64_t required_bytes = count * (int64_t)size;
  if (elements && required_bytes <= entry->byte_count) PetscFunctionReturn(PETSC_SUCCESS);

  const int64_t bytes = PetscMax(required_bytes, entry->byte_count + entry->byte_count / 2);
  ArrayHeader *header = realloc(entry->object, sizeof *header + (size_t)bytes);
  if (!header) PetscFunctionReturn(RaiseOutOfMemory((double)bytes));
  header->entry = entry;
  entry->object = header;
  entry->byte_count = bytes;
  elements = header + 1;
  memcpy(array, &elements, sizeof(void *));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFormatString(MfpPool pool, const char **text, const char *format, ...)
{
  va_list arguments;
  char *buffer;

  PetscFunctionBegin;
  va_start(arguments, format);
  const int length = vasprintf(&buffer, format, arguments);
  va_end(arguments);
  if (length < 0) PetscFunctionReturn(RaiseOutOfMemory(0));
  PetscCall(MfpPoolDefer(pool, ReleaseMemory, buffer));
  *text = buffer;
  PetscFunctionReturn(PETSC_SUCCESS);
}

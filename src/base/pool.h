/// A pool owns memory and handles, and releases them together in reverse order of acquisition. An object
/// created in a pool needs no destructor call, and an error during its creation leaks nothing.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct MfpPool_ *MfpPool;

/// A child pool is destroyed with its parent, unless it is destroyed earlier. `parent` may be nullptr.
PetscErrorCode MfpPoolCreate(MfpPool parent, MfpPool *pool);

/// Collective if the pool owns communicators, windows, files or PETSc objects. Sets *pool to nullptr.
PetscErrorCode MfpPoolDestroy(MfpPool *pool);

/// Registers `release(object)` to be called when the pool is destroyed.
PetscErrorCode MfpPoolDefer(MfpPool pool, PetscErrorCode (*release)(void *), void *object);

/// Transfers ownership of a Vec, Mat or other PETSc object to the pool.
PetscErrorCode MfpPoolAdopt(MfpPool pool, void *petsc_object);

/// Returns the number of bytes allocated in the pool and its children.
int64_t MfpPoolGetByteCount(MfpPool pool);

typedef enum {
  MFP_MEMORY_PERSISTENT, ///< held until the run ends, so declarations add up
  MFP_MEMORY_TRANSIENT   ///< released when its phase ends, so only the largest declaration counts
} MfpMemoryLifetime;

/// Declares `byte_count` bytes that this rank will allocate after MfpRunBegin, or outside any pool, so that
/// --check and the memory limits count them. The declaration lasts until `pool` is destroyed.
PetscErrorCode MfpPoolDeclareMemory(MfpPool pool, double byte_count, MfpMemoryLifetime lifetime);

/// Returns the peak of the bytes declared in the pool and its children.
double MfpPoolGetDeclaredByteCount(MfpPool pool);

/// Sets *array to `count` zeroed elements, aligned to 64 bytes. Pages of a large array are not resident until
/// they are written.
#define MfpAllocate(pool, count, array) MfpAllocateBytes(pool, count, sizeof **(array), array)
PetscErrorCode MfpAllocateBytes(MfpPool pool, int64_t count, size_t size, void *array);

/// Ensures a capacity of `count` elements in an array that is initially nullptr and is resized only by this
/// call. Contents are preserved, new elements are not zeroed, and appending takes amortized constant time.
#define MfpGrowArray(pool, count, array) MfpGrowArrayBytes(pool, count, sizeof **(array), array)
PetscErrorCode MfpGrowArrayBytes(MfpPool pool, int64_t count, size_t size, void *array);

/// Formats a string, as printf does, into memory that the pool owns.
PetscErrorCode MfpFormatString(MfpPool pool, const char **text, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

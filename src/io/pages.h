/// Advice to the kernel and the processor about the large arrays of the readers.
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static inline void MfpAdviseLargeRange(void *begin, void *end, int advice)
{
  char *first = (char *)begin - (uintptr_t)begin % (uintptr_t)getpagesize();
  if ((char *)end - first >= 1 << 15) madvise(first, (size_t)((char *)end - first), advice);
}

/// Makes the pages of [begin, end) resident in one call, which costs less than a fault for each.
static inline void MfpPopulatePages(void *begin, void *end)
{
  constexpr int populate_write = 23; // MADV_POPULATE_WRITE of Linux 5.14, which older headers lack
  MfpAdviseLargeRange(begin, end, populate_write);
}

/// The same for shared memory, where a read allocates a page too, and maps existing pages faster.
static inline void MfpPopulateSharedPages(void *begin, void *end)
{
  constexpr int populate_read = 22; // MADV_POPULATE_READ
  MfpAdviseLargeRange(begin, end, populate_read);
}

/// Prefetches the cache line `byte_count` bytes after `address`, which need not be valid. A strided pass over
/// a large array otherwise waits for the memory at each page.
static inline void MfpPrefetchAhead(const void *address, int64_t byte_count)
{
  __builtin_prefetch((const void *)((uintptr_t)address + (uintptr_t)byte_count), 0,
                     2); // NOLINT(performance-no-int-to-ptr)
}

/// Returns the whole pages within [begin, end) to the system. Their contents are lost.
static inline void MfpDiscardPages(void *begin, void *end)
{
  const uintptr_t page_bytes = (uintptr_t)getpagesize();
  char *first = (char *)begin + -(uintptr_t)begin % page_bytes,
       *last = (char *)end - (uintptr_t)end % page_bytes;
  if (first < last) madvise(first, (size_t)(last - first), MADV_DONTNEED);
}

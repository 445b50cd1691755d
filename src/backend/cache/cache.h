/// The kernel cache: compiled code in a directory that only the user can write, named by a hash of its
/// source. The directory is $MFP_CACHE_DIR, $XDG_CACHE_HOME/mfp_hpc or ~/.cache/mfp_hpc.
#pragma once

#include <limits.h>

#include "base/pool.h"

/// Sets *joined to `first` followed by the nullptr-terminated `sources`.
PetscErrorCode MfpJoinSources(MfpPool pool, const char *first, const char *const sources[],
                              const char **joined);

/// One compilation. Its functions report failure without raising an error, since the CPU can do without them.
typedef struct MfpCacheEntry {
  const char *source;
  const char *const *options; ///< nullptr-terminated. With `source`, they determine the compiled file.
  /// Compiles `source` into the file `output_path`, or sets `failure` and returns false.
  bool (*compile)(struct MfpCacheEntry *entry, const char *output_path);
  bool is_lookup_only; ///< A missing file is a failure, and is not compiled.
  char path[PATH_MAX]; ///< The compiled file.
  char failure[1024];
} MfpCacheEntry;

/// Sets entry->path, and compiles that file if it is missing. Not collective: a file lock makes one process
/// compile while the others wait.
[[nodiscard]] bool MfpCacheFindOrCompile(MfpCacheEntry *entry);

/// Sets entry->failure, as printf does, and returns false.
bool MfpCacheEntrySetFailure(MfpCacheEntry *entry, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#include "backend/cache/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

PetscErrorCode MfpJoinSources(MfpPool pool, const char *first, const char *const sources[],
                              const char **joined)
{
  size_t length = strlen(first);
  char *end;

  PetscFunctionBegin;
  for (int k = 0; sources[k]; k++) length += strlen(sources[k]);
  PetscCall(MfpAllocate(pool, length + 1, &end));
  *joined = end;
  end = stpcpy(end, first);
  for (int k = 0; sources[k]; k++) end = stpcpy(end, sources[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpCacheEntrySetFailure(MfpCacheEntry *entry, const char *format, ...)
{
  va_list arguments;

  va_start(arguments);
  vsnprintf(entry->failure, sizeof entry->failure, format, arguments);
  va_end(arguments);
  return false;
}

static const char *GetNonemptyVariable(const char *name)
{
  const char *value = getenv(name);
  return value && *value ? value : nullptr;
}

/// Creates the cache directory and stores its path in entry->path. Code is loaded from it, so it is rejected
/// if another user could write to it.
static bool OpenDirectory(MfpCacheEntry *entry)
{
  constexpr int max_length = PATH_MAX - 128;
  const char *requested = GetNonemptyVariable("MFP_CACHE_DIR"), *home = GetNonemptyVariable("HOME"),
             *cache_home = GetNonemptyVariable("XDG_CACHE_HOME");
  char *path = entry->path;
  struct stat status;

  if (!requested && !cache_home && !home)
    return MfpCacheEntrySetFailure(entry, "there is no kernel cache; set MFP_CACHE_DIR or HOME");
  const int length = requested    ? snprintf(path, max_length, "%s", requested)
                     : cache_home ? snprintf(path, max_length, "%s/mfp_hpc", cache_home)
                                  : snprintf(path, max_length, "%s/.cache/mfp_hpc", home);
  for (char *slash = strchr(path + 1, '/'); slash && length < max_length; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
  if (length >= max_length || (mkdir(path, S_IRWXU) && errno != EEXIST) || stat(path, &status) ||
      !S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
    return MfpCacheEntrySetFailure(
        entry, "the kernel cache %.500s is not a directory that only this user can write; set MFP_CACHE_DIR",
        path);
  return true;
}

/// Compiles into a temporary file and renames it, so that no process can load an incomplete file.
static bool CompileAtomically(MfpCacheEntry *entry)
{
  char temporary_path[PATH_MAX + 8];

  snprintf(temporary_path, sizeof temporary_path, "%s.XXXXXX", entry->path);
  int file = mkostemp(temporary_path, O_CLOEXEC);
  if (file < 0)
    return MfpCacheEntrySetFailure(entry, "cannot write %.500s: %s; set MFP_CACHE_DIR", temporary_path,
                                   strerror(errno));
  close(file);
  bool succeeded = entry->compile(entry, temporary_path);
  file = open(temporary_path, O_RDONLY | O_CLOEXEC); // The compiler may have replaced the file.
  if (succeeded && (file < 0 || fsync(file) || rename(temporary_path, entry->path)))
    succeeded = MfpCacheEntrySetFailure(entry, "cannot write %.500s: %s", entry->path, strerror(errno));
  if (file >= 0) close(file);
  if (!succeeded) unlink(temporary_path);
  return succeeded;
}

bool MfpCacheFindOrCompile(MfpCacheEntry *entry)
{
  char lock_path[PATH_MAX + 8];
  XXH64_hash_t seed = 0;

  if (!OpenDirectory(entry)) return false;
  for (int k = 0; entry->options[k]; k++)
    seed = XXH3_64bits_withSeed(entry->options[k], strlen(entry->options[k]), seed);
  const XXH128_hash_t hash = XXH3_128bits_withSeed(entry->source, strlen(entry->source), seed);
  snprintf(strchr(entry->path, 0), 64, "/%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
  if (access(entry->path, R_OK) == 0) return true;
  if (entry->is_lookup_only) return MfpCacheEntrySetFailure(entry, "the kernel is not in the cache");

  // Where the file system has no locks, several processes compile the same file, which is harmless.
  snprintf(lock_path, sizeof lock_path, "%s.lock", entry->path);
  const int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (lock >= 0) flock(lock, LOCK_EX);
  const bool succeeded = access(entry->path, R_OK) == 0 || CompileAtomically(entry);
  unlink(lock_path);
  if (lock >= 0) close(lock);
  return succeeded;
}

#include "io/text/paths.h"

#include "io/limits.h"

#include <errno.h>
#include <fts.h>
#include <glob.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define COMPRESSED "gz|bz2|xz|zst"
#define ARCHIVES "tar|tgz|zip"
#define READABLE "csv|tsv|tab|txt|dat|ts|tsf|arff|" MFP_HDF5_EXTENSIONS

const char *MfpPathGetFileName(const char *path)
{
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

// Returns the length of path[0, length) after removing one extension that is in `extensions`.
static int StripExtension(const char *path, int length, const char *extensions)
{
  char extension[12];
  const char *dot = memrchr(path, '.', (size_t)length);
  if (!dot || dot <= MfpPathGetFileName(path) || path + length - dot > (int)sizeof extension) return length;
  snprintf(extension, sizeof extension, "%.*s", (int)(path + length - dot - 1), dot + 1);
  return MfpWordIsInList(extension, extensions) ? (int)(dot - path) : length;
}

static int GetLengthWithoutCompression(const char *path)
{
  return StripExtension(path, (int)strlen(path), COMPRESSED);
}

static int GetLengthWithoutArchive(const char *path)
{
  return StripExtension(path, GetLengthWithoutCompression(path), ARCHIVES);
}

bool MfpPathHasExtension(const char *path, const char *extensions)
{
  return StripExtension(path, GetLengthWithoutCompression(path), extensions) <
         GetLengthWithoutCompression(path);
}

bool MfpPathIsCompressed(const char *path)
{
  return path[GetLengthWithoutArchive(path)] != '\0';
}

int MfpPathGetStemLength(const char *path)
{
  return StripExtension(path, GetLengthWithoutArchive(path), READABLE);
}

static bool IsHidden(const char *name)
{
  return name[0] == '.' || !strncmp(name, "~$", 2) || !strcmp(name, "__MACOSX");
}

bool MfpPathIsDataFile(const char *path)
{
  const char *name = MfpPathGetFileName(path);
  return MfpPathHasExtension(path, READABLE "|" ARCHIVES) && !IsHidden(name) &&
         strncasecmp(name, "readme", 6) != 0 && strncasecmp(name, "licen", 5) != 0 &&
         strncasecmp(name, "sha256sums", 10) != 0;
}

static PetscErrorCode CloseTree(void *tree)
{
  fts_close(tree);
  return PETSC_SUCCESS;
}

static PetscErrorCode FreeMatches(void *matches)
{
  globfree(matches);
  return PETSC_SUCCESS;
}

static int CompareEntries(const FTSENT **a, const FTSENT **b)
{
  return strcmp((*a)->fts_name, (*b)->fts_name);
}

// A run's output directory is read only if it is named explicitly.
static bool IsRunDirectory(const char *path)
{
  char marker[PETSC_MAX_PATH_LEN];
  struct stat status;
  snprintf(marker, sizeof marker, "%s/resolved.in", path);
  return !stat(marker, &status);
}

// Appends the files and directories under `roots`.
static PetscErrorCode WalkTree(char *const *roots, bool has_explicit_type, MfpNames *files,
                               MfpNames *directories)
{
  int index;

  PetscFunctionBegin;
  FTS *tree = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, CompareEntries);
  MfpCheck(tree, PETSC_COMM_SELF, "cannot read %s: %s", roots[0], strerror(errno));
  PetscCall(MfpPoolDefer(files->pool, CloseTree, tree));
  for (FTSENT *entry; (entry = fts_read(tree));) {
    const bool is_root = entry->fts_level == 0;
    if (!is_root &&
        (IsHidden(entry->fts_name) || (entry->fts_info == FTS_D && IsRunDirectory(entry->fts_path)))) {
      fts_set(tree, entry, FTS_SKIP);
    } else if (entry->fts_info == FTS_D) {
      MfpCheck(entry->fts_level <= MFP_MAX_DIRECTORY_DEPTH, PETSC_COMM_SELF,
               "%s lies deeper than the limit of %d folders", entry->fts_path, MFP_MAX_DIRECTORY_DEPTH);
      PetscCall(MfpNamesAdd(directories, entry->fts_path, &index));
    } else if (entry->fts_info != FTS_DP && entry->fts_info != FTS_DC) {
      MfpCheck(entry->fts_info != FTS_DNR, PETSC_COMM_SELF, "cannot read %s: %s", entry->fts_path,
               strerror(entry->fts_errno));
      // A glob such as *.log selects the type itself; data/* is equivalent to the directory.
      if ((is_root && has_explicit_type) || MfpPathIsDataFile(entry->fts_path))
        PetscCall(MfpNamesAdd(files, entry->fts_path, &index));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPathListFiles(const char *path, const char *source, MfpNames *files)
{
  MfpNames found = {files->pool}, directories = {files->pool};
  struct stat status;
  glob_t *matches;
  int index;

  PetscFunctionBegin;
  const char *results;
  PetscCall(MfpFormatString(files->pool, &results, "%s/results.h5", path));
  if (IsRunDirectory(path) && !stat(results, &status)) path = results;
  if (!stat(path, &status)) {
    PetscCall(WalkTree((char *const[]){(char *)path, nullptr}, true, &found, &directories));
  } else {
    const int error_number = errno;
    const char *hint = "";
    if (source) PetscCall(MfpFormatString(files->pool, &hint, "; get the data from: %s", source));
    MfpCheck(strpbrk(path, "*?[{"), PETSC_COMM_SELF, "cannot read %s: %s%s", path, strerror(error_number),
             hint);
    PetscCall(MfpAllocate(files->pool, 1, &matches));
    MfpCheck(!glob(path, GLOB_BRACE, nullptr, matches), PETSC_COMM_SELF, "no file matches %s%s", path, hint);
    PetscCall(MfpPoolDefer(files->pool, FreeMatches, matches));
    PetscCall(WalkTree(matches->gl_pathv, strcmp(MfpPathGetFileName(path), "*") != 0, &found, &directories));
  }
  MfpCheck(found.count, PETSC_COMM_SELF, "%s holds no files of type " READABLE "|" ARCHIVES, path);
  for (int k = 0; k < found.count; k++) {
    const char *file = MfpNamesGet(&found, k), *decompressed_path;
    PetscCall(MfpFormatString(files->pool, &decompressed_path, "%.*s", GetLengthWithoutArchive(file), file));
    if (!MfpPathIsCompressed(file) ||
        (MfpNamesFind(&found, decompressed_path) < 0 && MfpNamesFind(&directories, decompressed_path) < 0))
      PetscCall(MfpNamesAdd(files, file, &index));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

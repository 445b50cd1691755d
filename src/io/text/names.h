/// Matching, ordering and interning of column, series and node names.
#pragma once

#include "base/pool.h"
#include "io/limits.h"

/// Returns true if `word` equals, ignoring case, an item of the lower-case list `words` ("a|b|c").
bool MfpWordIsInList(const char *word, const char *words);

/// Returns true if `text` is a conventional missing-value marker.
bool MfpTextIsMissing(const char *text);

/// Storage for a normalized name. Unicode decomposition expands a name of MFP_MAX_NAME_BYTES at most
/// threefold.
typedef struct {
  int32_t code_points[3 * MFP_MAX_NAME_BYTES + 1];
} MfpNameBuffer;

/// Returns the spelling under which equivalent names compare equal: Unicode NFC, without invisible
/// characters, and with one ASCII space for each inner run of spaces. The result is `name` itself or lies in
/// `buffer`.
const char *MfpNameNormalize(const char *name, bool fold_case, MfpNameBuffer *buffer);

/// Returns true if the names are equal after normalization and case folding.
bool MfpNameEquals(const char *a, const char *b);

/// Returns true if `name` matches `pattern`, ignoring case; * and ? are wildcards.
bool MfpNameMatches(const char *pattern, const char *name);

/// Compares names by their slash-separated components: numbers first and by value, then text bytewise.
int MfpNameCompare(const char *a, const char *b);

/// A growable string. Initialize it as {pool}.
typedef struct {
  MfpPool pool;
  char *text;
  int64_t length;
} MfpText;

PetscErrorCode MfpTextAppend(MfpText *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

PetscErrorCode MfpTextAppendString(MfpText *text, const char *string);

/// Appends item `index` of a comma-separated list of `count`. A long list is truncated with "and 20 more".
PetscErrorCode MfpTextAppendItem(MfpText *text, int64_t index, int64_t count, const char *item);

typedef struct {
  uint64_t key;
  int index_plus_one; ///< 0 if the bucket is empty
} MfpNameBucket;

/// A set of distinct names, indexed in insertion order. Initialize it as {pool}.
typedef struct {
  MfpPool pool;
  bool ignore_case; ///< the names are stored normalized and case-folded
  int count;
  char *text;             ///< the null-terminated names; reallocated as it grows
  int64_t *offsets;       ///< [count + 1] offsets into `text`
  MfpNameBucket *buckets; ///< open addressing
  int64_t bucket_count;
} MfpNames;

/// Returns the index of `name`, or -1.
int MfpNamesFind(const MfpNames *names, const char *name);

/// Sets `index` to the index of `name`, appending the name if it is new.
PetscErrorCode MfpNamesAdd(MfpNames *names, const char *name, int *index);

/// Adds what is left of `name` without its letter case, compatibility forms such as full-width letters, and a
/// final period. Sets `index` as MfpNamesAdd does, so that names with one index may be spellings of one name.
PetscErrorCode MfpNamesAddSimplified(MfpNames *names, const char *name, int *index);

static inline const char *MfpNamesGet(const MfpNames *names, int index)
{
  return names->text + names->offsets[index];
}

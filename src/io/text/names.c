#include "io/text/names.h"

#include "io/text/number.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

static char ToLowerCase(char c)
{
  return (char)(c >= 'A' && c <= 'Z' ? c | 0x20 : c);
}

bool MfpWordIsInList(const char *word, const char *words)
{
  for (const char *p = words;; p++) {
    const char *q = word;
    while (*p && *p != '|' && *p == ToLowerCase(*q)) p++, q++;
    if (!*q && (!*p || *p == '|')) return true;
    while (*p && *p != '|') p++;
    if (!*p) return false;
  }
}

bool MfpTextIsMissing(const char *text)
{
  return !*text ||
         (strchr("nN<mM?-.*\\#1\xe2", *text) &&
          MfpWordIsInList(text, "na|n/a|n.a.|nan|-nan|nat|<na>|null|none|nil|missing|?|-|--|---|.|..|...|***|"
                                "\u2013|\u2014|\\n|#n/a|#na|#div/0!|#value!|#ref!|#num!|#name?|#null!|"
                                "#nv|1.#ind|-1.#ind|1.#qnan|-1.#qnan"));
}

static utf8proc_int32_t MapSpace(utf8proc_int32_t code_point, void *)
{
  return code_point == '\t' || code_point == '\n' || utf8proc_category(code_point) == UTF8PROC_CATEGORY_ZS
             ? ' '
             : code_point;
}

static bool IsNormalizedAscii(const char *name, bool fold_case)
{
  for (const char *p = name; *p; p++)
    if ((signed char)*p < ' ' || (*p == ' ' && (p == name || p[1] == ' ' || !p[1])) ||
        (fold_case && *p != ToLowerCase(*p)))
      return false;
  return true;
}

const char *MfpNameNormalize(const char *name, bool fold_case, MfpNameBuffer *buffer)
{
  constexpr utf8proc_ssize_t capacity = sizeof buffer->code_points / sizeof *buffer->code_points - 1;
  if (IsNormalizedAscii(name, fold_case)) return name;
  const utf8proc_option_t options = UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_IGNORE |
                                    (fold_case ? UTF8PROC_CASEFOLD : 0);
  int32_t *code_points = buffer->code_points;
  const utf8proc_ssize_t count = utf8proc_decompose_custom((const utf8proc_uint8_t *)name, 0, code_points,
                                                           capacity, options, MapSpace, nullptr);
  if (count < 0 || count > capacity) return name; // invalid UTF-8, or over the limit
  utf8proc_ssize_t length = 0;
  for (utf8proc_ssize_t k = 0; k < count; k++)
    if (code_points[k] != ' ' || (length && code_points[length - 1] != ' '))
      code_points[length++] = code_points[k];
  length -= length && code_points[length - 1] == ' ';
  return utf8proc_reencode(code_points, length, options) < 0 ? name : (const char *)code_points;
}

bool MfpNameEquals(const char *a, const char *b)
{
  MfpNameBuffer buffers[2];
  return !strcmp(MfpNameNormalize(a, true, &buffers[0]), MfpNameNormalize(b, true, &buffers[1]));
}

bool MfpNameMatches(const char *pattern, const char *name)
{
  MfpNameBuffer buffers[2];
  pattern = MfpNameNormalize(pattern, true, &buffers[0]), name = MfpNameNormalize(name, true, &buffers[1]);
  return !strcmp(pattern, name) || (strpbrk(pattern, "*?") && !fnmatch(pattern, name, FNM_NOESCAPE));
}

int MfpNameCompare(const char *a, const char *b)
{
  for (;; a++, b++) {
    const size_t a_length = strcspn(a, "/"), b_length = strcspn(b, "/");
    double x = 0, y = 0;
    const bool a_number = MfpNumberScan(a, &x) == a + a_length;
    const bool b_number = MfpNumberScan(b, &y) == b + b_length;
    if (a_number != b_number) return a_number ? -1 : 1;
    if (a_number && x != y) return x < y ? -1 : 1;
    const int order = memcmp(a, b, PetscMin(a_length, b_length));
    if (order) return order;
    if (a_length != b_length) return a_length < b_length ? -1 : 1;
    a += a_length, b += b_length;
    if (!*a || !*b) return *a - *b;
  }
}

PetscErrorCode MfpTextAppend(MfpText *text, const char *format, ...)
{
  va_list arguments;

  PetscFunctionBegin;
  va_start(arguments, format);
  const int length = vsnprintf(nullptr, 0, format, arguments);
  va_end(arguments);
  PetscCall(MfpGrowArray(text->pool, text->length + length + 1, &text->text));
  va_start(arguments, format);
  text->length += vsnprintf(text->text + text->length, (size_t)length + 1, format, arguments);
  va_end(arguments);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTextAppendString(MfpText *text, const char *string)
{
  const size_t length = strlen(string);

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(text->pool, text->length + (int64_t)length + 1, &text->text));
  memcpy(text->text + text->length, string, length + 1);
  text->length += (int64_t)length;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTextAppendItem(MfpText *text, int64_t index, int64_t count, const char *item)
{
  const int64_t shown_count = count <= 16 ? count : 12;

  PetscFunctionBegin;
  if (index < shown_count) PetscCall(MfpTextAppend(text, "%s%.80s", index ? ", " : "", item));
  if (index == shown_count) PetscCall(MfpTextAppend(text, " and %" PRId64 " more", count - shown_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

enum { LONG_KEY_SHIFT = 56 };

// A name of up to seven bytes is its own key, so a lookup needs one memory access. A longer name's key is a
// hash with a bit set above those bytes.
static uint64_t ComputeKey(const char *name)
{
  const size_t length = strlen(name);
  uint64_t key = 0;
  if (8 * length > LONG_KEY_SHIFT) return XXH3_64bits(name, length) | 1ULL << LONG_KEY_SHIFT;
  for (size_t i = 0; i < length; i++) key = key << 8 | (unsigned char)name[i];
  return key;
}

// Returns the bucket that holds `name`, or the empty bucket for it. A nullptr `name` is known to be new.
static MfpNameBucket *FindBucket(const MfpNames *names, uint64_t key, const char *name)
{
  for (uint64_t position = (key ^ key >> 29) * 0x9e3779b97f4a7c15 >> 32;; position++) {
    MfpNameBucket *bucket = names->buckets + (position & (uint64_t)(names->bucket_count - 1));
    if (!bucket->index_plus_one) return bucket;
    if (name && bucket->key == key &&
        (!(key >> LONG_KEY_SHIFT) || !strcmp(MfpNamesGet(names, bucket->index_plus_one - 1), name)))
      return bucket;
  }
}

int MfpNamesFind(const MfpNames *names, const char *name)
{
  MfpNameBuffer buffer;
  if (names->ignore_case) name = MfpNameNormalize(name, true, &buffer);
  return names->count ? FindBucket(names, ComputeKey(name), name)->index_plus_one - 1 : -1;
}

static PetscErrorCode GrowBuckets(MfpNames *names)
{
  PetscFunctionBegin;
  MfpCheck(names->count < INT_MAX / 2, PETSC_COMM_SELF, "there are more than %d names", names->count);
  names->bucket_count = PetscMax(16, 2 * names->bucket_count);
  PetscCall(MfpGrowArray(names->pool, names->bucket_count, &names->buckets));
  memset(names->buckets, 0, (size_t)names->bucket_count * sizeof *names->buckets);
  for (int k = 0; k < names->count; k++) {
    const uint64_t key = ComputeKey(MfpNamesGet(names, k));
    *FindBucket(names, key, nullptr) = (MfpNameBucket){key, k + 1};
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpNamesAdd(MfpNames *names, const char *name, int *index)
{
  MfpNameBuffer buffer;

  PetscFunctionBegin;
  if (names->ignore_case) name = MfpNameNormalize(name, true, &buffer);
  if (2 * (int64_t)names->count >= names->bucket_count) PetscCall(GrowBuckets(names));
  const uint64_t key = ComputeKey(name);
  MfpNameBucket *bucket = FindBucket(names, key, name);
  if (!bucket->index_plus_one) {
    const int64_t start = names->count ? names->offsets[names->count] : 0, size = (int64_t)strlen(name) + 1;
    PetscCall(MfpGrowArray(names->pool, start + size, &names->text));
    PetscCall(MfpGrowArray(names->pool, names->count + 2, &names->offsets));
    memcpy(names->text + start, name, (size_t)size);
    names->offsets[names->count] = start;
    names->offsets[++names->count] = start + size;
    *bucket = (MfpNameBucket){key, names->count};
  }
  *index = bucket->index_plus_one - 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpNamesAddSimplified(MfpNames *names, const char *name, int *index)
{
  char *simplified = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)name);
  const size_t length = simplified ? strlen(simplified) : 0;
  if (length > 1 && simplified[length - 1] == '.') simplified[length - 1] = '\0';
  const PetscErrorCode error_code = MfpNamesAdd(names, simplified ? simplified : name, index);
  free(simplified);
  return error_code;
}

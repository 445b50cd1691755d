/// Parses the text of a value according to its key's type.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "io/deck/private.h"

const char *MfpGetChoiceName(const char *choices, int index, int *length)
{
  for (; choices && index > 0; index--) {
    choices = strchr(choices, '|');
    if (choices) choices++;
  }
  if (choices) *length = (int)strcspn(choices, "|");
  return choices;
}

/// Returns the index of `text` in "a|b|c", or -1. Matching ignores case and accepts - for _.
static int FindChoice(const char *choices, const char *text)
{
  const char *name;
  for (int index = 0, length; (name = MfpGetChoiceName(choices, index, &length)); index++) {
    int i = 0;
    while (i < length &&
           (tolower(name[i]) == tolower((unsigned char)text[i]) || (name[i] == '_' && text[i] == '-')))
      i++;
    if (i == length && !text[i]) return index;
  }
  return -1;
}

static double GetUpperBound(const MfpKey *key)
{
  return key->max > key->min ? key->max : INFINITY;
}

void MfpKeyDescribe(const MfpKey *key, char *text, size_t size)
{
  static const char *const type_descriptions[] = {[MFP_KEY_INTEGER] = "a whole number",
                                                  [MFP_KEY_REAL] = "a number",
                                                  [MFP_KEY_DURATION] =
                                                      "a duration such as 90s, 11h or 1:30:00, or never",
                                                  [MFP_KEY_BOOLEAN] = "true or false",
                                                  [MFP_KEY_CHOICE] = "one of",
                                                  [MFP_KEY_TEXT] = "text",
                                                  [MFP_KEY_LIST] = "a list",
                                                  [MFP_KEY_PATH] = "a path",
                                                  [MFP_KEY_DATA_PATHS] = "a list of paths"};
  FILE *stream = fmemopen(text, size, "w");
  const char *name;

  fputs(type_descriptions[key->type], stream);
  for (int index = 0, length; (name = MfpGetChoiceName(key->choices, index, &length)); index++)
    fprintf(stream, "%s %.*s", index ? "," : "", length, name);
  if (key->type == MFP_KEY_INTEGER || key->type == MFP_KEY_REAL) {
    if (GetUpperBound(key) < 0x1p62) fprintf(stream, " from %.15g to %.15g", key->min, key->max);
    else if (key->min > -0x1p62) fprintf(stream, ", at least %.15g", key->min);
  }
  if (key->allows_infinity) fputs(", or inf", stream);
  if (key->type < MFP_KEY_TEXT && strcmp(key->default_value, "auto") == 0 &&
      FindChoice(key->choices, "auto") < 0)
    fputs(", or auto", stream);
  fclose(stream);
}

/// Also accepts 1e5 and 100_000. Integers beyond 2^53 are parsed exactly.
static bool ParseNumber(const MfpKey *key, const char *text, MfpSettingValue *value)
{
  char digits[128], *end;
  size_t length = 0;

  if (strlen(text) >= sizeof digits) return false;
  for (const char *c = text; *c; c++)
    if (*c != '_' || c == text || !isdigit((unsigned char)c[1])) digits[length++] = *c;
  digits[length] = '\0';
  const double number = strtod(digits, &end);
  const bool is_valid_infinity =
      key->allows_infinity && number == INFINITY && isalpha((unsigned char)digits[length - 1]);
  if (!length || *end || !(isfinite(number) || is_valid_infinity) || number < key->min ||
      (number > GetUpperBound(key) && !is_valid_infinity))
    return false;
  if (key->type == MFP_KEY_REAL) {
    value->real = number;
    return true;
  }
  errno = 0;
  value->integer = strtoll(digits, &end, 10);
  if (!*end) return errno == 0;
  if (number != floor(number) || fabs(number) > 0x1p53) return false;
  value->integer = (int64_t)number;
  return true;
}

/// Parses Slurm's H:MM:SS or D-HH:MM:SS.
static bool ParseSlurmDuration(const char *text, double *seconds)
{
  int days = 0, hours, minutes, second_count, end = 0;
  // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): the field widths exclude an overflow
  if (sscanf(text, "%4d-%4d:%2d:%2d%n", &days, &hours, &minutes, &second_count, &end) != 4) {
    days = 0;
    if (sscanf(text, "%4d:%2d:%2d%n", &hours, &minutes, &second_count, &end) != 3) return false;
  }
  // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
  *seconds = ((days * 24.0 + hours) * 60 + minutes) * 60 + second_count;
  return !text[end] && days >= 0 && hours >= 0 && minutes >= 0 && second_count >= 0;
}

/// Parses a sum such as "1h 30m". A number without a unit is in seconds.
static bool ParseDuration(const char *text, double *seconds)
{
  static const struct {
    const char *names;
    double seconds;
  } units[] = {{"ms", 1e-3},
               {"s|sec|secs|second|seconds", 1},
               {"m|min|mins|minute|minutes", 60},
               {"h|hr|hrs|hour|hours", 3600},
               {"d|day|days", 86400}};

  *seconds = INFINITY;
  if (FindChoice("never|none|off|inf", text) >= 0) return true;
  if (strchr(text, ':')) return ParseSlurmDuration(text, seconds);
  *seconds = 0;
  for (const char *c = text; *c;) {
    char *end, unit[16] = "";
    int consumed_length = 0;
    const double count = strtod(c, &end);
    if (end == c || !isfinite(count) || count < 0) return false;
    double scale = c == text && !*end;
    (void)sscanf(end, " %15[a-zA-Z] %n", unit, &consumed_length);
    for (size_t u = 0; u < sizeof units / sizeof *units; u++)
      if (FindChoice(units[u].names, unit) >= 0) scale = units[u].seconds;
    if (scale == 0) return false;
    *seconds += count * scale;
    c = end + consumed_length;
  }
  return *text;
}

static bool ParseScalar(const MfpKey *key, const char *text, MfpSettingValue *value)
{
  const bool allows_automatic = !*key->default_value || strcmp(key->default_value, "auto") == 0;
  const bool is_automatic = allows_automatic && strcasecmp(text, key->default_value) == 0;

  switch (key->type) {
  case MFP_KEY_CHOICE:
    value->choice = FindChoice(key->choices, text);
    return is_automatic || value->choice >= 0;
  case MFP_KEY_BOOLEAN:
    value->boolean = FindChoice("true|yes|on|1", text) >= 0;
    return is_automatic || value->boolean || FindChoice("false|no|off|0", text) >= 0;
  case MFP_KEY_INTEGER: value->integer = MFP_AUTO; return is_automatic || ParseNumber(key, text, value);
  case MFP_KEY_REAL: value->real = NAN; return is_automatic || ParseNumber(key, text, value);
  default: value->real = NAN; return is_automatic || ParseDuration(text, &value->real);
  }
}

bool MfpSettingIsAutomatic(const MfpSetting *setting)
{
  switch (setting->key->type) {
  case MFP_KEY_CHOICE: return setting->value.choice == MFP_AUTO;
  case MFP_KEY_INTEGER: return setting->value.integer == MFP_AUTO && setting->key->min > MFP_AUTO;
  case MFP_KEY_REAL:
  case MFP_KEY_DURATION: return isnan(setting->value.real);
  default: return false;
  }
}

/// Parses the next item, up to an unquoted character of `separators`, and leaves `cursor` at that separator.
static PetscErrorCode ParseItem(MfpDeck deck, const MfpEntry *entry, const char **cursor,
                                const char *separators, const char **item)
{
  const char *start = *cursor;
  char *copy;

  PetscFunctionBegin;
  while (MfpGetWhitespaceLength(start)) start += MfpGetWhitespaceLength(start);
  if (!MfpGetQuoteLength(start)) {
    *cursor = start + strcspn(start, separators);
    PetscFunctionReturn(MfpCopyTrimmed(deck->pool, start, *cursor, item));
  }
  const char *close = MfpFindClosingQuote(start);
  if (!close) return MfpDeckRaiseErrorAt(deck, entry, "the quotation `%.80s` is not closed", start);
  *cursor = close + MfpGetQuoteLength(close);
  while (MfpGetWhitespaceLength(*cursor)) *cursor += MfpGetWhitespaceLength(*cursor);
  if (!strchr(separators, **cursor))
    return MfpDeckRaiseErrorAt(deck, entry, "`%.80s` follows the closing quotation mark", *cursor);
  PetscCall(MfpAllocate(deck->pool, close - start, &copy));
  *item = copy;
  for (const char *c = start + MfpGetQuoteLength(start); c < close; c++) {
    *copy++ = *c;
    if (*start == '"' && *c == '"') c++;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseList(MfpDeck deck, const MfpEntry *entry, const char *text, const char *separators,
                                MfpList *list)
{
  PetscFunctionBegin;
  *list = (MfpList){0};
  for (int item_count = 0; *text; text += *text != '\0') {
    const char *item;
    if (++item_count > MFP_DECK_MAX_ITEM_COUNT)
      return MfpDeckRaiseErrorAt(deck, entry, "%s has more than %d items", entry->name,
                                 MFP_DECK_MAX_ITEM_COUNT);
    PetscCall(ParseItem(deck, entry, &text, separators, &item));
    if (!*item) continue;
    PetscCall(MfpGrowArray(deck->pool, list->count + 1, &list->items));
    list->items[list->count++] = item;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseDataPaths(MfpDeck deck, const MfpEntry *entry, const char *text, MfpList *paths)
{
  const char *single_path = nullptr;
  bool is_single_file = false;

  PetscFunctionBegin;
  if (strchr(text, ',')) { // which may be part of a file's name
    PetscCall(MfpPathResolve(deck, entry->directory, text, true, &single_path));
    PetscCall(MfpPathTestExists(deck, single_path, &is_single_file));
  }
  PetscCall(ParseList(deck, entry, text, is_single_file ? "" : ",", paths));
  for (int i = 0; i < paths->count; i++)
    PetscCall(MfpPathResolve(deck, entry->directory, paths->items[i], true, &paths->items[i]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSettingParse(MfpDeck deck, const MfpSectionSettings *block, MfpSetting *setting,
                               const char *text)
{
  const MfpKey *key = setting->key;
  const MfpEntry *entry = &setting->entry;
  MfpSettingValue *value = &setting->value;
  const char *item = "";
  char expected[512];

  PetscFunctionBegin;
  setting->parsed = true;
  setting->choice_name = nullptr;
  if (key->type == MFP_KEY_LIST) PetscFunctionReturn(ParseList(deck, entry, text, ",", &value->list));
  if (key->type == MFP_KEY_DATA_PATHS) PetscFunctionReturn(ParseDataPaths(deck, entry, text, &value->list));
  PetscCall(ParseItem(deck, entry, &text, "", &item));
  if (key->type >= MFP_KEY_TEXT) {
    value->text = *item ? item : nullptr;
    if (*item && key->type == MFP_KEY_PATH)
      PetscCall(MfpPathResolve(deck, entry->directory, item, false, &value->text));
  } else if (!ParseScalar(key, item, value)) {
    MfpKeyDescribe(key, expected, sizeof expected);
    PetscCall(MfpDeckRaiseErrorAt(deck, entry, "%s.%s must be %s, not `%.80s`", block->section->name,
                                  key->name, expected, item));
  } else if (key->type == MFP_KEY_CHOICE && value->choice != MFP_AUTO) {
    int length = 0;
    const char *name = MfpGetChoiceName(key->choices, value->choice, &length);
    PetscCall(MfpFormatString(deck->pool, &setting->choice_name, "%.*s", length, name));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

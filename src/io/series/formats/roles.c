// Decides the role of each column once all files are read.
#include "io/series/formats/columns.h"

#include "io/table/vocabulary.h"

#include <string.h>

static bool IsCounter(const MfpColumn *column)
{
  const double count = (double)column->number_count, range = 1 - column->highest.first - column->lowest.first;
  if (column->has_fractions || count < 3) return false;
  // A random walk with unit steps also passes the first test, but stays within a small range.
  if (column->unit_step_count >= 0.9 * (count - 1) &&
      range + (count - (double)column->unit_step_count) * range >= 2 * count)
    return true;
  return MfpNameIsCounter(column->name) && range >= count && range <= 2 * count;
}

// Returns the reason why a numeric column is not a channel by default, or nullptr.
static const char *GetDefaultExclusionReason(const MfpColumn *column)
{
  if (MfpNameGetTimeConfidence(column->name) == 2 || MfpNameMatches("decimal?date", column->name) ||
      MfpNameMatches("decimal?year", column->name))
    return "a time";
  if (column->has_fractions) return nullptr;
  // HR and Min are more often a heart rate and a minimum; mm may be a rainfall.
  const MfpTimePart part = MfpNameGetTimePart(column->name);
  if (MfpTimePartIsInRange(part, column->lowest.first) &&
      MfpTimePartIsInRange(part, -column->highest.first) && !MfpWordIsInList(column->name, "hr|min"))
    return "part of the time";
  if (MfpNameIsId(column->name)) return "an id";
  if (MfpNameIsClass(column->name)) return "a class label";
  return IsCounter(column) ? "a counter" : nullptr;
}

// A column is numeric if most cells are quantities, or if its only text is one unknown marker such as "ND".
static bool IsMostlyNumeric(const MfpColumn *column)
{
  return column->number_count + column->number_like_count >= column->text_count - column->number_like_count ||
         (column->number_count && !column->has_distinct_texts);
}

// Returns true for a conventional fill value: all nines, as in -999.9, or a limit of an integer or of a
// float.
static bool IsFillValue(double value)
{
  char digits[32];
  const double magnitude = fabs(value);
  snprintf(digits, sizeof digits, "%.7g", magnitude);
  return (magnitude > 90 && !digits[strspn(digits, "9.")]) || magnitude >= 1e20 || magnitude == 32767 ||
         value == -32768 || value == 65535 || magnitude == INT32_MAX || value == INT32_MIN;
}

// Returns true if the value extremes->first, whose sign is `sign`, looks like an undeclared missing-value
// marker: it is separated from the other values by a gap that is large compared with their range.
static bool IsUndeclaredMarker(const MfpColumn *column, const MfpExtremes *extremes, double opposite,
                               int sign)
{
  const double value = sign * extremes->first, gap = extremes->second - extremes->first;
  const double range = -opposite - extremes->second;
  const bool is_fill = IsFillValue(value), is_repeated = extremes->first_count > 1;
  if (extremes->first >= 0) return false;
  // A column may have no other value, or a second marker.
  if (is_fill && value <= -999 && (isinf(gap) || (extremes->second <= -999 && IsFillValue(extremes->second))))
    return true;
  if (!(range > 0) || column->number_count - extremes->first_count < 4) return false;
  if (value < 0 && is_fill) return gap > range || extremes->second >= 0;
  const bool is_price = value != floor(value) && fabs(remainder(gap, 1)) < 1e-6; // 99.99 beside 19.99
  if (is_fill) return gap > (is_repeated ? 1 : 10) * range && !is_price;
  const bool has_one_digit = fmod(value, 1111) == 0 && value > -1e4; // as in -8888
  return value < 0 && (value == floor(value) || value < -999) && (is_repeated || has_one_digit) &&
         gap > 3 * range && 2 * extremes->first_count < column->number_count;
}

static PetscErrorCode CheckMarkers(const MfpRawData *raw, const MfpColumn *column)
{
  const bool is_low = IsUndeclaredMarker(column, &column->lowest, column->highest.first, 1);
  const bool is_high = IsUndeclaredMarker(column, &column->highest, column->lowest.first, -1);
  const double value = is_low ? column->lowest.first : -column->highest.first;
  const char *others = "no other value";

  PetscFunctionBegin;
  if (!(is_low || is_high) || MfpListMatchesName(raw->settings->missing, "none"))
    PetscFunctionReturn(PETSC_SUCCESS);
  const int64_t count = (is_low ? column->lowest : column->highest).first_count;
  if (count < column->number_count)
    PetscCall(MfpFormatString(raw->pool, &others, "its other values lie from %.9g to %.9g",
                              is_low ? column->lowest.second : column->lowest.first,
                              -(is_low ? column->highest.first : column->highest.second)));
  MfpRaiseError(PETSC_COMM_SELF,
                "%s: column %s holds %.15g in %" PRId64 " cell%s, and %s; add "
                "%.15g to data.missing if it marks a missing value, or add `none` if it is a measurement",
                MfpNamesGet(&raw->files, column->last_file), column->name, value, count,
                count == 1 ? "" : "s", others, value);
}

static PetscErrorCode ResolveRole(const MfpRawData *raw, MfpColumn *column)
{
  const bool is_input = column->role != MFP_ROLE_TARGET;
  const bool has_small_codes = // as in 0, a, b
      !column->has_fractions && !column->number_like_count && column->lowest.first >= 0 &&
      column->highest.first > -10;

  PetscFunctionBegin;
  if (column->role == MFP_ROLE_NONE) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(!column->is_categorical || is_input || raw->saved_names.count, PETSC_COMM_SELF,
           "data.categorical: %s must also be in data.covariates, data.known or data.static", column->name);
  column->is_categorical |= is_input && column->is_named && column->text_count &&
                            (has_small_codes || !IsMostlyNumeric(column) || !column->number_count);
  if (column->is_categorical) PetscFunctionReturn(PETSC_SUCCESS);
  if (!column->is_selected && column->number_count)
    column->exclusion_reason = GetDefaultExclusionReason(column);
  if (!column->is_named && !IsMostlyNumeric(column)) column->exclusion_reason = "text";
  MfpCheck(column->exclusion_reason || !column->text_count, PETSC_COMM_SELF,
           "%s (%" PRId64 " of its %" PRId64
           " cells); add it to data.missing if it marks a missing value, or the column to %s",
           column->first_text_message, column->text_count, column->text_count + column->number_count,
           is_input ? "data.categorical" : "data.exclude");
  if (column->exclusion_reason) column->role = MFP_ROLE_NONE;
  else PetscCall(CheckMarkers(raw, column));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ListNames(const MfpRawData *raw, const char **list)
{
  MfpText text = {raw->pool};

  PetscFunctionBegin;
  for (int c = 0; c < raw->names.count; c++)
    PetscCall(MfpTextAppendItem(&text, c, raw->names.count, raw->columns[c].name));
  *list = text.text ? text.text : "none";
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckPatterns(const MfpRawData *raw, const char *key, MfpList patterns)
{
  const char *list;

  PetscFunctionBegin;
  for (int k = 0; k < patterns.count; k++) {
    bool found = false;
    for (int c = 0; c < raw->names.count && !found; c++)
      found = MfpNameMatches(patterns.items[k], raw->columns[c].name);
    if (found) continue;
    PetscCall(ListNames(raw, &list));
    MfpRaiseError(PETSC_COMM_SELF, "%s: no column of %s matches %s; besides the time and ids there are %s",
                  key, MfpNamesGet(&raw->files, 0), patterns.items[k], list);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckSavedNames(const MfpRawData *raw)
{
  const char *list;

  PetscFunctionBegin;
  for (int k = 0; k < (raw->arrays ? raw->saved_channel_count : raw->saved_names.count); k++) {
    const bool is_constant =
        k >= raw->saved_channel_count && k < raw->saved_channel_count + raw->saved_constant_count;
    if (is_constant || MfpColumnsLookup(raw, raw->saved_names.items[k]) >= 0) continue;
    PetscCall(ListNames(raw, &list));
    MfpRaiseError(PETSC_COMM_SELF,
                  "the model needs the column %s, which %s lacks; besides the time and ids it has %s",
                  raw->saved_names.items[k], MfpNamesGet(&raw->files, 0), list);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpColumnsListExcluded(const MfpRawData *raw, const char **list)
{
  MfpText text = {raw->pool};
  MfpNames reasons = {raw->pool};
  int index;

  PetscFunctionBegin;
  for (int c = 0; c < raw->names.count; c++)
    if (raw->columns[c].exclusion_reason)
      PetscCall(MfpNamesAdd(&reasons, raw->columns[c].exclusion_reason, &index));
  for (int r = 0; r < reasons.count; r++) {
    const char *reason = MfpNamesGet(&reasons, r);
    int count = 0, listed_count = 0;
    for (int c = 0; c < raw->names.count; c++)
      count += raw->columns[c].exclusion_reason && !strcmp(raw->columns[c].exclusion_reason, reason);
    if (r > 0) PetscCall(MfpTextAppend(&text, "; "));
    for (int c = 0; c < raw->names.count; c++)
      if (raw->columns[c].exclusion_reason && !strcmp(raw->columns[c].exclusion_reason, reason))
        PetscCall(MfpTextAppendItem(&text, listed_count++, count, raw->columns[c].name));
    PetscCall(MfpTextAppend(&text, " (%s)", reason));
  }
  *list = text.text;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpColumnsResolveRoles(MfpRawData *raw)
{
  const MfpDataSettings *settings = raw->settings;
  MfpColumn *counter = nullptr;
  int target_count = 0;
  const char *excluded;

  PetscFunctionBegin;
  PetscCall(CheckSavedNames(raw));
  if (!raw->saved_names.count) {
    PetscCall(CheckPatterns(raw, "data.channels", settings->channels));
    PetscCall(CheckPatterns(raw, "data.covariates", settings->covariates));
    PetscCall(CheckPatterns(raw, "data.known", settings->known));
    PetscCall(CheckPatterns(raw, "data.static", settings->static_columns));
    PetscCall(CheckPatterns(raw, "data.categorical", settings->categorical));
    PetscCall(CheckPatterns(raw, "data.exclude", settings->exclude));
  }
  for (int c = 0; c < raw->names.count; c++) {
    MfpColumn *column = &raw->columns[c];
    PetscCall(ResolveRole(raw, column));
    MfpCheck(column->role == MFP_ROLE_NONE || column->is_selected ||
                 MfpNamesFind(&raw->time_names, column->name) < 0,
             PETSC_COMM_SELF,
             "column %s looks like the time in some files but not in %s; name the time column in data.time, "
             "or set it to row",
             column->name, MfpNamesGet(&raw->files, column->last_file));
    target_count += column->role == MFP_ROLE_TARGET && (column->number_count || column->is_named);
    if (!column->exclusion_reason || strcmp(column->exclusion_reason, "a counter") != 0 || column->text_count)
      continue;
    counter = column;
    column->may_be_time = !MfpNameIsCounter(column->name);
  }
  if (!target_count && counter)
    counter->role = MFP_ROLE_TARGET, counter->exclusion_reason = nullptr, counter->may_be_time = false,
    target_count++;
  PetscCall(MfpColumnsListExcluded(raw, &excluded));
  MfpCheck(target_count, PETSC_COMM_SELF,
           "%s has no column of numbers to forecast%s%s; data.channels names the columns",
           MfpNamesGet(&raw->files, 0), excluded ? " besides " : "", excluded ? excluded : "");
  PetscFunctionReturn(PETSC_SUCCESS);
}

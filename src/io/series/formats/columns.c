#include "io/series/formats/columns.h"

#include "io/limits.h"
#include "io/text/number.h"

#include <string.h>
#include <xxhash.h>

// The placeholder of text k of raw->texts is (k + 1) * PLACEHOLDER_UNIT, which no measurement reaches.
constexpr double PLACEHOLDER_UNIT = 0x1p970;

// Returns the index of the first matching pattern, preferring one without wildcards, or -1.
static int FindPattern(MfpList patterns, const char *name)
{
  int found = -1;
  for (int k = 0; k < patterns.count; k++) {
    if (MfpNameEquals(patterns.items[k], name)) return k;
    if (found < 0 && MfpNameMatches(patterns.items[k], name)) found = k;
  }
  return found;
}

bool MfpListMatchesName(MfpList patterns, const char *name)
{
  return FindPattern(patterns, name) >= 0;
}

static void ChooseRole(const MfpRawData *raw, MfpColumn *column)
{
  const MfpDataSettings *settings = raw->settings;
  if (raw->saved_names.count) { // the roles follow once every name is known
    column->is_selected = column->is_named = MfpNamesFind(&raw->saved_set, column->name) >= 0;
    column->is_categorical = MfpNamesFind(&raw->saved_categorical_set, column->name) >= 0;
    if (!column->is_selected) column->role = MFP_ROLE_NONE, column->exclusion_reason = "not in the model";
    return;
  }
  const MfpList lists[] = {settings->channels, settings->covariates, settings->known,
                           [MFP_ROLE_STATIC] = settings->static_columns};
  for (int role = MFP_ROLE_TARGET; role <= MFP_ROLE_STATIC; role++) {
    const int match = FindPattern(lists[role], column->name);
    const bool is_named = match >= 0 && MfpNameEquals(lists[role].items[match], column->name);
    if (match < 0 || (column->is_named && !is_named)) continue;
    column->role = (MfpColumnRole)role, column->is_selected = true, column->is_named = is_named;
  }
  column->is_categorical = MfpListMatchesName(settings->categorical, column->name);
  if (MfpListMatchesName(settings->exclude, column->name)) column->exclusion_reason = "in data.exclude";
  else if (!column->is_selected && settings->channels.count)
    column->exclusion_reason = "not in data.channels";
  if (column->exclusion_reason) column->role = MFP_ROLE_NONE;
}

bool MfpColumnsIsListed(const MfpRawData *raw, const char *name)
{
  MfpColumn column = {.name = name};
  ChooseRole(raw, &column);
  return column.is_selected || MfpListMatchesName(raw->settings->exclude, name);
}

void MfpColumnAssignSlot(MfpRawData *raw, MfpColumn *column)
{
  if (column->slot < 0) column->slot = raw->slot_count++;
}

static PetscErrorCode AddColumn(MfpRawData *raw, const char *name, int *index)
{
  const int folded_count = raw->folded_names.count;
  int folded_index;

  PetscFunctionBegin;
  MfpCheck(raw->names.count < MFP_MAX_COLUMNS && strlen(name) <= MFP_MAX_NAME_BYTES, PETSC_COMM_SELF,
           "%s: the channel %.40s passes the limit of %d channels, or of %d bytes in a name",
           MfpNamesGet(&raw->files, raw->files.count - 1), name, MFP_MAX_COLUMNS, MFP_MAX_NAME_BYTES);
  PetscCall(MfpNamesAdd(&raw->names, name, index));
  PetscCall(MfpNamesAdd(&raw->folded_names, name, &folded_index));
  PetscCall(MfpGrowArray(raw->pool, folded_index + 1, &raw->folded_columns));
  if (folded_index == folded_count) raw->folded_columns[folded_index] = *index;
  PetscCall(MfpGrowArray(raw->pool, *index + 1, &raw->columns));
  MfpColumn *column = &raw->columns[*index];
  *column = (MfpColumn){.slot = -1,
                        .last_file = -1,
                        .previous_value = NAN,
                        .lowest = {INFINITY, INFINITY},
                        .highest = {INFINITY, INFINITY}};
  PetscCall(MfpFormatString(raw->pool, &column->name, "%s", name));
  ChooseRole(raw, column);
  if (column->role != MFP_ROLE_NONE) MfpColumnAssignSlot(raw, column);
  PetscFunctionReturn(PETSC_SUCCESS);
}

int MfpColumnsLookup(const MfpRawData *raw, const char *name)
{
  const int exact = MfpNamesFind(&raw->names, name);
  const int folded_index = exact < 0 ? MfpNamesFind(&raw->folded_names, name) : -1;
  return folded_index < 0 ? exact : raw->folded_columns[folded_index];
}

PetscErrorCode MfpColumnsFindOrAdd(MfpRawData *raw, const char *name, bool is_unique, int *column)
{
  const int file = raw->files.count - 1;

  PetscFunctionBegin;
  *column = MfpColumnsLookup(raw, name);
  if (*column >= 0 && is_unique && raw->columns[*column].last_file == file) {
    const bool is_same_name = !strcmp(raw->columns[*column].name, name);
    MfpCheck(!is_same_name || raw->columns[*column].role == MFP_ROLE_NONE, PETSC_COMM_SELF,
             "%s: two columns are named %s; rename one, or leave both out with data.exclude",
             MfpNamesGet(&raw->files, file), name);
    if (!is_same_name) *column = -1;
  }
  if (*column < 0) PetscCall(AddColumn(raw, name, column));
  raw->columns[*column].last_file = file;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpColumnsDeclare(MfpRawData *raw, const char *name, int *column)
{
  PetscFunctionBegin;
  PetscCall(MfpColumnsFindOrAdd(raw, name, true, column));
  raw->columns[*column].is_selected = true;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpColumnCountText(MfpRawData *raw, MfpColumn *column, MfpLocation location, const char *text,
                                  double *value)
{
  MfpNameBuffer buffer;
  int index;

  PetscFunctionBegin;
  if (column->is_named || column->is_categorical) {
    MfpCheck(strlen(text) <= MFP_MAX_NAME_BYTES, PETSC_COMM_SELF,
             "%s: a cell of column %s is longer than the limit of %d bytes", location.path, column->name,
             MFP_MAX_NAME_BYTES);
    PetscCall(MfpNamesAdd(&raw->texts, MfpNameNormalize(text, false, &buffer), &index));
    *value = (index + 1) * PLACEHOLDER_UNIT;
  } else *value = (double)(XXH3_64bits(text, strlen(text)) >> 12);
  if (column->text_count++ == 0) {
    column->first_text_value = *value;
    PetscCall(MfpFormatString(raw->pool, &column->first_text_message,
                              "%s:%" PRId64 ": \"%.60s\" in column %s is not a number", location.path,
                              location.line, text, column->name));
  }
  column->has_distinct_texts |= *value != column->first_text_value;
  PetscFunctionReturn(PETSC_SUCCESS);
}

const char *MfpColumnsGetCategoryName(const MfpRawData *raw, double value, char buffer[static 32])
{
  if (value >= PLACEHOLDER_UNIT && value <= raw->texts.count * PLACEHOLDER_UNIT)
    return MfpNamesGet(&raw->texts, (int)(value / PLACEHOLDER_UNIT) - 1);
  return MfpNumberFormat(value, buffer);
}

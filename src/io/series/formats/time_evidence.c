#include "io/series/formats/time_evidence.h"

#include "io/series/formats/columns.h"
#include "io/time/pattern.h"

enum { MIN_EVEN_COUNT = 8 }; // rows that show an unknown column to be evenly spaced by more than chance

// Sets reader->previous_values of the row's series to the row's number, and returns the step to it, or NaN.
static double TakeStep(const MfpFrameReader *reader, int64_t row, double value)
{
  const int series = MfpFrameReaderGetSeries(reader, row);
  if (series < 0 || isnan(value)) return NAN;
  const double step = value - reader->previous_values[series];
  reader->previous_values[series] = value;
  return step;
}

static void ResetSteps(const MfpFrameReader *reader)
{
  for (int series = 0; series < PetscMax(1, reader->ids.count); series++)
    reader->previous_values[series] = NAN;
}

static double GetDouble(const MfpFrame *frame, int64_t row, int column)
{
  const double cell = MfpFrameGetRow(frame, row)[column];
  return isnan(cell) ? (double)MfpFrameGetNumber(frame, row, column) : cell;
}

// With `can_stop`, returns early for a column that is clearly unordered.
static MfpColumnProfile ComputeProfile(const MfpFrameReader *reader, int column, bool can_stop)
{
  const MfpFrame *frame = reader->frame;
  MfpColumnProfile p = {.min = INFINITY, .max = -INFINITY, .is_integer = true};
  double min_steps[2] = {INFINITY, INFINITY}; // rising, falling
  ResetSteps(reader);
  for (int64_t row = 0; row < frame->row_count; row++) {
    const double value = GetDouble(frame, row, column), step = TakeStep(reader, row, value);
    if (isnan(value)) continue;
    if (p.count++ == 0 || 2 * row < PetscMin(frame->row_count, 200)) p.typical = value;
    p.is_integer &= value == floor(value);
    p.min = PetscMin(p.min, value), p.max = PetscMax(p.max, value);
    p.rise_count += step > 0, p.fall_count += step < 0, p.repeat_count += step == 0;
    if (fabs(step) > 0) min_steps[step < 0] = PetscMin(min_steps[step < 0], fabs(step));
    if ((can_stop || !p.is_integer) &&
        PetscMin(p.rise_count, p.fall_count) > 16 + PetscMax(p.rise_count, p.fall_count) / 2)
      return p;
  }
  const bool is_falling = p.fall_count > p.rise_count;
  const int64_t main_count = is_falling ? p.fall_count : p.rise_count;
  const double series_count = (double)(p.count - p.rise_count - p.fall_count - p.repeat_count);
  p.min_step = min_steps[is_falling];
  p.is_one_way = 4 * (p.rise_count + p.fall_count - main_count) <= main_count;
  p.is_permutation = p.is_integer && !p.repeat_count && p.count >= MIN_EVEN_COUNT &&
                     (double)p.count == series_count * (p.max - p.min + 1);
  ResetSteps(reader);
  for (int64_t row = 0; p.is_one_way && row < frame->row_count; row++) {
    const double step = TakeStep(reader, row, GetDouble(frame, row, column));
    p.min_step_count += step != 0 && (step < 0) == is_falling && fabs(step) <= 1.04 * p.min_step;
  }
  p.is_even = p.is_one_way && main_count > 0 && 4 * p.min_step_count >= 3 * main_count;
  return p;
}

MfpColumnProfile MfpColumnProfileCompute(const MfpFrameReader *reader, int column)
{
  return ComputeProfile(reader, column, false);
}

const char *MfpColumnInferDatePattern(const MfpFrame *frame, int column)
{
  return MfpPatternInferFromNumbers(frame->cells + column, frame->row_count, frame->column_count,
                                    MfpNameIsWeekly(frame->columns[column].name));
}

bool MfpColumnResemblesDates(const MfpFrame *frame, int column, const MfpColumnProfile *profile)
{
  bool ends_in_cycle = profile->max - profile->min > 100, ends_in_year = profile->min > 1e6;
  if (!profile->is_integer || profile->count < 20 || profile->min < 1e4 || profile->max > 1e8 ||
      profile->min_step_count == profile->rise_count + profile->fall_count)
    return false;
  for (int64_t row = 0; row < frame->row_count && (ends_in_cycle || ends_in_year); row++) {
    const double value = GetDouble(frame, row, column);
    if (isnan(value)) continue;
    ends_in_cycle &= fmod(value, 100) <= 53;
    ends_in_year &= fabs(fmod(value, 1e4) - 2000) < 100;
  }
  return (ends_in_cycle && profile->min_step == 1) || ends_in_year;
}

static bool HoldsUnixTimes(const MfpColumnProfile *profile)
{
  return profile->is_one_way && profile->count >= MIN_EVEN_COUNT && profile->max > profile->min &&
         MfpGetUnixTimeUnit(profile->min) > 0 && profile->max < 2 * profile->min;
}

bool MfpColumnHoldsDates(const MfpFrameReader *reader, int column)
{
  const MfpFrame *frame = reader->frame;
  const char *pattern = MfpColumnInferDatePattern(frame, column);
  const bool has_pattern = pattern && strcmp(pattern, "%Y") != 0;
  if (!has_pattern && MfpGetUnixTimeUnit(GetDouble(frame, 0, column)) == 0) return false;
  const MfpColumnProfile profile = ComputeProfile(reader, column, !has_pattern);
  if (has_pattern) return profile.rise_count + profile.fall_count >= (profile.is_one_way ? 2 : 30);
  // A large quantity may lie in the range of Unix times, but does not grow in even whole steps.
  return HoldsUnixTimes(&profile) && profile.is_integer && profile.is_even &&
         profile.min_step < 0.025 * profile.min && (profile.min_step == 1 || fmod(profile.min_step, 5) == 0);
}

typedef enum { IS_NOT_TIME, IS_ROW_INDEX, MAY_BE_TIME, IS_TIME } TimeEvidence;

// A text column may be a time in an unknown format if its name says so, or if its cells contain digits or
// months and change from row to row.
static TimeEvidence JudgeText(const MfpFrameReader *reader, int column)
{
  const MfpFrame *frame = reader->frame;
  const char *name = frame->columns[column].name;
  const MfpTimePart part = MfpNameGetTimePart(name);
  int64_t count = 0, digit_count = 0, change_count = 0;
  char buffers[2][32];
  for (int64_t row = 1; row < frame->row_count && count < 1000; row++) {
    const char *text = MfpFrameGetText(frame, row, column, buffers[0]);
    count += *text != '\0',
        digit_count += strpbrk(text, "0123456789") || MfpMonthParseName(text, strlen(text));
    change_count += *text && strcmp(text, MfpFrameGetText(frame, row - 1, column, buffers[1])) != 0;
  }
  if (MfpNameGetTimeConfidence(name) || (part != MFP_PART_COUNT && part != MFP_PART_WEEKDAY))
    return change_count ? MAY_BE_TIME : IS_NOT_TIME;
  const bool is_dense = 2 * count >= PetscMin(frame->row_count - 1, 1000);
  return is_dense && count > 1 && 10 * digit_count >= 9 * count &&
                 (2 * change_count > count || (reader->id_count && change_count))
             ? MAY_BE_TIME
             : IS_NOT_TIME;
}

// Irregular times grow in proportion to the row number on the whole, as few measurements do.
static bool IsRoughlyLinear(const MfpFrame *frame, int column, const MfpColumnProfile *profile)
{
  const double first = GetDouble(frame, 0, column), last = GetDouble(frame, frame->row_count - 1, column);
  for (int64_t row = 0; row < frame->row_count; row++) {
    const double expected = first + (last - first) * (double)row / (double)(frame->row_count - 1);
    if (!(fabs(GetDouble(frame, row, column) - expected) <= 0.1 * (profile->max - profile->min)))
      return false;
  }
  return true;
}

// `is_leading` means that no numeric column but a row index comes before this one.
static TimeEvidence JudgeNumbers(const MfpFrameReader *reader, int column, bool is_leading)
{
  const MfpFrame *frame = reader->frame;
  const char *name = frame->columns[column].name, *pattern = MfpColumnInferDatePattern(frame, column);
  const bool is_named = (MfpNameGetTimePart(name) != MFP_PART_COUNT && !MfpWordIsInList(name, "hr|min|mm")) ||
                        (is_leading && MfpNameGetTimeConfidence(name));
  const MfpColumnProfile p = ComputeProfile(reader, column, !is_leading && !pattern && !is_named);
  const bool is_strict = !p.repeat_count || reader->raw->settings->long_columns.count;
  const bool is_falling = p.fall_count > p.rise_count;
  if (p.rise_count + p.fall_count == 0) return IS_NOT_TIME;
  // A cycle, such as the hour of the day, shows the rows to be in time order if it mostly rises.
  if (is_named && p.is_integer) return p.rise_count >= 2 * p.fall_count ? IS_NOT_TIME : MAY_BE_TIME;
  if (pattern && p.count >= 3 && p.min_step <= 10 && (p.is_even || p.is_permutation))
    return p.is_even && is_strict                          ? IS_TIME
           : is_leading || p.rise_count + p.fall_count > 2 ? MAY_BE_TIME
                                                           : IS_NOT_TIME;
  if (MfpNameIsCounter(name) && p.is_even && !is_falling && p.min_step == 1 &&
      p.min_step_count == p.rise_count)
    return IS_ROW_INDEX;
  // A column that a loaded model does not read needs less evidence, since its new data may be short.
  if (p.count < (reader->raw->saved_names.count ? 2 : MIN_EVEN_COUNT)) return IS_NOT_TIME;
  if (is_leading && (MfpColumnResemblesDates(frame, column, &p) || (p.is_permutation && !p.is_one_way)))
    return MAY_BE_TIME;
  if (p.is_even && is_strict) return is_falling ? MAY_BE_TIME : is_leading ? IS_TIME : IS_NOT_TIME;
  const bool is_monotone = !p.rise_count || !p.fall_count;
  const bool is_counter = p.is_integer && is_strict &&
                          ((MfpNameIsCounter(name) && frame->has_header) || (is_falling && p.min_step == 1));
  return (is_leading && p.is_one_way && is_counter) || ((is_leading || is_monotone) && HoldsUnixTimes(&p)) ||
                 ((is_leading || is_falling) && is_monotone && is_strict &&
                  IsRoughlyLinear(frame, column, &p))
             ? MAY_BE_TIME
             : IS_NOT_TIME;
}

PetscErrorCode MfpFindTimeByValues(const MfpFrameReader *reader, int *column)
{
  const MfpFrame *frame = reader->frame;
  int numeric_count = reader->raw->settings->long_columns.count, candidate = -1;
  bool is_leading = true;
  char buffer[32];

  PetscFunctionBegin;
  for (int k = 0; k < frame->column_count; k++)
    numeric_count += !reader->is_reserved[k] && frame->columns[k].kind == MFP_CELL_NUMBER;
  for (*column = 0; *column < frame->column_count; ++*column) {
    const MfpTableColumn *info = &frame->columns[*column];
    TimeEvidence evidence = IS_NOT_TIME;
    if (reader->is_reserved[*column] || info->kind == MFP_CELL_MISSING || info->is_nominal) continue;
    if (MfpNameGetTimeConfidence(info->name) == 2) evidence = MAY_BE_TIME;
    else if (MfpNameIsId(info->name) || MfpNameIsClass(info->name)) continue;
    else if (MfpColumnsIsListed(reader->raw, info->name)) evidence = IS_NOT_TIME;
    else if (info->kind != MFP_CELL_NUMBER) evidence = JudgeText(reader, *column);
    else if (numeric_count > 1) evidence = JudgeNumbers(reader, *column, is_leading);
    if (evidence == IS_TIME && candidate < 0) PetscFunctionReturn(PETSC_SUCCESS);
    if (evidence == MAY_BE_TIME && candidate < 0) candidate = *column;
    is_leading &= info->kind != MFP_CELL_NUMBER || evidence == IS_ROW_INDEX;
  }
  *column = -1;
  if (candidate < 0) PetscFunctionReturn(PETSC_SUCCESS);
  const char *name = frame->columns[candidate].name;
  const MfpLocation location = MfpFrameGetLocation(frame, frame->row_count / 2);
  MfpCheckAt(false, &location,
             "column %s %s, but its values, such as \"%.60s\", do not confirm that; name the time "
             "in data.time, with data.time_format if it is a date, or set data.time = row to count the rows",
             name,
             MfpNamesFind(&reader->raw->time_names, name) < 0 ? "may be the time"
                                                              : "looks like the time in some files",
             MfpFrameGetText(frame, frame->row_count / 2, candidate, buffer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

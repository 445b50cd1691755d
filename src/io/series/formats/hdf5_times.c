#include "io/series/formats/hdf5_times.h"

#include "io/text/names.h"
#include "io/text/number.h"
#include "io/time/pattern.h"

#include <string.h>

// The CF units "days since 2000-01-01 12:00 +01:00", and their calendar.
typedef struct {
  MfpDuration unit;
  MfpDate date;
  double seconds; // after the date's midnight
  int utc_offset;
  int year_length; // 360 or 365 days; 0 for the Gregorian calendar
} CfEpoch;

bool MfpHdf5ArrayHoldsTicks(const MfpHdf5Array *array)
{
  const char *kind = array->attributes.kind;
  return !array->is_text && (strcasestr(array->attributes.units, " since ") ||
                             !strncmp(kind, "datetime64", 10) || !strncmp(kind, "timedelta64", 11));
}

// Parses up to `count` numbers that `separator` separates, and advances `text` past them.
static int ScanFields(const char **text, char separator, int count, double *fields)
{
  int k = 0;
  for (; k < count && MfpIsDigit((*text)[k > 0]) && (k == 0 || **text == separator); k++) {
    const char *end = MfpNumberScan(*text + (k > 0), &fields[k]);
    if (!end || fields[k] > 1e4) return 0;
    *text = end;
  }
  return k;
}

static bool ParseEpoch(const char *units, CfEpoch *epoch)
{
  const char *text = strcasestr(units, " since ");
  double date[3] = {0, 1, 1}, time[3] = {0}, offset[2] = {0};
  char unit[32];
  snprintf(unit, sizeof unit, "%.*s", (int)(text - units), units);
  text += strlen(" since ");
  if (!MfpDurationParse(unit, &epoch->unit) || !(epoch->unit.months + epoch->unit.seconds > 0) ||
      !ScanFields(&text, '-', 3, date))
    return false;
  text += strspn(text, " T");
  ScanFields(&text, ':', 3, time);
  text += strspn(text, " ZUTCGM");
  const int sign = *text == '-' ? -1 : 1;
  text += *text == '-' || *text == '+';
  if (ScanFields(&text, ':', 2, offset) == 1 && offset[0] >= 100)
    offset[1] = fmod(offset[0], 100), offset[0] = floor(offset[0] / 100);
  epoch->date = (MfpDate){(int)date[0], (int)date[1], (int)date[2]};
  epoch->seconds = time[0] * MFP_HOUR + time[1] * 60 + time[2];
  epoch->utc_offset = sign * (int)(offset[0] * MFP_HOUR + offset[1] * 60);
  return !*text && date[1] >= 1 && date[1] <= 12 && date[2] >= 1 && date[2] <= 31 && offset[0] <= 18 &&
         offset[1] < 60;
}

// Returns the local seconds since 1970 of the date that `value` names, or NaN if the Gregorian calendar lacks
// it.
static long double ConvertCfValue(const CfEpoch *epoch, long double value)
{
  MfpDate date = epoch->date;
  long double seconds = epoch->seconds + value * epoch->unit.seconds;
  if (!(fabsl(seconds) < 1e12L && fabsl(value * epoch->unit.months) < 1e6L)) return NAN;
  date.month += (int)floorl(value * epoch->unit.months);
  if (!epoch->year_length || epoch->unit.months > 0)
    return (long double)(MfpDateToDays(date.year, date.month, date.day) * MFP_DAY) + seconds;
  const int64_t elapsed_days = (int64_t)floorl(seconds / MFP_DAY);
  // 1970 is not a leap year.
  const int64_t day = elapsed_days + (epoch->year_length == 360 ? 30 * (date.month - 1) + date.day - 1
                                                                : MfpDateToDays(1970, date.month, date.day));
  const int years = (int)floor((double)day / epoch->year_length),
            day_of_year = (int)(day - (int64_t)years * epoch->year_length);
  const MfpDate named = epoch->year_length == 360 ? (MfpDate){0, day_of_year / 30 + 1, day_of_year % 30 + 1}
                                                  : MfpDateFromDays(day_of_year);
  const int64_t days = MfpDateToDays(date.year + years, named.month, named.day);
  return MfpDateFromDays(days).day == named.day ? seconds + (long double)((days - elapsed_days) * MFP_DAY)
                                                : NAN;
}

static PetscErrorCode ReadCfTicks(const MfpHdf5Input *file, const MfpHdf5Array *array, int64_t *values,
                                  MfpTicks *ticks)
{
  const char *units = array->attributes.units, *calendar = array->attributes.calendar;
  CfEpoch epoch = {.year_length = MfpWordIsInList(calendar, "noleap|365_day") ? 365
                                  : MfpWordIsInList(calendar, "360_day|360")  ? 360
                                                                              : 0};
  int32_t *offsets = nullptr;
  double *numbers;

  PetscFunctionBegin;
  MfpCheck(ParseEpoch(units, &epoch) &&
               (epoch.year_length || MfpWordIsInList(calendar, "|standard|gregorian|proleptic_gregorian")),
           PETSC_COMM_SELF,
           "%s: %s has the units \"%.80s\" and the calendar \"%.40s\", which cannot be read; set data.time = "
           "row to count its times",
           file->path, array->name, units, *calendar ? calendar : "standard");
  // The standard calendar is Julian before October 1582.
  if (MfpWordIsInList(calendar, "|standard|gregorian") && epoch.unit.seconds > 0 &&
      MfpDateToDays(epoch.date.year, epoch.date.month, epoch.date.day) < MfpDateToDays(1582, 10, 15)) {
    const int year = epoch.date.year - (epoch.date.month <= 2);
    epoch.date.day += year / 100 - year / 400 - 2;
  }
  PetscCall(MfpAllocate(file->pool, array->size, &numbers));
  PetscCall(MfpHdf5ArrayReadValues(file, array, (MfpRange){0, array->shape[0]}, numbers));
  if (epoch.utc_offset) PetscCall(MfpAllocate(file->pool, array->size, &offsets));
  // Fractions of a day or an hour are rounded to the second, and others to the microsecond.
  const long double resolution = epoch.unit.seconds > 1 ? 1 : 1e6L;
  for (int64_t k = 0; k < array->size; k++) {
    const long double seconds = ConvertCfValue(&epoch, numbers[k]);
    MfpCheck(
        !isnan(seconds), PETSC_COMM_SELF,
        "%s: %.15g in %s is not a date of the Gregorian calendar; set data.time = row to count the times",
        file->path, numbers[k], array->name);
    values[k] = llroundl((seconds - epoch.utc_offset) * resolution) * (int64_t)(1e6L / resolution);
    if (offsets) offsets[k] = epoch.utc_offset;
  }
  ticks->per_second = 1000000, ticks->utc_offsets = offsets;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHdf5ArrayReadTicks(const MfpHdf5Input *file, const MfpHdf5Array *array, MfpTicks *ticks)
{
  const char *kind = array->attributes.kind;
  int64_t *values;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(file->pool, array->size, &values));
  *ticks = (MfpTicks){.count = array->size, .values = values};
  if (strcasestr(array->attributes.units, " since "))
    PetscFunctionReturn(ReadCfTicks(file, array, values, ticks));
  PetscCall(MfpHdf5ArrayRead(file, array, (MfpRange){0, array->shape[0]}, H5T_NATIVE_INT64, values));
  ticks->per_second = strstr(kind, "[s")    ? 1
                      : strstr(kind, "[ms") ? 1000
                      : strstr(kind, "[us") ? 1000000
                                            : 1000000000;
  ticks->is_duration = *kind == 't';
  if (*array->attributes.zone && !ticks->is_duration)
    PetscCall(MfpTicksSetZone(file->pool, array->attributes.zone, ticks));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns the pattern under which a vector without a unit holds dates such as 202401, or nullptr. Evenly
// spaced small numbers are more likely a counter.
static const char *InferDatePattern(const MfpHdf5Array *array, const double *numbers)
{
  const char *pattern = MfpPatternInferFromNumbers(numbers, array->size, 1, false);
  const double last = numbers[array->size - 1];
  if (!pattern || !strcmp(pattern, "%Y") || (MfpGetUnixTimeUnit(last) == 1 && array->size < 24))
    return nullptr;
  return last > 1e7 || fabs(last - *numbers) >= (double)array->size ? pattern : nullptr;
}

static PetscErrorCode ReadNumericTimes(MfpHdf5Input *file, const MfpHdf5Array *array, const char *unit,
                                       MfpDuration declared_unit, MfpTimestampParser *parser,
                                       MfpTimestamp *timestamps)
{
  long double *numbers; // a double would round nanoseconds since 1970

  PetscFunctionBegin;
  MfpCheck(strcmp(array->attributes.kind, "period") != 0, PETSC_COMM_SELF,
           "%s: %s holds pandas periods; convert them with to_timestamp(), or set data.time = row",
           file->path, array->name);
  PetscCall(MfpAllocate(file->pool, array->size, &numbers));
  PetscCall(MfpHdf5ArrayRead(file, array, (MfpRange){0, array->shape[0]}, H5T_NATIVE_LDOUBLE, numbers));
  for (int64_t k = 0; k < array->size; k++)
    numbers[k] = array->attributes.offset + array->attributes.scale * numbers[k];
  PetscCall(
      MfpTimestampParserSetNumericAxis(parser, file->path, (double)numbers[0], unit, declared_unit.seconds));
  for (int64_t k = 0; k < array->size; k++) {
    MfpCheck(MfpTimestampParserIsInRange(parser, (double)numbers[k]), PETSC_COMM_SELF,
             "%s: %Lg in %s is not a time", file->path, numbers[k], array->name);
    timestamps[k] = MfpTimestampParserConvertNumber(parser, numbers[k]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHdf5ArrayReadTimes(MfpHdf5Input *file, const MfpHdf5Array *array, const char *unit,
                                     MfpTimestampParser *parser, MfpTimestamp *timestamps)
{
  MfpList texts = {0};
  MfpTicks ticks = {0};
  MfpTimeText text;
  double *numbers = nullptr;
  bool found;

  PetscFunctionBegin;
  if (array->is_text) PetscCall(MfpHdf5ArrayReadStrings(file, array, &texts));
  else if (MfpHdf5ArrayHoldsTicks(array)) PetscCall(MfpHdf5ArrayReadTicks(file, array, &ticks));
  else {
    MfpDuration declared_unit;
    MfpDurationParse(array->attributes.units, &declared_unit);
    PetscCall(MfpAllocate(file->pool, array->size, &numbers));
    PetscCall(MfpHdf5ArrayReadValues(file, array, (MfpRange){0, array->shape[0]}, numbers));
    if (!parser->input_pattern && !unit && !(declared_unit.seconds > 0))
      parser->input_pattern = InferDatePattern(array, numbers);
    if (!parser->input_pattern)
      PetscFunctionReturn(ReadNumericTimes(file, array, unit, declared_unit, parser, timestamps));
    MfpTimestampParserSetPattern(parser, parser->input_pattern);
  }
  const MfpTimeFormat format = MfpTicksChooseFormat(&ticks);
  if (ticks.values) parser->input_pattern = nullptr;
  parser->axis.unit = 0;
  for (int64_t k = 0; k < array->size; k++) {
    const MfpLocation location = {file->path, k + 1};
    if (numbers) MfpPatternFormatNumber(parser->input_pattern, numbers[k], text.text);
    else if (!array->is_text) MfpTicksFormat(&ticks, &format, k, &text);
    const char *cell = array->is_text ? texts.items[k] : text.text;
    PetscCall(MfpTimestampParserParseText(parser, location, cell, &timestamps[k], &found));
    MfpCheckAt(found, &location, "\"%.60s\" in %s is not a time", cell, array->name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

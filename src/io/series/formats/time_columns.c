// Finds the columns that hold the time: by data.time, else by their text or names, else by their values.
#include "io/series/formats/columns.h"
#include "io/series/formats/time_evidence.h"
#include "io/text/number.h"
#include "io/time/pattern.h"

enum { SAMPLE_ROW_COUNT = 200 }; // rows that select a candidate; reading then confirms it on every row

static bool IsAvailable(const MfpFrameReader *reader, int column, MfpCellKind kind)
{
  return !reader->is_reserved[column] && reader->frame->columns[column].kind == kind;
}

typedef struct {
  bool has_date, has_time_of_day, varies;
  bool rises, falls; // from one of the first cells to the next
} TimeTextSummary;

static TimeTextSummary SummarizeTexts(const MfpFrame *frame, int column)
{
  TimeTextSummary summary = {0};
  char first[64] = "", buffer[32];
  long double previous = NAN;
  for (int64_t row = 0, count = 0; row < frame->row_count && !(summary.varies && count > 20); row++) {
    const char *text = MfpFrameGetText(frame, row, column, buffer);
    MfpParsedTime parsed;
    if (!*text || !strncmp(text, first, sizeof first - 1)) continue;
    if (count++ == 0) snprintf(first, sizeof first, "%s", text);
    summary.varies = count > 1;
    if (!MfpTimestampParse(text, MFP_ANY_ORDER, &parsed, nullptr)) continue;
    summary.rises |= parsed.seconds > previous, summary.falls |= parsed.seconds < previous;
    previous = parsed.seconds;
    summary.has_date |= parsed.has_date;
    summary.has_time_of_day |=
        parsed.has_time_of_day && (!parsed.has_date || fmodl(parsed.seconds, MFP_DAY) != 0);
  }
  return summary;
}

// Returns the most likely column of times as text, with or without a date: it is named as the time, or else
// it varies, preferably one way.
static int FindTextColumn(const MfpFrameReader *reader, bool has_date)
{
  int found = -1, best_score = -1;
  for (int k = 0; k < reader->frame->column_count; k++) {
    if (!IsAvailable(reader, k, MFP_CELL_TIME)) continue;
    const TimeTextSummary summary = SummarizeTexts(reader->frame, k);
    const int confidence = MfpNameGetTimeConfidence(reader->frame->columns[k].name);
    const int score =
        confidence == 2 ? 8 : 4 * summary.varies + 2 * (summary.rises != summary.falls) + confidence;
    if (summary.has_date == has_date && score > best_score) found = k, best_score = score;
  }
  return found;
}

// Returns true for a date that is the same in all rows and is not named as the time, such as LAST UPDATE.
static bool IsReleaseDate(const MfpFrame *frame, int column)
{
  const MfpTableColumn *info = &frame->columns[column];
  return frame->row_count > 1 && !info->is_unnamed && !MfpNameGetTimeConfidence(info->name) &&
         !SummarizeTexts(frame, column).varies;
}

// Returns true for times of day such as a sunrise: they are not named as the time, and no date repeats the
// previous or the first one.
static bool IsMeasuredTime(const MfpFrame *frame, int date_column, int column)
{
  const MfpTableColumn *info = &frame->columns[column];
  char buffers[2][32];
  if (info->is_unnamed || frame->row_count < 2 || MfpNameGetTimeConfidence(info->name) ||
      MfpNameGetTimePart(info->name) == MFP_PART_HOUR)
    return false;
  for (int64_t row = 1; row < frame->row_count; row++) {
    const char *date = MfpFrameGetText(frame, row, date_column, buffers[0]);
    if (!strcmp(date, MfpFrameGetText(frame, row - 1, date_column, buffers[1])) ||
        !strcmp(date, MfpFrameGetText(frame, 0, date_column, buffers[1])))
      return false;
  }
  return true;
}

// A column named t, step or day is the time if it runs one way, as a temperature would not, or if it leads.
// Hours or months that start again are a cycle, unless another series may start with them.
static bool ConfirmsTimeName(const MfpFrameReader *reader, int column)
{
  const MfpFrame *frame = reader->frame;
  const char *name = frame->columns[column].name;
  const MfpColumnProfile profile = MfpColumnProfileCompute(reader, column);
  const MfpTimePart part = MfpNameGetTimePart(name);
  bool may_have_ids = false;
  for (int k = 0; k < frame->column_count; k++)
    may_have_ids |= reader->is_reserved[k] || frame->columns[k].kind == MFP_CELL_TEXT ||
                    MfpNameIsId(frame->columns[k].name);
  if (profile.is_permutation) return true;
  if (part != MFP_PART_COUNT && part != MFP_PART_YEAR)
    return profile.is_one_way && (!profile.rise_count || !profile.fall_count || may_have_ids);
  return profile.is_one_way || (column == 0 && !strcmp(name, "t")) ||
         (column < 3 && profile.is_integer && (part == MFP_PART_YEAR || MfpWordIsInList(name, "frame|step")));
}

// In order of preference: a name that is certain, values that are dates, and a name that the values confirm.
static int FindNumericColumn(const MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  for (int pass = 0; pass < 3; pass++)
    for (int k = 0; k < frame->column_count; k++) {
      if (!IsAvailable(reader, k, MFP_CELL_NUMBER)) continue;
      const int confidence = MfpNameGetTimeConfidence(frame->columns[k].name);
      if (pass == 0   ? confidence == 2
          : pass == 1 ? reader->is_time[k]
                      : confidence == 1 && ConfirmsTimeName(reader, k))
        return k;
    }
  return -1;
}

// Keeps the parts that add up to a time: each needs the next larger one.
static void DropIncompleteParts(MfpTimeColumns *time)
{
  int *part = time->part;
  const bool by_parts = time->primary < 0 && part[MFP_PART_YEAR] >= 0;
  const bool has_day = part[MFP_PART_MONTH] >= 0 && part[MFP_PART_DAY] >= 0;
  if (!by_parts || has_day) part[MFP_PART_DAY_OF_YEAR] = -1;
  if (!by_parts || has_day || part[MFP_PART_DAY_OF_YEAR] >= 0) part[MFP_PART_WEEK] = -1;
  if (!by_parts || part[MFP_PART_DAY_OF_YEAR] >= 0 || part[MFP_PART_WEEK] >= 0) part[MFP_PART_MONTH] = -1;
  if (!by_parts || part[MFP_PART_MONTH] >= 0 || part[MFP_PART_WEEK] >= 0 || part[MFP_PART_DAY_OF_YEAR] >= 0)
    part[MFP_PART_QUARTER] = -1;
  if (part[MFP_PART_MONTH] < 0) part[MFP_PART_DAY] = -1;
  const bool has_date = time->primary >= 0 || part[MFP_PART_DAY] >= 0 || part[MFP_PART_DAY_OF_YEAR] >= 0;
  if (!has_date) time->time_of_day = -1;
  if (!has_date || time->time_of_day >= 0) part[MFP_PART_HOUR] = -1;
  if (part[MFP_PART_HOUR] < 0) part[MFP_PART_MINUTE] = -1;
  if (part[MFP_PART_MINUTE] < 0) part[MFP_PART_SECOND] = -1;
  if (!by_parts) part[MFP_PART_YEAR] = -1;
  part[MFP_PART_WEEKDAY] = -1;
}

static int CountParts(const MfpTimeColumns *time)
{
  int count = 0;
  for (int part = 0; part < MFP_PART_COUNT; part++) count += time->part[part] >= 0;
  return count;
}

// Returns true if most of the first cells can be that part of a time. HR is more often a heart rate.
static bool FitsPart(const MfpFrame *frame, int column, MfpTimePart part)
{
  const int64_t count = PetscMin(frame->row_count, SAMPLE_ROW_COUNT);
  int64_t misfit_count = 0;
  char buffer[32];
  for (int64_t row = 0; row < count; row++)
    misfit_count += *MfpFrameGetText(frame, row, column, buffer) &&
                    !MfpTimePartIsInRange(part, MfpTimePartRead(frame, row, column, part));
  return frame->columns[column].kind != MFP_CELL_MISSING && 4 * misfit_count <= count;
}

// Returns the part that follows a year, judged by where the column's cycle ends; `named_part` if that fits.
static MfpTimePart InferPartOfYear(const MfpFrameReader *reader, int column, MfpTimePart named_part)
{
  if (named_part != MFP_PART_COUNT && named_part != MFP_PART_DAY) return named_part;
  const MfpColumnProfile profile = MfpColumnProfileCompute(reader, column);
  if (profile.max > (named_part == MFP_PART_DAY ? 31 : 53)) return MFP_PART_DAY_OF_YEAR;
  if (named_part == MFP_PART_DAY) return MFP_PART_DAY;
  if (profile.max >= 52) return MFP_PART_WEEK;
  return profile.max == 4 && profile.rise_count && profile.fall_count ? MFP_PART_QUARTER : MFP_PART_MONTH;
}

// Without a header: finds the fewest leading columns that order the rows as year, month, day, ... would.
static void FindUnnamedParts(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  const char *pattern = MfpColumnInferDatePattern(frame, 0);
  int part_count = 1, direction = 0;
  if (frame->row_count < 8 || !pattern || strcmp(pattern, "%Y") != 0) return;
  for (int64_t row = 1; row < frame->row_count; row++) {
    const double *current = MfpFrameGetRow(frame, row), *previous = current - frame->column_count;
    int k = 0;
    while (k < frame->column_count - 1 && current[k] == previous[k]) k++;
    const double step = current[k] - previous[k];
    if (isnan(step) || MfpFrameReaderGetSeries(reader, row) != MfpFrameReaderGetSeries(reader, row - 1))
      continue;
    if (!direction) direction = step > 0 ? 1 : -1;
    if (step * direction <= 0 || (k == 0 && fabs(step) > 1)) return;
    part_count = PetscMax(part_count, k + 1);
  }
  if (part_count < 2 || part_count >= frame->column_count || part_count > MFP_PART_SECOND + 1) return;
  MfpTimeColumns time = reader->time;
  for (int k = 0, part = MFP_PART_YEAR; k < part_count;
       k++, part = part == MFP_PART_DAY_OF_YEAR ? MFP_PART_HOUR : part + 1) {
    if (k == 1) part = (int)InferPartOfYear(reader, k, MFP_PART_COUNT);
    if ((k > 1 && part > MFP_PART_SECOND) || !FitsPart(frame, k, (MfpTimePart)part)) return;
    time.part[part] = k;
  }
  reader->time = time;
}

// Finds a column that is named as the time, and whose cells, such as 18.00.00, are times only after a date.
static int FindDottedTimeOfDay(const MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  char text[64], buffer[32];
  MfpParsedTime parsed;
  for (int k = 0; k < frame->column_count; k++) {
    if (k == reader->time.primary || reader->is_reserved[k] || frame->columns[k].kind == MFP_CELL_NUMBER ||
        !MfpWordIsInList(frame->columns[k].name, "time|hour|zeit|uhrzeit"))
      continue;
    snprintf(text, sizeof text, "2000-01-01 %.40s", MfpFrameGetText(frame, frame->row_count / 2, k, buffer));
    if (MfpTimestampParse(text, MFP_ANY_ORDER, &parsed, nullptr) && parsed.has_time_of_day) return k;
  }
  return -1;
}

static bool HoldsHhmm(const MfpFrame *frame, int column)
{
  double max_value = 0;
  for (int64_t row = 0; row < frame->row_count; row++) {
    const double value = (double)MfpFrameGetNumber(frame, row, column);
    if (isnan(value)) continue;
    if (value < 0 || value > 2400 || value != floor(value) || (int)value % 100 >= 60) return false;
    max_value = PetscMax(max_value, value);
  }
  return max_value >= 100;
}

// Beside a date, a numeric column that is named as the time holds hours, or hhmm, if its values are in range.
static bool HoldsHours(const MfpFrameReader *reader, int column)
{
  const MfpFrame *frame = reader->frame;
  return IsAvailable(reader, column, MFP_CELL_NUMBER) &&
         MfpWordIsInList(frame->columns[column].name, "time|hour|hhmm|hourminute|zeit|uhrzeit") &&
         (HoldsHhmm(frame, column) || FitsPart(frame, column, MFP_PART_HOUR)) &&
         MfpColumnProfileCompute(reader, column).is_one_way;
}

static void FindNamedParts(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  for (int k = frame->column_count - 1; k >= 0; k--) {
    MfpTimePart part = MfpNameGetTimePart(frame->columns[k].name);
    char buffer[32];
    if (frame->columns[k].kind == MFP_CELL_TEXT && MfpWordIsInList(frame->columns[k].name, "period"))
      part = *MfpFrameGetText(frame, 0, k, buffer) == 'Q' ? MFP_PART_QUARTER : MFP_PART_MONTH; // Q01 or M01
    if (reader->is_reserved[k] || part == MFP_PART_COUNT) continue;
    if (part == MFP_PART_MONTH && k > 0 && MfpNameGetTimePart(frame->columns[k - 1].name) == MFP_PART_HOUR)
      part = MFP_PART_MINUTE; // YY MM DD hh mm
    part = InferPartOfYear(reader, k, part);
    if (FitsPart(frame, k, part)) reader->time.part[part] = k;
  }
}

static PetscErrorCode InferColumns(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  MfpTimeColumns *time = &reader->time;
  int *part = time->part;

  PetscFunctionBegin;
  time->primary = FindTextColumn(reader, true);
  time->time_of_day = FindTextColumn(reader, false);
  if (time->primary >= 0 && time->time_of_day >= 0 && IsMeasuredTime(frame, time->primary, time->time_of_day))
    time->time_of_day = -1;
  if (time->primary >= 0 && time->time_of_day < 0) time->time_of_day = FindDottedTimeOfDay(reader);
  if (time->primary >= 0 && time->time_of_day < 0 && IsReleaseDate(frame, time->primary)) time->primary = -1;
  if (time->primary < 0 && time->time_of_day < 0 && frame->columns[0].is_unnamed && !frame->has_header &&
      !reader->is_reserved[0])
    FindUnnamedParts(reader);
  if (CountParts(time)) PetscFunctionReturn(PETSC_SUCCESS);

  FindNamedParts(reader);
  const int number = time->primary < 0 ? FindNumericColumn(reader) : -1;
  const bool has_date = time->primary >= 0 || (part[MFP_PART_YEAR] >= 0 &&
                                               (part[MFP_PART_DAY] >= 0 || part[MFP_PART_DAY_OF_YEAR] >= 0));
  for (int k = 0; k < frame->column_count && part[MFP_PART_HOUR] < 0; k++)
    if ((has_date || (number >= 0 && number != k)) && HoldsHours(reader, k)) part[MFP_PART_HOUR] = k;
  if (number >= 0 && number != part[MFP_PART_HOUR] &&
      (MfpNameGetTimeConfidence(frame->columns[number].name) == 2 ||
       (reader->is_time[number] && part[MFP_PART_YEAR] < 0 && part[MFP_PART_HOUR] >= 0)))
    time->primary = number;
  if (part[MFP_PART_YEAR] >= 0 && part[MFP_PART_MONTH] < 0 &&
      MfpColumnProfileCompute(reader, part[MFP_PART_YEAR]).max < 1000)
    part[MFP_PART_YEAR] = -1;
  if (time->primary >= 0) {
    const bool is_number = frame->columns[time->primary].kind == MFP_CELL_NUMBER;
    const char *pattern = is_number ? MfpColumnInferDatePattern(frame, time->primary) : nullptr;
    if (is_number ? !pattern || strcmp(pattern, "%Y%m%d") != 0
                  : SummarizeTexts(frame, time->primary).has_time_of_day)
      time->time_of_day = part[MFP_PART_HOUR] = -1;
  }
  const int elapsed = time->time_of_day;
  DropIncompleteParts(time);
  if (time->primary >= 0 || CountParts(time) > 1) PetscFunctionReturn(PETSC_SUCCESS);
  part[MFP_PART_YEAR] = -1;
  time->primary = elapsed >= 0 && (number < 0 || MfpNameGetTimeConfidence(frame->columns[elapsed].name) == 2)
                      ? elapsed
                      : number;
  if (time->primary < 0) PetscCall(MfpFindTimeByValues(reader, &time->primary));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Lists the columns of data.time in time.formatted, in the order of their names.
static PetscErrorCode ListNamedColumns(MfpFrameReader *reader, MfpList names)
{
  const MfpFrame *frame = reader->frame;
  MfpTimeColumns *time = &reader->time;

  PetscFunctionBegin;
  for (int n = 0; n < names.count; n++) {
    const int previous_count = time->formatted_count;
    int exact = MfpTableColumnsFind(frame->column_count, frame->columns, names.items[n]);
    for (int k = 0; k < frame->column_count; k++)
      if (exact >= 0 ? k == exact : MfpNameMatches(names.items[n], frame->columns[k].name)) {
        PetscCall(MfpGrowArray(frame->pool, time->formatted_count + 1, &time->formatted));
        time->formatted[time->formatted_count++] = k;
      }
    if (time->formatted_count == previous_count)
      PetscCall(MfpFrameRequireColumn(frame, "data.time", names.items[n], &exact));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Gives each of the listed columns its role.
static PetscErrorCode AssignNamedColumns(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  MfpTimeColumns *time = &reader->time;
  int next_part = MFP_PART_YEAR;

  PetscFunctionBegin;
  for (const int *k = time->formatted; k < time->formatted + time->formatted_count; k++) {
    const bool is_text = frame->columns[*k].kind == MFP_CELL_TIME;
    const char *pattern = is_text ? nullptr : MfpColumnInferDatePattern(frame, *k);
    MfpTimePart part = MfpNameGetTimePart(frame->columns[*k].name);
    if (next_part == MFP_PART_MONTH) part = InferPartOfYear(reader, *k, part);
    if (part == MFP_PART_COUNT && next_part <= MFP_PART_SECOND) part = (MfpTimePart)next_part;
    if (is_text && time->formatted_count > 1 && !SummarizeTexts(frame, *k).has_date) time->time_of_day = *k;
    else if (is_text || time->formatted_count == 1 || (pattern && !strcmp(pattern, "%Y%m%d")))
      time->primary = *k, next_part = MFP_PART_HOUR;
    else if (part != MFP_PART_COUNT)
      time->part[part] = *k, next_part = part == MFP_PART_DAY_OF_YEAR ? MFP_PART_HOUR : (int)part + 1;
  }
  DropIncompleteParts(time);
  MfpCheck(CountParts(time) + (time->primary >= 0) + (time->time_of_day >= 0) == time->formatted_count,
           PETSC_COMM_SELF,
           "data.time: these columns of %s do not add up to one time; name a date, with or without a time of "
           "day, or year, month, day, hour, ... in that order, or describe them with data.time_format",
           frame->path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Without data.time, data.time_format applies to the first column whose first cell follows it.
static PetscErrorCode FindFormattedColumn(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  MfpParsedTime parsed;
  char buffer[32];

  PetscFunctionBegin;
  for (int64_t row = 0; row < PetscMin(frame->row_count, 3); row++)
    for (int k = 0; k < frame->column_count; k++)
      if (!reader->is_reserved[k] && MfpPatternParse(reader->raw->time_parser.input_pattern,
                                                     MfpFrameGetText(frame, row, k, buffer), &parsed)) {
        PetscCall(MfpGrowArray(frame->pool, reader->time.formatted_count = 1, &reader->time.formatted));
        *reader->time.formatted = k;
        PetscFunctionReturn(PETSC_SUCCESS);
      }
  MfpRaiseError(PETSC_COMM_SELF,
                "no column of %s follows data.time_format = %s; name the columns in data.time", frame->path,
                reader->raw->settings->time_format);
}

// Decides whether the primary column's numbers are years, dates as digits, or a number of some unit.
static PetscErrorCode InterpretNumbers(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  MfpTimeColumns *time = &reader->time;
  MfpTimestampParser *parser = &reader->raw->time_parser;
  const char *name = frame->columns[time->primary].name, *unit = reader->raw->settings->time_unit;
  const MfpColumnProfile p = MfpColumnProfileCompute(reader, time->primary);
  const bool names_date = MfpNameIsDate(name), is_counter = MfpNameGetTimeConfidence(name) && !names_date;
  const bool is_uniform = p.min_step_count == p.rise_count + p.fall_count;
  const bool has_unit =
      unit || MfpNameGetTimeUnit(name) > 0 || strcasestr(name, "unix") || strcasestr(name, "epoch");
  const char *pattern =
      has_unit && !(names_date && !unit) ? nullptr : MfpColumnInferDatePattern(frame, time->primary);

  PetscFunctionBegin;
  time->source = MFP_TIME_FROM_TEXT;
  if (!unit && p.is_integer && p.min >= 1 && p.max >= 1000 && p.max < 3000 &&
      (MfpNameGetTimePart(name) == MFP_PART_YEAR || (names_date && p.min >= 1000) ||
       (pattern && !is_counter))) {
    time->part[MFP_PART_YEAR] = time->primary, time->primary = -1;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  if (pattern && strcmp(pattern, "%Y") != 0 && (names_date || !is_uniform || p.min > 1e7)) {
    MfpCheck(names_date || p.rise_count + p.fall_count > 23 || MfpGetUnixTimeUnit(p.min) != 1,
             PETSC_COMM_SELF,
             "%s: %.0f in column %s could be a date and hour or a Unix time; set data.time_format = "
             "%%Y%%m%%d%%H or data.time_unit = s",
             frame->path, p.typical, name);
    if (time->time_of_day >= 0 || time->part[MFP_PART_HOUR] >= 0) PetscFunctionReturn(PETSC_SUCCESS);
    time->source = MFP_TIME_FROM_DIGITS;
    MfpTimestampParserSetPattern(parser, parser->input_pattern = pattern);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  time->source = MFP_TIME_FROM_NUMBERS;
  if (!unit && MfpWordIsInList(name, "date|datetime|datum") && p.typical > 10000 && p.typical < 80000)
    PetscFunctionReturn(MfpTimestampParserSetSerialDayAxis(parser, frame->path));
  MfpCheck(
      unit || MfpGetUnixTimeUnit(p.typical) > 0 ||
          !(MfpColumnResemblesDates(frame, time->primary, &p) ||
            (names_date && p.is_integer && p.min >= 1e5)),
      PETSC_COMM_SELF,
      "%s: the numbers in column %s, such as %.0f, look like dates, but no known format fits all of them; "
      "set data.time_format, as in %%y%%m%%d, or data.time_unit = none if they are plain numbers",
      frame->path, name, p.typical);
  PetscCall(MfpTimestampParserSetNumericAxis(parser, frame->path, p.typical, unit, MfpNameGetTimeUnit(name)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode PrepareParts(MfpFrameReader *reader)
{
  MfpTimeColumns *time = &reader->time;
  const int *part = time->part;

  PetscFunctionBegin;
  time->is_hhmm =
      part[MFP_PART_HOUR] >= 0 && part[MFP_PART_MINUTE] < 0 && HoldsHhmm(reader->frame, part[MFP_PART_HOUR]);
  if (part[MFP_PART_YEAR] < 0) PetscFunctionReturn(PETSC_SUCCESS);
  time->has_short_years = MfpColumnProfileCompute(reader, part[MFP_PART_YEAR]).max < 100;
  if (part[MFP_PART_DAY] < 0 && part[MFP_PART_DAY_OF_YEAR] < 0)
    MfpTimestampParserSetPattern(&reader->raw->time_parser, part[MFP_PART_MONTH] >= 0     ? "%Y-%m"
                                                            : part[MFP_PART_WEEK] >= 0    ? "%G-W%V"
                                                            : part[MFP_PART_QUARTER] >= 0 ? "%Y-Q%q"
                                                                                          : "%Y");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReserveColumns(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  const MfpTimeColumns *time = &reader->time;
  MfpText names = {.pool = frame->pool};
  int index;

  PetscFunctionBegin;
  for (int k = 0, count = 0; k < frame->column_count; k++) {
    bool is_time = k == time->primary || k == time->time_of_day;
    for (int part = 0; part < MFP_PART_COUNT; part++) is_time |= k == time->part[part];
    for (int n = 0; n < time->formatted_count; n++) is_time |= k == time->formatted[n];
    if (!is_time) continue;
    PetscCall(MfpTextAppendItem(&names, count++, MFP_PART_COUNT, frame->columns[k].name));
    if (!frame->columns[k].is_unnamed)
      PetscCall(MfpNamesAdd(&reader->raw->time_names, frame->columns[k].name, &index));
    reader->is_reserved[k] = true;
  }
  PetscCall(MfpRawDataAddNote(reader->raw, "the time is %s%s", names.text ? "read from " : "the row number",
                              names.text ? names.text : ""));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTimeColumnsFind(MfpFrameReader *reader)
{
  MfpRawData *raw = reader->raw;
  const MfpFrame *frame = reader->frame;
  MfpTimeColumns *time = &reader->time;
  const MfpList names = raw->settings->time;
  const bool requests_rows = names.count == 1 && MfpWordIsInList(names.items[0], "row|none") &&
                             MfpTableColumnsFind(frame->column_count, frame->columns, names.items[0]) < 0;
  int numeric_count = raw->settings->long_columns.count;

  PetscFunctionBegin;
  *time = (MfpTimeColumns){.primary = -1, .time_of_day = -1};
  for (int part = 0; part < MFP_PART_COUNT; part++) time->part[part] = -1;
  PetscCall(MfpAllocate(frame->pool, reader->ids.count + 1, &reader->previous_values));
  for (int k = 0; k < frame->column_count; k++) numeric_count += IsAvailable(reader, k, MFP_CELL_NUMBER);
  for (int k = 0; k < frame->column_count && numeric_count > 1; k++)
    reader->is_time[k] = IsAvailable(reader, k, MFP_CELL_NUMBER) && MfpColumnHoldsDates(reader, k) &&
                         !MfpColumnsIsListed(raw, frame->columns[k].name) &&
                         !MfpNameIsId(frame->columns[k].name);

  if (!requests_rows) PetscCall(ListNamedColumns(reader, names));
  if (!requests_rows && raw->settings->time_format) {
    if (!names.count) PetscCall(FindFormattedColumn(reader));
    time->source = MFP_TIME_FROM_FORMAT;
  } else if (!requests_rows) {
    PetscCall(names.count ? AssignNamedColumns(reader) : InferColumns(reader));
    if (time->primary >= 0 || CountParts(time)) time->source = MFP_TIME_FROM_TEXT;
    if (time->primary >= 0 && frame->columns[time->primary].kind == MFP_CELL_NUMBER)
      PetscCall(InterpretNumbers(reader));
    PetscCall(PrepareParts(reader));
  }
  if (time->source == MFP_TIME_FROM_ROWS) PetscCall(MfpRawDataUseRowIndexAxis(raw));
  else if (time->source != MFP_TIME_FROM_NUMBERS) raw->time_parser.axis.unit = 0;
  PetscCall(ReserveColumns(reader));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads the time of a row from its time columns.
#include "io/series/formats/frame_reader.h"
#include "io/text/number.h"
#include "io/time/pattern.h"

enum { MAX_CELL_LENGTH = 64 };

double MfpTimePartRead(const MfpFrame *frame, int64_t row, int column, MfpTimePart part)
{
  double value = (double)MfpFrameGetNumber(frame, row, column);
  char buffer[32];
  if (!isnan(value)) return value;
  const char *text = MfpFrameGetText(frame, row, column, buffer);
  if (part == MFP_PART_MONTH && MfpMonthParseName(text, strlen(text)))
    return MfpMonthParseName(text, strlen(text));
  const bool has_prefix = (part == MFP_PART_QUARTER && *text == 'Q') ||
                          (part == MFP_PART_MONTH && *text == 'M') || (part == MFP_PART_WEEK && *text == 'W');
  return has_prefix && MfpNumberParse(text + 1, &value) ? value : NAN;
}

static char *AppendField(char *end, char separator, double value, int width)
{
  *end++ = separator;
  return MfpNumberWriteInteger(end, (int64_t)value, width);
}

// Writes the date of a row's parts. An invalid one gives a text that is not a time.
static char *FormatDate(const MfpTimeColumns *time, const double *value, char *text)
{
  const int *part = time->part;
  MfpDate date = {(int)value[MFP_PART_YEAR], (int)value[MFP_PART_MONTH], (int)value[MFP_PART_DAY]};
  if (time->has_short_years) date.year += date.year < MFP_CENTURY_PIVOT ? 2000 : 1900;
  if (part[MFP_PART_QUARTER] >= 0) date.month = 3 * (int)value[MFP_PART_QUARTER] - 2;
  if (part[MFP_PART_WEEK] >= 0 || part[MFP_PART_DAY_OF_YEAR] >= 0) {
    const bool is_week = part[MFP_PART_WEEK] >= 0;
    const int index = (int)value[is_week ? MFP_PART_WEEK : MFP_PART_DAY_OF_YEAR];
    const int64_t day = is_week ? MfpIsoWeekToDays(date.year, index) : MfpDateToDays(date.year, 1, index);
    if (MfpDateFromDays(day + 3 * is_week).year != date.year)
      return text +
             snprintf(text, MAX_CELL_LENGTH, "%d, %s %d", date.year, is_week ? "ISO week" : "day", index);
    date = MfpDateFromDays(day);
  }
  return AppendField(AppendField(MfpNumberWriteInteger(text, date.year, 4), '-', date.month, 2), '-',
                     date.day, 2);
}

// Writes a time in several columns as one text. Returns that text, or a cell that is not a valid part.
static const char *JoinParts(const MfpFrameReader *reader, int64_t row, char text[static 4 * MAX_CELL_LENGTH])
{
  const MfpFrame *frame = reader->frame;
  const MfpTimeColumns *time = &reader->time;
  double value[MFP_PART_COUNT] = {[MFP_PART_MONTH] = 1, [MFP_PART_DAY] = 1};
  char buffer[32], *end;
  for (int part = 0; part < MFP_PART_COUNT; part++) {
    if (time->part[part] < 0) continue;
    value[part] = MfpTimePartRead(frame, row, time->part[part], (MfpTimePart)part);
    if (MfpTimePartIsInRange(time->is_hhmm && part == MFP_PART_HOUR ? MFP_PART_YEAR : (MfpTimePart)part,
                             value[part]))
      continue;
    const char *cell = MfpFrameGetText(frame, row, time->part[part], buffer);
    snprintf(text, 4 * MAX_CELL_LENGTH, "%.60s (column %.60s)", cell, frame->columns[time->part[part]].name);
    return *cell ? text : "";
  }
  if (time->is_hhmm) value[MFP_PART_MINUTE] = fmod(value[MFP_PART_HOUR], 100), value[MFP_PART_HOUR] /= 100;
  if (time->primary >= 0) { // a spreadsheet may append a midnight to the date
    const char *cell = MfpFrameGetText(frame, row, time->primary, buffer), *midnight = strstr(cell, " 00:00");
    end = mempcpy(text, cell, PetscMin(midnight ? (size_t)(midnight - cell) : strlen(cell), MAX_CELL_LENGTH));
    if (!*cell) return "";
  } else end = FormatDate(time, value, text);
  *end = '\0';
  const double second = value[MFP_PART_SECOND];
  if (time->time_of_day >= 0) {
    const char *cell = MfpFrameGetText(frame, row, time->time_of_day, buffer);
    *end++ = ' ';
    *(char *)mempcpy(end, *cell ? cell : "?", *cell ? strnlen(cell, MAX_CELL_LENGTH) : 1) = '\0';
  } else if (time->part[MFP_PART_HOUR] >= 0) {
    end = AppendField(AppendField(end, ' ', value[MFP_PART_HOUR], 2), ':', value[MFP_PART_MINUTE], 2);
    if (second == floor(second)) AppendField(end, ':', second, 2);
    else snprintf(end, MAX_CELL_LENGTH, ":%s%.9g", second < 10 ? "0" : "", second);
  }
  return text;
}

// Joins the cells that data.time_format describes with spaces.
static const char *JoinCells(const MfpFrameReader *reader, int64_t row, char text[static 4 * MAX_CELL_LENGTH])
{
  char buffer[32], *end = text;
  for (int k = 0; k < reader->time.formatted_count && end < text + 2 * MAX_CELL_LENGTH; k++) {
    const char *cell = MfpFrameGetText(reader->frame, row, reader->time.formatted[k], buffer);
    if (k > 0) *end++ = ' ';
    end = mempcpy(end, cell, strnlen(cell, MAX_CELL_LENGTH));
  }
  *end = '\0';
  return text;
}

PetscErrorCode MfpTimeColumnsRead(MfpFrameReader *reader, int64_t row, MfpTimestamp *timestamp,
                                  const char **invalid_text)
{
  const MfpFrame *frame = reader->frame;
  const MfpTimeColumns *time = &reader->time;
  MfpTimestampParser *parser = &reader->raw->time_parser;
  char buffer[4 * MAX_CELL_LENGTH];
  const char *text;
  bool found = false;

  PetscFunctionBegin;
  *invalid_text = nullptr;
  if (time->source == MFP_TIME_FROM_NUMBERS) {
    const long double number = MfpFrameGetNumber(frame, row, time->primary);
    if (MfpTimestampParserIsInRange(parser, (double)number)) {
      *timestamp = MfpTimestampParserConvertNumber(parser, fabsl(number) < 1e6 ? (double)number : number);
      PetscFunctionReturn(PETSC_SUCCESS);
    }
  }
  if (time->source == MFP_TIME_FROM_FORMAT) text = JoinCells(reader, row, buffer);
  else if (time->primary < 0 || time->time_of_day >= 0 || time->part[MFP_PART_HOUR] >= 0)
    text = JoinParts(reader, row, buffer);
  else if (time->source == MFP_TIME_FROM_DIGITS && !isnan(MfpFrameGetRow(frame, row)[time->primary]))
    text = MfpPatternFormatNumber(parser->input_pattern, MfpFrameGetRow(frame, row)[time->primary], buffer);
  else text = MfpFrameGetText(frame, row, time->primary, buffer);
  if (time->source != MFP_TIME_FROM_NUMBERS)
    PetscCall(MfpTimestampParserParseText(parser, MfpFrameGetLocation(frame, row), text, timestamp, &found));
  if (!found) PetscCall(MfpFormatString(frame->pool, invalid_text, "%s", text));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads a frame whose rows are series and whose columns are times, as statistical offices publish them.
#include "io/series/formats/readers.h"

#include "io/series/formats/cells.h"
#include "io/series/formats/columns.h"
#include "io/table/vocabulary.h"
#include "io/text/number.h"
#include "io/text/paths.h"
#include "io/time/pattern.h"

enum { MIN_TIME_COUNT = 3, MIN_NUMBERED_COUNT = 12 }; // headings that show the layout

typedef enum {
  HEADING_DATE,
  HEADING_YEAR,     // 2019, Y2019 or "2019 [YR2019]"
  HEADING_NUMBER,   // 0.5, or a date such as 202401
  HEADING_NUMBERED, // V1, V2, ...
  HEADING_NONE
} HeadingKind;

// Consecutive columns of values.
typedef struct {
  HeadingKind kind;
  int first, count;
} ColumnRun;

// Returns the first run of digits in `name` that is a year, or 0.
static int FindYear(const char *name)
{
  for (size_t length; *(name += strcspn(name, "0123456789")); name += length) {
    const int year = (length = strspn(name, "0123456789.")) == 4 ? (int)strtol(name, nullptr, 10) : 0;
    if (year >= 1500 && year <= 2200) return year;
  }
  return 0;
}

static bool ExtendsRun(const MfpRawData *raw, const MfpFrame *frame, ColumnRun run, int k)
{
  const MfpTableColumn *column = &frame->columns[k];
  const char *name = column->name, *previous = run.count ? column[-1].name : nullptr;
  const char *pattern = raw->time_parser.input_pattern;
  MfpParsedTime parsed;
  double number;
  if (column->is_nominal || column->kind == MFP_CELL_TIME ||
      (column->kind == MFP_CELL_TEXT && run.kind > HEADING_YEAR))
    return false;
  switch (run.kind) {
  case HEADING_DATE:
    return pattern ? MfpPatternParse(pattern, name, &parsed) : MfpCellClassify(name) == MFP_CELL_TIME;
  case HEADING_YEAR:
    return FindYear(name) &&
           (!previous || (FindYear(name) != FindYear(previous) && strlen(name) == strlen(previous) &&
                          !strncmp(name, previous, strcspn(name, "0123456789"))));
  case HEADING_NUMBER: return MfpNumberParse(name, &number);
  case HEADING_NUMBERED:
    return !column->is_unnamed &&
           (previous ? MfpNameIsSuccessor(previous, name)
                     : k + 1 < frame->column_count && MfpNameIsSuccessor(name, column[1].name));
  default: return true;
  }
}

static ColumnRun FindLongestRun(const MfpRawData *raw, const MfpFrame *frame, HeadingKind kind)
{
  ColumnRun longest = {kind}, run = {kind};
  for (int k = 0; k < frame->column_count; k++) {
    if (run.count && !ExtendsRun(raw, frame, run, k)) run.count = 0;
    if (!run.count && !ExtendsRun(raw, frame, run, run.first = k)) continue;
    if (++run.count > longest.count) longest = run;
  }
  return longest;
}

// The UCR archive's text files have no header, and a class label before each series.
static bool IsUcrText(const MfpFrame *frame)
{
  const char *name = MfpPathGetFileName(frame->path), *end = name + MfpPathGetStemLength(name);
  return !frame->has_header && !frame->has_declared_names && frame->column_count > MIN_NUMBERED_COUNT &&
         ((end - name > 6 && !strncmp(end - 6, "_TRAIN", 6)) ||
          (end - name > 5 && !strncmp(end - 5, "_TEST", 5)));
}

// Returns the pattern under which the numeric headings of `run` are dates, or nullptr.
static const char *InferHeadingPattern(const MfpFrame *frame, ColumnRun run, double *numbers)
{
  for (int k = 0; k < run.count; k++) MfpNumberParse(frame->columns[run.first + k].name, &numbers[k]);
  return MfpPatternInferFromNumbers(numbers, run.count, 1, false);
}

// Returns true if a key or a column of times rules out that time runs across.
static bool MustRunDown(const MfpDataSettings *settings, const MfpFrame *frame)
{
  bool has_time = settings->time.count || settings->long_columns.count;
  for (const MfpTableColumn *column = frame->columns; column < frame->columns + frame->column_count; column++)
    has_time |= column->kind == MFP_CELL_TIME ||
                (column->kind != MFP_CELL_TEXT && MfpNameGetTimeConfidence(column->name));
  return has_time || settings->layout == MFP_LAYOUT_DOWN;
}

// Returns the columns that are times; a count of 0 means that time runs down. `numbers` is scratch.
static ColumnRun FindTimeRun(const MfpRawData *raw, const MfpFrame *frame, double *numbers)
{
  const MfpDataSettings *settings = raw->settings;
  const bool is_single_row = frame->row_count == 1 && !frame->has_header && !frame->has_declared_names &&
                             frame->column_count > MIN_NUMBERED_COUNT;
  const bool is_requested =
      settings->layout == MFP_LAYOUT_ACROSS || (is_single_row && settings->layout != MFP_LAYOUT_DOWN);
  if (!is_requested && MustRunDown(settings, frame)) return (ColumnRun){0};
  if (IsUcrText(frame)) return (ColumnRun){HEADING_NONE, 1, frame->column_count - 1};

  const ColumnRun values = FindLongestRun(raw, frame, HEADING_NONE);
  // Numbered columns are more often channels, unless the rows have names or the file is an ARFF.
  const bool rows_are_cases = frame->has_declared_names || frame->columns[0].kind == MFP_CELL_TEXT;
  for (HeadingKind kind = HEADING_DATE; kind < HEADING_NONE; kind++) {
    const ColumnRun run = FindLongestRun(raw, frame, kind);
    const bool is_evident = kind == HEADING_NUMBERED
                                ? rows_are_cases && run.count >= MIN_NUMBERED_COUNT
                                : run.count >= MIN_TIME_COUNT &&
                                      (kind != HEADING_NUMBER || InferHeadingPattern(frame, run, numbers)) &&
                                      (kind != HEADING_YEAR || run.first > 0);
    if (2 * run.count > values.count && (is_requested || is_evident)) return run;
  }
  if (!is_requested) return (ColumnRun){0};
  const bool has_id = values.count && values.first == 0 && MfpNameIsId(frame->columns[0].name);
  return (ColumnRun){HEADING_NONE, values.first + has_id, values.count - has_id};
}

static PetscErrorCode ReadHeadings(MfpRawData *raw, const MfpFrame *frame, ColumnRun run, double *numbers,
                                   MfpTimestamp *timestamps)
{
  MfpTimestampParser *parser = &raw->time_parser;
  const MfpLocation location = {frame->path, PetscMax(1, MfpFrameGetLocation(frame, 0).line - 1)};
  const char *pattern = run.kind == HEADING_YEAR     ? "%Y"
                        : run.kind == HEADING_NUMBER ? InferHeadingPattern(frame, run, numbers)
                                                     : nullptr;
  char buffer[32];

  PetscFunctionBegin;
  if (run.kind == HEADING_NUMBER && raw->settings->time_unit) pattern = nullptr;
  if (pattern) MfpTimestampParserSetPattern(parser, parser->input_pattern = pattern);
  else if (run.kind == HEADING_NUMBER)
    PetscCall(MfpTimestampParserSetNumericAxis(parser, frame->path, numbers[0], raw->settings->time_unit, 0));
  else if (run.kind != HEADING_DATE) PetscCall(MfpRawDataUseRowIndexAxis(raw));
  for (int k = 0; k < run.count; k++) {
    const char *name = frame->columns[run.first + k].name;
    const double number = run.kind == HEADING_YEAR     ? FindYear(name)
                          : run.kind == HEADING_NUMBER ? numbers[k]
                                                       : k;
    bool found;
    if (pattern || run.kind == HEADING_DATE)
      PetscCall(MfpTimestampParserParseText(parser, location,
                                            pattern ? MfpPatternFormatNumber(pattern, number, buffer) : name,
                                            &timestamps[k], &found));
    else if ((found = MfpTimestampParserIsInRange(parser, number)))
      timestamps[k] = MfpTimestampParserConvertNumber(parser, number);
    MfpCheckAt(found, &location, "the heading \"%.60s\" is not a time", name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode HasDistinctFirstCells(const MfpFrame *frame, bool *is_distinct)
{
  MfpNames names = {.pool = frame->pool};
  char buffer[32];

  PetscFunctionBegin;
  *is_distinct = true;
  for (int row = 0, index; row < frame->row_count && *is_distinct; row++) {
    const char *text = MfpFrameGetText(frame, row, 0, buffer);
    PetscCall(MfpNamesAdd(&names, text, &index));
    *is_distinct = *text && index == row;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Rows with names may be series, although their headings are absent or follow no known format of a time.
static PetscErrorCode CheckTimeRunsDown(const MfpRawData *raw, const MfpFrame *frame)
{
  int numeric_count = 0, dated_count = 0;
  bool has_row_names = false;

  PetscFunctionBegin;
  if (MustRunDown(raw->settings, frame) || frame->columns[0].kind != MFP_CELL_TEXT)
    PetscFunctionReturn(PETSC_SUCCESS);
  for (const MfpTableColumn *column = frame->columns; column < frame->columns + frame->column_count;
       column++) {
    numeric_count += column->kind == MFP_CELL_NUMBER;
    dated_count +=
        column->kind == MFP_CELL_NUMBER && (FindYear(column->name) || MfpNameMatches("FY*", column->name));
  }
  char buffer[32];
  if (!frame->has_header && !frame->has_declared_names &&
      !strpbrk(MfpFrameGetText(frame, 0, 0, buffer), "0123456789"))
    PetscCall(HasDistinctFirstCells(frame, &has_row_names));
  MfpCheck(numeric_count < 2 || (!has_row_names && 2 * dated_count <= numeric_count), PETSC_COMM_SELF,
           "%s: each row may be a series, with the time running across; set data.layout = across, and "
           "data.time_format "
           "if the headings are dates, or set data.layout = down",
           frame->path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Each column has accepted its own suffix as a unit, but all of them are one channel.
static PetscErrorCode CheckCommonUnit(const MfpFrame *frame, ColumnRun run)
{
  const MfpTableColumn *first = nullptr;

  PetscFunctionBegin;
  for (const MfpTableColumn *column = frame->columns + run.first;
       column < frame->columns + run.first + run.count; column++) {
    if (!column->is_unit_known) continue;
    if (!first) first = column;
    MfpCheck(
        !strcmp(column->unit, first->unit), PETSC_COMM_SELF,
        "%s: the numbers end in \"%s\" under %s and in \"%s\" under %s; remove the flags, or use one unit",
        frame->path, first->unit, first->name, column->unit, column->name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Lists the columns of data.series; or else the first column, or if that has repeats, all those of text.
static PetscErrorCode FindIdColumns(const MfpRawData *raw, const MfpFrame *frame, ColumnRun run, int *count,
                                    int **columns)
{
  const MfpList ids = raw->settings->series;
  bool is_first_enough = false, *is_id;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(frame->pool, frame->column_count, &is_id));
  PetscCall(MfpAllocate(frame->pool, frame->column_count, columns));
  for (int n = 0, k; n < ids.count; n++) {
    PetscCall(MfpFrameRequireColumn(frame, "data.series", ids.items[n], &k));
    is_id[k] = true;
  }
  if (!ids.count && run.first > 0) PetscCall(HasDistinctFirstCells(frame, &is_first_enough));
  for (int k = 0; k < run.first && !ids.count && !IsUcrText(frame); k++) {
    const MfpTableColumn *column = &frame->columns[k];
    is_id[k] = !column->is_nominal && !MfpNameIsClass(column->name) &&
               (is_first_enough ? k == 0 : column->kind == MFP_CELL_TEXT || MfpNameIsId(column->name));
  }
  *count = 0;
  for (int k = 0; k < frame->column_count; k++)
    if (is_id[k]) (*columns)[(*count)++] = k;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Appends the values of `row` in time order, without the missing ones that pad its end.
static PetscErrorCode ReadValues(MfpCellConverter *converter, int64_t row, ColumnRun run,
                                 const MfpTimestamp *timestamps, MfpColumn *column)
{
  MfpRawData *raw = converter->raw;
  MfpRawSeries *series = &raw->series[raw->series_count - 1];
  const bool is_reversed = timestamps[run.count - 1].instant < timestamps[0].instant;
  int64_t observed_row_count = 0;

  PetscFunctionBegin;
  raw->read_value_count += run.count;
  for (int n = 0; n < run.count; n++) {
    const int k = is_reversed ? run.count - 1 - n : n;
    PetscCall(MfpCellConvert(converter, row, run.first + k, column));
    MfpCheck(!column->text_count, PETSC_COMM_SELF, "%s; add it to data.missing if it marks a missing value",
             column->first_text_message);
    PetscCall(MfpRawSeriesAppendRows(raw, series, 1, timestamps[k]));
    const double value = MfpFrameGetRow(converter->frame, row)[run.first + k];
    if (column->slot >= 0) series->values[(int64_t)n * series->slot_count + column->slot] = value;
    if (!isnan(value)) observed_row_count = n + 1;
  }
  series->row_count = observed_row_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadTransposedFrame(MfpRawData *raw, MfpFrame *frame, bool *is_transposed)
{
  MfpNames ids = {.pool = frame->pool};
  MfpText id = {.pool = frame->pool};
  MfpCellConverter converter;
  MfpTimestamp *timestamps;
  double *numbers;
  int id_count, *id_columns, column, index;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(frame->pool, frame->column_count, &numbers));
  const ColumnRun run = FindTimeRun(raw, frame, numbers);
  MfpCheck(run.count || raw->settings->layout != MFP_LAYOUT_ACROSS, PETSC_COMM_SELF,
           "%s has no columns of numbers", frame->path);
  if (!(*is_transposed = run.count > 0)) PetscFunctionReturn(CheckTimeRunsDown(raw, frame));
  PetscCall(CheckCommonUnit(frame, run));
  PetscCall(MfpAllocate(frame->pool, run.count, &timestamps));
  PetscCall(ReadHeadings(raw, frame, run, numbers, timestamps));
  PetscCall(FindIdColumns(raw, frame, run, &id_count, &id_columns));
  PetscCall(MfpColumnsDeclare(raw, run.kind >= HEADING_NUMBERED ? "dim_0" : "value", &column));
  PetscCall(MfpCellConverterCreate(raw, frame, &converter));
  PetscCall(
      MfpRawDataAddNote(raw, "each row is a series, and time runs from %s to %s; data.layout changes that",
                        frame->columns[run.first].name, frame->columns[run.first + run.count - 1].name));
  for (int64_t row = 0, series_count = 0; row < frame->row_count && !raw->time_parser.needs_reread; row++) {
    const MfpLocation location = MfpFrameGetLocation(frame, row);
    PetscCall(MfpRawDataUpdateProgress(raw, "copied row", row));
    if (MfpFrameRowIsEmpty(frame, row)) continue;
    PetscCall(MfpFrameCheckCellCount(frame, &frame->first_long_row, row));
    // A short series may end its row early, unless the columns are dated or others follow them.
    if (run.kind < HEADING_NUMBERED || run.first + run.count < frame->column_count)
      PetscCall(MfpFrameCheckCellCount(frame, &frame->first_short_row, row));
    PetscCall(MfpFrameJoinId(frame, row, id_count, id_columns, false, &id));
    const int previous_id_count = ids.count;
    if (id.length) PetscCall(MfpNamesAdd(&ids, id.text, &index));
    MfpCheckAt(
        !id.length || ids.count > previous_id_count, &location,
        "a second row is named %.60s; time runs across this table, so data.series must name the columns "
        "that tell its rows apart (or set data.layout = down)",
        id.text);
    PetscCall(MfpRawDataAddCase(raw, id.length ? id.text : nullptr, ++series_count, false));
    PetscCall(ReadValues(&converter, row, run, timestamps, &raw->columns[column]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

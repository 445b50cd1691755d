// The .tsf format of the Monash archive. A line is a series: its attributes, such as a name and a first time,
// and then its values, with colons between them.
#include "io/series/formats/readers.h"

#include "io/limits.h"
#include "io/series/formats/case_reader.h"
#include "io/text/number.h"

#include <string.h>

typedef struct {
  int attribute_count, name_index, start_index; // an index is -1 if there is no such attribute
  MfpDuration step;                             // zero unless declared
} TsfHeader;

static bool ParseFrequency(const char *text, MfpDuration *step)
{
  static const char *const aliases[][2] = {{"yearly", "1y"},         {"quarterly", "1q"}, {"monthly", "1mo"},
                                           {"weekly", "1w"},         {"daily", "1d"},     {"hourly", "1h"},
                                           {"half_hourly", "30min"}, {"minutely", "1min"}};
  for (size_t k = 0; k < sizeof aliases / sizeof *aliases; k++)
    if (MfpWordIsInList(text, aliases[k][0])) text = aliases[k][1];
  return MfpDurationParse(text, step) && step->months + step->seconds > 0 &&
         step->months == floor(step->months);
}

static PetscErrorCode ReadHeader(MfpCaseReader *reader, TsfHeader *header)
{
  const char *key;
  char *rest;
  double horizon;

  PetscFunctionBegin;
  *header = (TsfHeader){.name_index = -1, .start_index = -1};
  for (;;) {
    PetscCall(MfpCaseReaderReadHeaderLine(reader, &key, &rest));
    if (!key) PetscFunctionReturn(PETSC_SUCCESS);
    if (MfpWordIsInList(key, "attribute")) {
      const char *type = MfpStringTrim(rest + strcspn(rest, " \t"));
      if (header->name_index < 0 && MfpWordIsInList(type, "string"))
        header->name_index = header->attribute_count;
      if (header->start_index < 0 && MfpWordIsInList(type, "date"))
        header->start_index = header->attribute_count;
      header->attribute_count++;
    } else if (MfpWordIsInList(key, "frequency")) {
      MfpCheckAt(ParseFrequency(rest, &header->step), reader->source,
                 "\"%.40s\" is no frequency such as yearly, daily, half_hourly or 10_minutes", rest);
    } else if (MfpWordIsInList(key, "horizon") && MfpNumberParse(rest, &horizon) && horizon >= 1 &&
               horizon <= MFP_MAX_STEPS) {
      reader->raw->declared_horizon = (int)horizon;
    }
  }
}

static bool IsDated(const TsfHeader *header)
{
  return header->start_index >= 0 && header->step.months + header->step.seconds > 0;
}

static PetscErrorCode SetTimes(MfpCaseReader *reader, MfpDuration step, const char *start)
{
  MfpTimestampParser *parser = &reader->raw->time_parser;
  MfpRawSeries *series = reader->series;
  MfpTimestamp first;
  bool found;

  PetscFunctionBegin;
  PetscCall(MfpTimestampParserParseText(parser, (MfpLocation){reader->source->path, reader->source->line},
                                        start, &first, &found));
  MfpCheckAt(found && parser->axis.kind == MFP_AXIS_DATE, reader->source, "\"%.60s\" is not a date", start);
  MfpCheckAt((double)series->row_count * (step.months / 12 + step.seconds / MFP_DAY / 365) < 1e4,
             reader->source, "the series lasts over 10,000 years");
  const MfpCalendar calendar = {parser->axis, step.months > 0 ? MFP_STEP_MONTHS : MFP_STEP_FIXED,
                                step.months + step.seconds};
  const int day = MfpDateFromDays(MfpTimeAxisGetLocalDay(&parser->axis, first.instant, 0, nullptr)).day;
  for (int64_t row = 0; row < series->row_count; row++)
    series->instants[row] = MfpCalendarAdvance(&calendar, (MfpSeriesEnd){first.instant, 0, day}, (double)row);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadCase(MfpCaseReader *reader, const void *context, char *line)
{
  const TsfHeader *header = context;
  const char *name = nullptr, *start = nullptr;

  PetscFunctionBegin;
  for (int k = 0; k < header->attribute_count && line; k++) {
    char *attribute = MfpStringTrim(strsep(&line, ":"));
    if (k == header->name_index && *attribute) name = attribute;
    if (k == header->start_index) start = attribute;
  }
  MfpCheckAt(line && !strchr(line, ':'), reader->source,
             "expected %d attribute%s and then the values, with colons between them", header->attribute_count,
             header->attribute_count == 1 ? "" : "s");
  PetscCall(MfpCaseReaderParseChannel(reader, &line, '\0'));
  PetscCall(MfpCaseReaderAddParsedSeries(reader, name));
  if (IsDated(header)) PetscCall(SetTimes(reader, header->step, start));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadTsf(MfpRawData *raw, MfpSource *source)
{
  MfpCaseReader reader;
  TsfHeader header;

  PetscFunctionBegin;
  PetscCall(MfpCaseReaderOpen(raw, raw->settings, source, &reader));
  PetscCall(ReadHeader(&reader, &header));
  PetscCall(MfpCaseReaderDeclareChannels(&reader, 1, (const char *[]){"value"}));
  if (!IsDated(&header)) PetscCall(MfpRawDataUseRowIndexAxis(raw));
  PetscCall(MfpCaseReaderForEachLine(&reader, ReadCase, &header));
  PetscFunctionReturn(PETSC_SUCCESS);
}

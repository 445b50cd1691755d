// The .ts format of the UCR and UEA archives. A line is a series: its channels, and then perhaps a label,
// with colons between them. A channel is "1.5,?,2", or with time stamps "(time,1.5),(time,2)".
#include "io/series/formats/readers.h"

#include "io/series/formats/case_reader.h"
#include "io/text/number.h"

#include <string.h>

typedef struct {
  bool has_timestamps, has_label, equal_length, unequal_length;
  double channel_count, length; // 0 unless declared
} TsHeader;

typedef struct {
  MfpCaseReader reader;
  TsHeader header;
} TsFile;

enum { ARRAY_CHANNEL_COUNT, ARRAY_LENGTHS, ARRAY_VALUES }; // of a chunk

static PetscErrorCode ReadHeader(MfpCaseReader *reader, TsHeader *header)
{
  const char *key = "";
  char *rest;

  PetscFunctionBegin;
  *header = (TsHeader){0};
  for (;;) {
    PetscCall(MfpCaseReaderReadHeaderLine(reader, &key, &rest));
    if (!key) PetscFunctionReturn(PETSC_SUCCESS);
    rest[strcspn(rest, " \t")] = '\0';
    const bool is_true = MfpWordIsInList(rest, "true");
    MfpCheckAt(is_true || MfpWordIsInList(rest, "false") ||
                   !MfpWordIsInList(key, "timestamps|classlabel|targetlabel|equallength"),
               reader->source, "@%s takes true or false", key);
    if (MfpWordIsInList(key, "timestamps")) header->has_timestamps = is_true;
    if (MfpWordIsInList(key, "classlabel|targetlabel")) header->has_label |= is_true;
    if (MfpWordIsInList(key, "equallength"))
      header->equal_length = is_true, header->unequal_length = !is_true;
    if (MfpWordIsInList(key, "dimension|dimensions")) MfpNumberScan(rest, &header->channel_count);
    if (MfpWordIsInList(key, "serieslength")) MfpNumberScan(rest, &header->length);
  }
}

// Counts colon-separated fields, ignoring the colons within timestamps.
static int CountFields(const char *line, bool has_timestamps)
{
  int count = 1;
  for (const char *p = line; (p = has_timestamps ? strpbrk(p, ":(") : strchr(p, ':')); p++) {
    if (*p == ':') count++;
    else if (!(p = strchr(p, ')'))) break;
  }
  return count;
}

static PetscErrorCode ReadTimestamp(MfpCaseReader *reader, const char *text, MfpTimestamp *timestamp)
{
  MfpTimestampParser *parser = &reader->raw->time_parser;
  double number;
  bool found;

  PetscFunctionBegin;
  if (MfpNumberParse(text, &number)) {
    if (!parser->has_origin || parser->axis.unit == 0)
      PetscCall(MfpTimestampParserSetNumericAxis(parser, reader->source->path, number,
                                                 reader->raw->settings->time_unit, 0));
    found = MfpTimestampParserIsInRange(parser, number);
    if (found) *timestamp = MfpTimestampParserConvertNumber(parser, number);
  } else
    PetscCall(MfpTimestampParserParseText(parser, (MfpLocation){reader->source->path, reader->source->line},
                                          text, timestamp, &found));
  MfpCheckAt(found, reader->source, "\"%.60s\" is not a time", text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadTimestampedChannel(MfpCaseReader *reader, int channel, char **text)
{
  MfpRawSeries *series = reader->series;
  const int slot = reader->raw->columns[reader->columns[channel]].slot;
  MfpTimestamp timestamp;
  double value;

  PetscFunctionBegin;
  for (*text += strspn(*text, " \t"); **text && **text != ':'; *text += strspn(*text, ", \t")) {
    char *close = strchr(*text, ')'), *comma = close ? memrchr(*text, ',', (size_t)(close - *text)) : nullptr;
    MfpCheckAt(**text == '(' && comma, reader->source, "expected (time,value), and found \"%.40s\"", *text);
    *comma++ = '\0';
    PetscCall(ReadTimestamp(reader, MfpStringTrim(*text + 1), &timestamp));
    PetscCall(MfpCaseReaderReadNumber(reader, channel, &comma, ")", &value));
    *text = close + 1;
    if (slot < 0) continue;
    PetscCall(MfpRawSeriesAppendRows(reader->raw, series, 1, timestamp));
    series->slots[series->row_count - 1] = slot;
    series->values[series->row_count - 1] = value;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Checks the line's channel count against the earlier lines or the header. The first line sets it.
static PetscErrorCode CheckChannelCount(MfpCaseReader *reader, const TsHeader *header, const char *line)
{
  const int channel_count = CountFields(line, header->has_timestamps) - header->has_label;
  const double expected = reader->channel_count       ? reader->channel_count
                          : header->channel_count > 0 ? header->channel_count
                                                      : fmax(1, channel_count);

  PetscFunctionBegin;
  MfpCheckAt(channel_count == expected, reader->source,
             "expected %.9g channel%s%s with colons between them, and found %d field%s", expected,
             expected == 1 ? "" : "s", header->has_label ? " and a label" : "",
             channel_count + header->has_label, channel_count + header->has_label == 1 ? "" : "s");
  if (!reader->channel_count && reader->raw)
    PetscCall(MfpCaseReaderDeclareChannels(reader, channel_count, nullptr));
  reader->channel_count = channel_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadTimestampedCase(MfpCaseReader *reader, const void *header, char *line)
{
  PetscFunctionBegin;
  PetscCall(CheckChannelCount(reader, header, line));
  PetscCall(MfpCaseReaderAddSeries(reader, nullptr, true));
  for (int k = 0; k < reader->channel_count; k++, line += *line == ':')
    PetscCall(ReadTimestampedChannel(reader, k, &line));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseCase(MfpCaseReader *reader, const void *context, char *line)
{
  const TsHeader *header = context;
  int row_count = 0;

  PetscFunctionBegin;
  PetscCall(CheckChannelCount(reader, header, line));
  for (int k = 0; k < reader->channel_count; k++, line += *line == ':') {
    PetscCall(MfpCaseReaderParseChannel(reader, &line, ':'));
    row_count = PetscMax(row_count, reader->lengths[reader->length_count - 1]);
  }
  MfpCheckAt(!header->equal_length || header->length <= 0 || row_count == header->length, reader->source,
             "the series has %d values, and @seriesLength is %.9g", row_count, header->length);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode StoreCases(MfpCaseReader *reader, const TsHeader *header, int64_t length_count,
                                 const int *lengths, const double *values)
{
  PetscFunctionBegin;
  for (int64_t first = 0; first < length_count; first += reader->channel_count) {
    PetscCall(MfpCaseReaderAddSeries(reader, nullptr, false));
    PetscCall(MfpCaseReaderStoreChannels(reader, lengths + first, &values));
    if (header->unequal_length) reader->series->row_count = reader->observed_row_count; // the rest is padding
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadCase(MfpCaseReader *reader, const void *header, char *line)
{
  PetscFunctionBegin;
  PetscCall(ParseCase(reader, header, line));
  PetscCall(StoreCases(reader, header, reader->length_count, reader->lengths, reader->values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadCases(void *context)
{
  TsFile *file = context;
  return MfpCaseReaderForEachLine(&file->reader, file->header.has_timestamps ? ReadTimestampedCase : ReadCase,
                                  &file->header);
}

static PetscErrorCode ParseChunk(void *context, MfpParsedChunk *chunk)
{
  TsFile *file = context;
  MfpCaseReader *reader = &file->reader;

  PetscFunctionBegin;
  reader->length_count = reader->value_count = 0;
  PetscCall(MfpCaseReaderForEachLine(reader, ParseCase, &file->header));
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_CHANNEL_COUNT, &reader->channel_count, 1);
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_LENGTHS, reader->lengths, reader->length_count);
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_VALUES, reader->values, reader->value_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AppendChunk(void *context, const MfpParsedChunk *chunk, bool *is_accepted)
{
  TsFile *file = context;
  *is_accepted = *(const int *)chunk->arrays[ARRAY_CHANNEL_COUNT] == file->reader.channel_count;
  if (!*is_accepted) return PETSC_SUCCESS;
  return StoreCases(&file->reader, &file->header, chunk->byte_counts[ARRAY_LENGTHS] / (int64_t)sizeof(int),
                    chunk->arrays[ARRAY_LENGTHS], chunk->arrays[ARRAY_VALUES]);
}

PetscErrorCode MfpServeTs(MfpChunkServer *server, MfpSource *source, const MfpDataSettings *settings)
{
  TsFile file;

  PetscFunctionBegin;
  PetscCall(MfpCaseReaderOpen(nullptr, settings, source, &file.reader));
  PetscCall(ReadHeader(&file.reader, &file.header));
  PetscCall(MfpChunkServerRun(server, ParseChunk, &file));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadTs(MfpRawData *raw, MfpSource *source)
{
  TsFile file;

  PetscFunctionBegin;
  PetscCall(MfpCaseReaderOpen(raw, raw->settings, source, &file.reader));
  PetscCall(ReadHeader(&file.reader, &file.header));
  if (!file.header.has_timestamps) PetscCall(MfpRawDataUseRowIndexAxis(raw));
  if (file.header.has_label) PetscCall(MfpRawDataAddNote(raw, "the label of each series is left out"));
  // Time stamps depend on those before them, through the date order and the origin.
  PetscCall(MfpChunksRead(file.header.has_timestamps ? PETSC_COMM_SELF : raw->comm, source,
                          (MfpChunkConsumer){.parse = ReadCases, .append = AppendChunk, .context = &file}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

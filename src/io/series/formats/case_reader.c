#include "io/series/formats/case_reader.h"

#include "io/limits.h"
#include "io/series/formats/columns.h"
#include "io/text/number.h"
#include "io/text/scan.h"

#include <string.h>

PetscErrorCode MfpCaseReaderOpen(MfpRawData *raw, const MfpDataSettings *settings, MfpSource *source,
                                 MfpCaseReader *reader)
{
  *reader = (MfpCaseReader){.raw = raw, .source = source};
  return MfpMissingMarkersCreate(source->pool, settings->missing, &reader->markers);
}

// Reads and trims the next line that is neither empty nor a comment; `line` is nullptr at the end.
static PetscErrorCode ReadDataLine(MfpCaseReader *reader, char **line)
{
  PetscFunctionBegin;
  do {
    PetscCall(MfpSourceReadLine(reader->source, line));
    if (*line) *line = MfpStringTrim(*line);
  } while (*line && (!**line || **line == '#' || **line == '%'));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderReadHeaderLine(MfpCaseReader *reader, const char **key, char **rest)
{
  char *line;

  PetscFunctionBegin;
  PetscCall(ReadDataLine(reader, &line));
  MfpCheck(line, PETSC_COMM_SELF, "%s has no line @data", reader->source->path);
  MfpCheckAt(*line == '@', reader->source,
             "expected @data or another line that starts with @, and found \"%.40s\"", line);
  *rest = line + strcspn(line, " \t");
  if (**rest) *(*rest)++ = '\0';
  *rest = MfpStringTrim(*rest);
  *key = MfpWordIsInList(line + 1, "data") ? nullptr : line + 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderForEachLine(MfpCaseReader *reader,
                                        PetscErrorCode (*read)(MfpCaseReader *, const void *, char *),
                                        const void *header)
{
  PetscFunctionBegin;
  for (char *line = ""; line && !(reader->raw && reader->raw->time_parser.needs_reread);) {
    PetscCall(ReadDataLine(reader, &line));
    if (line) PetscCall(read(reader, header, line));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderDeclareChannels(MfpCaseReader *reader, int count, const char *const *names)
{
  char name[24];

  PetscFunctionBegin;
  MfpCheckAt(count <= MFP_MAX_COLUMNS, reader->source, "there are more channels than the limit of %d",
             MFP_MAX_COLUMNS);
  reader->channel_count = count;
  PetscCall(MfpAllocate(reader->source->pool, count, &reader->columns));
  for (int k = 0; k < count; k++) {
    snprintf(name, sizeof name, "dim_%d", k);
    PetscCall(MfpColumnsDeclare(reader->raw, names ? names[k] : name, &reader->columns[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderAddSeries(MfpCaseReader *reader, const char *id, bool is_long)
{
  MfpNameBuffer buffer;

  PetscFunctionBegin;
  MfpCheckAt(!id || strlen(id) <= MFP_MAX_NAME_BYTES, reader->source,
             "the id is longer than the limit of %d bytes", MFP_MAX_NAME_BYTES);
  PetscCall(MfpRawDataAddCase(reader->raw, id ? MfpNameNormalize(id, false, &buffer) : nullptr,
                              ++reader->series_count, is_long));
  reader->series = &reader->raw->series[reader->raw->series_count - 1];
  reader->observed_row_count = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseNumber(const MfpCaseReader *reader, char **text, const char *ends, double *value)
{
  char *start = *text, *end = start + strcspn(start, ends);
  const char terminator = *end;

  PetscFunctionBegin;
  *end = '\0';
  const char *cell = MfpStringTrim(start);
  const bool is_number = MfpNumberParse(cell, value);
  if (!is_number) *value = NAN;
  if (MfpMissingMarkersContain(&reader->markers, cell, *value)) *value = NAN;
  else
    MfpCheckAt(is_number || MfpTextIsMissing(cell), reader->source,
               "\"%.60s\" is not a number; add it to data.missing if it marks a missing value", cell);
  *end = terminator;
  *text = end;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderReadNumber(MfpCaseReader *reader, int channel, char **text, const char *ends,
                                       double *value)
{
  PetscFunctionBegin;
  PetscCall(ParseNumber(reader, text, ends, value));
  reader->raw->columns[reader->columns[channel]].number_count += !isnan(*value);
  reader->raw->read_value_count++;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderParseChannel(MfpCaseReader *reader, char **text, char end)
{
  MfpPool pool = reader->source->pool;
  char *cells = *text;
  const int length = (int)(strchrnul(cells, end) - cells);

  PetscFunctionBegin;
  *text += length;
  PetscCall(MfpGrowArray(pool, length + MFP_SCAN_PADDING, &reader->cell_offsets));
  const int count = length ? MFP_SIMD(MfpScanCells)(cells, length, ',', reader->cell_offsets) : 0;
  PetscCall(MfpGrowArray(pool, reader->length_count + 1, &reader->lengths));
  PetscCall(MfpGrowArray(pool, reader->value_count + count, &reader->values));
  double *values = reader->values + reader->value_count;
  reader->lengths[reader->length_count++] = count, reader->value_count += count;
  const bool has_markers = reader->markers.texts.count > 0,
             has_others = MFP_SIMD(MfpScanNumbers)(cells, reader->cell_offsets, count, values);
  for (int row = 0; (has_markers || has_others) && row < count; row++)
    if (has_markers || isnan(values[row]))
      PetscCall(ParseNumber(reader, &(char *){cells + reader->cell_offsets[row]}, (char[]){',', end, '\0'},
                            &values[row]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderStoreChannels(MfpCaseReader *reader, const int *lengths, const double **values)
{
  constexpr int block_row_count = 256; // so that a block stays in the cache
  MfpRawSeries *series = reader->series;
  const double *source = *values;
  int row_count = 0;

  PetscFunctionBegin;
  for (int k = 0; k < reader->channel_count; k++) {
    int observed_count = lengths[k];
    while (observed_count && isnan((*values)[observed_count - 1])) observed_count--;
    reader->raw->columns[reader->columns[k]].number_count += observed_count; // with the gaps
    reader->observed_row_count = PetscMax(reader->observed_row_count, observed_count);
    row_count = PetscMax(row_count, lengths[k]), *values += lengths[k];
  }
  reader->raw->read_value_count += *values - source;
  PetscCall(MfpRawSeriesPadRows(reader->raw, series, row_count));
  for (int first = 0; first < row_count; first += block_row_count) {
    const double *channel = source;
    for (int k = 0; k < reader->channel_count; channel += lengths[k++]) {
      const int64_t slot = reader->raw->columns[reader->columns[k]].slot, stride = series->slot_count,
                    end = slot < 0 ? 0 : PetscMin(first + block_row_count, lengths[k]);
      for (int64_t row = first; row < end; row++) series->values[row * stride + slot] = channel[row];
    }
  }
  reader->length_count = reader->value_count = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCaseReaderAddParsedSeries(MfpCaseReader *reader, const char *id)
{
  PetscFunctionBegin;
  PetscCall(MfpCaseReaderAddSeries(reader, id, false));
  PetscCall(MfpCaseReaderStoreChannels(reader, reader->lengths, &(const double *){reader->values}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Weka's ARFF. A flat file is a table with a declared header. In a relational one, a row is a series: a
// quoted table whose lines are its channels, as in the UEA archive, or else its times.
#include "io/series/formats/readers.h"

#include "io/limits.h"
#include "io/series/formats/case_reader.h"
#include "io/series/formats/columns.h"
#include "io/table/vocabulary.h"

#include <string.h>

typedef struct {
  MfpList outer, inner; // the names of the top-level attributes, and of those within the relational one
  int relational_index; // index into `outer`, or -1
  bool *is_nominal;     // [outer.count]
} ArffHeader;

// Splits the name, which may be quoted, from the type that follows it.
static char *SplitName(char **rest)
{
  const bool quoted = **rest == '\'' || **rest == '"';
  char *name = *rest + quoted, *end = quoted ? strchrnul(name, **rest) : name + strcspn(name, " \t");
  *rest = MfpStringTrim(end + (*end != '\0'));
  *end = '\0';
  return name;
}

static PetscErrorCode ReadHeader(MfpCaseReader *reader, ArffHeader *header)
{
  MfpPool pool = reader->source->pool;
  MfpList *list = &header->outer;
  const char *key;
  char *rest;

  PetscFunctionBegin;
  *header = (ArffHeader){.relational_index = -1};
  for (;;) {
    PetscCall(MfpCaseReaderReadHeaderLine(reader, &key, &rest));
    if (!key) break;
    if (MfpWordIsInList(key, "end")) list = &header->outer;
    if (!MfpWordIsInList(key, "attribute")) continue;
    MfpCheckAt(list->count < MFP_MAX_COLUMNS, reader->source,
               "there are more attributes than the limit of %d", MFP_MAX_COLUMNS);
    PetscCall(MfpGrowArray(pool, list->count + 1, &list->items));
    PetscCall(MfpFormatString(pool, &list->items[list->count++], "%s", SplitName(&rest)));
    PetscCall(MfpGrowArray(pool, list->count, &header->is_nominal));
    if (list == &header->outer) header->is_nominal[list->count - 1] = *rest == '{';
    if (!MfpWordIsInList(rest, "relational")) continue;
    MfpCheckAt(header->relational_index < 0, reader->source, "only one attribute may be relational");
    header->relational_index = list->count - 1;
    list = &header->inner;
  }
  MfpCheckAt(list->count && (header->relational_index < 0 || header->inner.count), reader->source,
             "no @attribute comes before @data");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadChannels(MfpCaseReader *reader, const ArffHeader *header, char *text)
{
  int channel_count = 1;

  PetscFunctionBegin;
  for (const char *p = text; (p = strchr(p, '\n')) && p[1]; p++) channel_count++;
  if (!reader->series_count) PetscCall(MfpCaseReaderDeclareChannels(reader, channel_count, nullptr));
  MfpCheckAt(channel_count == reader->channel_count, reader->source,
             "the series has %d channels, and those before have %d", channel_count, reader->channel_count);
  for (int k = 0; k < channel_count; k++, text += *text == '\n')
    PetscCall(MfpCaseReaderParseChannel(reader, &text, '\n'));
  PetscCall(MfpCaseReaderAddParsedSeries(reader, nullptr));
  MfpCheckAt(reader->series->row_count == header->inner.count, reader->source,
             "the series has %" PRId64 " values in a channel, and the header declares %d",
             reader->series->row_count, header->inner.count);
  reader->series->row_count = reader->observed_row_count; // the rest is padding
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadTimes(MfpCaseReader *reader, const ArffHeader *header, char *text)
{
  double value;

  PetscFunctionBegin;
  if (!reader->series_count)
    PetscCall(MfpCaseReaderDeclareChannels(reader, header->inner.count, header->inner.items));
  PetscCall(MfpCaseReaderAddSeries(reader, nullptr, false));
  for (MfpRawSeries *series = reader->series; *text;) {
    PetscCall(MfpRawSeriesPadRows(reader->raw, series, series->row_count + 1));
    for (int k = 0; k < reader->channel_count; k++, text += *text != '\0') {
      const int slot = reader->raw->columns[reader->columns[k]].slot;
      PetscCall(MfpCaseReaderReadNumber(reader, k, &text, ",\n", &value));
      MfpCheckAt((*text == ',') == (k + 1 < reader->channel_count), reader->source,
                 "row %" PRId64 " of the series does not have the %d values that the header declares",
                 series->row_count, reader->channel_count);
      if (slot >= 0) series->values[(series->row_count - 1) * series->slot_count + slot] = value;
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadRelational(MfpCaseReader *reader, const ArffHeader *header, MfpTable *table)
{
  const int layout = reader->raw->settings->layout;
  bool across = layout != MFP_LAYOUT_DOWN, found = true;

  PetscFunctionBegin;
  for (int k = 1; k < header->inner.count && layout != MFP_LAYOUT_ACROSS; k++)
    across &= MfpNameIsSuccessor(header->inner.items[k - 1], header->inner.items[k]);
  across &= header->inner.count > 1;
  PetscCall(MfpRawDataUseRowIndexAxis(reader->raw));
  PetscCall(MfpRawDataAddNote(reader->raw, "the attributes within %s are %s; data.layout changes that",
                              header->outer.items[header->relational_index], across ? "times" : "channels"));
  while (found) {
    PetscCall(MfpTableReadRow(table, &found));
    if (found) PetscCall(MfpTableCheckCellCount(table));
    if (found)
      PetscCall((across ? ReadChannels : ReadTimes)(reader, header, table->cells[header->relational_index]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadArff(MfpRawData *raw, MfpSource *source)
{
  MfpCaseReader reader;
  ArffHeader header;
  MfpTable table;

  PetscFunctionBegin;
  PetscCall(MfpCaseReaderOpen(raw, raw->settings, source, &reader));
  PetscCall(ReadHeader(&reader, &header));
  const MfpTableOptions options = {',', '.', .names = header.outer, .missing = raw->settings->missing,
                                   .arff_quotes = true};
  PetscCall(MfpTableOpen(source, options, &table));
  if (!table.sample_count) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(*table.sample->cells[0] != '{', PETSC_COMM_SELF,
           "%s:%" PRId64 ": the rows are sparse; save the file with all of its values", table.path,
           table.sample->line);
  for (int k = 0; k < table.column_count; k++) table.columns[k].is_nominal = header.is_nominal[k];
  if (header.relational_index >= 0) PetscCall(ReadRelational(&reader, &header, &table));
  else PetscCall(MfpReadTable(raw, PETSC_COMM_SELF, &table));
  PetscFunctionReturn(PETSC_SUCCESS);
}

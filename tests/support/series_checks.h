/// Assertions on what a data file is understood to hold.
#pragma once

#include "io/text/names.h"
#include "support/scratch_data.h"
#include "support/unit.h"

static inline MfpDataset LoadOrFail(const char *keys)
{
  MfpDataset data;
  assert_ok(LoadDataset(test_pool, nullptr, keys, &data));
  return data;
}

static inline double GetValue(const MfpDataset *data, int64_t row, int channel)
{
  return data->mean[channel] + data->scale[channel] * MfpDatasetGetZScore(data, row, channel);
}

/// "a,b | NAME 1,2 3,? +2.5:4,5 > TIME": the channels; each series' name, its rows, with the distance in
/// steps from the one before where that is not 1, and the first time to forecast.
static inline const char *FormatContents(const MfpDataset *data)
{
  MfpText text = {test_pool};
  for (int k = 0; k < data->channel_count; k++)
    assert_ok(MfpTextAppend(&text, "%s%s", k ? "," : "", data->channel_names[k]));
  for (const MfpSeries *s = data->series; s < data->series + data->series_count; s++) {
    assert_ok(MfpTextAppend(&text, " | %s", data->text + s->name_offset));
    for (int64_t row = s->first; row < s->end; row++) {
      const double steps = row > s->first ? data->time[row] - data->time[row - 1] : 1;
      assert_ok(fabs(steps - 1) < 1e-9 ? MfpTextAppend(&text, " ") : MfpTextAppend(&text, " +%.4g:", steps));
      for (int k = 0; k < data->channel_count; k++) {
        const double value = GetValue(data, row, k);
        assert_ok(MfpTextAppend(&text, isnan(value) ? "%s?" : "%s%.5g", k ? "," : "", value));
      }
    }
    assert_ok(MfpTextAppend(
        &text, " > %s",
        MfpCalendarFormat(&data->calendar, data->future_instants[s->first_future_index], s->utc_offset)
            .text));
  }
  return text.text;
}

/// A file, further keys, and either its FormatContents or, after "!", a part of the message that refuses it.
typedef struct {
  const char *text, *keys, *expected;
} FileExample;

#define assert_examples(file, ...)                                                 \
  AssertExamples(file, sizeof((FileExample[]){__VA_ARGS__}) / sizeof(FileExample), \
                 (FileExample[]){__VA_ARGS__})

static inline void AssertExamples(const char *file, int count, const FileExample *examples)
{
  int failure_count = 0;
  for (const FileExample *example = examples; example < examples + count; example++) {
    const char *keys;
    MfpDataset data;
    WriteFile(file, example->text);
    assert_ok(MfpFormatString(test_pool, &keys, "path=%s;split=1,0,0;%s", file, example->keys));
    const PetscErrorCode error = LoadDataset(test_pool, nullptr, keys, &data);
    const char *found = error ? MfpErrorGetMessage() : FormatContents(&data);
    if (*example->expected == '!' ? error == PETSC_ERR_USER_INPUT && strstr(found, example->expected + 1)
                                  : !strcmp(found, example->expected))
      continue;
    print_error("%s\ngives    %s\nexpected %s\n\n", example->text, found, example->expected);
    failure_count++;
  }
  assert_int_equal(failure_count, 0);
}

static inline int DrawInteger(int count)
{
  static unsigned short state[3] = {2, 7, 1};
  return (int)(nrand48(state) / 16 % count);
}

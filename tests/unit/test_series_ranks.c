// Splits, scaling, windows and saved models. Every rank must see the same dataset.
#include "support/series_checks.h"

// Writes f.csv, with rows 0 to count - 1 under the header.
static void WriteRows(const char *header, int count, void (*row)(int, char *, size_t))
{
  MfpText text = {test_pool};
  char line[128];
  assert_ok(MfpTextAppend(&text, "%s\n", header));
  for (int k = 0; k < count; k++) {
    row(k, line, sizeof line);
    assert_ok(MfpTextAppend(&text, "%s\n", line));
  }
  WriteFile("f.csv", text.text);
}

static double shift, unit = 1, test_factor = 1;

static void FormatSquaresRow(int k, char *line, size_t size)
{
  snprintf(line, size, "%d,%.17g,7,,%d.5", k, shift + unit * k * k * (k < 6 ? 1 : test_factor), k % 3);
}

TEST(scaling_comes_from_the_training_rows_at_any_size)
{
  const double cases[][3] = {{0, 1, 1}, {1e9, 1, 1}, {0, 1e-9, 1}, {0, 1, -50}};
  const double mean = 55.0 / 6, deviation = sqrt(979.0 / 6 - mean * mean);
  for (int c = 0; c < 4; c++) {
    shift = cases[c][0], unit = cases[c][1], test_factor = cases[c][2];
    WriteRows("t,v,flat,empty,w", 10, FormatSquaresRow);
    const MfpDataset data = LoadOrFail("path=f.csv");
    assert_close(data.mean[0], shift + unit * mean, 1e-6 * unit);
    for (int k = 0; k < 6; k++)
      assert_close(MfpDatasetGetZScore(&data, k, 0), (k * k - mean) / deviation, 1e-6);
    assert_true(data.channel_count == 2 && data.constant_count == 1 && data.constant_values[0] == 7);
    assert_non_null(strstr(data.description, "empty (no values)"));
  }
  const MfpDataset masked = LoadOrFail("path=f.csv;outliers=5;outlier_rule=global");
  assert_true(isnan(masked.raw_values[2 * 6]) && !isnan(masked.raw_values[2 * 5]));
  assert_non_null(strstr(masked.description, "4 values beyond 5 standard deviations"));
}

static void FormatStaggeredRow(int k, char *line, size_t size)
{
  snprintf(line, size, "%c,2024-01-%02d,%d.5", k < 12 ? 'a' : 'b', k < 12 ? k + 1 : k - 5, k);
}

static void FormatPanelRow(int k, char *line, size_t size)
{
  snprintf(line, size, "%d,%d,%d.5", 10 - k / 4, k % 4, k);
}

static void AssertCuts(const MfpDataset *data, int series, int train, int validation, int test)
{
  const int64_t *cut = data->series[series].cut;
  assert_int_equal(cut[1] - cut[0], train);
  assert_int_equal(cut[2] - cut[1], validation);
  assert_int_equal(cut[3] - cut[2], test);
}

TEST(splits)
{
  WriteRows("id,date,v", 20, FormatStaggeredRow); // a: days 1 to 12; b: days 7 to 14
  MfpDataset data = LoadOrFail("path=f.csv;series=id");
  AssertCuts(&data, 0, 9, 2, 1);
  AssertCuts(&data, 1, 3, 2, 3);
  data = LoadOrFail("path=f.csv;series=id;split=7,2,1");
  AssertCuts(&data, 0, 7, 2, 1);
  AssertCuts(&data, 1, 1, 2, 1);
  WriteFile("test.csv", "id,date,v\na,2024-01-13,4\na,2024-01-14,5\nc,2024-01-01,1\n");
  data = LoadOrFail("path=f.csv;test_path=test.csv;series=id;split=0.8,0.2");
  AssertCuts(&data, 0, 11, 1, 2);
  AssertCuts(&data, 2, 0, 0, 1);
  assert_refused(LoadDataset(test_pool, nullptr, "path=f.csv;series=id;split=0.8,0.3,0.1", &data), "over 1");

  WriteRows("id,t,v", 40, FormatPanelRow);
  data = LoadOrFail("path=f.csv;series=id;split_by=series");
  assert_string_equal(MfpDatasetGetSeriesName(&data, 9), "10");
  for (int s = 0; s < 10; s++) AssertCuts(&data, s, 4 * (s % 5 < 3), 4 * (s % 5 == 3), 4 * (s % 5 == 4));
}

static bool irregular;

static void FormatScatteredRow(int k, char *line, size_t size)
{
  snprintf(line, size, "%d,%g,%d.5", k ? 1 + k / 45 : 0, k % 45 + (irregular ? DrawInteger(8) / 8.0 : 0),
           DrawInteger(9));
}

// Against the definition, origin by origin.
static void AssertWindows(const MfpDataset *data, MfpSplit split, int context)
{
  MfpWindows windows;
  int64_t index = 0;
  assert_ok(MfpWindowsCreate(test_pool, data, split, context, context, data->horizon, &windows));
  for (const MfpSeries *s = data->series; s < data->series + data->series_count; s++)
    for (int64_t origin = PetscMax(s->cut[split], s->first + 1); origin < s->cut[split + 1]; origin++) {
      const double now = data->time[origin - 1], *time = data->time, tolerance = 1e-9;
      int64_t first = origin - 1, end = origin;
      while (first > s->first && time[first - 1] > now - context + tolerance) first--;
      while (end < s->end && time[end] < now + data->horizon + tolerance) end++;
      if (now - time[s->first] < context - 1 - tolerance || end > s->cut[split + 1] ||
          now + data->horizon > time[s->end - 1] + tolerance)
        continue;
      const MfpWindow window = MfpWindowsGet(&windows, index++);
      assert_true(window.series == s - data->series && window.first == first && window.origin == origin &&
                  window.end == end);
    }
  assert_int_equal(windows.count, index);
}

TEST(windows_follow_their_definition)
{
  for (int trial = 0; trial < 6; trial++) {
    irregular = trial % 2;
    WriteRows("id,t,v", 100, FormatScatteredRow);
    const MfpDataset data = LoadOrFail(trial < 2 ? "path=f.csv;series=id" : "path=f.csv;series=id;horizon=4");
    assert_true(data.is_regular != irregular && IsDatasetValid(test_pool, &data));
    for (int split = 0; split < 3; split++) AssertWindows(&data, (MfpSplit)split, 1 + 2 * trial);
    const MfpWindow single_row = MfpWindowGetAtEnd(&data, 0, 5); // a series of one row is still forecast
    assert_true(single_row.origin - single_row.first == 1 &&
                single_row.end - single_row.origin == data.horizon);
  }
}

TEST(known_channels_and_listed_times)
{
  WriteFile("f.csv",
            "date,v,price,rain\n2024-01-01,1,2,3\n2024-01-02,5,4,1\n2024-01-03,,9,8\n2024-01-05,,7,\n");
  MfpDataset data = LoadOrFail("path=f.csv;known=price;covariates=rain;horizon=3;split=1,0,0");
  assert_string_equal(FormatContents(&data), "v,rain,price | f 1,3,2 5,1,4 > 2024-01-03");
  assert_true(GetValue(&data, 2, 2) == 9 && isnan(GetValue(&data, 2, 1)) && isnan(GetValue(&data, 3, 2)));
  data = LoadOrFail(
      "path=f.csv;known=price;covariates=rain;horizon=3;forecast_times=2024-01-05,+36h;split=1,0,0");
  assert_true(data.row_count == 4 && data.time[2] - data.time[1] == 1.5);
  assert_close(GetValue(&data, 3, 2), 7, 1e-6);
  WriteFile("fixed.csv", "t,v,floors,price\n1,1,2,3\n2,5,2,1\n3,,2,8\n");
  data = LoadOrFail("path=fixed.csv;known=price;split=1,0,0");
  assert_string_equal(FormatContents(&data), "v,price | fixed 1,3 5,1 > 3");
  assert_refused(LoadDataset(test_pool, nullptr, "path=f.csv;forecast_times=2024-02-01", &data),
                 "not within the horizon");
}

TEST(a_saved_model_matches_columns_by_name)
{
  char path[PETSC_MAX_PATH_LEN + 16];
  MfpFile file;
  uint64_t checksum;
  WriteFile("f.csv",
            "date,a,b\n13/01/2024,1,2\n14/01/2024,5,8\n15/01/2024,3,4\n16/01/2024,2,1\n17/01/2024,7,7\n");
  const MfpDataset trained = LoadOrFail("path=f.csv");
  snprintf(path, sizeof path, "%s/model.h5", scratch_directory);
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, PETSC_COMM_WORLD);
  assert_ok(MfpFileCreate(test_pool, PETSC_COMM_WORLD, path, true, nullptr, &file));
  assert_ok(MfpDatasetSave(&trained, file));
  assert_ok(MfpFileClose(&file));
  assert_ok(MfpFileOpen(test_pool, PETSC_COMM_WORLD, path, true, &checksum, &file));

  MfpDataset data;
  assert_ok(LoadDataset(test_pool, file, "path=f.csv", &data));
  assert_false(data.is_unseen_data);
  AssertCuts(&data, 0, 3, 1, 1);
  WriteFile("new.csv", "B,extra,date,A\n20,1.5,01/02/2024,10\n40,2.5,02/02/2024,30\n");
  assert_ok(LoadDataset(test_pool, file, "path=new.csv", &data));
  assert_string_equal(FormatContents(&data), "a,b | new 10,20 30,40 > 03/02/2024");
  assert_true(data.is_unseen_data && data.mean[1] == trained.mean[1]);
  AssertCuts(&data, 0, 0, 0, 2);
  WriteFile("new.csv", "date,a\n2024-02-01,10\n2024-02-02,30\n");
  assert_refused(LoadDataset(test_pool, file, "path=new.csv", &data), "the model needs the column b");
  assert_ok(MfpFileClose(&file));
}

TEST_MAIN(cmocka_unit_test(scaling_comes_from_the_training_rows_at_any_size), cmocka_unit_test(splits),
          cmocka_unit_test(windows_follow_their_definition),
          cmocka_unit_test(known_channels_and_listed_times),
          cmocka_unit_test(a_saved_model_matches_columns_by_name))

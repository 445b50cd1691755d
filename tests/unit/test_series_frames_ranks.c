// Tables in memory, files that all ranks parse, and categorical columns.
#include "mfp/table.h"
#include "support/series_checks.h"

static PetscErrorCode LoadTable(const char *keys, const MfpInputTable *table, MfpDataset *data)
{
  MfpDataSettings settings;
  assert_ok(ParseDataSettings(test_pool, keys, &settings));
  return MfpDatasetCreateFromTable(test_pool, PETSC_COMM_WORLD, &settings, nullptr, table, data);
}

static void AssertEqualDatasets(const MfpDataset *a, const MfpDataset *b)
{
  assert_true(a->checksum == b->checksum && a->label_hash == b->label_hash && a->row_count == b->row_count);
  assert_memory_equal(a->time, b->time, (size_t)a->row_count * sizeof *a->time);
}

static MfpForecastTime GetFirstFutureTime(const MfpDataset *data)
{
  MfpForecastLabels labels;
  assert_ok(MfpForecastLabelsCreate(test_pool, data, &labels));
  return labels.times[0];
}

TEST(a_table_in_memory_equals_its_csv)
{
  constexpr int64_t hour = 3600000;
  constexpr int64_t start = 1711839600000; // 2024-03-30 23:00 UTC
  const int64_t ticks[] = {start, start, start + hour, start + hour, start + 2 * hour, start + 2 * hour};
  const int32_t offsets[] = {3600, 3600, 3600, 3600, 7200, 7200};
  MfpInputColumn columns[] = {
      {"shop", MFP_COLUMN_TEXT, (int32_t[]){1, 0, 1, 0, 1, 0}, 2, (const char *[]){"007", "b c"}},
      {"when", MFP_COLUMN_TIMESTAMP, ticks, .ticks_per_second = 1000, .utc_offsets = offsets},
      {"v", MFP_COLUMN_REAL, (double[]){1.5, 2, NAN, 7, 0.25, -999}},
      {"sky", MFP_COLUMN_TEXT, (int32_t[]){0, 1, -1, 2, 1, 0}, 3, (const char *[]){"sun", "rain", "NA"}},
      {"size", MFP_COLUMN_TEXT, (int32_t[]){0, 1, 0, 1, 0, 1}, 2, (const char *[]){"2.50", "4"}}};
  const MfpInputTable table = {"f", 6, 5, columns};
  const char *keys = "path=f.csv;series=shop;covariates=sky;static=size;missing=-999;split=1,0,0";
  WriteFile("f.csv",
            "shop,when,v,sky,size\n"
            "b c,2024-03-31 00:00:00+01:00,1.5,sun,2.50\n007,2024-03-31 00:00:00+01:00,2,rain,4\n"
            "b c,2024-03-31 01:00:00+01:00,,,2.50\n007,2024-03-31 01:00:00+01:00,7,NA,4\n"
            "b c,2024-03-31 03:00:00+02:00,0.25,rain,2.50\n007,2024-03-31 03:00:00+02:00,-999,sun,4\n");
  const MfpDataset expected = LoadOrFail(keys);
  MfpDataset data;
  assert_ok(LoadTable(keys, &table, &data));
  AssertEqualDatasets(&data, &expected);
  assert_string_equal(FormatContents(&data), "v,sky | 007 2,0 7,? ?,1 > 2024-03-31 04:00:00+02:00 | b c "
                                             "1.5,1 ?,? 0.25,0 > 2024-03-31 04:00:00+02:00");
  assert_true(data.static_count == 1 && data.static_values[0] == 4 && data.static_values[1] == 2.5);
  const MfpForecastTime time = GetFirstFutureTime(&data);
  assert_true(time.seconds * 1000 == start + 3 * hour && time.nanoseconds == 0 && time.utc_offset == 7200 &&
              isnan(time.number));

  columns[1].utc_offsets = nullptr, columns[1].zone = "Europe/Paris";
  assert_ok(LoadTable(keys, &table, &data));
  assert_true(data.checksum == expected.checksum);
  if (!access("/usr/share/zoneinfo/Europe/Paris", R_OK)) AssertEqualDatasets(&data, &expected);
}

TEST(typed_columns_are_checked)
{
  MfpInputColumn columns[] = {
      {"t", MFP_COLUMN_DURATION, (int64_t[]){0, 1500, 3000}, .ticks_per_second = 1000},
      {"v", MFP_COLUMN_REAL, (double[]){1, 5, 2}}};
  const MfpInputTable table = {nullptr, 3, 2, columns};
  MfpDataset data;
  assert_ok(LoadTable("split=1,0,0", &table, &data));
  assert_string_equal(FormatContents(&data), "v | data 1 5 2 > 0 days 00:00:04.500");
  assert_int_equal(GetFirstFutureTime(&data).nanoseconds, 500000000);
  columns[0] = (MfpInputColumn){"month", MFP_COLUMN_REAL, (double[]){202311, 202312, 202401}};
  assert_ok(LoadTable("split=1,0,0", &table, &data));
  assert_close(GetFirstFutureTime(&data).number, 202402, 0);
  columns[1].values = (double[]){1, INFINITY, 2};
  assert_refused(LoadTable("split=1,0,0", &table, &data), "data:2: \"inf\" in column v is not a number");
  columns[0] =
      (MfpInputColumn){"t", MFP_COLUMN_TIMESTAMP, (int64_t[]){0, INT64_MIN, 2}, .ticks_per_second = 1};
  assert_refused(LoadTable("split=1,0,0", &table, &data), "data:2: the row has no time");
  columns[0] = (MfpInputColumn){"t", MFP_COLUMN_TEXT, (int32_t[]){0, 1, 2}, 2, (const char *[]){"a", "b"}};
  assert_refused(LoadTable("split=1,0,0", &table, &data), "has the index 2, and string_count is 2");
}

TEST(categories_are_stored_with_the_model)
{
  char path[PETSC_MAX_PATH_LEN + 16];
  MfpFile file;
  uint64_t checksum;
  const char *roles = "series=id;covariates=holiday,code;categorical=code;static=region;split=1,0,0", *keys;
  WriteFile("f.csv", "id,t,v,holiday,code,region\na,1,1,0,30,south\na,2,5,b,10,\na,3,2,0,10,south\nb,1,4,a,"
                     "20,north\nb,2,7,0,30,north\n");
  assert_ok(MfpFormatString(test_pool, &keys, "path=f.csv;%s", roles));
  const MfpDataset trained = LoadOrFail(keys);
  assert_string_equal(FormatContents(&trained),
                      "v,holiday,code | a 1,0,2 5,2,0 2,0,0 > 4 | b 4,1,1 7,0,2 > 3");
  assert_memory_equal(trained.category_counts, ((int[]){0, 3, 3, 2}), 4 * sizeof(int));
  assert_string_equal(trained.category_names[3][(int)trained.static_values[0]], "south");
  snprintf(path, sizeof path, "%s/model.h5", scratch_directory);
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, PETSC_COMM_WORLD);
  assert_ok(MfpFileCreate(test_pool, PETSC_COMM_WORLD, path, true, nullptr, &file));
  assert_ok(MfpDatasetSave(&trained, file));
  assert_ok(MfpFileClose(&file));
  assert_ok(MfpFileOpen(test_pool, PETSC_COMM_WORLD, path, true, &checksum, &file));

  MfpDataset data;
  WriteFile("f.csv", "id,t,v,holiday,code,region\nc,1,1,b,20,south\nc,2,5,new,40,south\n");
  assert_ok(LoadDataset(test_pool, file, keys, &data));
  assert_string_equal(FormatContents(&data), "v,holiday,code | c 1,2,1 5,?,? > 3");
  assert_true(data.static_values[0] == 1);
  WriteFile("f.csv", "id,t,v,holiday,code,region\nc,1,1,b,20,south\nc,2,5,b,20,north\n");
  assert_refused(LoadDataset(test_pool, file, keys, &data), "region changes within series c at time 2");
  assert_ok(MfpFileClose(&file));
  assert_examples(
      "f.csv",
      {"t,v,p\n1,1,2.5\n2,5,oops\n3,2,3.5\n", "covariates=p", "!\"oops\" in column p is not a number"},
      {"t,v,p\n1,1,2\n2,5,3\n", "categorical=p", "!must also be in data.covariates"});
}

typedef enum {
  PLAIN,
  QUOTED_LINES,
  LATE_DECIMAL_COMMA,
  LATE_SHORT_ROW,
  LATE_BAD_TIME,
  VARIANT_COUNT
} LargeFileVariant;

// Writes over 3 MiB, so that three ranks get a chunk each.
static void WriteLargeFile(LargeFileVariant variant)
{
  constexpr int row_count = 40000;
  MfpText text = {test_pool};
  assert_ok(MfpTextAppend(&text, "Title\nid;time;v;n;note\n"));
  for (int k = 0; k < row_count; k++) {
    const bool is_late = k == row_count - 5000;
    const char *padding = "................................................................";
    assert_ok(MfpTextAppend(&text, "s%d;%d%s;%d%s;%d", k % 7, k / 7,
                            is_late && variant == LATE_BAD_TIME ? "x" : "", k * 37 % 1001,
                            variant == LATE_DECIMAL_COMMA && k > row_count / 2 ? ",5" : "", k * k % 89));
    if (is_late && variant == LATE_SHORT_ROW) assert_ok(MfpTextAppend(&text, "\n"));
    else if (variant == QUOTED_LINES) assert_ok(MfpTextAppend(&text, ";\"a\ns0;0;1;2;%s\"\n", padding));
    else assert_ok(MfpTextAppend(&text, ";a%s%s", padding, k % 9000 == 1 ? "\r\n\n# remark\n" : "\n"));
  }
  WriteFile("large.csv", text.text);
}

TEST(any_rank_count_gives_the_same_dataset_or_error)
{
  static const char *const errors[VARIANT_COUNT] = {[LATE_SHORT_ROW] = "large.csv:35011: the row has 4 cells",
                                                    [LATE_BAD_TIME] =
                                                        "large.csv:35011: \"5000x\" is not a time"};
  MfpDataSettings settings;
  MfpDataset parallel, serial;
  for (LargeFileVariant variant = PLAIN; variant < VARIANT_COUNT; variant++) {
    WriteLargeFile(variant);
    assert_ok(ParseDataSettings(test_pool, "path=large.csv;series=id", &settings));
    if (errors[variant]) {
      assert_refused(MfpDatasetCreate(test_pool, PETSC_COMM_WORLD, &settings, nullptr, &parallel),
                     errors[variant]);
      continue;
    }
    assert_ok(MfpDatasetCreate(test_pool, PETSC_COMM_WORLD, &settings, nullptr, &parallel));
    assert_ok(MfpDatasetCreate(test_pool, PETSC_COMM_SELF, &settings, nullptr, &serial));
    AssertEqualDatasets(&parallel, &serial);
    const int k = 7 * 5000 + 6;
    assert_close(GetValue(&parallel, parallel.series[6].first + 5000, 0),
                 k * 37 % 1001 + 0.5 * (variant == LATE_DECIMAL_COMMA), 1e-3);
    MPI_Barrier(PETSC_COMM_WORLD); // every rank has read rank 0's file
  }
}

// The lines are of any length up to over two chunks. `last_line` follows them.
static void WriteLargeTs(const char *last_line)
{
  MfpText text = {test_pool};
  assert_ok(MfpTextAppend(&text, "@equalLength false\n@classLabel true a\n@data\n"));
  for (int line = 0; line < 400; line++) {
    for (int channel = 0; channel < 2; channel++) {
      const int length = line == 200 ? 150000 : 1 + (line * 37 + channel * 5) % 1000;
      for (int k = 0; k < length; k++)
        assert_ok(k % 50 == 49 && k + 1 < length
                      ? MfpTextAppend(&text, "?,")
                      : MfpTextAppend(&text, "%d.125%c", line + k, k + 1 < length ? ',' : ':'));
    }
    assert_ok(MfpTextAppend(&text, line % 90 ? "a\n" : "a\r\n# remark\n"));
  }
  assert_ok(MfpTextAppendString(&text, last_line));
  WriteFile("large.ts", text.text);
}

TEST(any_rank_count_reads_a_ts_file_alike)
{
  MfpDataSettings settings;
  MfpDataset parallel, serial;
  WriteLargeTs("1,2:3:a");
  assert_ok(ParseDataSettings(test_pool, "path=large.ts", &settings));
  assert_ok(MfpDatasetCreate(test_pool, PETSC_COMM_WORLD, &settings, nullptr, &parallel));
  assert_ok(MfpDatasetCreate(test_pool, PETSC_COMM_SELF, &settings, nullptr, &serial));
  AssertEqualDatasets(&parallel, &serial);
  assert_int_equal(parallel.series_count, 401);
  for (int line = 0; line < 400; line++)
    assert_true(parallel.raw_values[2 * parallel.series[line].first + 1] == line + 0.125);
  MPI_Barrier(PETSC_COMM_WORLD);
  WriteLargeTs("1,x:3:a\n");
  assert_refused(MfpDatasetCreate(test_pool, PETSC_COMM_WORLD, &settings, nullptr, &parallel),
                 "large.ts:409: \"x\" is not a number");
}

TEST_MAIN(cmocka_unit_test(any_rank_count_reads_a_ts_file_alike),
          cmocka_unit_test(a_table_in_memory_equals_its_csv), cmocka_unit_test(typed_columns_are_checked),
          cmocka_unit_test(categories_are_stored_with_the_model),
          cmocka_unit_test(any_rank_count_gives_the_same_dataset_or_error))

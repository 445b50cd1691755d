// The public data sets under $MFP_DATA, against what NumPy, pandas and SciPy read from them.
#include "api/tasks.h"
#include "io/table/table.h"
#include "support/series_checks.h"

#include <glob.h>
#include <jansson.h>

static const char *GetPublicPath(const char *name)
{
  const char *path;
  assert_ok(MfpFormatString(test_pool, &path, "%s/%s", getenv("MFP_DATA") ? getenv("MFP_DATA") : "", name));
  if (access(path, R_OK)) skip();
  return path;
}

TEST(archive_samples)
{
  static const struct {
    const char *name;
    int series, rows, channels, observed;
    double sum; // of value * (1 + row % 7) * (1 + channel)
  } samples[] = {
      {"formats/arff/BasicMotions_TRAIN.arff", 40, 4000, 6, 24000, -54805.03},
      {"formats/ts/BasicMotions_TEST.ts", 40, 4000, 6, 24000, -59105.0775},
      {"formats/ts/BasicMotions_TRAIN.ts", 40, 4000, 6, 24000, -54805.03},
      {"formats/ts/DodgerLoopDay_TRAIN.ts", 78, 22464, 1, 22228, 1830432},
      {"formats/ts/JapaneseVowels_TRAIN.ts", 270, 4274, 12, 51288, -84448.3231},
      {"formats/ts/UnitTestTimeStamps_TRAIN.ts", 4, 16, 1, 16, 4876.47},
      {"formats/tsf/UnitTest_Tsf_Loader.tsf", 3, 15, 1, 15, 9835605.38},
      {"formats/tsf/m1_yearly_dataset.tsf", 181, 4515, 1, 4515, 1.03259052e+10},
      {"worm/Worms_TEST.ts", 77, 69300, 1, 69300, 104.182088},
      {"worm/Worms_TRAIN.ts", 181, 162900, 1, 162900, -41.3750599},
      {"worm/schafer_1worm_6ch.csv", 1, 706, 6, 2400, 1131.75828},
  };
  for (size_t k = 0; k < sizeof samples / sizeof *samples; k++) {
    const char *keys;
    int rows = 0, observed = 0;
    double sum = 0;
    assert_ok(MfpFormatString(test_pool, &keys, "path=%s", GetPublicPath(samples[k].name)));
    const MfpDataset data = LoadOrFail(keys);
    for (const MfpSeries *s = data.series; s < data.series + data.series_count; s++)
      for (int64_t row = s->first; row < s->end; row++, rows++)
        for (int c = 0; c < data.channel_count; c++)
          if (!isnan(GetValue(&data, row, c)))
            observed++, sum += GetValue(&data, row, c) * (double)((1 + (row - s->first) % 7) * (1 + c));
    assert_true(data.series_count == samples[k].series && rows == samples[k].rows);
    assert_true(data.channel_count == samples[k].channels && observed == samples[k].observed);
    assert_close(sum, samples[k].sum, 1e-6 * data.scale[0] * sqrt(observed) + 1e-8 * fabs(sum));
  }
}

// Repeats the last value within the context, or else the training mean.
static double ComputeLastValueError(const MfpWindows *windows)
{
  const MfpDataset *data = windows->data;
  double sum = 0, count = 0;
  for (int64_t index = 0; index < windows->count; index++) {
    const MfpWindow window = MfpWindowsGet(windows, index);
    for (int c = 0; c < data->target_count; c++) {
      int64_t last = window.origin - 1;
      while (last >= window.first && isnan(MfpDatasetGetZScore(data, last, c))) last--;
      for (int64_t row = window.origin; row < window.end; row++) {
        const double error = MfpDatasetGetZScore(data, row, c) -
                             (last < window.first ? 0 : MfpDatasetGetZScore(data, last, c));
        if (!isnan(error)) sum += error * error, count++;
      }
    }
  }
  return sum / count;
}

TEST(benchmark_decks_reproduce_their_cases)
{
  static const struct {
    const char *deck, *directory;
    int channels, windows;
    double last_value;
  } cases[] = {{"worm", "worm", 5, 6697, 0.841387},           {"worm-long", "worm", 5, 6481, 0.896887},
               {"humanoid", "humanoid", 27, 2538, 1.671146},  {"beijing", "beijing", 6, 84000, 0.6672},
               {"physionet", "physionet", 35, 800, 0.553145}, {"etth1", "ett", 7, 2785, 1.294371}};
  for (size_t k = 0; k < sizeof cases / sizeof *cases; k++) {
    const char *path;
    MfpDeck deck;
    MfpDataSettings settings;
    MfpDataset data;
    MfpWindows windows;
    GetPublicPath(cases[k].directory);
    assert_ok(MfpFormatString(test_pool, &path, MFP_FIXTURES "/../../input/bench/%s.in", cases[k].deck));
    assert_ok(MfpDeckCreate(test_pool, PETSC_COMM_WORLD, mfp_sections, path, (MfpList){0}, &deck));
    assert_ok(MfpDeckReadSection(deck, &mfp_data_section, &settings));
    assert_ok(MfpDatasetCreate(test_pool, PETSC_COMM_WORLD, &settings, nullptr, &data));
    assert_ok(MfpWindowsCreate(test_pool, &data, MFP_SPLIT_TEST, data.context, data.context, data.horizon,
                               &windows));
    assert_true(data.target_count == cases[k].channels && windows.count == cases[k].windows);
    assert_close(ComputeLastValueError(&windows), cases[k].last_value, 1e-6);
  }
}

static void AssertNetwork(const char *name, int nodes, int edges, double expected)
{
  MfpNetwork network;
  double sum = 0;
  assert_ok(
      MfpNetworkRead(test_pool, PETSC_COMM_WORLD, GetPublicPath(name), (MfpNetworkOptions){0}, &network));
  assert_true(network.node_count == nodes && network.row_start[nodes] == edges);
  for (int row = 0; row < nodes; row++)
    for (int64_t k = network.row_start[row]; k < network.row_start[row + 1]; k++)
      sum += network.weight[k] * (1 + row % 7) * (1 + network.column[k] % 5);
  assert_close(sum, expected, 0);
}

TEST(networks)
{
  AssertNetwork("networks/wiod2011.mtx", 1435, 413525, 834859129);
  AssertNetwork("networks/USairport500.txt", 500, 5960, 9843072178);
}

static PetscErrorCode CompareCells(MfpSource *source, void *expected)
{
  MfpTable table;
  const json_t *row;
  size_t index;
  bool found;
  assert_ok(MfpTableOpen(source, (MfpTableOptions){',', .header_line = 1}, &table));
  json_array_foreach(expected, index, row)
  {
    assert_ok(MfpTableReadRow(&table, &found));
    assert_true(found && table.cell_count == (int)json_object_size(row));
    for (int k = 0; k < table.column_count; k++) {
      const char *cell = table.cells[k];
      for (const char *p = json_string_value(json_object_get(row, table.columns[k].name)); *p; p++)
        if (*p != '\r') assert_int_equal(*cell++, *p); // line ends are unified, within quotes too
      assert_int_equal(*cell, 0);
    }
  }
  assert_ok(MfpTableReadRow(&table, &found));
  assert_false(found);
  return PETSC_SUCCESS;
}

TEST(csv_spectrum)
{
  const char *directory = GetPublicPath("formats/csv-spectrum"), *path;
  glob_t files;
  assert_ok(MfpFormatString(test_pool, &path, "%s/csvs/*.csv", directory));
  assert_int_equal(glob(path, 0, nullptr, &files), 0);
  for (char **file = files.gl_pathv; *file; file++) {
    const char *name = strrchr(*file, '/');
    assert_ok(MfpFormatString(test_pool, &path, "%s/json%.*sjson", directory, (int)strlen(name) - 3, name));
    json_t *expected = json_load_file(path, 0, nullptr);
    assert_ok(MfpSourceForEach(*file, nullptr, CompareCells, expected));
    json_decref(expected);
  }
  globfree(&files);
}

TEST_MAIN(cmocka_unit_test(archive_samples), cmocka_unit_test(benchmark_decks_reproduce_their_cases),
          cmocka_unit_test(networks), cmocka_unit_test(csv_spectrum))

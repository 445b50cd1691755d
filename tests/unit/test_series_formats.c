// The archives' formats, files in directorys and packs, limits, and damaged input.
#include "io/limits.h"
#include "support/series_checks.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

// clang-format off
TEST(ts)
{
  assert_examples("f.ts",
    {"# about\n@problemName x\n@classLabel true a b\n@data\n1,2,?:4,5,6:a\r\n\n7, 8 ,NaN:1,2,3:b\n", "", "dim_0,dim_1 | f/1 1,4 2,5 ?,6 > 3 | f/2 7,1 8,2 ?,3 > 3"},
    {"@classLabel false\n@equalLength false\n@data\n1,2,?:4\n3:\n", "", "dim_0 | f/1 1 2 > 2 | f/2 3 > 1"},
    {"@targetLabel true\n@data\n1,2:4,7:0.5\n", "channels=dim_1", "dim_1 | f/1 4 7 > 2"},
    {"@timeStamps true\n@classLabel true a\n@data\n(0,1),(1,2),(2,4):(1,7),(2,9):a\n", "", "dim_0,dim_1 | f/1 1,? 2,7 4,9 > 3"},
    {"@timeStamps True\n@data\n(2024-01-01 10:00:00,1),(2024-01-01 10:01:00,3)\n", "", "dim_0 | f/1 1 3 > 2024-01-01 10:02:00"},
    {"@data\n1,-9,3\n", "missing=-9", "dim_0 | f/1 1 ? 3 > 3"},
    {"@classLabel true a\n@data\n1,2:a\n3,4\n", "", "!f.ts:4: expected 1 channel and a label"},
    {"@equalLength true\n@seriesLength 3\n@data\n1,2,3\n1,2\n", "", "!f.ts:5: the series has 2 values"},
    {"@data\n1,2x,3\n", "", "!f.ts:2: \"2x\" is not a number"},
    {"@timeStamps true\n@data\n(0,1),(1,2\n", "", "!f.ts:3: expected (time,value)"},
    {"1,2,3\n", "", "!f.ts:1: expected @data"});
}

TEST(tsf)
{
  assert_examples("f.tsf",
    {"@attribute name string\n@attribute start date\n@frequency monthly\n@horizon 2\n@data\nB:2023-12-31 00-00-00:1,?,3\nA:2024-01-31 00-00-00:4,5\n", "", "value | A 4 5 > 2024-03-31 00-00-00 | B 1 ? 3 > 2024-03-31 00-00-00"},
    {"@attribute start date\n@frequency 10_minutes\n@data\n2024-01-01 23-40-00:1,3\n", "", "value | f/1 1 3 > 2024-01-02 00-00-00"},
    {"@attribute name string\n@data\nA:1,3\n", "", "value | A 1 3 > 2"},
    {"@attribute name string\n@data\n1,3\n", "", "!f.tsf:3: expected 1 attribute"},
    {"@frequency often\n@data\n", "", "!f.tsf:1: \"often\" is no frequency"});
}

TEST(arff)
{
  assert_examples("f.arff",
    {"% about\n@RELATION x\n@ATTRIBUTE 'the v' NUMERIC\n@attribute day date\n@attribute c {1,2}\n@DATA\n3,'2024-01-01',1\n% aside\n?,'2024-01-02',2\n8,'2024-01-03',1\n", "", "the v | f 3 ? 8 > 2024-01-04"},
    {"@attribute a1 real\n@attribute a2 real\n@attribute a3 real\n@attribute c {1,2}\n@data\n1,2,4,1\n5,7,?,2\n", "layout=across", "dim_0 | f/1 1 2 4 > 3 | f/2 5 7 > 2"},
    {"@attribute r relational\n@attribute t0 real\n@attribute t1 real\n@end r\n@attribute c {a}\n@data\n'1,2\\n3,5\\n6,9',a\n", "", "dim_0,dim_1,dim_2 | f/1 1,3,6 2,5,9 > 2"},
    {"@attribute id {a}\n@attribute r relational\n@attribute x real\n@attribute y real\n@end r\n@data\na,\"1,2\\n3,5\\n6,9\"\n", "", "x,y | f/1 1,2 3,5 6,9 > 3"},
    {"@attribute r relational\n@attribute t0 real\n@attribute t1 real\n@end r\n@data\n'1,2,3'\n", "", "!f.arff:6: the series has 3 values"},
    {"@attribute a real\n@attribute b real\n@data\n{0 1, 1 2}\n", "", "!f.arff:4: the rows are sparse"});
}
// clang-format on

// Writes members "name", "text", ..., nullptr in the format that the extension calls for.
static void WriteArchive(const char *path, const char *const *members)
{
  struct archive *archive = archive_write_new();
  struct archive_entry *entry = archive_entry_new();
  if (strstr(path, ".csv.gz")) archive_write_set_format_raw(archive), archive_write_add_filter_gzip(archive);
  else archive_write_set_format_filter_by_ext(archive, path);
  assert_int_equal(archive_write_open_filename(archive, path), ARCHIVE_OK);
  for (; *members; members += 2) {
    archive_entry_set_pathname(entry, members[0]);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, (int64_t)strlen(members[1]));
    archive_write_header(archive, entry);
    archive_write_data(archive, members[1], strlen(members[1]));
  }
  archive_entry_free(entry);
  assert_int_equal(archive_write_free(archive), ARCHIVE_OK);
}

static void AssertContents(const char *keys, const char *expected)
{
  const MfpDataset data = LoadOrFail(keys);
  assert_string_equal(FormatContents(&data), expected);
}

TEST(directories_globs_and_archives)
{
  const char *a = "t,x,y\n1,1,2\n2,3,7\n3,4,9\n4,5,1\n", *b = "T,Y,X\n1,5,6\n2,9,8\n";
  const char *both = "x,y | a 1,2 3,7 4,9 5,1 > 5 | b 6,5 8,9 > 3";
  MfpDataset data;
  assert_int_equal(mkdir("my set", 0700), 0);
  WriteFile("my set/a.csv", a);
  WriteArchive("my set/b.csv.gz", (const char *[]){"b.csv", b, nullptr});
  WriteFile("my set/README.txt", "About");
  WriteFile("my set/.a.csv", "junk");
  AssertContents("path=my set", both);
  AssertContents("path=my set/?.csv*", both);
  for (const char *const *pack = (const char *[]){"path=set.zip", "path=set.tar.gz", nullptr}; *pack;
       pack++) {
    WriteArchive(*pack + 5, (const char *[]){"s/a.csv", a, "s/notes.pdf", "junk", "s/b.csv", b, nullptr});
    AssertContents(*pack, both);
  }
  assert_int_equal(truncate("set.tar.gz", 100), 0);
  assert_refused(LoadDataset(test_pool, nullptr, "path=set.tar.gz", &data), "cannot read");
  assert_refused(LoadDataset(test_pool, nullptr, "path=none*.csv;source=the library", &data),
                 "from: the library");
  WriteFile("my set/a.ts", "@data\n1,2\n");
  assert_refused(LoadDataset(test_pool, nullptr, "path=my set", &data), "the same data in two formats");
}

TEST(no_flipped_bit_of_a_gzip_file_changes_the_data)
{
  MfpText text = {test_pool};
  unsigned char bytes[4096];
  for (int k = 0; k < 200; k++)
    assert_ok(MfpTextAppend(&text, "%s%d,%d.5\n", k ? "" : "t,v\n", k, DrawInteger(1000)));
  for (const char *const *path = (const char *[]){"g.csv.gz", "g.tar.gz", nullptr}; *path; path++) {
    const char *keys;
    WriteArchive(*path, (const char *[]){"g.csv", text.text, nullptr});
    assert_ok(MfpFormatString(test_pool, &keys, "path=%s", *path));
    const uint64_t expected = LoadOrFail(keys).checksum;
    FILE *file = fopen(*path, "r");
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    while (!bytes[size - 1] && !bytes[size - 4]) size--; // the padding of the last block
    int checksum_error_count = 0;
    for (int trial = 0; trial < 60; trial++) {
      const int position = 10 + DrawInteger((int)size - 10), bit = 1 << DrawInteger(8);
      MfpDataset data;
      bytes[position] ^= bit;
      WriteBytes(*path, bytes, size);
      bytes[position] ^= bit;
      if (!LoadDataset(test_pool, nullptr, keys, &data)) assert_true(data.checksum == expected);
      else checksum_error_count += strstr(MfpErrorGetMessage(), "the gzip stream is") != nullptr;
    }
    assert_true(checksum_error_count >= 55);
  }
}

TEST(an_id_in_several_files)
{
  WriteFile("early.csv", "id,t,v\na,1,1\na,2,5\nb,1,2\nb,2,6\n");
  WriteFile("late.csv", "id,t,v\na,3,7\nb,2,9\n");
  AssertContents("path=early.csv,late.csv;series=id", "v | a 1 5 7 > 4 | early/b 2 6 > 3 | late/b 9 > 3");
  MfpDataset data;
  WriteFile("late.csv", "id,t,v\na,3,7\na,5,9\na,1,2\n");
  assert_refused(LoadDataset(test_pool, nullptr, "path=early.csv,late.csv;series=id", &data),
                 "t looks like the time in some");
}

TEST(a_large_panel_without_its_id_is_refused)
{
  MfpText text = {test_pool};
  MfpDataset data;
  for (int k = 0; k < 60000; k++)
    assert_ok(MfpTextAppend(&text, "%s%d,s%d,%d.5\n", k ? "" : "time,sku,v\n", k % 2, k / 2, k));
  WriteFile("panel.csv", text.text);
  assert_refused(LoadDataset(test_pool, nullptr, "path=panel.csv", &data), "set data.series = sku");
}

static char *RepeatText(const char *start, const char *piece, int count)
{
  char *text;
  assert_ok(MfpAllocate(test_pool, (int64_t)(strlen(start) + strlen(piece) * count + 1), &text));
  for (char *end = stpcpy(text, start); count--;) end = stpcpy(end, piece);
  return text;
}

TEST(limits)
{
  MfpDataset data;
  MfpText sparse = {test_pool};
  WriteFile("big.csv", RepeatText("", "1,", MFP_MAX_COLUMNS + 1));
  assert_refused(LoadDataset(test_pool, nullptr, "path=big.csv", &data), "limit of 100000 cells");
  WriteFile("big.csv", RepeatText("", "1234567890123456", (MFP_MAX_LINE_MIB + 1) << 16));
  assert_refused(LoadDataset(test_pool, nullptr, "path=big.csv", &data), "limit of 64 MiB");
  WriteArchive("big.csv.gz",
               (const char *[]){"big.csv", RepeatText("", "                \n", MFP_BASE_DECOMPRESSED_BYTES),
                                nullptr});
  assert_refused(LoadDataset(test_pool, nullptr, "path=big.csv.gz", &data), "unpacks to over 250 times");
  for (int k = 0; k < 20000; k++)
    assert_ok(MfpTextAppend(&sparse, "%s%d,n%d,1.5\n", k ? "" : "t,n,v\n", k, k));
  WriteFile("big.csv", sparse.text);
  assert_refused(LoadDataset(test_pool, nullptr, "path=big.csv;long=n,v", &data),
                 "empty cells for each value");
  for (int depth = 1; depth <= MFP_MAX_DIRECTORY_DEPTH + 2; depth++)
    assert_int_equal(mkdir(RepeatText("", "d/", depth), 0700), 0);
  assert_refused(LoadDataset(test_pool, nullptr, "path=d", &data), "deeper than the limit");
}

TEST(corrupt_files_are_refused_or_valid)
{
  static const char alphabet[] = "0123456789,,;:.-\n\n \"'()?e@\\";
  for (int sample_index = 0; sample_index < READER_SAMPLE_COUNT; sample_index++) {
    int accepted_count = 0;
    for (int trial = 0; trial < 150; trial++) {
      char text[256];
      bool is_accepted;
      const int length = snprintf(text, sizeof text, "%s", reader_samples[sample_index].sample);
      for (int change = 0; change < trial % 4; change++)
        text[DrawInteger(length)] = alphabet[DrawInteger(sizeof alphabet - 1)];
      if (!IsReadResultValid(sample_index, text, trial % 7 == 6 ? DrawInteger(length) : length, &is_accepted))
        fail_msg("%s", text);
      accepted_count += is_accepted;
    }
    assert_true(accepted_count >= 30 && accepted_count <= 149);
  }
}

TEST_MAIN(cmocka_unit_test(ts), cmocka_unit_test(tsf), cmocka_unit_test(arff),
          cmocka_unit_test(directories_globs_and_archives),
          cmocka_unit_test(no_flipped_bit_of_a_gzip_file_changes_the_data),
          cmocka_unit_test(an_id_in_several_files), cmocka_unit_test(a_large_panel_without_its_id_is_refused),
          cmocka_unit_test(limits), cmocka_unit_test(corrupt_files_are_refused_or_valid))

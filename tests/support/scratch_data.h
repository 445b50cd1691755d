/// Data files in a scratch directory, for the readers' tests and their fuzzer.
#pragma once

#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/network/network.h"
#include "io/series/forecast_file.h"
#include "io/series/windows.h"

static char scratch_directory[PETSC_MAX_PATH_LEN];

static int RemoveEntry(const char *path, __attribute__((unused)) const struct stat *status,
                       __attribute__((unused)) int kind, __attribute__((unused)) struct FTW *position)
{
  return remove(path);
}

static void RemoveScratchDirectory(void)
{
  nftw(scratch_directory, RemoveEntry, 8, FTW_DEPTH | FTW_PHYS);
}

/// Writes a file in the scratch directory, which becomes the working directory of this rank.
static inline void WriteBytes(const char *name, const void *bytes, size_t size)
{
  if (!*scratch_directory) {
    snprintf(scratch_directory, sizeof scratch_directory, "%s/mfp_XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (!mkdtemp(scratch_directory) || chdir(scratch_directory)) abort();
    atexit(RemoveScratchDirectory);
  }
  remove(name); // truncating would make the file system write the old contents out
  FILE *file = fopen(name, "w");
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file)) abort();
}

static inline void WriteFile(const char *name, const char *text)
{
  WriteBytes(name, text, strlen(text));
}

/// Parses `keys` of [data], written "path=a.csv;horizon=2". Unless they say otherwise, the horizon is 1.
static inline PetscErrorCode ParseDataSettings(MfpPool pool, const char *keys, MfpDataSettings *settings)
{
  const char *items[16] = {"data.horizon=1"};
  MfpList overrides = {!strstr(keys, "horizon="), items};
  MfpDeck deck;

  PetscFunctionBegin;
  for (int length; *keys; keys += length + (keys[length] == ';')) {
    length = (int)strcspn(keys, ";");
    PetscCall(MfpFormatString(pool, &items[overrides.count++], "data.%.*s", length, keys));
  }
  PetscCall(MfpDeckCreate(pool, PETSC_COMM_WORLD, (const MfpSection *[]){&mfp_data_section, nullptr}, nullptr,
                          overrides, &deck));
  PetscCall(MfpDeckReadSection(deck, &mfp_data_section, settings));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static inline PetscErrorCode LoadDataset(MfpPool pool, MfpFile model, const char *keys, MfpDataset *data)
{
  MfpDataSettings settings;

  PetscFunctionBegin;
  PetscCall(ParseDataSettings(pool, keys, &settings));
  PetscCall(MfpDatasetCreate(pool, PETSC_COMM_WORLD, &settings, model, data));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether the dataset keeps what its header promises, and so does its last window.
static inline bool IsDatasetValid(MfpPool pool, const MfpDataset *data)
{
  MfpWindows windows;
  bool is_valid = data->target_count > 0 && data->series_count > 0;
  for (const MfpSeries *s = data->series; s < data->series + data->series_count; s++) {
    is_valid &= s->first < s->end && s->first <= s->cut[0] && s->cut[3] <= s->end && s->end < s->future_end;
    for (int k = 0; k < 3; k++) is_valid &= s->cut[k] <= s->cut[k + 1];
    for (int64_t row = s->first + 1; row < s->future_end; row++)
      is_valid &= data->time[row] > data->time[row - 1];
    is_valid &=
        *MfpCalendarFormat(&data->calendar, data->future_instants[s->first_future_index], s->utc_offset)
             .text != 0;
  }
  for (int64_t row = 0; row < data->row_count; row++)
    for (int k = 0; k < data->channel_count; k++) is_valid &= !isinf(MfpDatasetGetZScore(data, row, k));
  for (int k = 0; k < data->channel_count; k++)
    is_valid &= isfinite(data->mean[k]) && isfinite(data->scale[k]);
  if (MfpWindowsCreate(pool, data, MFP_SPLIT_ALL, 3, 1, data->horizon, &windows)) return false;
  if (!windows.count) return is_valid;
  const MfpWindow last = MfpWindowsGet(&windows, windows.count - 1);
  const MfpSeries *series = &data->series[last.series];
  return is_valid && series->first <= last.first && last.first < last.origin && last.origin <= last.end &&
         last.end <= series->end;
}

static inline bool IsNetworkValid(const MfpNetwork *network)
{
  bool is_valid = network->node_count > 0;
  for (int row = 0; row < network->node_count; row++)
    for (int64_t k = network->row_start[row]; k < network->row_start[row + 1]; k++)
      is_valid &= isfinite(network->weight[k]) && network->weight[k] != 0 &&
                  network->column[k] < network->node_count &&
                  network->column[k] > (k > network->row_start[row] ? network->column[k - 1] : -1);
  return is_valid;
}

/// The keys under which any bytes are read, each with a sample; without keys they are a network or a node
/// table.
static const struct {
  const char *file, *keys, *sample;
} reader_samples[] = {
    {"f.csv", "path=f.csv",
     "Title\n\ndate;a;b\n13.01.2024 10:00;1,5;\"x\"\n14.01.2024 10:00;2;y\n16.01.2024 10:00;NA;y\n"},
    {"f.csv", "path=f.csv;series=id;known=k",
     "id,year,month,v,k\na,2020,1,3,1\na,2020,2,4,0\nb,2020,3,5,1\na,2020,3,,1\n"},
    {"f.csv", "path=f.csv;long=n,v;resample=1h", "time,n,v\n00:10,a,1\n00:20,b,2\n01:30,a,3\n03:00,b,4\n"},
    {"f.csv", "path=f.csv;layout=across;missing=-9", "name,2019,2020,2021\na,1,2,3\nb,-9,5,\n"},
    {"f.csv", "path=f.csv;time_format=%d%b%y %H%M;time=d,h;static=s;covariates=c",
     "d,h,v,s,c\n01Jan24,0930,1,x,u\n01Jan24,1030,4,x,w\n01Jan24,1130,2,x,u\n"},
    {"f.csv", "path=f.csv",
     "Price,A,A\nTicker,x,y\nweek,,\n202252,1,2\n202301,3,5\n202302,4,7\n202303,2,2\n"},
    {"f.ts", "path=f.ts", "@timeStamps false\n@classLabel true a\n@data\n1,2,?:3,4,5:a\n1,2:3,4:a\n"},
    {"f.ts", "path=f.ts",
     "@timeStamps true\n@data\n(2024-01-01 10:00:00+01:00,1),(2024-01-01 11:00:00+01:00,2)\n"},
    {"f.tsf", "path=f.tsf",
     "@attribute n string\n@attribute s date\n@frequency monthly\n@data\nA:2020-01-31 00-00-00:1,?,3\n"},
    {"f.arff", "path=f.arff",
     "@attribute r relational\n@attribute t1 real\n@attribute t2 real\n@end r\n@attribute c "
     "{a}\n@data\n'1,2\\n3,?',a\n"},
    {"f.txt", nullptr, "source,target,weight\n1,2,0.5\n2,3,1\n3,1,2\n"},
    {"f.txt", nullptr, "(0, 1) (1, 1) {'weight': np.float64(2.5), 'c': 'x'}\n(1, 1) ann {}\n"},
    {"f.txt", nullptr, "% sym posweighted\n% 3 3 3\n1 2 4\n2 3 5\n"},
    {"f.txt", nullptr, "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 0.5\n3 3 1\n"},
};
enum { READER_SAMPLE_COUNT = sizeof reader_samples / sizeof *reader_samples };

/// Returns whether any bytes are either refused as a user's mistake, or give a valid result.
static inline bool IsReadResultValid(int sample_index, const void *bytes, size_t size, bool *is_accepted)
{
  MfpPool pool;
  MfpDataset data;
  MfpNetwork network;
  MfpNodeTable table;
  const char *file = reader_samples[sample_index].file, *keys = reader_samples[sample_index].keys;

  WriteBytes(file, bytes, size);
  if (MfpPoolCreate(nullptr, &pool)) return false;
  PetscErrorCode error = keys ? LoadDataset(pool, nullptr, keys, &data)
                              : MfpNetworkRead(pool, PETSC_COMM_SELF, file,
                                               (MfpNetworkOptions){.undirected = size % 2}, &network);
  *is_accepted = !error;
  bool is_valid = error  ? error == PETSC_ERR_USER_INPUT
                  : keys ? IsDatasetValid(pool, &data)
                         : IsNetworkValid(&network);
  if (!keys)
    error = MfpNodeTableRead(pool, PETSC_COMM_SELF, file, "weight", error ? nullptr : &network, &table);
  is_valid &= !error || error == PETSC_ERR_USER_INPUT;
  return !MfpPoolDestroy(&pool) && is_valid;
}

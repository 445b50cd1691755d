/// libFuzzer target for the HDF5 reader. The input describes a valid file's datasets, shapes and attributes,
/// and then bytes to corrupt. The file has checksums on its metadata, as netCDF-4 does, unless
/// MFP_FUZZ_OLD_FORMAT is set: without them the HDF5 library's own decoder crashes on some corrupt files.
#include "support/scratch_data.h"

#include <hdf5.h>

typedef struct {
  const uint8_t *next, *end;
} ByteStream;

static int TakeByte(ByteStream *stream)
{
  return stream->next < stream->end ? *stream->next++ : 0;
}

#define TAKE_ONE_OF(stream, Type, ...) \
  ((Type[]){__VA_ARGS__})[TakeByte(stream) % (sizeof((Type[]){__VA_ARGS__}) / sizeof(Type))]

static double TakeNumber(ByteStream *stream, int index)
{
  return TAKE_ONE_OF(stream, double, index, index + 0.5, index * index, -1, 0.01, 255, -32767, 2020 + index,
                     202401 + 99 * floor(index / 4.0), 86400e9 * index, 1e18, -1e300, INFINITY, NAN);
}

// Writes one of the conventional texts, followed by up to 15 bytes of the input.
static void TakeText(ByteStream *stream, char text[static 64])
{
  const int extra_count = PetscMax(0, TakeByte(stream) - 240);
  char *end = stpcpy(
      text, TAKE_ONE_OF(stream, const char *, "", "days since 2000-01-31", "hours since 1-1-1 0:0:0.5 -6:00",
                        "months since ", "ns since 9999-12-31T", "ms", "noleap", "360_day", "datetime64",
                        "datetime64[s]", "timedelta64[us]", "integer", "date", "0.5", "Europe/Paris", "N.",
                        "true", "x", "2024-01-", "DIMENSION_SCALE", "(Vtz\np1\n(V/"));
  for (int k = 0; k < extra_count; k++) *end++ = (char)TakeByte(stream);
  *end = '\0';
}

static void WriteAttribute(ByteStream *stream, hid_t object)
{
  const char *name =
      TAKE_ONE_OF(stream, const char *, "units", "calendar", "kind", "tz", "value_type", "index_kind",
                  "index_class", "info", "bounds", "cf_role", "scale_factor", "add_offset", "_FillValue",
                  "missing_value", "valid_range", "valid_max", "_Unsigned", "CLASS", "DIMENSION_LIST");
  const int kind = TakeByte(stream) % 4;
  const hsize_t count = kind >= 2 ? 1 + TakeByte(stream) % 9 : 1;
  char text[64];
  double numbers[9];
  hobj_ref_t references[9] = {0};
  hvl_t lists[9];
  TakeText(stream, text);
  for (int k = 0; k < (int)count && kind >= 2; k++) {
    numbers[k] = TakeNumber(stream, k);
    lists[k] = (hvl_t){H5Rcreate(&references[k], object,
                                 TAKE_ONE_OF(stream, const char *, "/time", "/y", "."), H5R_OBJECT, -1) >= 0,
                       &references[k]};
  }
  const hid_t space = H5Screate_simple(1, &count, nullptr);
  const hid_t type =
      kind == 3 ? H5Tvlen_create(H5T_STD_REF_OBJ) : H5Tcopy(kind == 2 ? H5T_NATIVE_DOUBLE : H5T_C_S1);
  if (kind < 2) H5Tset_size(type, kind ? H5T_VARIABLE : strlen(text) + !*text);
  const hid_t attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
  H5Awrite(attribute, type,
           kind == 0   ? (void *)text
           : kind == 1 ? (void *)&(char *){text}
           : kind == 2 ? (void *)numbers
                       : lists);
  H5Aclose(attribute), H5Tclose(type), H5Sclose(space);
}

static void WriteDataset(ByteStream *stream, hid_t file)
{
  enum { MAX_SIZE = 5 * 5 * 5 * 5 * 5 * 5 };
  static double numbers[2 * MAX_SIZE];
  static char texts[MAX_SIZE][64];
  const char *name = TAKE_ONE_OF(stream, const char *, "time", "x", "y", "names", "axis1", "index",
                                 "block0_items", "block0_values", "id");
  const int rank = TAKE_ONE_OF(stream, int, 1, 1, 2, 3, 0, 4, 6), kind = TakeByte(stream) % 6;
  hsize_t shape[6], size = 1;
  for (int k = 0; k < rank; k++) size *= shape[k] = TAKE_ONE_OF(stream, hsize_t, 5, 5, 2, 1, 0);
  for (int k = 0; k < (int)size; k++) {
    if (kind != 4) numbers[k] = k < 10 ? TakeNumber(stream, k) : k;
    else if (k < 10) TakeText(stream, texts[k]);
  }
  const hid_t space = H5Screate_simple(rank, shape, nullptr), properties = H5Pcreate(H5P_DATASET_CREATE);
  const hid_t type = kind == 5 ? H5Tcreate(H5T_COMPOUND, 2 * sizeof(double))
                               : H5Tcopy((hid_t[]){H5T_NATIVE_DOUBLE, H5T_NATIVE_FLOAT, H5T_NATIVE_INT16,
                                                   H5T_NATIVE_INT64, H5T_C_S1}[kind]);
  if (kind == 4) H5Tset_size(type, sizeof *texts);
  if (kind == 5)
    H5Tinsert(type, "index", 0, H5T_NATIVE_DOUBLE), H5Tinsert(type, "v", sizeof(double), H5T_NATIVE_DOUBLE);
  if (rank && size && TakeByte(stream) % 2) H5Pset_chunk(properties, rank, (hsize_t[]){1, 1, 1, 1, 1, 1});
  const hid_t dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, properties, H5P_DEFAULT);
  if (size < 200)
    H5Dwrite(dataset, kind < 4 ? H5T_NATIVE_DOUBLE : type, H5S_ALL, H5S_ALL, H5P_DEFAULT,
             kind == 4 ? (void *)texts : numbers);
  for (int k = TakeByte(stream) % 5; k > 0; k--) WriteAttribute(stream, dataset);
  H5Dclose(dataset), H5Tclose(type), H5Pclose(properties), H5Sclose(space);
}

static void CorruptFile(ByteStream *stream, const char *path)
{
  FILE *file = fopen(path, "r+");
  if (!file || fseek(file, 0, SEEK_END)) abort();
  const long size = ftell(file);
  for (int k = TakeByte(stream) % 12 - 6; k > 0; k--) {
    const int high = TakeByte(stream), low = TakeByte(stream);
    fseek(file, (high << 8 | low) % size, SEEK_SET);
    fputc(TakeByte(stream), file);
  }
  fclose(file);
}

int LLVMFuzzerInitialize(int *, char ***)
{
  WriteFile("f.h5", "");
  PetscCall(PetscOptionsSetValue(nullptr, "-no_signal_handler", nullptr));
  PetscCall(PetscInitializeNoArguments());
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return MfpErrorBeginCapture();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
  const size_t corruption_size = PetscMin(size, 16);
  ByteStream corruption = {bytes, bytes + corruption_size}, stream = {corruption.end, bytes + size};
  const char *keys = TAKE_ONE_OF(&stream, const char *, "path=f.h5", "path=f.nc", "path=f.h5;layout=across",
                                 "path=f.nc;time=row", "path=f.nc;dataset=x", "path=f.h5;series=id");
  const char *path = strstr(keys, ".nc") ? "f.nc" : "f.h5";
  MfpDataset data;
  MfpPool pool;
  remove(path);
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  if (!getenv("MFP_FUZZ_OLD_FORMAT")) H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
  const hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
  H5Pclose(access);
  for (int k = 1 + TakeByte(&stream) % 5; k > 0; k--) WriteDataset(&stream, file);
  if (H5Fclose(file) < 0 || MfpPoolCreate(nullptr, &pool)) abort();
  CorruptFile(&corruption, path);
  const PetscErrorCode error_code = LoadDataset(pool, nullptr, keys, &data);
  if ((error_code ? error_code != PETSC_ERR_USER_INPUT : !IsDatasetValid(pool, &data)) ||
      MfpPoolDestroy(&pool))
    abort();
  return 0;
}

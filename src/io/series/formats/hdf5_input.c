#include "io/series/formats/hdf5_input.h"

#include "io/limits.h"
#include "io/series/formats/hdf5_attributes.h"
#include "io/text/paths.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

static PetscErrorCode AddArray(MfpHdf5Input *file, MfpHdf5Array array, hid_t dataset, hid_t type,
                               const char *field)
{
  const H5T_class_t class = H5Tget_class(type);

  PetscFunctionBegin;
  PetscCall(MfpFormatString(file->pool, &array.name, "%s%s%s", array.dataset, field ? "/" : "",
                            field ? field : ""));
  if (field && class == H5T_ARRAY) file->nested_field = array.name;
  if (class != H5T_INTEGER && class != H5T_FLOAT && class != H5T_STRING) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(file->array_count < MFP_MAX_COLUMNS, PETSC_COMM_SELF, "%s has more datasets than the limit of %d",
           file->path, MFP_MAX_COLUMNS);
  array.is_text = class == H5T_STRING;
  array.is_single_precision = class == H5T_FLOAT && H5Tget_size(type) == sizeof(float);
  if (field) array.field = array.name + strlen(array.dataset) + 1;
  PetscCall(MfpHdf5ReadAttributes(file, dataset, type, &array));
  PetscCall(MfpGrowArray(file->pool, file->array_count + 1, &file->arrays));
  file->arrays[file->array_count++] = array;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddDataset(MfpHdf5Input *file, const char *name, hid_t dataset)
{
  const hid_t space = H5Dget_space(dataset), type = H5Dget_type(dataset);
  hsize_t shape[H5S_MAX_RANK];
  MfpHdf5Array array = {.rank = H5Sget_simple_extent_dims(space, shape, nullptr)};
  double size = 1;
  for (int k = 0; k < array.rank; k++) size *= (double)shape[k];
  for (int k = 0; k < PetscMin(array.rank, MFP_HDF5_MAX_RANK); k++) array.shape[k] = (int64_t)shape[k];
  array.size = (int64_t)fmin(size, 1e18);
  const hid_t properties = H5Dget_create_plist(dataset);
  array.chunk_length = H5Pget_chunk(properties, H5S_MAX_RANK, shape) > 0 ? PetscMax(1, (int64_t)shape[0]) : 1;
  H5Pclose(properties);
  H5Rcreate(&array.reference, dataset, ".", H5R_OBJECT, -1);

  PetscErrorCode error_code = MfpFormatString(file->pool, &array.dataset, "%s", name);
  if (!error_code) error_code = AddArray(file, array, dataset, type, nullptr);
  for (int k = 0; !error_code && H5Tget_class(type) == H5T_COMPOUND && k < H5Tget_nmembers(type); k++) {
    const hid_t member = H5Tget_member_type(type, (unsigned)k);
    char *field = H5Tget_member_name(type, (unsigned)k);
    if (field) error_code = AddArray(file, array, dataset, member, field);
    H5free_memory(field), H5Tclose(member);
  }
  H5Tclose(type), H5Sclose(space);
  return error_code;
}

static herr_t VisitLink(hid_t root, const char *name, const H5L_info_t *link, void *file)
{
  int depth = 0;
  for (const char *p = name; *p; p++) depth += *p == '/';
  MfpCheck(depth <= MFP_MAX_DIRECTORY_DEPTH, PETSC_COMM_SELF,
           "%s: %.200s lies deeper than the limit of %d groups", ((MfpHdf5Input *)file)->path, name,
           MFP_MAX_DIRECTORY_DEPTH);
  const bool is_index = strstr(name, "_i_table/"); // of PyTables
  const hid_t dataset = link->type == H5L_TYPE_HARD && !is_index ? H5Dopen2(root, name, H5P_DEFAULT) : -1;
  if (dataset < 0) return 0;
  const PetscErrorCode error_code = AddDataset(file, name, dataset);
  H5Dclose(dataset);
  return (herr_t)error_code;
}

static PetscErrorCode CloseFile(void *file)
{
  H5Fclose(((MfpHdf5Input *)file)->id);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpHdf5InputOpen(MfpPool pool, const char *path, MfpHdf5Input *file)
{
  hsize_t bytes = 0;

  PetscFunctionBegin;
  MfpCheck(!access(path, R_OK), PETSC_COMM_SELF, "cannot read %s: %s", path, strerror(errno));
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  *file = (MfpHdf5Input){pool, path, H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT)};
  MfpCheck(file->id >= 0, PETSC_COMM_SELF,
           "cannot read %s: it is not HDF5 or netCDF-4 (`nccopy -k nc4` converts netCDF-3), is truncated, or "
           "is still being written",
           path);
  PetscCall(MfpPoolDefer(pool, CloseFile, file));
  file->is_netcdf = MfpPathHasExtension(path, "nc|nc4") || H5Aexists(file->id, "_NCProperties") > 0;
  H5Fget_filesize(file->id, &bytes);
  file->remaining_element_budget =
      (MFP_BASE_DECOMPRESSED_BYTES + MFP_MAX_COMPRESSION_RATIO * (double)bytes) / sizeof(double);
  const herr_t error_code = H5Lvisit(file->id, H5_INDEX_NAME, H5_ITER_INC, VisitLink, file);
  MfpCheck(error_code >= 0, PETSC_COMM_SELF, "cannot read %s: it is damaged", path);
  PetscFunctionReturn((PetscErrorCode)error_code);
}

PetscErrorCode MfpHdf5ArrayCheckSize(MfpHdf5Input *file, const MfpHdf5Array *array)
{
  PetscFunctionBegin;
  file->remaining_element_budget -= (double)array->size;
  MfpCheck(file->remaining_element_budget >= 0, PETSC_COMM_SELF,
           "%s: %s unpacks to over %d times its size, which is the limit; save it uncompressed", file->path,
           array->name, MFP_MAX_COMPRESSION_RATIO);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHdf5ArrayRead(const MfpHdf5Input *file, const MfpHdf5Array *array, MfpRange rows,
                                hid_t type, void *values)
{
  hsize_t start[MFP_HDF5_MAX_RANK] = {(hsize_t)rows.first}, count[MFP_HDF5_MAX_RANK] = {(hsize_t)rows.count};

  PetscFunctionBegin;
  MfpCheck(array->rank <= MFP_HDF5_MAX_RANK, PETSC_COMM_SELF, "%s: %s has %d axes, over the limit of %d",
           file->path, array->name, array->rank, MFP_HDF5_MAX_RANK);
  for (int k = 1; k < array->rank; k++) count[k] = (hsize_t)array->shape[k];
  const hid_t dataset = H5Dopen2(file->id, array->dataset, H5P_DEFAULT), file_space = H5Dget_space(dataset);
  const hid_t memory_space = H5Screate_simple(array->rank, count, nullptr);
  const hid_t element = array->field ? H5Tcreate(H5T_COMPOUND, H5Tget_size(type)) : H5Tcopy(type);
  if (array->field) H5Tinsert(element, array->field, 0, type);
  const bool is_read = H5Sselect_hyperslab(file_space, H5S_SELECT_SET, start, nullptr, count, nullptr) >= 0 &&
                       H5Dread(dataset, element, memory_space, file_space, H5P_DEFAULT, values) >= 0;
  H5Tclose(element), H5Sclose(memory_space), H5Sclose(file_space), H5Dclose(dataset);
  MfpCheck(is_read, PETSC_COMM_SELF,
           "cannot read %s of %s: it is damaged, or needs a filter that HDF5 lacks here", array->name,
           file->path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double UnpackValue(const MfpHdf5Array *array, double stored)
{
  const MfpHdf5Attributes *attributes = &array->attributes;
  for (int k = 0; k < attributes->fill_count; k++) {
    const double fill = attributes->fill_values[k];
    if (stored == fill || (array->is_single_precision && fabs(stored - fill) <= 0x1p-24 * fabs(stored)))
      return NAN;
  }
  if (stored < 0) stored += attributes->modulus;
  const double value = attributes->offset == 0 ? attributes->scale * stored
                                               : attributes->offset + attributes->scale * stored; // keeps -0
  const double checked = attributes->is_range_unpacked ? value : stored;
  const double max_value =
      attributes->valid_range[1] + (attributes->valid_range[1] < 0 ? attributes->modulus : 0);
  return checked < attributes->valid_range[0] || checked > max_value ? NAN : value;
}

PetscErrorCode MfpHdf5ArrayReadValues(const MfpHdf5Input *file, const MfpHdf5Array *array, MfpRange rows,
                                      double *values)
{
  PetscFunctionBegin;
  PetscCall(MfpHdf5ArrayRead(file, array, rows, H5T_NATIVE_DOUBLE, values));
  for (int64_t k = array->size / array->shape[0] * rows.count - 1; k >= 0; k--)
    if (isfinite(values[k])) values[k] = UnpackValue(array, values[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// HDF5 converts neither between texts of fixed and is_variable length nor between their encodings.
static PetscErrorCode ReadStrings(MfpHdf5Input *file, const MfpHdf5Array *array, hid_t type, MfpList *texts)
{
  const bool is_variable = H5Tis_variable_str(type) > 0;
  const size_t size = H5Tget_size(type);
  char *bytes;

  PetscFunctionBegin;
  PetscCall(MfpHdf5ArrayCheckSize(file, array));
  MfpCheck(array->rank == 1 && array->size < INT_MAX && size <= MFP_MAX_NAME_BYTES, PETSC_COMM_SELF,
           "%s: %s is not a list of texts within the limit of %d bytes each", file->path, array->name,
           MFP_MAX_NAME_BYTES);
  texts->count = (int)array->size;
  PetscCall(MfpAllocate(file->pool, texts->count, &texts->items));
  PetscCall(MfpAllocate(file->pool, texts->count * (int64_t)size, &bytes));
  PetscCall(MfpHdf5ArrayRead(file, array, (MfpRange){0, array->size}, type, bytes));
  for (int k = 0; k < texts->count; k++) {
    char *text = is_variable ? ((char **)bytes)[k] : bytes + k * size;
    PetscCall(MfpFormatString(file->pool, &texts->items[k], "%.*s", is_variable ? INT_MAX : (int)size,
                              text ? text : ""));
    if (is_variable) H5free_memory(text);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHdf5ArrayReadStrings(MfpHdf5Input *file, const MfpHdf5Array *array, MfpList *texts)
{
  const hid_t dataset = H5Dopen2(file->id, array->dataset, H5P_DEFAULT), row = H5Dget_type(dataset);
  const hid_t type =
      array->field ? H5Tget_member_type(row, (unsigned)H5Tget_member_index(row, array->field)) : H5Tcopy(row);
  const PetscErrorCode error_code = ReadStrings(file, array, type, texts);
  H5Tclose(type), H5Tclose(row), H5Dclose(dataset);
  return error_code;
}

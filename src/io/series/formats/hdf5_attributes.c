#include "io/series/formats/hdf5_attributes.h"

#include "io/text/names.h"
#include "io/text/number.h"

#include <string.h>

typedef struct {
  hid_t id, type;
  int64_t count; // 0 if there is no such attribute
} Attribute;

static Attribute OpenAttribute(hid_t object, const char *name)
{
  if (H5Aexists(object, name) <= 0) return (Attribute){H5I_INVALID_HID, H5I_INVALID_HID};
  const hid_t id = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(id);
  const Attribute attribute = {id, H5Aget_type(id), H5Sget_simple_extent_npoints(space)};
  H5Sclose(space);
  return attribute;
}

static void CloseAttribute(Attribute attribute)
{
  if (attribute.id >= 0) H5Tclose(attribute.type), H5Aclose(attribute.id);
}

// Reads a numeric attribute of at most `capacity` elements. Returns their count, or 0.
static int ReadNumbers(hid_t object, const char *name, int capacity, double *values, bool *is_real)
{
  const Attribute attribute = OpenAttribute(object, name);
  const bool is_read = attribute.count > 0 && attribute.count <= capacity &&
                       H5Aread(attribute.id, H5T_NATIVE_DOUBLE, values) >= 0;
  if (is_read && is_real) *is_real = H5Tget_class(attribute.type) == H5T_FLOAT;
  CloseAttribute(attribute);
  return is_read ? (int)attribute.count : 0;
}

// Sets `text` to the string attribute `name`, if `object` has it.
static PetscErrorCode ReadText(MfpPool pool, hid_t object, const char *name, const char **text)
{
  const Attribute attribute = OpenAttribute(object, name);
  PetscErrorCode error_code = PETSC_SUCCESS;
  char *buffer = nullptr;
  if (attribute.count == 1 && H5Tis_variable_str(attribute.type) > 0 &&
      H5Tget_class(attribute.type) == H5T_STRING) {
    if (H5Aread(attribute.id, attribute.type, &buffer) >= 0 && buffer)
      error_code = MfpFormatString(pool, text, "%s", buffer);
    H5free_memory(buffer);
  } else if (attribute.count == 1 && H5Tget_class(attribute.type) == H5T_STRING) {
    error_code = MfpAllocate(pool, (int64_t)H5Tget_size(attribute.type) + 1, &buffer);
    if (!error_code && H5Aread(attribute.id, attribute.type, buffer) >= 0) *text = buffer;
  }
  CloseAttribute(attribute);
  return error_code;
}

static void ReadDimensions(hid_t dataset, MfpHdf5Array *array)
{
  const Attribute attribute = OpenAttribute(dataset, "DIMENSION_LIST");
  const hid_t type = H5Tvlen_create(H5T_STD_REF_OBJ);
  hvl_t lists[MFP_HDF5_MAX_RANK] = {0};
  if (attribute.count == array->rank && array->rank > 0 && array->rank <= MFP_HDF5_MAX_RANK &&
      H5Aread(attribute.id, type, lists) >= 0)
    for (int k = 0; k < array->rank; k++) {
      if (lists[k].len) array->attributes.dimensions[k] = *(hobj_ref_t *)lists[k].p;
      H5free_memory(lists[k].p);
    }
  H5Tclose(type);
  CloseAttribute(attribute);
}

static void ReadMissingValues(const MfpHdf5Input *file, hid_t dataset, hid_t type,
                              MfpHdf5Attributes *attributes)
{
  double *fills = attributes->fill_values;
  bool is_range_real = false;
  attributes->fill_count = ReadNumbers(dataset, "_FillValue", 1, fills, nullptr);
  if (!attributes->fill_count && file->is_netcdf && H5Tget_size(type) > 1) { // netCDF's default for the type
    const hid_t properties = H5Dget_create_plist(dataset);
    H5D_fill_value_t status;
    attributes->fill_count = H5Pfill_value_defined(properties, &status) >= 0 &&
                             status == H5D_FILL_VALUE_USER_DEFINED &&
                             H5Pget_fill_value(properties, H5T_NATIVE_DOUBLE, fills) >= 0;
    H5Pclose(properties);
  }
  attributes->fill_count += ReadNumbers(dataset, "missing_value", MFP_HDF5_MAX_FILL_COUNT - 1,
                                        fills + attributes->fill_count, nullptr);
  ReadNumbers(dataset, "valid_min", 1, &attributes->valid_range[0], &is_range_real);
  ReadNumbers(dataset, "valid_max", 1, &attributes->valid_range[1], &is_range_real);
  ReadNumbers(dataset, "valid_range", 2, attributes->valid_range, &is_range_real);
  attributes->is_range_unpacked = is_range_real && H5Tget_class(type) == H5T_INTEGER;
}

// The table format of pandas describes the field `name` in attributes such as name_kind. Its zone is pickled
// in the group's attribute `info`.
static PetscErrorCode ReadFieldKind(const MfpHdf5Input *file, hid_t dataset, MfpHdf5Array *array)
{
  const char *name, *info = "", *slash = strrchr(array->dataset, '/');

  PetscFunctionBegin;
  PetscCall(MfpFormatString(file->pool, &name, "%s_%s", array->field,
                            strcmp(array->field, "index") != 0 ? "dtype" : "kind"));
  PetscCall(ReadText(file->pool, dataset, name, &array->attributes.kind));
  if (strncmp(array->attributes.kind, "datetime64", 10) != 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(
      MfpFormatString(file->pool, &name, "/%.*s", slash ? (int)(slash - array->dataset) : 0, array->dataset));
  const hid_t group = H5Gopen2(file->id, name, H5P_DEFAULT);
  const PetscErrorCode error_code = ReadText(file->pool, group, "info", &info);
  H5Gclose(group);
  const char *zone = strstr(info, "Vtz\np"), *value = zone ? strchr(zone + 5, '\n') : nullptr;
  PetscCall(error_code);
  if (!value || value[1] == 'N') PetscFunctionReturn(PETSC_SUCCESS);
  // A zone's name, such as Europe/Paris, is the only pickled string with a slash.
  const char *end = strchr(value, '/'), *start = end ? memrchr(value, '\n', (size_t)(end - value)) : nullptr;
  start = start ? memchr(start, 'V', (size_t)(end - start)) : nullptr;
  array->attributes.zone = "UTC";
  if (start)
    PetscCall(MfpFormatString(file->pool, &array->attributes.zone, "%.*s", (int)strcspn(start + 1, "\n"),
                              start + 1));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHdf5ReadAttributes(const MfpHdf5Input *file, hid_t dataset, hid_t type, MfpHdf5Array *array)
{
  MfpHdf5Attributes *attributes = &array->attributes;
  const char *is_unsigned = "", *class = "", *name = "", *scale = "", *offset = "", *missing = "";
  const struct {
    const char *name, **text;
  } texts[] = {{"units", &attributes->units},
               {"calendar", &attributes->calendar},
               {"bounds", &attributes->bounds},
               {"cf_role", &attributes->role},
               {"kind", &attributes->kind},
               {"value_type", &attributes->kind},
               {"tz", &attributes->zone},
               {"_Unsigned", &is_unsigned},
               {"scale_factor", &scale},
               {"add_offset", &offset},
               {"missing_value", &missing},
               {"CLASS", &class},
               {"NAME", &name}};

  PetscFunctionBegin;
  *attributes = (MfpHdf5Attributes){.scale = 1, .valid_range = {-INFINITY, INFINITY}};
  for (size_t k = 0; k < sizeof texts / sizeof *texts; k++) *texts[k].text = "";
  if (array->field) PetscFunctionReturn(ReadFieldKind(file, dataset, array));
  for (size_t k = 0; k < sizeof texts / sizeof *texts; k++)
    PetscCall(ReadText(file->pool, dataset, texts[k].name, texts[k].text));
  // PyTables pickles what is not a string: None, or a zone such as UTC.
  if (!strcmp(attributes->zone, "N.")) attributes->zone = "";
  else if (strchr(attributes->zone, '\n')) attributes->zone = "UTC";
  if (H5Aexists(dataset, "index_class") > 0 && !strcmp(attributes->kind, "integer"))
    attributes->kind = "period";
  if (!strcmp(attributes->kind, "date")) // Python's ordinals
    attributes->units = "days since 0000-12-31", attributes->calendar = "proleptic_gregorian";
  attributes->is_dimension = !strcmp(class, "DIMENSION_SCALE");
  attributes->is_placeholder = strstr(name, "not a netCDF variable");
  ReadDimensions(dataset, array);
  if (array->is_text) PetscFunctionReturn(PETSC_SUCCESS);
  ReadNumbers(dataset, "scale_factor", 1, &attributes->scale, nullptr);
  ReadNumbers(dataset, "add_offset", 1, &attributes->offset, nullptr);
  if (MfpWordIsInList(is_unsigned, "true") && H5Tget_class(type) == H5T_INTEGER)
    attributes->modulus = pow(256, (double)H5Tget_size(type));
  ReadMissingValues(file, dataset, type, attributes);
  // Some writers give these numbers as text.
  MfpNumberScan(scale, &attributes->scale), MfpNumberScan(offset, &attributes->offset);
  if (*missing)
    attributes->fill_count +=
        MfpNumberScan(missing, &attributes->fill_values[attributes->fill_count]) != nullptr;
  PetscFunctionReturn(PETSC_SUCCESS);
}

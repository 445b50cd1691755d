// Reads and writes the attributes and datasets of an HDF5 file.
#include "io/store/file_private.h"

#include "backend/backend.h"
#include "base/phase.h"
#include "io/store/disk.h"

enum { MIN_WRITEBACK_BYTES = 4 << 20 };

/// Strings have a fixed width, because MPI-IO cannot write variable-length types.
static hid_t CreateTextType(MfpFile file, size_t width)
{
  const hid_t type = MfpFileTrackHandle(file, H5Tcopy(H5T_C_S1));
  H5Tset_size(type, width + 1);
  H5Tset_cset(type, H5T_CSET_UTF8);
  return type;
}

static hid_t GetNumberType(MfpNumberType type)
{
  return type == MFP_FLOAT64 ? H5T_NATIVE_DOUBLE : type == MFP_FLOAT32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_INT64;
}

static bool WriteAttribute(MfpFile file, hid_t object, const char *name, hid_t type, const void *value)
{
  const hid_t space = MfpFileTrackHandle(file, H5Screate(H5S_SCALAR));
  return H5Awrite(MfpFileTrackHandle(file, H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT)),
                  type, value) >= 0;
}

PetscErrorCode MfpFileSetText(MfpFile file, const char *name, const char *text)
{
  PetscFunctionBegin;
  PetscCall(MfpFileReserveSpace(file, (int64_t)strlen(text)));
  PetscCall(MfpFileFinishOperation(
      file, WriteAttribute(file, file->id, name, CreateTextType(file, strlen(text)), text), name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileSetInteger(MfpFile file, const char *name, int64_t value)
{
  return MfpFileFinishOperation(file, WriteAttribute(file, file->id, name, H5T_NATIVE_INT64, &value), name);
}

/// Opens an attribute that is a single value of the given class; otherwise returns an invalid handle.
static hid_t OpenAttribute(MfpFile file, const char *name, H5T_class_t class, hid_t *type)
{
  const hid_t attribute = MfpFileTrackHandle(file, H5Aopen(file->id, name, H5P_DEFAULT));
  *type = MfpFileTrackHandle(file, H5Aget_type(attribute));
  const bool is_valid =
      H5Sget_simple_extent_npoints(MfpFileTrackHandle(file, H5Aget_space(attribute))) == 1 &&
      H5Tget_class(*type) == class && H5Tis_variable_str(*type) <= 0;
  return is_valid ? attribute : H5I_INVALID_HID;
}

PetscErrorCode MfpFileGetText(MfpFile file, const char *name, MfpPool pool, const char **text)
{
  hid_t type;
  char *buffer;

  PetscFunctionBegin;
  const hid_t attribute = OpenAttribute(file, name, H5T_STRING, &type);
  PetscCall(MfpAllocate(pool, H5Tget_size(type) + 1, &buffer));
  PetscCall(MfpFileFinishOperation(file, attribute < 0 || H5Aread(attribute, type, buffer) >= 0, name));
  *text = buffer;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileGetInteger(MfpFile file, const char *name, int64_t *value)
{
  hid_t type;
  const hid_t attribute = OpenAttribute(file, name, H5T_INTEGER, &type);
  *value = 0;
  return MfpFileFinishOperation(file, attribute < 0 || H5Aread(attribute, H5T_NATIVE_INT64, value) >= 0,
                                name);
}

static hid_t CreateDataspace(MfpFile file, int dimension_count, const int64_t *shape)
{
  hsize_t sizes[MFP_MAX_DIMENSION_COUNT];
  for (int d = 0; d < dimension_count; d++) sizes[d] = shape[d];
  return MfpFileTrackHandle(file, dimension_count ? H5Screate_simple(dimension_count, sizes, nullptr)
                                                  : H5Screate(H5S_SCALAR));
}

/// Transfers this rank's box between memory and a dataset. A rank with an empty box still participates.
static bool TransferBox(MfpFile file, hid_t dataset, const MfpSlab *slab, hid_t type, bool writing,
                        void *values)
{
  const hid_t stored = MfpFileTrackHandle(file, H5Dget_space(dataset)),
              transfer = MfpFileTrackHandle(file, H5Pcreate(H5P_DATASET_XFER));
  hsize_t first[MFP_MAX_DIMENSION_COUNT], count[MFP_MAX_DIMENSION_COUNT];
  int64_t shape[MFP_MAX_DIMENSION_COUNT];
  char placeholder;

  if (H5Sget_simple_extent_npoints(stored) == 0) return true;
  if (slab->replicated || !slab->dimension_count) {
    if (!writing) return H5Dread(dataset, type, H5S_ALL, H5S_ALL, transfer, values) >= 0;
    return file->rank > 0 && !file->image ? dataset >= 0
                                          : H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, transfer, values) >= 0;
  }
  for (int d = 0; d < slab->dimension_count; d++) {
    first[d] = slab->box[d].first;
    count[d] = shape[d] = slab->box[d].count;
  }
  const hid_t memory = CreateDataspace(file, slab->dimension_count, shape);
  if (H5Sget_simple_extent_npoints(memory) > 0) {
    H5Sselect_hyperslab(stored, H5S_SELECT_SET, first, nullptr, count, nullptr);
  } else {
    H5Sselect_none(stored);
    H5Sselect_none(memory);
    values = &placeholder;
  }
  // A checksum must not cover a lost write, and HDF5 detects failures only in independent writes.
  if (file->temporary_path && file->rank_count > 1 && !file->with_checksum)
    H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
  return (writing ? H5Dwrite(dataset, type, memory, stored, transfer, values)
                  : H5Dread(dataset, type, memory, stored, transfer, values)) >= 0;
}

static PetscErrorCode CreateDataset(MfpFile file, const char *name, const MfpSlab *slab, hid_t type)
{
  int64_t bytes = (int64_t)H5Tget_size(type);

  PetscFunctionBegin;
  for (int d = 0; d < slab->dimension_count; d++) bytes *= slab->shape[d];
  PetscCall(MfpFileReserveSpace(file, bytes));
  const hid_t links = MfpFileTrackHandle(file, H5Pcreate(H5P_LINK_CREATE)),
              layout = MfpFileTrackHandle(file, H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_create_intermediate_group(links, true);
  H5Pset_char_encoding(links, H5T_CSET_UTF8);
  H5Pset_fill_time(layout, H5D_FILL_TIME_NEVER);
  const hid_t space = CreateDataspace(file, slab->dimension_count, slab->shape);
  const hid_t dataset =
      MfpFileTrackHandle(file, H5Dcreate2(file->id, name, type, space, links, layout, H5P_DEFAULT));
  const bool created =
      slab->axes ? WriteAttribute(file, dataset, "axes", CreateTextType(file, strlen(slab->axes)), slab->axes)
                 : dataset >= 0;
  PetscCall(MfpFileFinishOperation(file, created, name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static hid_t OpenDataset(MfpFile file, const char *name)
{
  return MfpFileTrackHandle(file, H5Dopen2(file->id, name, H5P_DEFAULT));
}

/// Collective. Writes every rank's box to each rank's copy of a file in memory.
static PetscErrorCode WriteAllBoxes(MfpFile file, const char *name, MfpSlab slab, const void *values)
{
  constexpr int64_t max_message_bytes = 1 << 30;
  const bool is_replicated = slab.replicated || !slab.dimension_count;
  const hid_t type = GetNumberType(slab.type);

  PetscFunctionBegin;
  for (int owner = 0; owner < (is_replicated ? 1 : file->rank_count); owner++) {
    MfpSlab part = slab;
    MfpPool scratch;
    char *bytes = (char *)values;
    int64_t byte_count = (int64_t)H5Tget_size(type);
    PetscCallMPI(MPI_Bcast(part.box, sizeof part.box, MPI_BYTE, owner, file->comm));
    for (int d = 0; d < slab.dimension_count; d++)
      byte_count *= is_replicated ? slab.shape[d] : part.box[d].count;
    PetscCall(MfpPoolCreate(file->pool, &scratch));
    if (file->rank != owner) PetscCall(MfpAllocate(scratch, byte_count, &bytes));
    for (int64_t offset = 0; offset < byte_count; offset += max_message_bytes)
      PetscCallMPI(MPI_Bcast(bytes + offset, (int)PetscMin(max_message_bytes, byte_count - offset), MPI_BYTE,
                             owner, file->comm));
    PetscCall(MfpFileFinishOperation(
        file, TransferBox(file, OpenDataset(file, name), &part, type, true, bytes), name));
    PetscCall(MfpPoolDestroy(&scratch));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int64_t GetLocalByteCount(const MfpSlab *slab)
{
  int64_t byte_count = (int64_t)H5Tget_size(GetNumberType(slab->type));
  for (int d = 0; d < slab->dimension_count; d++)
    byte_count *= slab->replicated ? slab->shape[d] : slab->box[d].count;
  return byte_count;
}

/// Makes this rank's part of `slab` current on the host, if `values` is in a buffer.
static PetscErrorCode AccessOnHost(const MfpSlab *slab, const void *values, MfpAccess access)
{
  MfpGetHostBytes(values, GetLocalByteCount(slab), access);
  return MfpBackendSynchronize();
}

PetscErrorCode MfpFileWrite(MfpFile file, const char *name, MfpSlab slab, const void *values)
{
  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_OUTPUT);
  PetscCall(AccessOnHost(&slab, values, MFP_READ));
  hid_t dataset = OpenDataset(file, name);
  if (dataset < 0) {
    PetscCall(CreateDataset(file, name, &slab, GetNumberType(slab.type)));
    dataset = OpenDataset(file, name);
  }
  if (file->image) PetscCall(WriteAllBoxes(file, name, slab, values));
  else
    PetscCall(MfpFileFinishOperation(
        file, TransferBox(file, dataset, &slab, GetNumberType(slab.type), true, (void *)values), name));
  if (file->temporary_path && (file->unflushed_bytes += GetLocalByteCount(&slab)) >= MIN_WRITEBACK_BYTES) {
    MfpDiskBeginWriteback(file->temporary_path);
    file->unflushed_bytes = 0;
  }
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileGetShape(MfpFile file, const char *name, MfpSlab *slab)
{
  const hid_t space = MfpFileTrackHandle(file, H5Dget_space(OpenDataset(file, name)));
  hsize_t sizes[H5S_MAX_RANK];

  slab->dimension_count = space < 0 ? -1 : H5Sget_simple_extent_dims(space, sizes, nullptr);
  for (int d = 0; d < PetscMin(slab->dimension_count, MFP_MAX_DIMENSION_COUNT); d++)
    slab->shape[d] = (int64_t)sizes[d];
  return MfpFileFinishOperation(file, slab->dimension_count <= MFP_MAX_DIMENSION_COUNT, name);
}

PetscErrorCode MfpFileRead(MfpFile file, const char *name, MfpSlab slab, void *values)
{
  MfpSlab stored;

  PetscFunctionBegin;
  PetscCall(MfpFileGetShape(file, name, &stored));
  MfpCheck(stored.dimension_count >= 0, file->comm, "%s holds no %s", file->path, name);
  MfpCheck(stored.dimension_count == slab.dimension_count, file->comm,
           "%s in %s has %d dimensions, and this run needs %d", name, file->path, stored.dimension_count,
           slab.dimension_count);
  for (int d = 0; d < slab.dimension_count; d++)
    MfpCheck(stored.shape[d] == slab.shape[d], file->comm,
             "%s in %s has size %" PRId64 " where this run needs %" PRId64, name, file->path, stored.shape[d],
             slab.shape[d]);
  PetscCall(AccessOnHost(&slab, values, MFP_WRITE));
  PetscCall(MfpFileFinishOperation(
      file, TransferBox(file, OpenDataset(file, name), &slab, GetNumberType(slab.type), false, values),
      name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileWriteStrings(MfpFile file, const char *name, MfpList strings)
{
  const MfpSlab slab = MFP_REPLICATED(MFP_INT64, nullptr, strings.count);
  size_t width = 0;
  char *table;

  PetscFunctionBegin;
  for (int i = 0; i < strings.count; i++) width = PetscMax(width, strlen(strings.items[i]));
  PetscCall(MfpAllocate(file->pool, strings.count * (width + 1), &table));
  for (int i = 0; (file->rank == 0 || file->image) && i < strings.count; i++)
    memcpy(table + i * (width + 1), strings.items[i], strlen(strings.items[i]) + 1);
  PetscCall(CreateDataset(file, name, &slab, CreateTextType(file, width)));
  PetscCall(MfpFileFinishOperation(
      file, TransferBox(file, OpenDataset(file, name), &slab, CreateTextType(file, width), true, table),
      name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFileReadStrings(MfpFile file, const char *name, MfpPool pool, MfpList *strings)
{
  MfpSlab slab = {.replicated = true};
  char *table;

  PetscFunctionBegin;
  PetscCall(MfpFileGetShape(file, name, &slab));
  MfpCheck(slab.dimension_count == 1 && slab.shape[0] < INT_MAX, file->comm, "%s holds no list %s",
           file->path, name);
  const hid_t dataset = OpenDataset(file, name);
  const size_t width = H5Tget_size(MfpFileTrackHandle(file, H5Dget_type(dataset)));
  strings->count = (int)slab.shape[0];
  PetscCall(MfpAllocate(pool, strings->count, &strings->items));
  PetscCall(MfpAllocate(pool, strings->count * (width + 1), &table));
  for (int i = 0; i < strings->count; i++) strings->items[i] = table + i * (width + 1);
  PetscCall(MfpFileFinishOperation(
      file, TransferBox(file, dataset, &slab, CreateTextType(file, width), false, table), name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

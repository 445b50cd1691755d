#include "graphon/mean_device.h"

#include "backend/launch.h"
#include "graphon/mean_private.h"

const char mfp_means_source[] = {
#embed "../kernels/means.h" suffix(, 0)
};

enum : int { MIN_TILE_SIZE = 128, MAX_TILE_COUNT = 16384 };

typedef struct MfpMeanDevice {
  MfpKernel project, reduce, scan, multiply;
  int fields_per_population, rank_count;
  int64_t tile_count;
  MfpMeanTile *tiles;
  int64_t *first_tiles; ///< [local cells + 1]
  MfpCellMap *cell_maps;
  int *particle_cells;  ///< nullptr if there is one local cell.
  double *tile_moments; ///< [fields][tile_count][order]; nullptr if the tiles are the cells.

  /// The matrix from moments to coefficients, in compressed sparse row format.
  int64_t row_count, column_count, *row_start;
  int *columns;
  double *entries;
} MfpMeanDevice;

/// Every cell has at least one tile, and no tile splits an antithetic pair.
static PetscErrorCode CreateTiles(MfpPool pool, MfpMeanOperator mean)
{
  const MfpCells *cells = &mean->cells;
  const int64_t local_count = mean->labels->local.count;
  const int64_t tile_size = MIN_TILE_SIZE * (1 + local_count / MIN_TILE_SIZE / MAX_TILE_COUNT);
  MfpMeanDevice *device = mean->device;

  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(pool, cells->count + local_count / tile_size, &device->tiles));
  PetscCall(MfpBufferCreate(pool, cells->count + 1, &device->first_tiles));
  PetscCall(MfpBufferCreate(pool, cells->count, &device->cell_maps));
  if (cells->count > 1) PetscCall(MfpBufferCreate(pool, local_count, &device->particle_cells));
  for (int cell = 0; cell < cells->count; cell++) {
    const int64_t end = cells->first[cell + 1];
    int64_t first = cells->first[cell];
    device->cell_maps[cell] = (MfpCellMap){.center = (cells->edge[cell] + cells->edge[cell + 1]) / 2,
                                           .scale = 2 / (cells->edge[cell + 1] - cells->edge[cell])};
    for (int64_t i = first; i < end && device->particle_cells; i++) device->particle_cells[i] = cell;
    do {
      device->tiles[device->tile_count++] =
          (MfpMeanTile){.first = first, .count = (int)PetscMin(tile_size, end - first), .cell = cell};
      first += tile_size;
    } while (first < end);
    device->first_tiles[cell + 1] = device->tile_count;
  }
  if (device->tile_count > cells->count || mean->diagonal.partial)
    PetscCall(
        MfpBufferCreate(pool, mean->field_count * device->tile_count * cells->order, &device->tile_moments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AllocateMatrix(MfpPool pool, int64_t entry_count, MfpMeanDevice *device)
{
  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(pool, device->row_count + 1, &device->row_start));
  PetscCall(MfpBufferCreate(pool, entry_count, &device->columns));
  PetscCall(MfpBufferCreate(pool, entry_count, &device->entries));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CopyExpansionRows(MfpPool pool, MfpMeanOperator mean)
{
  const int64_t size = mean->size, first_row = mean->local_cells.first * mean->graphon->order;
  MfpMeanDevice *device = mean->device;

  PetscFunctionBegin;
  device->row_count = mean->local_cells.count * mean->graphon->order;
  device->column_count = size;
  PetscCall(AllocateMatrix(pool, device->row_count * size, device));
  for (int64_t i = 0; i < device->row_count; i++) {
    device->row_start[i + 1] = (i + 1) * size;
    for (int j = 0; j < size; j++) {
      device->columns[i * size + j] = j;
      device->entries[i * size + j] =
          mean->graphon->matrix[mean->transposed ? j * size + first_row + i : (first_row + i) * size + j];
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CopyNetworkRows(MfpPool pool, MfpMeanOperator mean)
{
  MfpMeanDevice *device = mean->device;
  Mat matrix = mean->network.local_rows;
  PetscInt row_count, column_count;
  MfpPool scratch;
  MatInfo info;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  if (mean->transposed) {
    PetscCall(MatTranspose(mean->network.local_rows, MAT_INITIAL_MATRIX, &matrix));
    PetscCall(MfpPoolAdopt(scratch, matrix));
  }
  PetscCall(MatGetSize(matrix, &row_count, &column_count));
  PetscCall(MatGetInfo(matrix, MAT_LOCAL, &info));
  device->row_count = row_count;
  device->column_count = column_count;
  PetscCall(AllocateMatrix(pool, (int64_t)info.nz_used, device));
  for (PetscInt row = 0; row < row_count; row++) {
    const int64_t first = device->row_start[row];
    const PetscInt *columns;
    const double *entries;
    PetscInt count;
    PetscCall(MatGetRow(matrix, row, &count, &columns, &entries));
    for (PetscInt k = 0; k < count; k++)
      device->columns[first + k] = (int)columns[k], device->entries[first + k] = entries[k];
    device->row_start[row + 1] = first + count;
    PetscCall(MatRestoreRow(matrix, row, &count, &columns, &entries));
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeanSetUpDevice(MfpPool pool, MfpMeanOperator mean, int fields_per_population,
                                  double *message)
{
  const char *sources[] = {nullptr, mfp_means_source, nullptr};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &mean->device));
  MfpMeanDevice *device = mean->device;
  device->fields_per_population = fields_per_population;
  PetscCallMPI(MPI_Comm_size(mean->labels->comm, &device->rank_count));
  if (mean->size)
    mean->message = message, mean->moments = message + mean->local_cells.first * mean->graphon->order;
  PetscCall(CreateTiles(pool, mean));
  PetscCall((mean->network.matrix ? CopyNetworkRows : CopyExpansionRows)(pool, mean));
  PetscCall(MfpFormatString(pool, &sources[0], "#define MFP_ORDER %d\n", mean->graphon->order));
  PetscCall(MfpKernelCreate(sources, "ProjectTiles", &device->project));
  PetscCall(MfpKernelCreate(sources, "ReduceTiles", &device->reduce));
  PetscCall(MfpKernelCreate(sources, "ScanTiles", &device->scan));
  PetscCall(MfpKernelCreate(sources, "MultiplySparse", &device->multiply));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the device address of an array in the layout of the moments.
static MfpFieldArray GetCellArray(MfpMeanOperator mean, double *first_cell, MfpAccess access)
{
  const MfpCells *cells = &mean->cells;
  const int64_t extent =
      (mean->field_count - 1) * mean->field_stride + (cells->count - 1) * cells->stride + cells->order;
  return (MfpFieldArray){.data = MfpGetDeviceArray(first_cell, cells->count ? extent : 0, access),
                         .field_stride = mean->field_stride,
                         .index_stride = cells->stride};
}

/// Returns the device address of an array [fields][count][width], which may be nullptr.
static MfpFieldArray GetDenseArray(MfpMeanOperator mean, double *array, int64_t count, int width,
                                   MfpAccess access)
{
  return (MfpFieldArray){.data = MfpGetDeviceArray(array, mean->field_count * count * width, access),
                         .field_stride = count * width,
                         .index_stride = width};
}

/// `access` applies to the arrays that the projection writes. A message is zeroed beforehand, so its gaps are
/// current on the device.
static MfpMeanArguments GetArguments(MfpMeanOperator mean, MfpAccess access)
{
  const MfpMeanDevice *device = mean->device;
  const MfpLabels *labels = mean->labels;
  const MfpCells *cells = &mean->cells;
  const int64_t local_count = labels->local.count;

  return (MfpMeanArguments){
      .field_count = mean->field_count,
      .tile_count = device->tile_count,
      .cell_count = cells->count,
      .lane_count = MfpChooseLaneCount(local_count, device->tile_count),
      .copy_count = labels->copy_count,
      .tiles = MfpGetDeviceArray(device->tiles, device->tile_count, MFP_READ),
      .first_tiles = MfpGetDeviceArray(device->first_tiles, cells->count + 1, MFP_READ),
      .cell_maps = MfpGetDeviceArray(device->cell_maps, cells->count, MFP_READ),
      .labels = MfpGetDeviceArray(labels->u, cells->order > 1 || mean->diagonal.partial ? local_count : 0,
                                  MFP_READ),
      .weights = MfpGetDeviceArray(labels->weight, labels->uniform_weight > 0 ? 0 : local_count, MFP_READ),
      .uniform_weight = labels->uniform_weight,
      .tile_moments = GetDenseArray(mean, device->tile_moments, device->tile_count, cells->order, access),
      .moments = GetCellArray(mean, mean->moments, access),
      .prefix_terms = GetDenseArray(mean, mean->diagonal.partial, local_count, 1, access),
      .is_transposed = mean->transposed};
}

/// Restricts `array` to formula k of each population.
static MfpFieldArray SelectFormula(MfpMeanOperator mean, MfpFieldArray array, int k)
{
  if (array.data) array.data += k * array.field_stride;
  array.field_stride *= mean->device->fields_per_population;
  return array;
}

PetscErrorCode MfpMeanProjectOnDevice(MfpMeanOperator mean, int k, const double *f, int64_t population_stride)
{
  if (mean->labels->local.count == 0) return PETSC_SUCCESS;
  MfpMeanArguments arguments = GetArguments(mean, MFP_WRITE);
  arguments.field_count /= mean->device->fields_per_population;
  const int64_t extent = (arguments.field_count - 1) * population_stride + mean->labels->local.count;
  arguments.values = (MfpFieldArray){.data = (double *)MfpGetDeviceArray(f, extent, MFP_READ),
                                     .field_stride = population_stride,
                                     .index_stride = 1};
  arguments.tile_moments =
      SelectFormula(mean, mean->device->tile_moments ? arguments.tile_moments : arguments.moments, k);
  arguments.prefix_terms = SelectFormula(mean, arguments.prefix_terms, k);
  return MfpKernelLaunchThreads(
      mean->device->project, arguments.field_count * arguments.tile_count * arguments.lane_count, &arguments);
}

PetscErrorCode MfpMeanReduceOnDevice(MfpMeanOperator mean)
{
  const MfpMeanDevice *device = mean->device;

  PetscFunctionBegin;
  if (device->tile_moments && device->tile_count) {
    const MfpMeanArguments arguments = GetArguments(mean, MFP_READ_WRITE);
    PetscCall(MfpKernelLaunchThreads(device->reduce,
                                     32 * arguments.field_count * arguments.cell_count * mean->graphon->order,
                                     &arguments));
  }
  if (mean->diagonal.partial && device->rank_count > 1)
    MfpBufferCopy(mean->diagonal.prefix_moments, mean->message, MfpMeanGetMessageSize(mean));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// `input` and `output` are host addresses.
static PetscErrorCode MultiplyRows(MfpMeanOperator mean, double *input, double *output)
{
  const MfpMeanDevice *device = mean->device;
  const int64_t entry_count = device->row_start[device->row_count], field_count = mean->field_count;
  const int64_t index_stride = mean->size ? 1 : field_count;
  const MfpSparseProductArguments arguments = {
      .field_count = field_count,
      .row_count = device->row_count,
      .lane_count = MfpChooseLaneCount(entry_count, device->row_count),
      .row_start = MfpGetDeviceArray(device->row_start, device->row_count + 1, MFP_READ),
      .columns = MfpGetDeviceArray(device->columns, entry_count, MFP_READ),
      .entries = MfpGetDeviceArray(device->entries, entry_count, MFP_READ),
      .input = {MfpGetDeviceArray(input, field_count * device->column_count, MFP_READ), mean->field_stride,
                index_stride},
      .output = {
          MfpGetDeviceArray(output, field_count * (mean->size ? mean->size : device->row_count), MFP_WRITE),
          mean->field_stride, index_stride}};

  return MfpKernelLaunchThreads(device->multiply, field_count * device->row_count * arguments.lane_count,
                                &arguments);
}

/// On one rank, the matrix's columns are its nodes, so nothing is exchanged.
static PetscErrorCode FinishNetworkOnDevice(MfpMeanOperator mean)
{
  double *columns = mean->network.column_values;

  PetscFunctionBegin;
  if (mean->device->rank_count == 1)
    PetscFunctionReturn(MultiplyRows(mean, mean->moments, mean->coefficients));
  if (mean->transposed) PetscCall(MultiplyRows(mean, mean->moments, columns));
  PetscCall(MfpMeanExchangeColumns(mean));
  if (!mean->transposed) PetscCall(MultiplyRows(mean, columns, mean->coefficients));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeanFinishOnDevice(MfpMeanOperator mean)
{
  const MfpMeanDevice *device = mean->device;
  const int order = mean->graphon->order;

  PetscFunctionBegin;
  if (mean->network.matrix) PetscFunctionReturn(FinishNetworkOnDevice(mean));
  PetscCall(MultiplyRows(mean, mean->message, mean->coefficients));
  if (!mean->graphon->below) PetscFunctionReturn(PETSC_SUCCESS);
  if (device->rank_count > 1) PetscCall(MfpMeanScanRanks(mean));
  if (device->tile_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  MfpMeanArguments arguments = GetArguments(mean, MFP_READ_WRITE);
  arguments.below = MfpGetDeviceArray(mean->diagonal.below, arguments.cell_count * order * order, MFP_READ);
  if (device->rank_count > 1)
    arguments.prefix_moments =
        GetCellArray(mean, mean->diagonal.prefix_moments + mean->local_cells.first * order, MFP_READ);
  PetscCall(
      MfpKernelLaunchThreads(device->scan, 32 * arguments.field_count * arguments.tile_count, &arguments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

int MfpMeanGetOrder(MfpMeanOperator mean)
{
  return mean->graphon->order;
}

MfpMeanView MfpMeanGetView(MfpMeanOperator mean, int k)
{
  const MfpMeanDevice *device = mean->device;
  const MfpCells *cells = &mean->cells;
  const int64_t local_count = mean->labels->local.count;
  const MfpFieldArray coefficients = SelectFormula(mean, GetCellArray(mean, mean->coefficients, MFP_READ), k);
  const MfpFieldArray prefix_terms =
      SelectFormula(mean, GetDenseArray(mean, mean->diagonal.partial, local_count, 1, MFP_READ), k);

  return (MfpMeanView){.coefficients = coefficients.data,
                       .prefix_terms = prefix_terms.data,
                       .coefficient_stride = coefficients.field_stride,
                       .prefix_stride = prefix_terms.field_stride,
                       .labels =
                           MfpGetDeviceArray(mean->labels->u, cells->order > 1 ? local_count : 0, MFP_READ),
                       .particle_cells = MfpGetDeviceArray(device->particle_cells, local_count, MFP_READ),
                       .cell_maps = MfpGetDeviceArray(device->cell_maps, cells->count, MFP_READ),
                       .cell_stride = cells->stride};
}

#include "graphon/mean_private.h"

#include <cblas.h>
#include <string.h>

#include "backend/backend.h"
#include "base/phase.h"

/// Returns the range of cells that contain the particles of `rank`.
static MfpRange GetRankCells(const MfpMesh *mesh, const MfpLabels *labels, int rank_count, int rank)
{
  const MfpRange local_range = MfpPartitionRange(labels->global_count / labels->copy_count, rank_count, rank);
  if (local_range.count == 0) return (MfpRange){0, 0};
  const int first = MfpMeshFindCell(mesh, MfpLabelsGetLabel(labels, local_range.first * labels->copy_count));
  const int last = MfpMeshFindCell(
      mesh, MfpLabelsGetLabel(labels, (local_range.first + local_range.count - 1) * labels->copy_count));
  return (MfpRange){first, last - first + 1};
}

static PetscErrorCode SetUpCells(MfpPool pool, MfpMeanOperator mean)
{
  const MfpLabels *labels = mean->labels;
  const MfpMesh *mesh = &mean->graphon->mesh;
  int64_t *first;
  int rank, rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(labels->comm, &rank));
  PetscCallMPI(MPI_Comm_size(labels->comm, &rank_count));
  mean->local_cells = GetRankCells(mesh, labels, rank_count, rank);
  PetscCall(MfpAllocate(pool, mean->local_cells.count + 1, &first));
  for (int64_t k = 1; k < mean->local_cells.count; k++)
    first[k] = MfpLabelsCountBelow(labels, mesh->edge[mean->local_cells.first + k]) - labels->local.first;
  first[mean->local_cells.count] = labels->local.count;
  bool one_particle_per_cell = mean->graphon->order == 1;
  for (int64_t k = 0; k <= mean->local_cells.count; k++) one_particle_per_cell &= first[k] == k;
  mean->cells = (MfpCells){.count = (int)mean->local_cells.count,
                           .order = mean->graphon->order,
                           .stride = mean->graphon->order,
                           .edge = mesh->edge + mean->local_cells.first,
                           .first = first,
                           .one_particle_per_cell = one_particle_per_cell,
                           .u = labels->u,
                           .weight = labels->weight,
                           .uniform_weight = labels->uniform_weight};
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Each rank has one slot for each of its nodes, so a node whose particles span ranks has consecutive slots.
/// Sets slot_first [nodes + 1] to each node's first slot.
static PetscErrorCode NumberSlots(MfpPool pool, MfpMeanOperator mean, PetscInt **slot_first)
{
  const MfpMesh *mesh = &mean->graphon->mesh;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(mean->labels->comm, &rank_count));
  PetscCall(MfpAllocate(pool, (int64_t)mesh->cell_count + 1, slot_first));
  for (int rank = 0; rank < rank_count; rank++) {
    const MfpRange nodes = GetRankCells(mesh, mean->labels, rank_count, rank);
    for (int64_t node = nodes.first; node < nodes.first + nodes.count; node++) (*slot_first)[node + 1]++;
  }
  for (int node = 0; node < mesh->cell_count; node++) (*slot_first)[node + 1] += (*slot_first)[node];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// This rank's rows of the network's matrix from slots to slots, in compressed sparse rows. Its product sums
/// a node's partial moments and also broadcasts the node's mean.
typedef struct {
  PetscInt *slot_first;   ///< [nodes + 1] see NumberSlots
  PetscInt *slot_columns; ///< [slots] the column of each slot that a local row uses
  PetscInt *row_start, *columns;
  double *weights;
} SlotMatrix;

/// Returns the number of entries. Stores them if `matrix` has their arrays, and otherwise sets slot_columns
/// to 1 for the slots that they use.
static int64_t VisitEntries(MfpMeanOperator mean, const SlotMatrix *matrix)
{
  const MfpNetwork *network = &mean->graphon->network;
  const int64_t *start = network->row_start + mean->local_cells.first;
  int64_t entry_count = 0;

  for (int64_t row = 0; row < mean->local_cells.count; row++) {
    for (int64_t edge = start[row]; edge < start[row + 1]; edge++) {
      const PetscInt *slots = matrix->slot_first + network->column[edge];
      for (PetscInt slot = slots[0]; slot < slots[1]; slot++, entry_count++)
        if (matrix->columns) {
          matrix->columns[entry_count] = matrix->slot_columns[slot];
          matrix->weights[entry_count] = network->weight[edge];
        } else {
          matrix->slot_columns[slot] = 1;
        }
    }
    matrix->row_start[row + 1] = (PetscInt)entry_count;
  }
  return entry_count;
}

/// Creates the vector of the `count` slots that the local rows use, and the scatter that fills it.
static PetscErrorCode CreateColumnVector(MfpPool pool, MfpMeanOperator mean, PetscInt count,
                                         const PetscInt slots[])
{
  IS blocks;

  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(pool, (int64_t)count * mean->field_count, &mean->network.column_values));
  PetscCall(VecCreateSeqWithArray(PETSC_COMM_SELF, mean->field_count, count * mean->field_count,
                                  mean->network.column_values, &mean->network.columns));
  PetscCall(MfpPoolAdopt(pool, mean->network.columns));
  PetscCall(ISCreateBlock(PETSC_COMM_SELF, mean->field_count, count, slots, PETSC_COPY_VALUES, &blocks));
  PetscCall(MfpPoolAdopt(pool, blocks));
  PetscCall(VecScatterCreate(mean->network.distributed, blocks, mean->network.columns, nullptr,
                             &mean->network.scatter));
  PetscCall(MfpPoolAdopt(pool, mean->network.scatter));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Stores this rank's rows as one sequential matrix. The diagonal and off-diagonal blocks of a parallel one
/// split the few edges of a node irregularly, which makes the product three times slower.
static PetscErrorCode CreateLocalRows(MfpPool pool, MfpMeanOperator mean)
{
  const PetscInt row_count = (PetscInt)mean->local_cells.count;
  PetscInt column_count = 0, *used_slots;
  SlotMatrix matrix = {};
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(NumberSlots(scratch, mean, &matrix.slot_first));
  const PetscInt slot_count = matrix.slot_first[mean->graphon->mesh.cell_count];
  PetscCall(MfpAllocate(scratch, slot_count, &matrix.slot_columns));
  PetscCall(MfpAllocate(scratch, slot_count, &used_slots));
  PetscCall(MfpAllocate(pool, (int64_t)row_count + 1, &matrix.row_start));
  const int64_t entry_count = VisitEntries(mean, &matrix);
  MfpCheck(entry_count < PETSC_MAX_INT, PETSC_COMM_SELF,
           "graphon %s has too many edges for one rank; use more ranks", mean->graphon->name);
  // A single rank keeps every column, so that a device multiplies the moments without an exchange.
  for (PetscInt slot = 0; slot < slot_count; slot++)
    if (matrix.slot_columns[slot] || row_count == slot_count) {
      used_slots[column_count] = slot;
      matrix.slot_columns[slot] = column_count++;
    }
  PetscCall(MfpAllocate(pool, entry_count, &matrix.columns));
  PetscCall(MfpAllocate(pool, entry_count, &matrix.weights));
  VisitEntries(mean, &matrix);
  PetscCall(MatCreateSeqAIJWithArrays(PETSC_COMM_SELF, row_count, column_count, matrix.row_start,
                                      matrix.columns, matrix.weights, &mean->network.local_rows));
  PetscCall(MfpPoolAdopt(pool, mean->network.local_rows));
  PetscCall(MatCreateMAIJ(mean->network.local_rows, mean->field_count, &mean->network.matrix));
  PetscCall(MfpPoolAdopt(pool, mean->network.matrix));
  PetscCall(CreateColumnVector(pool, mean, column_count, used_slots));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetUpNetwork(MfpPool pool, MfpMeanOperator mean)
{
  const PetscInt length = (PetscInt)(mean->local_cells.count * mean->field_count);

  PetscFunctionBegin;
  mean->cells.stride = mean->field_count;
  mean->field_stride = 1;
  PetscCall(MfpBufferCreate(pool, length, &mean->moments));
  PetscCall(MfpBufferCreate(pool, length, &mean->coefficients));
  PetscCall(VecCreateMPIWithArray(mean->labels->comm, mean->field_count, length, PETSC_DETERMINE,
                                  mean->transposed ? mean->coefficients : mean->moments,
                                  &mean->network.distributed));
  PetscCall(MfpPoolAdopt(pool, mean->network.distributed));
  PetscCall(VecCreateSeqWithArray(PETSC_COMM_SELF, mean->field_count, length,
                                  mean->transposed ? mean->moments : mean->coefficients,
                                  &mean->network.rows));
  PetscCall(MfpPoolAdopt(pool, mean->network.rows));
  PetscCall(CreateLocalRows(pool, mean));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The transpose of [v < u] below is below' - [v < u] below', whose first term MfpMeanFinish adds.
static PetscErrorCode SetUpDiagonal(MfpPool pool, MfpMeanOperator mean)
{
  const int order = mean->graphon->order, block = order * order;
  const double *below = mean->graphon->below + mean->local_cells.first * block;

  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(pool, mean->local_cells.count * block, &mean->diagonal.below));
  PetscCall(MfpBufferCreate(pool, mean->field_count * mean->size, &mean->diagonal.prefix_moments));
  PetscCall(MfpBufferCreate(pool, mean->field_count * mean->labels->local.count, &mean->diagonal.partial));
  for (int64_t first = 0; first < mean->local_cells.count * block; first += block)
    for (int a = 0; a < order; a++)
      for (int b = 0; b < order; b++)
        mean->diagonal.below[first + a * order + b] =
            mean->transposed ? -below[first + b * order + a] : below[first + a * order + b];
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeanCreate(MfpPool pool, const MfpGraphon *graphon, const MfpLabels *labels,
                             bool transposed, int field_count, MfpMeanOperator *created)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  MfpMeanOperator mean = *created;
  *mean = (struct MfpMean_){
      .graphon = graphon, .labels = labels, .transposed = transposed, .field_count = field_count};
  MfpCheck(graphon->kind != MFP_GRAPHON_NETWORK || labels->global_count >= graphon->mesh.cell_count,
           labels->comm, "%" PRId64 " players are too few for %s: each of its %d nodes needs one",
           labels->global_count, graphon->name, graphon->mesh.cell_count);
  if (field_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(SetUpCells(pool, mean));
  if (graphon->kind == MFP_GRAPHON_NETWORK) PetscFunctionReturn(SetUpNetwork(pool, mean));

  mean->size = mean->field_stride = (int64_t)graphon->mesh.cell_count * graphon->order;
  PetscCall(MfpBufferCreate(pool, field_count * mean->size, &mean->coefficients));
  if (graphon->below) PetscCall(SetUpDiagonal(pool, mean));
  PetscFunctionReturn(PETSC_SUCCESS);
}

int64_t MfpMeanGetMessageSize(MfpMeanOperator mean)
{
  return mean->field_count * mean->size;
}

void MfpMeanBegin(MfpMeanOperator mean, double *message)
{
  if (mean->network.matrix)
    memset(mean->moments, 0, (size_t)(mean->local_cells.count * mean->field_count) * sizeof(double));
  if (mean->size == 0) return;
  mean->message = memset(message, 0, (size_t)MfpMeanGetMessageSize(mean) * sizeof(double));
  mean->moments = message + mean->local_cells.first * mean->graphon->order;
  if (mean->diagonal.prefix_moments)
    memset(mean->diagonal.prefix_moments, 0, (size_t)MfpMeanGetMessageSize(mean) * sizeof(double));
}

static int FindParticleCell(const MfpCells *cells, int64_t particle)
{
  int low = 0, high = cells->count;

  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    if (particle < cells->first[middle]) high = middle;
    else low = middle;
  }
  return low;
}

void MfpMeanProject(MfpMeanOperator mean, int field, int64_t first, int64_t count, const double *f)
{
  double *moments = mean->moments + field * mean->field_stride;

  MFP_SIMD(MfpCellsProject)(&mean->cells, FindParticleCell(&mean->cells, first), first, count, f, moments);
  if (!mean->diagonal.partial || count == 0) return;
  memcpy(mean->diagonal.partial + field * mean->labels->local.count + first, f, (size_t)count * sizeof *f);
  if (first + count == mean->labels->local.count)
    memcpy(mean->diagonal.prefix_moments + (moments - mean->message), moments,
           (size_t)(mean->local_cells.count * mean->graphon->order) * sizeof *moments);
}

PetscErrorCode MfpMeanScanRanks(MfpMeanOperator mean)
{
  const int length = (int)MfpMeanGetMessageSize(mean);
  double *prefix_moments = MfpGetHostArray(mean->diagonal.prefix_moments, length, MFP_READ_WRITE);

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  PetscCallMPI(MPI_Exscan(MPI_IN_PLACE, prefix_moments, length, MPI_DOUBLE, MPI_SUM, mean->labels->comm));
  MfpPhaseEnd();
  if (mean->labels->local.first == 0) PetscCall(PetscArrayzero(prefix_moments, length));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FinishDiagonal(MfpMeanOperator mean)
{
  const int order = mean->graphon->order;
  const double *prefix_moments = mean->diagonal.prefix_moments;

  PetscFunctionBegin;
  PetscCall(MfpMeanScanRanks(mean));
  for (int field = 0; field < mean->field_count; field++)
    for (int cell = 0; cell < mean->local_cells.count; cell++) {
      const int64_t offset = field * mean->size + cell * order;
      const double *below = mean->diagonal.below + cell * order * order;
      if (mean->transposed)
        cblas_dgemv(CblasRowMajor, CblasNoTrans, order, order, -1, below, order, mean->moments + offset, 1, 1,
                    mean->coefficients + offset, 1);
      MFP_SIMD(MfpCellsScan)
      (&mean->cells, cell, mean->labels->copy_count, below,
       prefix_moments + mean->local_cells.first * order + offset,
       mean->diagonal.partial + field * mean->labels->local.count);
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeanExchangeColumns(MfpMeanOperator mean)
{
  const Vec distributed = mean->network.distributed, columns = mean->network.columns;
  const int64_t length = mean->local_cells.count * mean->field_count;
  PetscInt column_length;

  PetscFunctionBegin;
  PetscCall(VecGetLocalSize(columns, &column_length));
  MfpGetHostArray(mean->network.column_values, column_length, mean->transposed ? MFP_READ : MFP_WRITE);
  if (mean->transposed) {
    PetscCall(PetscArrayzero(MfpGetHostArray(mean->coefficients, length, MFP_WRITE), length));
    PetscCall(VecScatterBegin(mean->network.scatter, columns, distributed, ADD_VALUES, SCATTER_REVERSE));
    PetscCall(VecScatterEnd(mean->network.scatter, columns, distributed, ADD_VALUES, SCATTER_REVERSE));
  } else {
    MfpGetHostArray(mean->moments, length, MFP_READ);
    PetscCall(VecScatterBegin(mean->network.scatter, distributed, columns, INSERT_VALUES, SCATTER_FORWARD));
    PetscCall(VecScatterEnd(mean->network.scatter, distributed, columns, INSERT_VALUES, SCATTER_FORWARD));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FinishNetwork(MfpMeanOperator mean)
{
  PetscFunctionBegin;
  if (mean->transposed)
    PetscCall(MatMultTranspose(mean->network.matrix, mean->network.rows, mean->network.columns));
  PetscCall(MfpMeanExchangeColumns(mean));
  if (!mean->transposed) PetscCall(MatMult(mean->network.matrix, mean->network.columns, mean->network.rows));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeanFinish(MfpMeanOperator mean)
{
  const int size = (int)mean->size, order = mean->graphon->order;

  PetscFunctionBegin;
  if (mean->network.matrix) PetscCall(FinishNetwork(mean));
  if (size == 0) PetscFunctionReturn(PETSC_SUCCESS);
  const double *local_rows =
      mean->graphon->matrix + mean->local_cells.first * order * (mean->transposed ? 1 : size);
  cblas_dgemm(CblasRowMajor, CblasNoTrans, mean->transposed ? CblasNoTrans : CblasTrans, mean->field_count,
              (int)mean->local_cells.count * order, size, 1, mean->message, size, local_rows, size, 0,
              mean->coefficients, size);
  if (mean->diagonal.partial) PetscCall(FinishDiagonal(mean));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpMeanEvaluate(MfpMeanOperator mean, int field, int64_t first, int64_t count, double *values)
{
  MFP_SIMD(MfpCellsEvaluate)
  (&mean->cells, FindParticleCell(&mean->cells, first), first, count,
   mean->coefficients + field * mean->field_stride, values);
  if (!mean->diagonal.partial) return;
  const double *partial = mean->diagonal.partial + field * mean->labels->local.count + first;
  for (int64_t i = 0; i < count; i++) values[i] += partial[i];
}

#include "tasks/control/grid/labels.h"

#include <cblas.h>

#include "base/phase.h"
#include "base/progress.h"

enum {
  MAX_ORDER = 4,
  MAX_HIGH_ORDER_CELL_COUNT = 16, ///< With more cells, refinement starts from a lower order.
  MAX_REPLICATED_SIZE = 2048,     ///< Of labels times modes, without continuous states.
  MIN_BANG_BANG_LABEL_COUNT = 32, ///< With fewer, the switch of one label changes the fields too much.
  ROWS_PER_BATCH = 64
};

PetscErrorCode MfpGridChooseLabelCells(MfpPool pool, const MfpGridProblem *problem, MfpMesh *cells,
                                       int *order, bool *is_exact)
{
  const MfpModel model = problem->model;
  int required_order = 1;

  PetscFunctionBegin;
  PetscCall(MfpMeshCreate(pool, 1, cells));
  *order = 1;
  *is_exact = true;
  if (!problem->depends_on_label) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpMeshMerge(cells, &model->strata));
  for (const MfpGridField *field = problem->fields.items;
       field < problem->fields.items + problem->fields.count; field++) {
    if (!field->graphon) continue;
    PetscCall(MfpMeshMerge(cells, &field->graphon->mesh));
    *is_exact &= field->graphon->order == 1 && !field->graphon->below;
  }
  MfpLabelFunction coefficients = model->coefficients;
  coefficients.tolerance = 1e-4;
  PetscCall(MfpMeshCut(cells, &coefficients, MFP_CUT_ALL, MAX_HIGH_ORDER_CELL_COUNT, nullptr));
  coefficients.tolerance = 0;
  PetscCall(MfpMeshComputeOrder(cells, &coefficients, &required_order));
  *is_exact &= required_order == 1;
  if (!*is_exact && cells->cell_count <= 4 * MAX_HIGH_ORDER_CELL_COUNT)
    *order = cells->cell_count <= MAX_HIGH_ORDER_CELL_COUNT ? MAX_ORDER : MAX_ORDER / 2;
  bool has_noise = false;
  for (int k = 0; k < problem->dimension; k++) has_noise |= problem->axes[k].variance != MFP_ZERO;
  while (!*is_exact && problem->is_bang_bang && !has_noise &&
         cells->cell_count * *order < MIN_BANG_BANG_LABEL_COUNT)
    PetscCall(MfpGridRefineLabelCells(cells, order));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridRefineLabelCells(MfpMesh *cells, int *order)
{
  double *midpoints;

  PetscFunctionBegin;
  if (*order < MAX_ORDER) {
    *order *= 2;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(MfpAllocate(cells->pool, cells->cell_count, &midpoints));
  for (int cell = 0; cell < cells->cell_count; cell++) midpoints[cell] = MfpCellGetLabel(cells, cell, 0);
  PetscCall(MfpMeshAddEdges(cells, cells->cell_count, midpoints));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Appends the nonzero entries of local rows [first, first + row_count), given as rows [row_count][labels].
static PetscErrorCode AppendSparseRows(MfpGridLabels *labels, int64_t first, int64_t row_count,
                                       const double *rows, MfpGridGraphonMatrix *matrix)
{
  PetscFunctionBegin;
  for (int64_t row = first; row < first + row_count; row++, rows += labels->count) {
    int64_t end = matrix->row_starts[row];
    PetscCall(MfpGrowArray(labels->pool, end + labels->count, &matrix->entries));
    PetscCall(MfpGrowArray(labels->pool, end + labels->count, &matrix->columns));
    for (int column = 0; column < labels->count; column++) {
      if (rows[column] == 0) continue;
      matrix->entries[end] = rows[column];
      matrix->columns[end++] = column;
    }
    matrix->row_starts[row + 1] = end;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateMatrix(MfpGridLabels *labels, MPI_Comm model_comm, const MfpGraphon *graphon,
                                   MfpGridGraphonMatrix *matrix)
{
  const bool is_sparse = graphon->kind == MFP_GRAPHON_NETWORK;
  const int64_t max_row_count = MfpPartitionRange(labels->count, labels->rank_count, 0).count;
  MfpProgress progress = MfpProgressBegin(model_comm, "graphon row", 0, max_row_count);
  double *rows;

  PetscFunctionBegin;
  PetscCall(
      MfpAllocate(labels->pool, (is_sparse ? ROWS_PER_BATCH : labels->local.count) * labels->count, &rows));
  if (is_sparse) PetscCall(MfpAllocate(labels->pool, labels->local.count + 1, &matrix->row_starts));
  else matrix->entries = rows;
  for (int64_t first = 0; first < max_row_count; first += ROWS_PER_BATCH) {
    const MfpRange batch = {.first = labels->local.first + first,
                            .count = PetscMin(ROWS_PER_BATCH, labels->local.count - first)};
    PetscCall(MfpProgressUpdate(&progress, first));
    if (batch.count <= 0) continue;
    PetscCall(
        MfpGraphonDiscretise(graphon, &labels->cells, labels->rule.node_count, batch, labels->count, rows));
    for (int64_t row = 0; row < batch.count; row++)
      matrix->norm +=
          labels->weights[batch.first + row] * cblas_dasum(labels->count, rows + row * labels->count, 1);
    if (is_sparse) PetscCall(AppendSparseRows(labels, first, batch.count, rows, matrix));
    else rows += batch.count * labels->count;
  }
  PetscCall(MfpAllreduceSum(labels->comm, 1, &matrix->norm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridLabelsCreate(MfpPool pool, const MfpGridProblem *problem, const MfpMesh *cells,
                                   int order, MfpGridLabels **created)
{
  const int count = cells->cell_count * order;
  const bool is_replicated =
      count == 1 || (problem->dimension == 0 && count * problem->mode_count <= MAX_REPLICATED_SIZE);
  const MfpGridField *fields = problem->fields.items;
  int rank;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  MfpGridLabels *labels = *created;
  *labels = (MfpGridLabels){
      .pool = pool, .comm = is_replicated ? PETSC_COMM_SELF : problem->model->comm, .count = count};
  PetscCallMPI(MPI_Comm_rank(labels->comm, &rank));
  PetscCallMPI(MPI_Comm_size(labels->comm, &labels->rank_count));
  labels->local = MfpPartitionRange(count, labels->rank_count, rank);
  PetscCall(MfpMeshCopy(pool, cells, &labels->cells));
  PetscCall(MfpGaussRuleCreate(order, &labels->rule));
  PetscCall(MfpAllocate(pool, count, &labels->u));
  PetscCall(MfpAllocate(pool, count, &labels->weights));
  PetscCall(MfpAllocate(pool, 2 * labels->rank_count, &labels->gather_counts));
  for (int i = 0; i < count; i++) {
    labels->u[i] = MfpCellGetLabel(cells, i / order, labels->rule.node[i % order]);
    labels->weights[i] = MfpCellGetWidth(cells, i / order) * labels->rule.weight[i % order] / 2;
  }
  PetscCall(MfpAllocate(pool, problem->fields.count, &labels->matrices));
  for (int k = 0; k < problem->fields.count; k++) {
    for (int j = 0; j < k; j++)
      if (fields[j].graphon == fields[k].graphon) labels->matrices[k] = labels->matrices[j];
    if (!fields[k].graphon || labels->matrices[k]) continue;
    PetscCall(MfpAllocate(pool, 1, &labels->matrices[k]));
    PetscCall(CreateMatrix(labels, problem->model->comm, fields[k].graphon, labels->matrices[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridLabelsGather(const MfpGridLabels *labels, int64_t width, const double *local_values,
                                   double *global_values)
{
  int *counts = labels->gather_counts, *offsets = counts + labels->rank_count;

  PetscFunctionBegin;
  if (labels->rank_count == 1)
    PetscFunctionReturn(PetscArraycpy(global_values, local_values, labels->count * width));
  for (int rank = 0; rank < labels->rank_count; rank++) {
    const MfpRange range = MfpPartitionRange(labels->count, labels->rank_count, rank);
    counts[rank] = (int)(range.count * width);
    offsets[rank] = (int)(range.first * width);
  }
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  PetscCallMPI(MPI_Allgatherv(local_values, (int)(labels->local.count * width), MPI_DOUBLE, global_values,
                              counts, offsets, MPI_DOUBLE, labels->comm));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// out += matrix in, or the transpose of the matrix times `in`. Both arrays have rows of `width` values.
static void AddProduct(const MfpGridLabels *labels, const MfpGridGraphonMatrix *matrix, bool transposed,
                       int64_t width, const double *in, double *out)
{
  const int row_count = (int)labels->local.count;
  const enum CBLAS_TRANSPOSE form = transposed ? CblasTrans : CblasNoTrans;

  if (row_count == 0) return;
  if (matrix->row_starts) {
    for (int64_t row = 0; row < row_count; row++)
      for (int64_t k = matrix->row_starts[row]; k < matrix->row_starts[row + 1]; k++) {
        const int64_t target = transposed ? matrix->columns[k] : row,
                      source = transposed ? row : matrix->columns[k];
        for (int64_t j = 0; j < width; j++)
          out[target * width + j] += matrix->entries[k] * in[source * width + j];
      }
  } else if (width == 1) {
    cblas_dgemv(CblasRowMajor, form, row_count, labels->count, 1, matrix->entries, labels->count, in, 1, 1,
                out, 1);
  } else {
    cblas_dgemm(CblasRowMajor, form, CblasNoTrans, transposed ? labels->count : row_count, (int)width,
                transposed ? row_count : labels->count, 1, matrix->entries, labels->count, in, (int)width, 1,
                out, (int)width);
  }
}

PetscErrorCode MfpGridLabelsApplyGraphon(MfpGridLabels *labels, int field, bool transposed, int64_t width,
                                         double *values)
{
  const MfpGridGraphonMatrix *matrix = labels->matrices[field];
  const double *weights = labels->weights + labels->local.first;
  const int64_t sum_count = matrix ? labels->count * width : width;

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(labels->pool, sum_count, &labels->work));
  double *work = labels->work;
  if (matrix && !transposed) {
    PetscCall(MfpGridLabelsGather(labels, width, values, work));
    PetscCall(PetscArrayzero(values, labels->local.count * width));
    AddProduct(labels, matrix, false, width, work, values);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(PetscArrayzero(work, sum_count));
  for (int64_t label = 0; label < labels->local.count; label++)
    for (int64_t j = 0; j < width; j++) {
      values[label * width + j] *= weights[label];
      if (!matrix) work[j] += values[label * width + j];
    }
  if (matrix) AddProduct(labels, matrix, true, width, values, work);
  if (labels->rank_count > 1) PetscCall(MfpAllreduceSum(labels->comm, sum_count, work));
  for (int64_t label = 0; label < labels->local.count; label++)
    for (int64_t j = 0; j < width; j++)
      values[label * width + j] =
          matrix ? work[(labels->local.first + label) * width + j] / weights[label] : work[j];
  PetscFunctionReturn(PETSC_SUCCESS);
}

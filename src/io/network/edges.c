#include "io/network/edges.h"

#include "io/text/number.h"

#include <string.h>

PetscErrorCode MfpEdgeListAppend(MfpEdgeList *list, MfpEdge edge)
{
  PetscFunctionBegin;
  if (list->edge_count % 1024 == 0)
    PetscCall(MfpGrowArray(list->pool, list->edge_count + 1024, &list->edges));
  list->edges[list->edge_count++] = edge;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool ParseNumericId(const char *id, long double *value)
{
  const char *rest = strpbrk(id, "(, $") ? nullptr : MfpNumberScanCell(id, '.', value);
  // A longer id keeps all its digits only if it is a small integer, as in NumPy's 1.000000000000000000e+01.
  return rest && !*rest &&
         (strlen(id) < 20 || (strstr(id, "e+") && fabsl(*value) < 1e15L && *value == floorl(*value)));
}

const char *MfpFormatNumericNodeId(const char *id, char buffer[static 48])
{
  long double value;
  if (!ParseNumericId(id, &value)) return nullptr;
  snprintf(buffer, 48, value == floorl(value) ? "%.19Lg" : "%.17Lg", value + 0);
  return buffer;
}

typedef struct {
  long double value;
  const char *name; // nullptr if all ids are numbers
  int index;
} NodeId;

static int CompareNodeIds(const void *a, const void *b)
{
  const NodeId *x = a, *y = b;
  return x->name ? strcmp(x->name, y->name) : (x->value > y->value) - (x->value < y->value);
}

PetscErrorCode MfpSortNodeIds(const MfpNames *ids, MfpNames *sorted, int **sorted_index)
{
  NodeId *order;
  bool numeric = true;
  char buffer[48];

  PetscFunctionBegin;
  PetscCall(MfpAllocate(sorted->pool, ids->count, &order));
  PetscCall(MfpAllocate(sorted->pool, ids->count, sorted_index));
  for (int k = 0; k < ids->count && numeric; k++)
    numeric = ParseNumericId(MfpNamesGet(ids, k), &order[k].value);
  for (int k = 0; k < ids->count; k++)
    order[k].name = numeric ? nullptr : MfpNamesGet(ids, k), order[k].index = k;
  qsort(order, (size_t)ids->count, sizeof *order, CompareNodeIds);
  for (const NodeId *id = order; id < order + ids->count; id++)
    PetscCall(MfpNamesAdd(sorted,
                          numeric ? MfpFormatNumericNodeId(MfpNamesGet(ids, id->index), buffer) : id->name,
                          *sorted_index + id->index));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEdgeListAddNamed(MfpEdgeList *list, MfpLocation location, const char *source,
                                   const char *target, double weight, bool is_mirrored)
{
  MfpEdge edge = {.weight = weight};
  MfpNameBuffer buffer;

  PetscFunctionBegin;
  PetscCall(MfpNamesAdd(&list->ids, MfpNameNormalize(source, false, &buffer), &edge.row));
  PetscCall(MfpNamesAdd(&list->ids, MfpNameNormalize(target, false, &buffer), &edge.column));
  MfpCheckAt(list->ids.count <= MFP_MAX_NETWORK_NODE_COUNT, &location,
             "there are more nodes than the limit of %d", MFP_MAX_NETWORK_NODE_COUNT);
  PetscCall(MfpEdgeListAppend(list, edge));
  if ((is_mirrored || list->mirrors_edges) && edge.row != edge.column)
    PetscCall(MfpEdgeListAppend(list, (MfpEdge){edge.column, edge.row, weight}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Nothing in an edge list shows whether Ann and ann are one node, so the log names the first such pair.
static PetscErrorCode NoteSimilarIds(MfpEdgeList *list)
{
  MfpNames simplified = {.pool = list->ids.pool};

  PetscFunctionBegin;
  for (int k = 0, index; k < list->ids.count; k++) {
    PetscCall(MfpNamesAddSimplified(&simplified, MfpNamesGet(&list->ids, k), &index));
    if (index < k)
      PetscFunctionReturn(MfpTextAppend(&list->notes, "; \"%.40s\" and \"%.40s\" are different nodes",
                                        MfpNamesGet(&list->ids, index), MfpNamesGet(&list->ids, k)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEdgeListNumberNodes(MfpEdgeList *list)
{
  int *sorted_index;

  PetscFunctionBegin;
  PetscCall(MfpSortNodeIds(&list->ids, &list->names, &sorted_index));
  list->node_count = list->names.count;
  if (!ParseNumericId(MfpNamesGet(&list->names, list->node_count - 1), &(long double){0}))
    PetscCall(NoteSimilarIds(list));
  for (MfpEdge *edge = list->edges; edge < list->edges + list->edge_count; edge++)
    edge->row = sorted_index[edge->row], edge->column = sorted_index[edge->column];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The label-dependent data of a model: networks, tables, graphons and strata.
#include "model/data.h"

#include <time.h>
#include <xxhash.h>

#include "model/transform.h"

enum {
  COEFFICIENT_SAMPLE_COUNT = 4096,
  MAX_DISCONTINUITY_COUNT = 1 << 14,
  MAX_COEFFICIENT_COUNT = 256,
  PARTICLES_PER_STRATUM = 4
};

static PetscErrorCode ReadNetwork(MfpModel model, const MfpEntry *entry, const char *path, MfpList arguments,
                                  MfpLookup *lookup)
{
  MfpNetworkOptions options = {0};
  MfpModelNetwork *added;

  PetscFunctionBegin;
  for (int k = 1; k < arguments.count; k++) {
    const char *option = arguments.items[k];
    if (strcasecmp(option, "normalize") == 0 || strcasecmp(option, "normalise") == 0)
      options.normalize = true;
    else if (strcasecmp(option, "transpose") == 0) options.transpose = true;
    else if (strcasecmp(option, "undirected") == 0) options.undirected = true;
    else if (strcasecmp(option, "no_loops") == 0) options.no_loops = true;
    else if (strcasecmp(option, "unweighted") == 0) options.unweighted = true;
    else
      PetscCall(MfpEntryRaiseError(
          model->comm, entry, strstr(entry->value, option),
          "unknown option '%s'; network() takes normalize, transpose, undirected, unweighted and no_loops",
          option));
  }
  PetscCall(MfpAllocate(model->pool, 1, &added));
  PetscCall(MfpNetworkRead(model->pool, model->comm, path, options, &added->network));
  MfpDeckAddInputHash(model->deck, added->network.label_hash);
  added->name = entry->name;
  added->next = model->data->networks;
  model->data->networks = added;
  *lookup = (MfpLookup){MfpNetworkGetWeight, &added->network};
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetTableValue(const void *context, double u, double v)
{
  const MfpNodeTable *table = context;
  (void)v;
  return table->value[(int)PetscClipInterval(u * table->node_count, 0, table->node_count - 1)];
}

static PetscErrorCode RegisterTable(MfpModel model, const MfpEntry *entry, const char *path,
                                    MfpList arguments, MfpLookup *lookup)
{
  MfpModelTable *added;

  PetscFunctionBegin;
  if (arguments.count != 2)
    PetscCall(MfpEntryRaiseError(model->comm, entry, strstr(entry->value, "table"),
                                 "write table(\"file\", \"column\")"));
  PetscCall(MfpAllocate(model->pool, 1, &added));
  *added = (MfpModelTable){entry, path, arguments.items[1], .next = model->data->tables};
  model->data->tables = added;
  *lookup = (MfpLookup){GetTableValue, &added->table};
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadData(void *context, const MfpEntry *entry, const char *function, MfpList arguments,
                                MfpExpr *f)
{
  MfpModel model = context;
  const bool is_table = strcmp(function, "table") == 0;
  const MfpExpr u = MfpVariable(model->graph, MFP_LABEL, 0);
  const char *path;
  MfpLookup lookup;

  PetscFunctionBegin;
  const MfpGraph *source = model->data->source ? model->data->source->graph : nullptr;
  if (source && model->graph->lookup_count < source->lookup_count) { // A deck is always parsed in one order.
    lookup = source->lookups[model->graph->lookup_count];
  } else {
    PetscCall(MfpDeckLocateFile(model->deck, entry, arguments.items[0], &path));
    PetscCall((is_table ? RegisterTable : ReadNetwork)(model, entry, path, arguments, &lookup));
  }
  PetscCall(MfpGraphAddLookup(model->graph, lookup, u, is_table ? MFP_ZERO : MfpOther(model->graph, u), f));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool HaveSameNodes(const MfpNetwork *a, const MfpNetwork *b)
{
  int match_count = 0;
  while (match_count < PetscMin(a->node_count, b->node_count) &&
         strcmp(MfpNetworkGetNodeName(a, match_count), MfpNetworkGetNodeName(b, match_count)) == 0)
    match_count++;
  return match_count == a->node_count && match_count == b->node_count;
}

static PetscErrorCode AddNodes(struct MfpModel_ *model, int node_count, const void *bytes, size_t size)
{
  MfpMesh mesh;

  PetscFunctionBegin;
  model->checksum = XXH64(bytes, size, model->checksum);
  PetscCall(MfpMeshCreate(model->pool, node_count, &mesh));
  PetscCall(MfpMeshMerge(&model->data->node_edges, &mesh));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetUpNodes(struct MfpModel_ *model)
{
  const MfpModelNetwork *first = model->data->networks;

  PetscFunctionBegin;
  for (const MfpModelNetwork *item = first; item; item = item->next) {
    MfpCheck(
        HaveSameNodes(&first->network, &item->network), model->comm,
        "the networks %s and %s have different nodes (%d and %d), so a label would mean one node in one and "
        "another in the other; list every node in both files, with a weight of 0 if it has no edge",
        item->name, first->name, item->network.node_count, first->network.node_count);
    PetscCall(
        AddNodes(model, item->network.node_count, &item->network.checksum, sizeof item->network.checksum));
  }
  for (MfpModelTable *item = model->data->tables; item; item = item->next) {
    PetscCall(MfpNodeTableRead(model->pool, model->comm, item->path, item->column,
                               first ? &first->network : nullptr, &item->table));
    MfpDeckAddInputHash(model->deck, item->table.label_hash);
    PetscCall(
        AddNodes(model, item->table.node_count, item->table.value, item->table.node_count * sizeof(double)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void EvaluateGraphon(void *program, int count, const double *u, const double *v, double *values)
{
  MfpProgramRun(program, count, (const double *[]){u, v}, &values);
}

static PetscErrorCode CreateGraphon(MfpModel model, MfpExpr formula, MfpGraphon **graphon)
{
  MfpGraph *graph = model->graph;
  const MfpExpr u = MfpVariable(graph, MFP_LABEL, 0), inputs[] = {u, MfpOther(graph, u)};
  const MfpNode node = graph->nodes[formula];
  const char *name;
  MfpProgram program;

  PetscFunctionBegin;
  PetscCall(MfpModelFormatExpression(model, formula, &name));
  if (node.op == MFP_LOOKUP && (node.depends & MFP_ON_NETWORK))
    PetscFunctionReturn(MfpGraphonCreateFromNetwork(model->pool, model->comm, name,
                                                    graph->lookups[node.index].context, graphon));
  PetscCall(MfpProgramCreate(model->pool, graph, &(MfpProgramSignature){2, inputs, nullptr, 1, &formula},
                             &program));
  PetscCall(MfpGraphonCreate(model->pool, model->comm, name, (MfpGraphonFunction){EvaluateGraphon, program},
                             graphon));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelGetGraphon(MfpModel model, MfpExpr formula, const MfpGraphon **graphon)
{
  MfpModelGraphon *cached = model->data->graphons;

  PetscFunctionBegin;
  while (cached && cached->formula != formula) cached = cached->next;
  if (!cached) {
    PetscCall(MfpAllocate(model->pool, 1, &cached));
    *cached = (MfpModelGraphon){formula, .next = model->data->graphons};
    PetscCall(CreateGraphon(model, formula, &cached->graphon));
    if (!model->data->source) MfpGraphonLogDescription(cached->graphon);
    PetscCall(MfpMeshMerge(&model->data->definition->discontinuities, &cached->graphon->discontinuities));
    model->data->graphons = cached;
  }
  *graphon = cached->graphon;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateCoefficients(void *context, int count, const double *u, double *values)
{
  struct MfpModelData *data = context;
  for (int k = 0; k < data->coefficients.count; k++)
    data->coefficients.columns[k] = values + (int64_t)k * count;
  MfpProgramRun(data->coefficients.program, count, &u, data->coefficients.columns);
  // A coefficient may be undefined where a condition prevents its use.
  for (int64_t k = 0; k < (int64_t)count * data->coefficients.count; k++)
    if (!isfinite(values[k])) values[k] = 0;
  return PETSC_SUCCESS;
}

static bool DependsOnLabelOnly(const MfpGraph *graph, MfpExpr f)
{
  return graph->nodes[f].depends == (MFP_ON(MFP_LABEL) | MFP_VARIES);
}

/// Marks the maximal subexpressions that depend on the label alone.
static void MarkCoefficients(const MfpGraph *graph, int root_count, const MfpExpr roots[], bool marked[])
{
  for (MfpExpr f = 0; f < graph->count; f++) {
    const MfpNode *node = &graph->nodes[f];
    const bool in_graphon =
        !(node->depends & ~(MFP_ON(MFP_LABEL) | MFP_VARIES | MFP_ON_OTHER | MFP_ON_NETWORK));
    for (int j = 0; j < node->operand_count && !in_graphon; j++) marked[node->arg[j]] = true;
  }
  for (int k = 0; k < root_count; k++) marked[roots[k]] = true;
  for (MfpExpr f = 0; f < graph->count; f++) marked[f] &= DependsOnLabelOnly(graph, f);
}

static PetscErrorCode SetUpCoefficients(struct MfpModel_ *model)
{
  MfpGraph *graph = model->graph;
  const MfpExpr u = MfpVariable(graph, MFP_LABEL, 0), node_count = graph->count;
  MfpExpr formulas[MAX_COEFFICIENT_COUNT] = {MFP_ZERO};
  int count = 1, root_count;
  MfpExpr *roots;
  bool *marked;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(model->pool, node_count, &marked));
  PetscCall(MfpModelListFormulas(model->pool, model, MFP_FORMULAS_ALL, &root_count, &roots));
  MarkCoefficients(graph, root_count, roots, marked);
  if (marked[u]) formulas[0] = u;
  for (MfpExpr f = 0, found_count = 1; f < node_count; f++) {
    if (!marked[f] || f == u) continue;
    // Beyond the limit, coefficients share columns: a sum is nonsmooth wherever one of its terms is.
    MfpExpr *column = &formulas[found_count++ % MAX_COEFFICIENT_COUNT];
    *column = MfpAdd(graph, *column, f);
    count = PetscMin(found_count, MAX_COEFFICIENT_COUNT);
  }
  model->data->coefficients.count = count;
  PetscCall(MfpAllocate(model->pool, count, &model->data->coefficients.columns));
  PetscCall(MfpProgramCreate(model->pool, graph, &(MfpProgramSignature){1, &u, nullptr, count, formulas},
                             &model->data->coefficients.program));
  model->coefficients =
      (MfpLabelFunction){count, EvaluateCoefficients, model->data, count > 1 ? COEFFICIENT_SAMPLE_COUNT : 0};
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The strata are the discontinuities of the graphons and tables, plus those of the coefficients if there are
/// at most MAX_DISCONTINUITY_COUNT.
static PetscErrorCode SetUpStrata(struct MfpModel_ *model)
{
  bool complete;

  PetscFunctionBegin;
  PetscCall(MfpMeshCreate(model->pool, 1, &model->strata));
  PetscCall(MfpMeshMerge(&model->strata, &model->discontinuities));
  PetscCall(MfpMeshCut(&model->strata, &model->coefficients, MFP_CUT_DISCONTINUITIES, MAX_DISCONTINUITY_COUNT,
                       &complete));
  if (!complete) model->strata = model->discontinuities;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A callback without a version may have changed since an earlier run, so it makes the checksum unique.
static PetscErrorCode IdentifyCallbacks(struct MfpModel_ *model)
{
  struct timespec now;
  uint64_t identity = model->checksum;

  PetscFunctionBegin;
  clock_gettime(CLOCK_REALTIME, &now);
  for (MfpExpr f = 0; f < model->graph->count; f++) {
    const MfpCallback *callback = model->graph->nodes[f].callback;
    if (callback && callback->version)
      identity = XXH64(callback->version, strlen(callback->version), identity);
    else if (callback) identity = XXH64(&now, sizeof now, identity);
  }
  PetscCallMPI(MPI_Bcast(&identity, 1, MPI_UINT64_T, 0, model->comm));
  model->checksum = identity;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelSetUp(MfpModel parsed)
{
  struct MfpModel_ *model = parsed->data->definition;
  const MfpGraphon *graphon;

  PetscFunctionBegin;
  MfpModel source = model->data->source;
  if (source) {
    model->checksum = source->checksum;
    model->data->node_edges = source->data->node_edges;
  } else {
    PetscCall(MfpScopeCheckUsed(model->scope, model->saved_deck));
    PetscCall(MfpMeshCreate(model->pool, 1, &model->data->node_edges));
    PetscCall(SetUpNodes(model));
    PetscCall(IdentifyCallbacks(model));
  }
  PetscCall(MfpMeshCopy(model->pool, &model->data->node_edges, &model->discontinuities));
  for (MfpExpr f = 0; f < model->graph->count; f++) {
    const MfpNode node = model->graph->nodes[f];
    if (node.op == MFP_MEAN && node.graphon != MFP_ONE)
      PetscCall(MfpModelGetGraphon(model, node.graphon, &graphon));
  }
  PetscCall(SetUpCoefficients(model));
  PetscCall(SetUpStrata(model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelResolveParticleCount(MfpModel model, int64_t default_count)
{
  PetscFunctionBegin;
  MfpModelSettings *settings = &model->data->definition->settings;
  if (settings->particle_count != MFP_AUTO) PetscFunctionReturn(PETSC_SUCCESS);
  settings->particle_count =
      PetscMax(default_count, PARTICLES_PER_STRATUM * (int64_t)model->strata.cell_count);
  PetscCall(MfpDeckResolveDefault(model->deck, "model.particles", "%" PRId64, settings->particle_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

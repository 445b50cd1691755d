/// Compiles formulas into the passes of an evaluator.
#include "formula/calculus.h"
#include "particles/pass_kernel.h"
#include "particles/schedule.h"

enum { CHUNK_WORKSPACE_SIZE = 1 << 14, MIN_CHUNK_SIZE = 128, MAX_CHUNK_SIZE = 1024 };

typedef struct {
  MfpPool pool, scratch;
  const MfpEvaluatorScope *scope;
  MfpEvaluator evaluator;
  MfpEvaluatorPlan plan; ///< The plan, with a constant weight substituted into its formulas.
  MfpExpr weight;
  MfpSchedule schedule;
  MfpStridedArray *arrays; ///< [walk.count] storage of cached values, global means and pair sums.
  MfpChunk *fields;        ///< [walk.count] the field of each mean under a graphon.
  int64_t cache_size, chunks_size;
  double expected_run_count;

  // The remaining fields describe the pass being compiled.
  int pass_index;
  MfpPass *pass;
  int64_t chunks_used;
  bool has_aliased_output;
  MfpExpr *inputs, *outputs, *aliased_inputs;
} PassBuilder;

static PetscErrorCode AddArgument(PassBuilder *builder, struct MfpPassArguments *arguments,
                                  MfpStridedArray array)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(builder->pool, arguments->count + 1, &arguments->arrays));
  arguments->arrays[arguments->count++] = array;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reserves workspace for one chunk. On a device, a chunk spans all particles of all populations.
static MfpStridedArray ReserveChunk(PassBuilder *builder)
{
  MfpEvaluator evaluator = builder->evaluator;
  const int64_t population_stride = evaluator->is_on_device ? builder->plan.labels->local.count : 0;
  const MfpStridedArray array = {.base = &evaluator->chunks,
                                 .offset = builder->chunks_used,
                                 .population_stride = population_stride,
                                 .particle_stride = evaluator->is_on_device};

  builder->chunks_used +=
      evaluator->is_on_device ? population_stride * builder->plan.population_count : evaluator->chunk_size;
  builder->chunks_size = PetscMax(builder->chunks_size, builder->chunks_used);
  return array;
}

static PetscErrorCode AddChunk(PassBuilder *builder, struct MfpPassArguments *arguments, MfpChunk chunk)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(builder->pool, arguments->chunk_count + 1, &arguments->chunks));
  arguments->chunks[arguments->chunk_count++] = chunk;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddOutput(PassBuilder *builder, MfpExpr f, MfpOutputKind kind, MfpStridedArray array)
{
  const int count = builder->pass->out.count;

  PetscFunctionBegin;
  if (f == MFP_ZERO && kind != MFP_OUTPUT_STORED) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpGrowArray(builder->scratch, count + 1, &builder->outputs));
  PetscCall(MfpGrowArray(builder->pool, count + 1, &builder->pass->kinds));
  PetscCall(MfpGrowArray(builder->scratch, count + 1, &builder->aliased_inputs));
  builder->aliased_inputs[count] = MFP_ZERO;
  builder->outputs[count] =
      kind == MFP_OUTPUT_SUMMED ? MfpMultiply(builder->scope->graph, builder->weight, f) : f;
  builder->pass->kinds[count] = kind;
  PetscCall(AddArgument(builder, &builder->pass->out, array));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns column k of an array [populations][column_count][length].
static MfpStridedArray GetColumnArray(double *const *base, int k, int column_count, int64_t length)
{
  return (MfpStridedArray){base, k * length, column_count * length, 1};
}

/// Returns true for a variable that is stored, as opposed to sampled.
static bool IsStoredVariable(const MfpNode *node)
{
  return node->op == MFP_VARIABLE && !(node->depends & MFP_ON_DRAWS);
}

static MfpStridedArray GetVariableArray(const PassBuilder *builder, const MfpNode *node)
{
  MfpEvaluator evaluator = builder->evaluator;
  const MfpLabels *labels = builder->plan.labels;
  const bool control = node->role == MFP_CONTROL || node->role == MFP_FROZEN_CONTROL;
  const int column_count = node->role == MFP_EXTRA ? builder->plan.extra_count
                           : control               ? builder->scope->control_count
                                                   : builder->scope->state_count;

  if (node->role == MFP_TIME) return (MfpStridedArray){.base = &evaluator->time_base, .offset = node->index};
  if (node->role == MFP_LABEL) return GetColumnArray(node->index ? &labels->weight : &labels->u, 0, 0, 0);
  return GetColumnArray(&evaluator->arrays[node->role], node->index, column_count, labels->local.count);
}

static PetscErrorCode AddPlanOutputs(PassBuilder *builder)
{
  PetscFunctionBegin;
  for (int j = 0; j < builder->plan.output_count; j++) {
    const MfpOutput *output = &builder->plan.outputs[j];
    double *const *base = &builder->evaluator->outputs[j];
    if (MfpScheduleGetOutputPass(&builder->schedule, output) != builder->pass_index) continue;
    builder->has_aliased_output |= output->aliased_inputs != nullptr;
    for (int k = 0; k < output->count; k++) {
      const MfpStridedArray sum = {base, k, output->count},
                            column =
                                GetColumnArray(base, k, output->count, builder->plan.labels->local.count);
      PetscCall(AddOutput(builder, output->formulas[k], output->kind,
                          output->kind == MFP_OUTPUT_SUMMED ? sum : column));
      if (output->aliased_inputs)
        builder->aliased_inputs[builder->pass->out.count - 1] = output->aliased_inputs[k];
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reserves one cached value for each particle, either per population or shared by all populations.
static MfpStridedArray ReserveCache(PassBuilder *builder, bool per_population)
{
  const int64_t length = (builder->plan.labels->local.count + 7) / 8 * 8;
  const MfpStridedArray array = {&builder->evaluator->cache, builder->cache_size, per_population ? length : 0,
                                 1};
  builder->cache_size += length * (per_population ? builder->plan.population_count : 1);
  return array;
}

static PetscErrorCode AddCachedOutputs(PassBuilder *builder)
{
  PetscFunctionBegin;
  for (int k = 0; k < builder->schedule.walk.count; k++) {
    const MfpNodeSchedule *node_schedule = &builder->schedule.node_schedules[k];
    if (node_schedule->cache_policy != MFP_CACHE_PER_RUN ||
        MfpNodeScheduleGetFirstPass(node_schedule) != builder->pass_index)
      continue;
    builder->arrays[k] = ReserveCache(builder, true);
    PetscCall(AddOutput(builder, builder->schedule.walk.order[k], MFP_OUTPUT_STORED, builder->arrays[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Lists the nodes of one kind that are exchanged after this pass: pairs, global means or means under
/// graphons.
static PetscErrorCode ListExchangedNodes(PassBuilder *builder, MfpOp op, bool global_mean, int *count,
                                         MfpExpr **nodes)
{
  const MfpSchedule *schedule = &builder->schedule;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(builder->scratch, schedule->walk.count, nodes));
  *count = 0;
  for (int k = 0; k < schedule->walk.count; k++) {
    const MfpNode *node = &builder->scope->graph->nodes[schedule->walk.order[k]];
    if (node->op == op && (node->graphon == MFP_ONE) == global_mean &&
        schedule->node_schedules[k].ready_pass == builder->pass_index + 1 &&
        schedule->node_schedules[k].pass_mask && schedule->node_schedules[k].cache_policy == MFP_CACHE_NONE)
      (*nodes)[(*count)++] = schedule->walk.order[k];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddGlobalMeans(PassBuilder *builder)
{
  MfpPass *pass = builder->pass;
  MfpExpr *means;
  int count;

  PetscFunctionBegin;
  PetscCall(ListExchangedNodes(builder, MFP_MEAN, true, &count, &means));
  for (int k = 0; k < count; k++) {
    const MfpStridedArray array = {&pass->message, pass->message_size + k, count};
    builder->arrays[builder->schedule.walk.position[means[k]]] = array;
    PetscCall(AddOutput(builder, builder->scope->graph->nodes[means[k]].arg[0], MFP_OUTPUT_SUMMED, array));
  }
  pass->message_size += (int64_t)count * builder->plan.population_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpMeanGroup *GetMeanGroup(MfpPass *pass, const MfpNode *mean)
{
  MfpMeanGroup *group = pass->groups, *end = pass->groups + pass->group_count;
  while (group < end && (group->graphon != mean->graphon || group->transposed != mean->transposed)) group++;
  if (group == end) pass->groups[pass->group_count++] = (MfpMeanGroup){mean->graphon, mean->transposed};
  return group;
}

static PetscErrorCode AddGraphonMeans(PassBuilder *builder)
{
  MfpPass *pass = builder->pass;
  MfpExpr *means;
  int count;

  PetscFunctionBegin;
  PetscCall(ListExchangedNodes(builder, MFP_MEAN, false, &count, &means));
  PetscCall(MfpAllocate(builder->pool, count, &pass->groups));
  for (int k = 0; k < count; k++) {
    const MfpNode node = builder->scope->graph->nodes[means[k]];
    MfpMeanGroup *group = GetMeanGroup(pass, &node);
    const MfpNode *operand = &builder->scope->graph->nodes[node.arg[0]];
    // A variable is projected where it is, unless this pass may write the evaluator's outputs over it.
    const bool is_in_place =
        IsStoredVariable(operand) && (operand->depends & MFP_VARIES) && !builder->has_aliased_output;
    const MfpChunk field = {.array = is_in_place ? GetVariableArray(builder, operand) : ReserveChunk(builder),
                            .group = group,
                            .index = group->field_count++};
    builder->fields[builder->schedule.walk.position[means[k]]] = field;
    PetscCall(AddChunk(builder, &pass->out, field));
    if (!is_in_place) PetscCall(AddOutput(builder, node.arg[0], MFP_OUTPUT_STORED, field.array));
  }
  for (MfpMeanGroup *group = pass->groups; group < pass->groups + pass->group_count; group++) {
    const MfpGraphon *graphon;
    PetscCall(builder->scope->get_graphon(builder->scope->context, group->graphon, &graphon));
    PetscCall(MfpMeanCreate(builder->pool, graphon, builder->plan.labels, group->transposed,
                            group->field_count * builder->plan.population_count, &group->mean));
    group->offset = pass->message_size;
    pass->message_size += MfpMeanGetMessageSize(group->mean);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds pair nodes [count] that are summed together, over the edges of `support` or over all pairs.
static PetscErrorCode AddPairGroup(PassBuilder *builder, MfpExpr support, int count, const MfpExpr nodes[],
                                   MfpPairs *pairs)
{
  MfpPairColumns *operands[] = {&pairs->targets, &pairs->sources};

  PetscFunctionBegin;
  const MfpPairsPlan plan = {.labels = builder->plan.labels,
                             .population_count = builder->plan.population_count,
                             .weight = builder->weight,
                             .support = support,
                             .count = count,
                             .nodes = nodes,
                             .is_on_device = builder->evaluator->is_on_device,
                             .allows_single_precision = builder->plan.allows_single_precision,
                             .expected_run_count = builder->expected_run_count};
  PetscCall(MfpPairsCreate(builder->pool, builder->scope->graph, &plan, pairs));
  for (int side = 0; side < 2; side++)
    for (int k = 0; k < operands[side]->count; k++)
      PetscCall(AddOutput(builder, operands[side]->formulas[k], MFP_OUTPUT_STORED,
                          GetColumnArray(&operands[side]->values, k, operands[side]->count, pairs->stride)));
  for (int k = 0; k < count; k++)
    builder->arrays[builder->schedule.walk.position[nodes[k]]] =
        GetColumnArray(&pairs->sums.values, k, count, pairs->stride);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddPairs(PassBuilder *builder)
{
  MfpGraph *graph = builder->scope->graph;
  MfpPass *pass = builder->pass;
  MfpExpr *nodes, *supports, *group;
  int count;

  PetscFunctionBegin;
  PetscCall(ListExchangedNodes(builder, MFP_PAIR, false, &count, &nodes));
  PetscCall(MfpAllocate(builder->scratch, count, &supports));
  PetscCall(MfpAllocate(builder->scratch, count, &group));
  PetscCall(MfpAllocate(builder->pool, count, &pass->pairs));
  for (int k = 0; k < count; k++)
    PetscCall(MfpFindSupportNetwork(graph, graph->nodes[nodes[k]].arg[0], &supports[k]));
  for (int first = 0; first < count; first++) {
    const MfpExpr support = supports[first];
    int member_count = 0;
    if (support == MFP_ZERO) continue; // The node is in an earlier group.
    for (int k = first; k < count; k++)
      if (supports[k] == support) group[member_count++] = nodes[k], supports[k] = MFP_ZERO;
    PetscCall(AddPairGroup(builder, support, member_count, group, &pass->pairs[pass->pair_count++]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns true if the pass being compiled reads f instead of computing it.
static bool IsPassInput(const MfpGraph *graph, MfpExpr f, const void *context)
{
  const PassBuilder *builder = context;
  const MfpOp op = graph->nodes[f].op;
  if (op == MFP_VARIABLE || op == MFP_MEAN || op == MFP_PAIR) return true;
  if (f >= builder->schedule.node_count || builder->schedule.walk.position[f] < 0) return false;
  const MfpNodeSchedule *node_schedule = MfpScheduleGetNode(&builder->schedule, f);
  return node_schedule->cache_policy == MFP_CACHE_PERMANENT ||
         (node_schedule->cache_policy == MFP_CACHE_PER_RUN &&
          MfpNodeScheduleGetFirstPass(node_schedule) < builder->pass_index);
}

static PetscErrorCode AddInputs(PassBuilder *builder)
{
  const MfpGraph *graph = builder->scope->graph;
  struct MfpPassArguments *in = &builder->pass->in;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(builder->scratch, graph, builder->pass->out.count, builder->outputs, IsPassInput,
                         builder, &walk));
  PetscCall(MfpAllocate(builder->scratch, walk.count, &builder->inputs));
  for (int k = 0; k < walk.count; k++) {
    const MfpExpr f = walk.order[k];
    const MfpNode *node = &graph->nodes[f];
    if (!IsPassInput(graph, f, builder)) continue;
    const int position = node->op == MFP_VARIABLE ? -1 : builder->schedule.walk.position[f];
    MfpStridedArray array = {};
    if (IsStoredVariable(node)) {
      array = GetVariableArray(builder, node);
    } else if (node->op == MFP_VARIABLE ||
               (node->op == MFP_MEAN && node->graphon != MFP_ONE &&
                MfpScheduleGetNode(&builder->schedule, f)->cache_policy == MFP_CACHE_NONE)) {
      MfpChunk chunk = node->op == MFP_MEAN ? builder->fields[position]
                                            : (MfpChunk){.role = node->role, .index = node->index};
      if (!builder->evaluator->is_on_device) array = ReserveChunk(builder);
      chunk.array = array;
      chunk.argument = in->count;
      PetscCall(AddChunk(builder, in, chunk));
    } else {
      array = builder->arrays[position];
    }
    builder->inputs[in->count] = f;
    PetscCall(AddArgument(builder, in, array));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompilePass(PassBuilder *builder, int pass_index)
{
  MfpPass *pass = &builder->evaluator->passes[pass_index];

  PetscFunctionBegin;
  builder->pass_index = pass_index;
  builder->pass = pass;
  builder->chunks_used = 0;
  builder->has_aliased_output = false;
  if (pass_index == builder->schedule.reduction_pass)
    pass->message_size = builder->plan.fused_reduction.value_count;
  PetscCall(AddPlanOutputs(builder));
  PetscCall(AddCachedOutputs(builder));
  PetscCall(AddGlobalMeans(builder));
  PetscCall(AddGraphonMeans(builder));
  PetscCall(AddPairs(builder));
  PetscCall(AddInputs(builder));
  const MfpProgramSignature signature = {.input_count = pass->in.count,
                                         .inputs = builder->inputs,
                                         .output_count = pass->out.count,
                                         .outputs = builder->outputs,
                                         .kinds = pass->kinds,
                                         .aliased_inputs = builder->aliased_inputs};
  PetscCall(MfpProgramCreate(builder->pool, builder->scope->graph, &signature, &pass->program));
  PetscCall(MfpAllocate(builder->pool, pass->in.count, &pass->in.pointers));
  PetscCall(MfpAllocate(builder->pool, pass->out.count, &pass->out.pointers));
  PetscCall(MfpBufferCreate(builder->pool, pass->message_size, &pass->message));
  if (builder->evaluator->is_on_device)
    PetscCall(MfpPassKernelCreate(builder->pool, builder->evaluator, pass));
  else
    MfpProgramExpectElements(pass->program, builder->expected_run_count * builder->plan.population_count *
                                                (double)builder->plan.labels->local.count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the values that depend only on the labels, using a separate evaluator.
static PetscErrorCode FillPermanentCache(PassBuilder *builder)
{
  const MfpSchedule *schedule = &builder->schedule;
  MfpEvaluatorPlan plan = {
      .labels = builder->plan.labels, .population_count = 1, .disable_caching = true, .is_host_only = true};
  MfpEvaluator label_evaluator;
  MfpOutput *outputs;
  double **arrays;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(builder->scratch, schedule->walk.count, &outputs));
  PetscCall(MfpAllocate(builder->scratch, schedule->walk.count, &arrays));
  for (int k = 0; k < schedule->walk.count; k++) {
    if (schedule->node_schedules[k].cache_policy != MFP_CACHE_PERMANENT) continue;
    outputs[plan.output_count] = (MfpOutput){1, &schedule->walk.order[k]};
    arrays[plan.output_count++] = builder->evaluator->cache + builder->arrays[k].offset;
  }
  if (plan.output_count == 0 || builder->plan.population_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  plan.outputs = outputs;
  PetscCall(MfpEvaluatorCreateInScope(builder->scratch, builder->scope, &plan, &label_evaluator));
  PetscCall(MfpEvaluatorRun(label_evaluator, &(MfpInputs){0}, arrays));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Substitutes a constant for the weight variable if all weights are equal.
static PetscErrorCode ResolveWeight(PassBuilder *builder)
{
  MfpGraph *graph = builder->scope->graph;
  const MfpLabels *labels = builder->plan.labels;
  const MfpExpr variable = MfpVariable(graph, MFP_LABEL, 1);
  MfpOutput *outputs;

  PetscFunctionBegin;
  builder->weight = labels->uniform_weight > 0 ? MfpConstant(graph, labels->uniform_weight) : variable;
  PetscCall(MfpAllocate(builder->scratch, builder->plan.output_count, &outputs));
  for (int j = 0; j < builder->plan.output_count; j++) {
    MfpExpr *formulas;
    outputs[j] = builder->plan.outputs[j];
    PetscCall(MfpAllocate(builder->scratch, outputs[j].count, &formulas));
    PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 1, &variable, &builder->weight, outputs[j].count,
                            outputs[j].formulas, formulas));
    outputs[j].formulas = formulas;
  }
  builder->plan.outputs = outputs;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the largest chunk size at which the random samples and the means under graphons fit the cache.
static int ChooseChunkSize(const PassBuilder *builder)
{
  int column_count = 0, chunk_size = MAX_CHUNK_SIZE;
  for (int k = 0; k < builder->schedule.walk.count; k++) {
    const MfpNode *node = &builder->scope->graph->nodes[builder->schedule.walk.order[k]];
    column_count += node->op == MFP_MEAN || (node->op == MFP_VARIABLE && (node->depends & MFP_ON_DRAWS));
  }
  while (chunk_size > MIN_CHUNK_SIZE && column_count > CHUNK_WORKSPACE_SIZE / chunk_size) chunk_size /= 2;
  return chunk_size;
}

PetscErrorCode MfpEvaluatorCreateInScope(MfpPool pool, const MfpEvaluatorScope *scope,
                                         const MfpEvaluatorPlan *plan, MfpEvaluator *created)
{
  PassBuilder builder = {.pool = pool, .scope = scope, .plan = *plan};
  const MfpSchedule *schedule = &builder.schedule;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  MfpEvaluator evaluator = builder.evaluator = *created;
  evaluator->plan = *plan;
  evaluator->plan.outputs = nullptr;
  evaluator->time_base = evaluator->times;
  evaluator->is_on_device = MfpBackendIsDevice() && !plan->is_host_only;
  builder.expected_run_count = plan->disable_caching ? 1 : scope->expected_run_count;
  PetscCall(MfpAllocate(pool, plan->output_count, &evaluator->outputs));

  PetscCall(MfpPoolCreate(pool, &builder.scratch));
  PetscCall(ResolveWeight(&builder));
  PetscCall(MfpScheduleCreate(builder.scratch, scope->graph, &builder.plan, evaluator->is_on_device,
                              &builder.schedule));
  PetscCall(MfpAllocate(builder.scratch, schedule->walk.count, &builder.arrays));
  PetscCall(MfpAllocate(builder.scratch, schedule->walk.count, &builder.fields));
  evaluator->pass_count = plan->population_count > 0 ? schedule->pass_count : 0;
  evaluator->reduction_pass = schedule->reduction_pass;
  evaluator->chunk_size = ChooseChunkSize(&builder);
  for (int k = 0; k < schedule->walk.count; k++)
    if (schedule->node_schedules[k].cache_policy == MFP_CACHE_PERMANENT)
      builder.arrays[k] = ReserveCache(&builder, false);
  PetscCall(MfpAllocate(pool, evaluator->pass_count, &evaluator->passes));
  for (int pass_index = 0; pass_index < evaluator->pass_count; pass_index++)
    PetscCall(CompilePass(&builder, pass_index));
  PetscCall(MfpBufferCreate(pool, builder.chunks_size, &evaluator->chunks));
  PetscCall(MfpBufferCreate(pool, builder.cache_size, &evaluator->cache));
  PetscCall(FillPermanentCache(&builder));
  PetscCall(MfpPoolDestroy(&builder.scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode GetModelGraphon(void *model, MfpExpr formula, const MfpGraphon **graphon)
{
  return MfpModelGetGraphon(model, formula, graphon);
}

PetscErrorCode MfpEvaluatorCreate(MfpPool pool, MfpModel model, const MfpEvaluatorPlan *plan,
                                  MfpEvaluator *created)
{
  const MfpEvaluatorScope scope = {.graph = model->graph,
                                   .state_count = model->states.count,
                                   .control_count = model->controls.count,
                                   .expected_run_count = (double)model->settings.step_count,
                                   .get_graphon = GetModelGraphon,
                                   .context = (void *)model};
  return MfpEvaluatorCreateInScope(pool, &scope, plan, created);
}

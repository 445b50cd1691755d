#include "particles/schedule.h"

enum {
  MAX_PASS_COUNT = 64,
  CACHE_SPILL_COST = 12,      ///< The cost in additions of storing a value and loading it again.
  MEMORY_SPILL_COST = 40,     ///< The same cost for a large array.
  LARGE_ARRAY_SIZE = 1 << 20, ///< The particle count at which an array exceeds the caches.
  MAX_LARGE_CACHED_COUNT = 3, ///< The maximum number of cached large arrays.
  MAX_CACHE_SIZE = MAX_LARGE_CACHED_COUNT * LARGE_ARRAY_SIZE,
};

static bool IsExchanged(const MfpNode *node)
{
  return node->op == MFP_MEAN || node->op == MFP_PAIR;
}

/// Computes each node's ready pass and cost. The variables in `deferred_mask` are ready at `deferred_pass`.
static void ComputeReadyPasses(const MfpGraph *graph, unsigned deferred_mask, int deferred_pass,
                               MfpSchedule *schedule)
{
  for (int k = 0; k < schedule->walk.count; k++) {
    const MfpNode *node = &graph->nodes[schedule->walk.order[k]];
    MfpNodeSchedule node_schedule = {.cost = mfp_op_info[node->op].cost};
    if (node->op == MFP_VARIABLE && (node->depends & deferred_mask)) node_schedule.ready_pass = deferred_pass;
    for (int j = 0; j < node->operand_count; j++) {
      const MfpNodeSchedule *operand = MfpScheduleGetNode(schedule, node->arg[j]);
      node_schedule.ready_pass = PetscMax(node_schedule.ready_pass, operand->ready_pass);
      if (MfpDepends(graph, node->arg[j], MFP_VARIES)) node_schedule.cost += operand->cost;
    }
    node_schedule.ready_pass += IsExchanged(node);
    node_schedule.cost = IsExchanged(node) ? 0 : PetscMin(node_schedule.cost, MEMORY_SPILL_COST);
    schedule->node_schedules[k] = node_schedule;
  }
}

static int GetLastOutputPass(const MfpEvaluatorPlan *plan, bool before_reduction_only,
                             const MfpSchedule *schedule)
{
  int last_pass = 0;
  for (const MfpOutput *output = plan->outputs; output < plan->outputs + plan->output_count; output++)
    for (int k = 0; k < output->count && (output->before_reduction || !before_reduction_only); k++)
      last_pass = PetscMax(last_pass, MfpScheduleGetNode(schedule, output->formulas[k])->ready_pass);
  return last_pass;
}

static MfpCachePolicy ChooseCachePolicy(const MfpNode *node, const MfpNodeSchedule *node_schedule,
                                        int spill_cost)
{
  const bool labels_only = (node->depends & ~(unsigned)MFP_ON_POPULATION) == (MFP_ON(MFP_LABEL) | MFP_VARIES);
  if (node->op == MFP_CALL || !(node->depends & MFP_VARIES) || (node->depends & MFP_ON_OTHER))
    return MFP_CACHE_NONE;
  if (labels_only && (node_schedule->cost >= spill_cost || IsExchanged(node))) return MFP_CACHE_PERMANENT;
  return node_schedule->cost >= spill_cost && __builtin_popcountll(node_schedule->pass_mask) > 1
             ? MFP_CACHE_PER_RUN
             : MFP_CACHE_NONE;
}

/// Propagates the pass masks from the outputs to their operands, and caches up to `capacity` expensive nodes.
static void PropagatePassMasks(const MfpGraph *graph, int spill_cost, int64_t capacity, bool is_on_device,
                               MfpSchedule *schedule)
{
  for (int k = schedule->walk.count - 1; k >= 0; k--) {
    const MfpNode *node = &graph->nodes[schedule->walk.order[k]];
    MfpNodeSchedule *node_schedule = &schedule->node_schedules[k];
    if (!node_schedule->pass_mask) continue;
    if (capacity > 0) node_schedule->cache_policy = ChooseCachePolicy(node, node_schedule, spill_cost);
    if (is_on_device && node->op == MFP_LOOKUP && !(node->depends & MFP_ON_OTHER))
      node_schedule->cache_policy = MFP_CACHE_PERMANENT;
    capacity -= node_schedule->cache_policy != MFP_CACHE_NONE;
    uint64_t pass_mask = node_schedule->pass_mask;
    if (IsExchanged(node)) pass_mask = UINT64_C(1) << (node_schedule->ready_pass - 1);
    if (node_schedule->cache_policy == MFP_CACHE_PER_RUN)
      pass_mask = UINT64_C(1) << MfpNodeScheduleGetFirstPass(node_schedule);
    if (node_schedule->cache_policy == MFP_CACHE_PERMANENT) pass_mask = 0;
    for (int j = 0; j < node->operand_count; j++)
      MfpScheduleGetNode(schedule, node->arg[j])->pass_mask |= pass_mask;
  }
}

PetscErrorCode MfpScheduleCreate(MfpPool pool, const MfpGraph *graph, const MfpEvaluatorPlan *plan,
                                 bool is_on_device, MfpSchedule *schedule)
{
  const MfpOutput *end = plan->outputs + plan->output_count;
  MfpExpr *roots = nullptr;
  int count = 0;

  PetscFunctionBegin;
  for (const MfpOutput *output = plan->outputs; output < end; output++) {
    PetscCall(MfpGrowArray(pool, count + output->count + 1, &roots));
    for (int k = 0; k < output->count; k++) roots[count++] = output->formulas[k];
  }
  schedule->node_count = graph->count;
  PetscCall(MfpGraphWalk(pool, graph, count, roots, nullptr, nullptr, &schedule->walk));
  PetscCall(MfpAllocate(pool, schedule->walk.count, &schedule->node_schedules));

  ComputeReadyPasses(graph, 0, 0, schedule);
  schedule->reduction_pass = GetLastOutputPass(plan, true, schedule);
  const int deferred_pass = plan->fused_reduction.unpack ? schedule->reduction_pass + 1 : 0;
  ComputeReadyPasses(graph, plan->fused_reduction.output_mask, deferred_pass, schedule);
  PetscCheck(GetLastOutputPass(plan, true, schedule) == schedule->reduction_pass, graph->comm,
             PETSC_ERR_ARG_WRONG,
             "a before_reduction output depends on an array in the fused reduction output_mask");
  schedule->pass_count = PetscMax(deferred_pass, GetLastOutputPass(plan, false, schedule)) + 1;
  MfpCheck(schedule->pass_count <= MAX_PASS_COUNT, graph->comm,
           "means and pairs, with those of their derivatives, may be nested at most %d deep",
           MAX_PASS_COUNT - 2);

  for (const MfpOutput *output = plan->outputs; output < end; output++)
    for (int k = 0; k < output->count; k++)
      MfpScheduleGetNode(schedule, output->formulas[k])->pass_mask |=
          UINT64_C(1) << MfpScheduleGetOutputPass(schedule, output);
  // Caching a mean changes the message, so every rank must make the same choice.
  int rank_count;
  PetscCallMPI(MPI_Comm_size(plan->labels->comm, &rank_count));
  const int64_t particle_count =
      PetscMax(1, plan->labels->global_count / rank_count * plan->population_count);
  PropagatePassMasks(
      graph, particle_count < LARGE_ARRAY_SIZE ? CACHE_SPILL_COST : MEMORY_SPILL_COST,
      plan->disable_caching ? 0 : PetscMax(MAX_LARGE_CACHED_COUNT, MAX_CACHE_SIZE / particle_count),
      is_on_device, schedule);
  for (int k = 0; k < schedule->walk.count && is_on_device; k++) {
    const MfpNode *node = &graph->nodes[schedule->walk.order[k]];
    MfpCheck(node->op != MFP_CALL, graph->comm,
             "the C callback %s cannot run on a device; write it as a formula, or use run.device = cpu",
             node->callback->name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

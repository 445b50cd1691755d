/// Assigns each node of a set of formulas to passes over the particles. Private to the evaluator.
#pragma once

#include "particles/evaluator.h"

typedef enum {
  MFP_CACHE_NONE,      ///< Each pass that needs the value computes it.
  MFP_CACHE_PER_RUN,   ///< The first pass that needs the value stores it for later passes.
  MFP_CACHE_PERMANENT, ///< The value depends only on the labels, like mean(G, 1); it is stored once.
} MfpCachePolicy;

typedef struct {
  int ready_pass;     ///< The first pass in which it is available; for a mean or pair, after its exchange.
  uint64_t pass_mask; ///< One bit for each pass that needs the value.
  int cost;           ///< The cost in additions of computing it from variables and means, capped.
  MfpCachePolicy cache_policy;
} MfpNodeSchedule;

typedef struct {
  int pass_count;
  int reduction_pass; ///< The pass after which the fused reduction is exchanged.
  int node_count;     ///< The number of nodes in the graph at the time of the walk.
  MfpWalk walk;
  MfpNodeSchedule *node_schedules; ///< [walk.count]
} MfpSchedule;

/// A device cannot look up data, so with `is_on_device` every table is cached permanently, and callbacks are
/// rejected.
PetscErrorCode MfpScheduleCreate(MfpPool pool, const MfpGraph *graph, const MfpEvaluatorPlan *plan,
                                 bool is_on_device, MfpSchedule *schedule);

static inline MfpNodeSchedule *MfpScheduleGetNode(const MfpSchedule *schedule, MfpExpr f)
{
  return &schedule->node_schedules[schedule->walk.position[f]];
}

static inline int MfpScheduleGetOutputPass(const MfpSchedule *schedule, const MfpOutput *output)
{
  return output->before_reduction ? schedule->reduction_pass : schedule->pass_count - 1;
}

static inline int MfpNodeScheduleGetFirstPass(const MfpNodeSchedule *node_schedule)
{
  return __builtin_ctzll(node_schedule->pass_mask);
}

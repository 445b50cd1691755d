/// Sums over all pairs of particles, or over the edges of a network. Private to the evaluator.
#pragma once

#include "formula/generate.h"
#include "graphon/labels.h"

/// Formulas of one particle and their values [population_count][count][stride].
typedef struct {
  int count;
  MfpExpr *formulas;
  double *values;
} MfpPairColumns;

typedef struct {
  MfpPairColumns targets, sources; ///< The caller fills this rank's values before MfpPairsSum.
  MfpPairColumns sums;             ///< The values of the pair nodes.
  int64_t stride;                  ///< At least the largest particle count of any rank.
  bool replicated;                 ///< `stride` holds the particles of all ranks.
  const MfpLabels *labels;
  int population_count;
  double factor; ///< The common weight of all particles, or 1 if the program applies the weights.
  /// Adds one term to each sum. Its inputs are the target columns, the source columns and an edge's weight.
  MfpProgram program;
  const double **inputs;
  int64_t *repeat_strides;
  double **outputs;
  double *saved_sums;             ///< Workspace [sums.count][tile size].
  bool has_singular_diagonal;     ///< Some particle's term with itself has been infinite or NaN.
  struct MfpPairEdges *edges;     ///< nullptr for a sum over all pairs.
  struct MfpPairBlocks *blocks;   ///< The edges in the CPU's format.
  struct MfpPairKernels *kernels; ///< nullptr on the CPU.
} MfpPairs;

static inline double *MfpPairsGetColumn(const MfpPairs *pairs, const MfpPairColumns *columns, int population,
                                        int k)
{
  return columns->values + (population * (int64_t)columns->count + k) * pairs->stride;
}

/// Returns the number of doubles in `columns`.
static inline int64_t MfpPairsGetSize(const MfpPairs *pairs, const MfpPairColumns *columns)
{
  return pairs->population_count * pairs->stride * columns->count;
}

typedef struct {
  const MfpLabels *labels;
  int population_count;
  MfpExpr weight;  ///< The formula of a particle's weight.
  MfpExpr support; ///< The MfpFindSupportNetwork of every node.
  int count;
  const MfpExpr *nodes; ///< [count] pair nodes.
  bool is_on_device, allows_single_precision;
  double expected_run_count; ///< See MfpProgramExpectElements.
} MfpPairsPlan;

/// Collective.
PetscErrorCode MfpPairsCreate(MfpPool pool, MfpGraph *graph, const MfpPairsPlan *plan, MfpPairs *pairs);

/// Collective. Fills `sums` and overwrites `sources`. The term of a particle with itself is omitted if it is
/// not finite, as for 1 / (x - x').
PetscErrorCode MfpPairsSum(MfpPairs *pairs);

/// Evaluates formulas, including means and pairs, on this rank's particles of several populations.
///
/// The evaluator makes one pass over the particles for each nesting depth of means. Between two passes, one
/// allreduce serves all means and populations. Particle arrays are [populations][components][local
/// particles].
///
/// If the back end is a device, the evaluator runs there and declares its accesses; see backend/backend.h.
/// Arrays that are in buffers stay on the device.
#pragma once

#include "backend/cpu/random.h"
#include "formula/program.h"
#include "graphon/labels.h"
#include "model/model.h"

/// Formulas whose values are written to one array, which may overlap only its aliased inputs. The shape is
/// [populations][count][local particles]. For MFP_OUTPUT_SUMMED it is [populations][count], and this rank
/// adds its partial sum of the weighted mean.
typedef struct {
  int count;
  const MfpExpr *formulas;
  MfpOutputKind kind;
  bool before_reduction;         ///< It is complete before the fused reduction is packed.
  const MfpExpr *aliased_inputs; ///< Optional [count] variables whose array may alias this output's.
} MfpOutput;

/// A caller's buffer that is appended to the evaluator's allreduce, which saves a second message. The
/// callbacks must declare their accesses to it.
typedef struct {
  int64_t value_count;
  PetscErrorCode (*pack)(void *context, double *partial_sums);        ///< Adds to a zeroed [value_count].
  PetscErrorCode (*unpack)(void *context, const double *global_sums); ///< nullptr disables the reduction.
  void *context;
  unsigned output_mask; ///< MFP_ON bits of the input arrays that `unpack` fills.
} MfpFusedReduction;

typedef struct {
  const MfpLabels *labels; ///< Retained. With two copies, antithetic pairs get opposite noise.
  int population_count;
  int extra_count; ///< The number of components of the MFP_EXTRA array.
  int output_count;
  const MfpOutput *outputs;
  MfpFusedReduction fused_reduction;
  bool allows_single_precision; ///< A CPU may compute long pair sums in single precision.
  bool disable_caching;         ///< Stores no intermediate values; for evaluators that run rarely.
  bool is_host_only; ///< Runs on the CPU with any back end. The caller makes its arrays current on the host.
} MfpEvaluatorPlan;

/// The values of the variables.
typedef struct {
  double time, step_size, scale;        ///< The MFP_TIME variables.
  const double *arrays[MFP_ROLE_COUNT]; ///< States, controls, costates, extras and the frozen roles.
  /// The random stream of the first population. Its purpose is MFP_DRAW_INITIAL or MFP_DRAW_BROWNIAN; common
  /// noise then uses MFP_DRAW_LAW or MFP_DRAW_COMMON. `component` is ignored.
  MfpRandomStream stream;
} MfpInputs;

typedef struct MfpEvaluator_ *MfpEvaluator;

/// What the formulas of an evaluator refer to.
typedef struct {
  MfpGraph *graph;
  int state_count, control_count; ///< The components of the arrays; costates have `state_count`.
  double expected_run_count;      ///< Decides whether native code repays its compilation.
  /// Finds the graphon of a mean node's `graphon` formula. nullptr if all means are global.
  PetscErrorCode (*get_graphon)(void *context, MfpExpr formula, const MfpGraphon **graphon);
  void *context;
} MfpEvaluatorScope;

/// Collective over labels->comm.
PetscErrorCode MfpEvaluatorCreateInScope(MfpPool pool, const MfpEvaluatorScope *scope,
                                         const MfpEvaluatorPlan *plan, MfpEvaluator *created);

/// Collective over labels->comm. Uses the scope of `model`, after MfpModelSetUp.
PetscErrorCode MfpEvaluatorCreate(MfpPool pool, MfpModel model, const MfpEvaluatorPlan *plan,
                                  MfpEvaluator *created);

/// Collective over labels->comm. `outputs` [output_count] are the output arrays.
PetscErrorCode MfpEvaluatorRun(MfpEvaluator evaluator, const MfpInputs *inputs, double *const outputs[]);

/// Sets values [count] to the MFP_NORMAL or MFP_UNIFORM samples of this rank's particles [first, first +
/// count). The range must not split an antithetic pair.
void MfpSampleParticleNoise(const MfpLabels *labels, MfpRandomStream stream, MfpRole role, int64_t first,
                            int64_t count, double *values);

/// Sets `value` to the MFP_COMMON_NORMAL or MFP_COMMON_UNIFORM sample of the population with this `stream`.
void MfpSampleCommonNoise(MfpRandomStream stream, MfpRole role, double *value);

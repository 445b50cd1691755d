/// A model given as formulas in the deck sections [model], [graphons], [equations] and [observables]:
///
///     dX = drift dt + sum of diffusion dW + jumps
///     cost = E[ integral of exp(-discount t) running_cost dt + discounted terminal_cost or exit_cost ]
///
/// A task creates the model, parses its own formulas through `scope`, and then sets the model up. Only
/// MfpModelSetUp and MfpModelResolveParticleCount complete it. Otherwise it is immutable: model/transform.h
/// derives new models from it. Vectors are flattened: every array has one scalar formula for each component.
#pragma once

#include "formula/scope.h"
#include "graphon/graphon.h"
#include "io/store/run.h"

typedef enum { MFP_SCHEME_EULER, MFP_SCHEME_TAMED, MFP_SCHEME_WEAK2, MFP_SCHEME_SPLIT } MfpSchemeKind;

typedef struct {
  MfpList states, controls;
  double horizon;   ///< INFINITY in a stationary problem, which has no step count.
  double step_size; ///< The value of `dt`: horizon / step_count, or model.step_size if stationary.
  double discount, tolerance;
  double bandwidth; ///< Of density(), relative to the standard deviation; NAN for auto.
  int64_t step_count, particle_count;
  int scheme;
} MfpModelSettings;

extern const MfpSection mfp_model_section, mfp_graphons_section, mfp_equations_section,
    mfp_observables_section;

/// The state variables or the control variables of a model.
typedef struct {
  int count;
  const char **names;     ///< [count], such as "x" or "x[3]"
  MfpExpr *variables;     ///< [count] MfpVariable(graph, MFP_STATE or MFP_CONTROL, k)
  MfpExpr *lower, *upper; ///< [count]; infinite constants where there is no bound
  bool is_bounded;
} MfpVariableSet;

/// The increment of `state` contains `value` times the increment of Brownian motion `source`.
typedef struct {
  int state, source; ///< `source` is a state index, or the state count for the common motion.
  MfpExpr value;
} MfpDiffusionCoefficient;

/// A state with the values 0 to levels.count - 1. Its drift and noise are zero.
typedef struct {
  int state;
  MfpList levels;
  MfpExpr *probabilities; ///< [levels.count] the initial law. `initial` of the model samples it.
} MfpFiniteState;

/// In a step of size h, a finite state at level `from` moves to level `to` with probability rate h.
typedef struct {
  int state, from, to;
  MfpExpr rate;
} MfpTransition;

/// Compound Poisson jumps of a continuous state. `size` may contain random samples.
typedef struct {
  int state;
  MfpExpr rate, size;
} MfpJump;

typedef enum {
  MFP_BOUNDARY_CLIP,
  MFP_BOUNDARY_REFLECT,
  MFP_BOUNDARY_PERIODIC, ///< On both sides, with constant bounds.
  MFP_BOUNDARY_ABSORB,
  MFP_BOUNDARY_RESET,
  MFP_BOUNDARY_CONSTRAIN
} MfpBoundaryKind;

/// The line boundary.x of a state. A bounded state without one is clipped.
typedef struct {
  int state;
  MfpBoundaryKind kinds[2]; ///< At the lower and the upper bound.
  MfpExpr reset;            ///< The state after a reset. It may contain random samples.
} MfpBoundary;

typedef enum { MFP_AGGREGATE_DENSITY, MFP_AGGREGATE_EXIT_RATE, MFP_AGGREGATE_ROOT } MfpAggregateKind;

/// A call of density(), exit_rate() or root(). Formulas contain `variable` in its place, and each method
/// computes the value in its own way.
typedef struct {
  MfpAggregateKind kind;
  MfpExpr variable;     ///< A variable of role MFP_AGGREGATE, whose index is that of the aggregate.
  MfpExpr graphon;      ///< Of a density: MFP_ONE, or the G of density(G, x).
  int dimension;        ///< Of a density: 1 or 2.
  MfpExpr arguments[2]; ///< Of a density: [dimension] formulas of the particle, usually state variables.
  const char *name;     ///< Of a root: the name of the line that contains it.
  MfpExpr condition;    ///< Of a root: the population quantity that is zero. It may contain `variable`.
  double lower, upper;  ///< Of a root: the bracket.
} MfpAggregate;

/// A call of parameter().
typedef struct {
  const char *name;
  double value, lower, upper;
  MfpExpr node; ///< The constant `value`, or an MfpParameter node if the model is differentiable.
} MfpModelParameter;

/// What a model needs from its run.
typedef struct {
  MfpPool pool;
  MPI_Comm comm;
  MfpDeck deck;
  const char *saved_deck; ///< The deck text of run.load, or nullptr.
} MfpModelContext;

/// The context of an MfpRun.
#define MFP_MODEL_CONTEXT(run) ((MfpModelContext){(run)->pool, (run)->comm, (run)->deck, (run)->model_deck})

struct MfpModel_ {
  MfpPool pool;
  MPI_Comm comm;
  MfpDeck deck;
  const char *saved_deck;
  MfpModelSettings settings;
  MfpGraph *graph;
  MfpScope *scope;

  MfpVariableSet states, controls;
  MfpExpr *initial, *drift; ///< [states]; `initial` may contain particle or common random samples.
  int diffusion_count;
  MfpDiffusionCoefficient *diffusions; ///< [diffusion_count] the nonzero coefficients.
  bool has_common_noise;
  MfpExpr *brownian_increments; ///< [states + 1] sqrt(h) normal(), the common one last.
  MfpExpr *noise_increments;    ///< [states] the sum of a state's coefficients times their increments.
  int finite_state_count, transition_count, jump_count, boundary_count, aggregate_count, parameter_count;
  MfpFiniteState *finite_states;
  MfpTransition *transitions;
  MfpJump *jumps;
  MfpBoundary *boundaries;
  MfpAggregate *aggregates;
  MfpModelParameter *parameters;
  /// With an absorbing boundary, the index of the state `alive`, which follows the declared states; else -1.
  /// An absorbed particle stays on the boundary, pays exit_cost, and pays no other cost afterwards. Means
  /// still include it, and densities do not.
  int alive_state;
  bool has_wrap_discontinuity; ///< The dynamics or a cost differ at the two bounds of a periodic state.
  MfpExpr running_cost, terminal_cost, exit_cost; ///< Without the discount factor.
  MfpExpr *policy; ///< [controls] policy.<control> of [equations]; nullptr unless every control has one.
  int observable_count;
  const char **observable_names;
  MfpExpr *observables;
  /// Positive in the finite-horizon approximation of a stationary problem: observables are reported as
  /// averages from this time on.
  double averaging_start;

  // MfpModelSetUp fills the remaining fields.
  uint64_t checksum;             ///< The hash of networks, tables and callbacks, for MfpRunBegin.
  MfpMesh discontinuities;       ///< The labels at which a graphon or a table is discontinuous.
  MfpMesh strata;                ///< Those labels and the discontinuities of the coefficients.
  MfpLabelFunction coefficients; ///< Every subexpression that depends on the label alone.
  struct MfpModelData *data;
};

typedef const struct MfpModel_ *MfpModel;

/// Dependency masks of a particle's formulas, for MfpScopeParse.
enum {
  MFP_ON_TIME_AND_LABEL = MFP_ON(MFP_TIME) | MFP_ON(MFP_LABEL) | MFP_VARIES,
  MFP_ON_PARTICLE = MFP_ON_TIME_AND_LABEL | MFP_ON(MFP_STATE) | MFP_ON(MFP_AGGREGATE) | MFP_ON_POPULATION,
};

/// Collective. If `has_dynamics` is false, as in operator learning, only states, graphons and abbreviations
/// are read.
PetscErrorCode MfpModelCreate(MfpModelContext context, bool has_dynamics, MfpModel *created);

/// Collective. With a saved deck, copies the model keys that the deck leaves unset from it, unless the deck
/// sets model.states. Call it before MfpModelCreate.
PetscErrorCode MfpModelInheritDeck(MfpModelContext context);

/// Collective. Rejects unused names, resolves and logs the graphons, and computes the strata.
PetscErrorCode MfpModelSetUp(MfpModel parsed);

/// Values that replace those of the deck in MfpModelRebuild.
typedef struct {
  const double *parameter_values; ///< Optional [parameter_count].
  /// Optional [aggregate_count]. A root whose entry is not NAN becomes that constant, which is then its
  /// `variable`.
  const double *root_values;
  double step_size;       ///< Optional, for a stationary problem.
  bool is_differentiable; ///< Parameters are not folded, so that formulas can be differentiated by them.
} MfpModelOverrides;

/// Collective. Parses the deck of `model` again, into a new graph in `pool`, and sets the result up. Networks
/// and tables are shared with `model`. Transforms that were applied to `model` are not repeated.
PetscErrorCode MfpModelRebuild(MfpPool pool, MfpModel model, MfpModelOverrides overrides, MfpModel *rebuilt);

/// Returns the graphon of a mean node. `formula` is that node's `graphon` field and must not be MFP_ONE.
PetscErrorCode MfpModelGetGraphon(MfpModel model, MfpExpr formula, const MfpGraphon **graphon);

/// Collective. Resolves model.particles = auto to `default_count`, or to more if the strata require it.
/// Models that were derived earlier do not change.
PetscErrorCode MfpModelResolveParticleCount(MfpModel model, int64_t default_count);

static inline bool MfpModelIsStationary(MfpModel model)
{
  return isinf(model->settings.horizon);
}

/// Returns the definition of `state` if it is finite, and otherwise nullptr.
static inline const MfpFiniteState *MfpModelFindFiniteState(MfpModel model, int state)
{
  for (int k = 0; k < model->finite_state_count; k++)
    if (model->finite_states[k].state == state) return &model->finite_states[k];
  return nullptr;
}

/// Returns the boundary of any state; the default clips.
static inline MfpBoundary MfpModelGetBoundary(MfpModel model, int state)
{
  for (int k = 0; k < model->boundary_count; k++)
    if (model->boundaries[k].state == state) return model->boundaries[k];
  return (MfpBoundary){.state = state};
}

static inline bool MfpModelHasBoundary(MfpModel model, MfpBoundaryKind kind)
{
  for (int k = 0; k < model->boundary_count; k++)
    if (model->boundaries[k].kinds[0] == kind || model->boundaries[k].kinds[1] == kind) return true;
  return false;
}

/// Returns the state `alive`, or MFP_ONE if nothing absorbs.
static inline MfpExpr MfpModelGetAlive(MfpModel model)
{
  return model->alive_state < 0 ? MFP_ONE : model->states.variables[model->alive_state];
}

/// Returns false if a transform or an override has replaced the aggregate's variable.
static inline bool MfpAggregateIsUnresolved(const MfpGraph *graph, const MfpAggregate *aggregate)
{
  return graph->nodes[aggregate->variable].role == MFP_AGGREGATE;
}

/// Formats `f` in deck syntax for messages, truncated if long. The model's pool owns `text`.
static inline PetscErrorCode MfpModelFormatExpression(MfpModel model, MfpExpr f, const char **text)
{
  return MfpScopeFormatExpression(model->scope, f, text);
}

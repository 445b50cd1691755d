#include "particles/events.h"

#include "formula/calculus.h"
#include "model/transform.h"

/// The offset between the index of a sample and those of the further samples that a refined step needs.
enum { REFINEMENT_OFFSET = 1 << 26 };

/// Samples in jump sizes and resets get separate indices for each of these uses.
typedef enum { FIRST_JUMP, SECOND_JUMP, RESET, MARK_USE_COUNT } MarkUse;

typedef struct {
  MfpPool pool;
  MfpModel model;
  MfpGraph *graph;
  bool is_refined;
  int next_sample_index;
  MfpExpr step_size, end_time;
  MfpExpr *variances; ///< [states] of the Brownian increment.
  MfpExpr *jumps;     ///< [states] the sum of the step's jumps.
  MfpExpr is_valid, is_absorbed, has_exited;
  MfpStepEvents *events;
} EventBuilder;

/// A uniform sample whose small values trigger an event.
typedef struct {
  MfpExpr uniform;
  MfpExpr shares_marks; ///< In a refined step: whether this half has the whole step's event.
} EventSample;

static MfpExpr BuildLess(MfpGraph *g, MfpExpr a, MfpExpr b)
{
  return MfpBinary(g, MFP_LESS, a, b);
}

static MfpExpr BuildOr(MfpGraph *g, MfpExpr a, MfpExpr b)
{
  return a == MFP_ZERO ? b : b == MFP_ZERO ? a : MfpBinary(g, MFP_MAX, a, b);
}

static MfpExpr BuildPositivePart(MfpGraph *g, MfpExpr a)
{
  return MfpBinary(g, MFP_MAX, a, MFP_ZERO);
}

static MfpExpr BuildIsFirstHalf(MfpGraph *g)
{
  return BuildLess(g, MFP_ZERO, MfpVariable(g, MFP_TIME, 2));
}

/// The two halves of a refined step get independent samples, whose minimum is a function of the whole step's.
static EventSample CreateEventSample(EventBuilder *builder)
{
  MfpGraph *g = builder->graph;
  const int index = builder->next_sample_index++;
  const MfpExpr whole = MfpVariable(g, MFP_UNIFORM, index);

  if (!builder->is_refined) return (EventSample){.uniform = whole, .shares_marks = MFP_ONE};
  const MfpExpr coin =
      BuildLess(g, MfpVariable(g, MFP_UNIFORM, index + REFINEMENT_OFFSET), MfpConstant(g, 0.5));
  const MfpExpr has_minimum = MfpBinary(g, MFP_EQUAL, coin, BuildIsFirstHalf(g));
  const MfpExpr fraction =
      MfpIf(g, has_minimum, MFP_ONE, MfpVariable(g, MFP_UNIFORM, index + 2 * REFINEMENT_OFFSET));
  const MfpExpr complement = MfpMultiply(g, fraction, MfpUnary(g, MFP_SQRT, MfpSubtract(g, MFP_ONE, whole)));
  return (EventSample){.uniform = MfpSubtract(g, MFP_ONE, complement), .shares_marks = has_minimum};
}

typedef struct {
  int offset;
  MfpExpr shares_marks;
} MarkRenumbering;

static PetscErrorCode RenumberMark(MfpGraph *g, void *context, MfpExpr *f)
{
  const MarkRenumbering *renumbering = context;
  const MfpNode node = g->nodes[*f];
  const int index = node.index + renumbering->offset;

  if (node.op == MFP_VARIABLE && (node.depends & MFP_ON_DRAWS))
    *f = MfpIf(g, renumbering->shares_marks, MfpVariable(g, node.role, index),
               MfpVariable(g, node.role, index + REFINEMENT_OFFSET));
  return PETSC_SUCCESS;
}

/// Makes the samples in `f` independent of the Brownian motions and of other uses.
static PetscErrorCode RenumberMarks(const EventBuilder *builder, MarkUse use, MfpExpr shares_marks,
                                    MfpExpr *f)
{
  MarkRenumbering renumbering = {.offset = builder->model->states.count +
                                           (int)use * builder->model->scope->sample_count,
                                 .shares_marks = shares_marks};
  return MfpRewriteNodes(builder->graph, RenumberMark, &renumbering, 1, f);
}

static PetscErrorCode RefineBrownianSample(MfpGraph *g, [[maybe_unused]] void *context, MfpExpr *f)
{
  const MfpNode node = g->nodes[*f];

  if (node.op != MFP_VARIABLE || !(node.depends & MFP_ON_DRAWS)) return PETSC_SUCCESS;
  const MfpExpr bridge = MfpVariable(g, node.role, node.index + REFINEMENT_OFFSET);
  *f = MfpScale(g, M_SQRT1_2, MfpAdd(g, *f, MfpMultiply(g, MfpVariable(g, MFP_TIME, 2), bridge)));
  return PETSC_SUCCESS;
}

PetscErrorCode MfpRefineBrownianSamples(MfpGraph *graph, int count, MfpExpr formulas[])
{
  return MfpRewriteNodes(graph, RefineBrownianSample, nullptr, count, formulas);
}

/// Returns `f` if the probabilities are valid, and otherwise NaN, which ends the run at the next record.
static MfpExpr RequireProbabilities(EventBuilder *builder, MfpExpr min_probability, MfpExpr total, MfpExpr f)
{
  MfpGraph *g = builder->graph;
  const MfpExpr is_valid = MfpMultiply(g, BuildLess(g, MfpConstant(g, -1e-12), min_probability),
                                       BuildLess(g, total, MfpConstant(g, 1 + 1e-12)));

  builder->is_valid = MfpMultiply(g, builder->is_valid, is_valid);
  return MfpIf(g, is_valid, f, MfpConstant(g, NAN));
}

/// With p = rate h, one jump has probability p - p^2 and two have p^2 / 2. The count then has the mean and
/// the variance of a Poisson count.
static PetscErrorCode BuildJump(EventBuilder *builder, MfpJump jump)
{
  MfpGraph *g = builder->graph;
  const MfpExpr x = builder->model->states.variables[jump.state];
  const MfpExpr p = MfpMultiply(g, builder->step_size, jump.rate), of_two = MfpScale(g, 0.5, MfpSquare(g, p));
  const EventSample sample = CreateEventSample(builder);
  MfpExpr first = jump.size, second = jump.size;

  PetscFunctionBegin;
  if (g->nodes[jump.rate].value * builder->model->settings.step_size > 1 + 1e-12)
    PetscCall(MfpDeckRaiseError(builder->model->deck, "model.steps",
                                "rate.%s = %g times the time step %g exceeds 1; raise model.steps",
                                builder->model->states.names[jump.state], g->nodes[jump.rate].value,
                                builder->model->settings.step_size));
  PetscCall(RenumberMarks(builder, FIRST_JUMP, sample.shares_marks, &first));
  PetscCall(RenumberMarks(builder, SECOND_JUMP, sample.shares_marks, &second));
  const MfpExpr after_first = MfpAdd(g, x, first);
  PetscCall(MfpSubstitute(g, MFP_POPULATION_FROZEN, 1, &x, &after_first, 1, &second, &second));
  const MfpExpr sum =
      MfpAdd(g, MfpIf(g, BuildLess(g, sample.uniform, MfpSubtract(g, p, of_two)), first, MFP_ZERO),
             MfpIf(g, BuildLess(g, sample.uniform, of_two), second, MFP_ZERO));
  builder->jumps[jump.state] = RequireProbabilities(builder, p, p, sum);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpExpr BuildTransitions(EventBuilder *builder, int state)
{
  MfpModel model = builder->model;
  MfpGraph *g = builder->graph;
  const MfpExpr level = model->states.variables[state], uniform = CreateEventSample(builder).uniform;
  MfpExpr total = MFP_ZERO, min_probability = MFP_ZERO, was_taken = MFP_ZERO, next = level;

  for (const MfpTransition *transition = model->transitions;
       transition < model->transitions + model->transition_count; transition++) {
    if (transition->state != state) continue;
    const MfpExpr applies = MfpBinary(g, MFP_EQUAL, level, MfpConstant(g, transition->from));
    const MfpExpr probability =
        MfpIf(g, applies, MfpMultiply(g, builder->step_size, transition->rate), MFP_ZERO);
    total = MfpAdd(g, total, probability);
    min_probability = MfpBinary(g, MFP_MIN, min_probability, probability);
    const MfpExpr is_taken = BuildLess(g, uniform, total);
    next =
        MfpAdd(g, next, MfpScale(g, transition->to - transition->from, MfpSubtract(g, is_taken, was_taken)));
    was_taken = is_taken;
  }
  return RequireProbabilities(builder, min_probability, total, next);
}

/// One bound of a state during a step. Distances are positive inside.
typedef struct {
  MfpBoundaryKind kind;
  bool is_finite;
  double sign; ///< 1 for the lower bound and -1 for the upper.
  MfpExpr end_bound, start_distance, end_distance;
  MfpExpr bridge_excursion; ///< -2 variance log(uniform), which samples the extremum of a Brownian bridge.
} BoundSide;

static bool IsExit(MfpBoundaryKind kind)
{
  return kind == MFP_BOUNDARY_ABSORB || kind == MFP_BOUNDARY_RESET;
}

static MfpExpr BuildDistance(MfpGraph *g, const BoundSide *side, MfpExpr x, MfpExpr bound)
{
  return MfpScale(g, side->sign, MfpSubtract(g, x, bound));
}

static PetscErrorCode BuildSides(EventBuilder *builder, MfpBoundary boundary, BoundSide sides[2])
{
  MfpGraph *g = builder->graph;
  const MfpVariableSet *states = &builder->model->states;
  const int state = boundary.state;
  const MfpExpr t = MfpVariable(g, MFP_TIME, 0), uniform = CreateEventSample(builder).uniform;

  PetscFunctionBegin;
  for (int k = 0; k < 2; k++) {
    const MfpExpr bound = k ? states->upper[state] : states->lower[state];
    BoundSide *side = &sides[k];
    *side = (BoundSide){.kind = boundary.kinds[k],
                        .is_finite = !MfpIsInfinite(g, bound),
                        .sign = k ? -1 : 1,
                        .end_bound = bound};
    if (MfpDepends(g, bound, MFP_ON(MFP_TIME)))
      PetscCall(
          MfpSubstitute(g, MFP_POPULATION_COUPLED, 1, &t, &builder->end_time, 1, &bound, &side->end_bound));
    side->start_distance = BuildPositivePart(g, BuildDistance(g, side, states->variables[state], bound));
    side->end_distance = BuildDistance(g, side, MfpVariable(g, MFP_STAGE, state), side->end_bound);
    // Opposite samples make it rare that one step reaches both bounds.
    const MfpExpr logarithm =
        MfpUnary(g, MFP_LOG, k && sides[0].is_finite ? MfpSubtract(g, MFP_ONE, uniform) : uniform);
    side->bridge_excursion = MfpMultiply(g, MfpScale(g, -2, builder->variances[state]), logarithm);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds the local time of reflection: the depth of the bridge's extremum beyond the bound.
static MfpExpr BuildReflection(MfpGraph *g, const BoundSide *side)
{
  const MfpExpr displacement = MfpSubtract(g, side->end_distance, side->start_distance);
  const MfpExpr range = MfpUnary(g, MFP_SQRT, MfpAdd(g, MfpSquare(g, displacement), side->bridge_excursion));
  const MfpExpr depth = MfpSubtract(g, range, MfpAdd(g, side->start_distance, side->end_distance));
  return MfpScale(g, side->sign / 2, BuildPositivePart(g, depth));
}

/// A bridge between the distances a and b crosses with probability exp(-2 a b / variance). `end` includes
/// jumps.
static MfpExpr BuildCrossing(MfpGraph *g, const BoundSide *side, MfpExpr end)
{
  const MfpExpr product = MfpMultiply(g, side->start_distance, BuildPositivePart(g, side->end_distance));
  return BuildOr(g, MfpBinary(g, MFP_LESS_EQUAL, MfpScale(g, 4, product), side->bridge_excursion),
                 MfpBinary(g, MFP_LESS_EQUAL, BuildDistance(g, side, end, side->end_bound), MFP_ZERO));
}

/// Builds whether `end` is clipped. Under `constrain` that counts only if the control has failed by more than
/// rounding.
static MfpExpr BuildIsClipped(const EventBuilder *builder, int state, const BoundSide *side, MfpExpr end)
{
  MfpGraph *g = builder->graph;
  const MfpExpr distance = BuildDistance(g, side, end, side->end_bound);

  if (side->kind == MFP_BOUNDARY_CLIP) return BuildLess(g, distance, MFP_ZERO);
  if (side->kind != MFP_BOUNDARY_CONSTRAIN || builder->variances[state] != MFP_ZERO) return MFP_ZERO;
  const MfpExpr scale = MfpAdd(g, MFP_ONE, MfpUnary(g, MFP_ABS, side->end_bound));
  return BuildLess(g, side->end_distance, MfpScale(g, -1e-9, scale));
}

/// Evaluates `f` at the end of the step, for a particle whose states are `to`. The population is that of the
/// start.
static PetscErrorCode MoveToEnd(const EventBuilder *builder, int count, const MfpExpr from[],
                                const MfpExpr to[], MfpExpr *f)
{
  MfpGraph *g = builder->graph;
  const MfpExpr t = MfpVariable(g, MFP_TIME, 0);

  PetscFunctionBegin;
  PetscCall(MfpSubstitute(g, MFP_POPULATION_FROZEN, 1, &t, &builder->end_time, 1, f, f));
  PetscCall(MfpSubstitute(g, MFP_POPULATION_FROZEN, count, from, to, 1, f, f));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildExit(EventBuilder *builder, MfpBoundary boundary, const BoundSide *side,
                                MfpExpr end, MfpExpr *next)
{
  MfpGraph *g = builder->graph;
  const MfpExpr has_crossed = BuildCrossing(g, side, end);
  MfpExpr target = side->end_bound;

  PetscFunctionBegin;
  if (side->kind == MFP_BOUNDARY_RESET) {
    target = boundary.reset;
    PetscCall(RenumberMarks(builder, RESET, builder->is_refined ? BuildIsFirstHalf(g) : MFP_ONE, &target));
    PetscCall(
        MoveToEnd(builder, 1, &builder->model->states.variables[boundary.state], &side->end_bound, &target));
  } else {
    builder->is_absorbed = BuildOr(g, builder->is_absorbed, has_crossed);
  }
  builder->has_exited = BuildOr(g, builder->has_exited, has_crossed);
  *next = MfpIf(g, has_crossed, target, *next);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildContinuousState(EventBuilder *builder, int state, MfpExpr *next)
{
  MfpGraph *g = builder->graph;
  const MfpBoundary boundary = MfpModelGetBoundary(builder->model, state);
  const MfpExpr lower = builder->model->states.lower[state], upper = builder->model->states.upper[state];
  MfpExpr end = MfpAdd(g, MfpVariable(g, MFP_STAGE, state), builder->jumps[state]);
  BoundSide sides[2];

  PetscFunctionBegin;
  *next = MfpModelWrapState(builder->model, state, end);
  if (boundary.kinds[0] == MFP_BOUNDARY_PERIODIC || (MfpIsInfinite(g, lower) && MfpIsInfinite(g, upper)))
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(BuildSides(builder, boundary, sides));
  for (const BoundSide *side = sides; side < sides + 2; side++)
    if (side->is_finite && builder->variances[state] != MFP_ZERO &&
        (side->kind == MFP_BOUNDARY_REFLECT || side->kind == MFP_BOUNDARY_CONSTRAIN))
      end = MfpAdd(g, end, BuildReflection(g, side));
  *next = MfpClip(g, end, sides[0].end_bound, sides[1].end_bound);
  for (const BoundSide *side = sides; side < sides + 2; side++) {
    if (!side->is_finite) continue;
    builder->events->is_clipped =
        BuildOr(g, builder->events->is_clipped, BuildIsClipped(builder, state, side, end));
    if (IsExit(side->kind)) PetscCall(BuildExit(builder, boundary, side, end, next));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the exit cost, and holds the particles that were absorbed before the step.
static PetscErrorCode BuildAbsorption(EventBuilder *builder, int exit_state)
{
  MfpModel model = builder->model;
  MfpGraph *g = builder->graph;
  MfpStepEvents *events = builder->events;
  const MfpExpr alive = MfpModelGetAlive(model);
  MfpExpr exit_cost = model->exit_cost;

  PetscFunctionBegin;
  if (model->alive_state >= 0)
    events->next[model->alive_state] = MfpSubtract(g, MFP_ONE, builder->is_absorbed);
  if (exit_cost != MFP_ZERO)
    PetscCall(MoveToEnd(builder, model->states.count, model->states.variables, events->next, &exit_cost));
  const MfpExpr cost = MfpIf(g, builder->is_absorbed, exit_cost, MFP_ZERO);
  events->cost = MfpIf(g, alive, MfpIf(g, builder->is_valid, cost, MfpConstant(g, NAN)), MFP_ZERO);
  events->is_clipped = MfpMultiply(g, alive, events->is_clipped);
  for (int k = 0; k < model->states.count; k++)
    events->next[k] = MfpIf(g, alive, events->next[k], model->states.variables[k]);
  if (exit_state >= 0) events->next[exit_state] = MfpMultiply(g, alive, builder->has_exited);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpStepEventsBuild(MfpPool pool, MfpModel model, int exit_state, bool is_refined,
                                  MfpStepEvents *events)
{
  MfpGraph *g = model->graph;
  const int state_count = model->states.count;
  EventBuilder builder = {.pool = pool,
                          .model = model,
                          .graph = g,
                          .is_refined = is_refined,
                          .next_sample_index = state_count + MARK_USE_COUNT * model->scope->sample_count,
                          .step_size = MfpVariable(g, MFP_TIME, 1),
                          .is_valid = MFP_ONE,
                          .events = events};

  PetscFunctionBegin;
  *events = (MfpStepEvents){};
  builder.end_time = MfpAdd(g, MfpVariable(g, MFP_TIME, 0), builder.step_size);
  PetscCall(MfpAllocate(pool, state_count, &events->next));
  PetscCall(MfpAllocate(pool, state_count, &builder.variances));
  PetscCall(MfpAllocate(pool, state_count, &builder.jumps));
  for (int k = 0; k < model->diffusion_count && model->boundary_count; k++) {
    MfpExpr *variance = &builder.variances[model->diffusions[k].state];
    *variance =
        MfpAdd(g, *variance, MfpMultiply(g, builder.step_size, MfpSquare(g, model->diffusions[k].value)));
  }
  for (int k = 0; k < model->jump_count; k++) PetscCall(BuildJump(&builder, model->jumps[k]));
  for (int k = 0; k < state_count; k++) {
    if (MfpModelFindFiniteState(model, k)) events->next[k] = BuildTransitions(&builder, k);
    else PetscCall(BuildContinuousState(&builder, k, &events->next[k]));
  }
  PetscCall(BuildAbsorption(&builder, exit_state));
  PetscFunctionReturn(PETSC_SUCCESS);
}

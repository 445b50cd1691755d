#include "tasks/control/problem/continuity.h"

enum { ON_PATH = MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL) };
enum { MAX_LINE_COUNT = 512, MAX_CROSSING_COUNT = 24, BISECTION_COUNT = 120, DECADE_COUNT = 9 };

/// Sample points near a crossing, and their offsets from it, relative to its distance from the line's start.
enum { FAR_BEFORE, BEFORE, AFTER, FAR_AFTER, FLIPPED, SAMPLE_COUNT };
static const double offsets[SAMPLE_COUNT] = {-1e-5, -1e-12, 1e-12, 1e-5, 1e-2};

typedef struct {
  MfpModel model;
  MfpContinuityAnalysis *analysis;
  bool *is_root;                 ///< [nodes] A formula, or an operand of a node that counts as a variable.
  double *values[SAMPLE_COUNT];  ///< [nodes]
  double *line_start, *line_end; ///< [nodes] The variables at the line's endpoints.
} ContinuitySearch;

static bool IsVariable(const MfpGraph *graph, MfpExpr f, const void *context)
{
  (void)context;
  return graph->nodes[f].op > MFP_CONSTANT;
}

/// Samples a line's endpoints. On even lines the variables are positive, to stay in the domain of log and
/// sqrt.
static void SampleLine(ContinuitySearch *search, const MfpWalk *walk, int line)
{
  const MfpGraph *graph = search->model->graph;
  unsigned short seed[3] = {0x330e, (unsigned short)(40503 * line), (unsigned short)(25171 * line)};
  const double first_scale = pow(10, DECADE_COUNT * (2 * erand48(seed) - 1)),
               second_scale = pow(10, DECADE_COUNT * (2 * erand48(seed) - 1));

  for (const MfpExpr *f = walk->order; f < walk->order + walk->count; f++) {
    if (!IsVariable(graph, *f, nullptr)) continue;
    unsigned short node_seed[3] = {seed[2], (unsigned short)(seed[1] + 40503U * *f),
                                   (unsigned short)(seed[0] * (*f + 1U))};
    const double first = erand48(node_seed), second = erand48(node_seed), centre = line % 2 ? 0.5 : 0;
    if (MfpDepends(graph, *f, ON_PATH)) {
      search->line_start[*f] = fmin(first_scale, second_scale) * (first - centre);
      search->line_end[*f] = fmax(first_scale, second_scale) * (second - centre);
    } else {
      search->line_start[*f] = search->line_end[*f] =
          first * (MfpDepends(graph, *f, MFP_ON(MFP_TIME)) ? search->model->settings.horizon : 1);
    }
  }
}

/// Evaluates the walk at the fraction s of the line. The switch `flipped` is inverted, unless it is MFP_ZERO.
static void EvaluateOnLine(const ContinuitySearch *search, const MfpWalk *walk, double s, MfpExpr flipped,
                           double values[])
{
  for (const MfpExpr *f = walk->order; f < walk->order + walk->count; f++) {
    const MfpNode *node = &search->model->graph->nodes[*f];
    if (node->op == MFP_CONSTANT) values[*f] = node->value;
    else if (node->op > MFP_CONSTANT)
      values[*f] = search->line_start[*f] + s * (search->line_end[*f] - search->line_start[*f]);
    else
      values[*f] = MfpOpEvaluate(node->op, values[node->arg[0]], values[node->arg[1]], values[node->arg[2]]);
    if (*f == flipped && flipped != MFP_ZERO) values[*f] = values[*f] == 1 ? 0 : 1;
  }
}

/// Returns a value that differs between the two sides of the switch f.
static double GetSwitchSide(const MfpGraph *graph, MfpExpr f, const double values[])
{
  const MfpNode *node = &graph->nodes[f];
  const double difference = values[node->arg[0]] - values[node->arg[1]];

  if (isnan(difference)) return NAN;
  return node->op == MFP_EQUAL ? difference > 0 : values[f];
}

/// Returns the fraction of the line at which the walk's last node switches, or NaN.
static double FindCrossing(const ContinuitySearch *search, const MfpWalk *walk)
{
  const MfpExpr f = walk->order[walk->count - 1];
  double *values = search->values[0], ends[2] = {0, 1}, sides[2];

  for (int k = 0; k < 2; k++) {
    EvaluateOnLine(search, walk, ends[k], MFP_ZERO, values);
    sides[k] = GetSwitchSide(search->model->graph, f, values);
  }
  if (!islessgreater(sides[0], sides[1])) return NAN;
  for (int k = 0; k < BISECTION_COUNT; k++) {
    const double middle = (ends[0] + ends[1]) / 2;
    EvaluateOnLine(search, walk, middle, MFP_ZERO, values);
    ends[GetSwitchSide(search->model->graph, f, values) != sides[0]] = middle;
  }
  return ends[1];
}

/// A discontinuity is a change across the inner samples that is comparable to the change out to the outer
/// ones.
static bool IsDiscontinuous(const ContinuitySearch *search, MfpExpr f)
{
  double *const *values = search->values;
  const double before = values[BEFORE][f], after = values[AFTER][f], step = fabs(after - before);
  const double outer_variation = fabs(before - values[FAR_BEFORE][f]) + fabs(values[FAR_AFTER][f] - after);

  return isinf(step) || (step > outer_variation / 2 && step > 1e-10 * fabs(after));
}

/// Classifies the formulas at the crossing s, and updates the continuity of each if().
static MfpContinuity ClassifyCrossing(ContinuitySearch *search, MfpExpr f, double s)
{
  const MfpGraph *graph = search->model->graph;
  const MfpWalk *walk = &search->analysis->walk;
  const MfpOp op = graph->nodes[f].op;
  double *const *values = search->values;
  MfpContinuity continuity_found = MFP_CONTINUITY_UNKNOWN;

  for (int sample = 0; sample < FLIPPED; sample++) // an equality holds only at the crossing
    EvaluateOnLine(search, walk, s + s * offsets[sample], op == MFP_EQUAL && sample >= AFTER ? f : MFP_ZERO,
                   values[sample]);
  if (!islessgreater(GetSwitchSide(graph, f, values[BEFORE]), GetSwitchSide(graph, f, values[AFTER])))
    return MFP_CONTINUITY_UNKNOWN;
  for (int k = 0; k < walk->count; k++) {
    const MfpExpr g = walk->order[k], condition = graph->nodes[g].arg[0];
    MfpContinuity *node_continuity = &search->analysis->nodes[k].continuity;
    if (graph->nodes[g].op == MFP_IF && !values[BEFORE][condition] != !values[AFTER][condition])
      *node_continuity = PetscMax(*node_continuity, IsDiscontinuous(search, g) ? MFP_CONTINUITY_DISCONTINUITY
                                                                               : MFP_CONTINUITY_KINK);
    if (search->is_root[g] && IsDiscontinuous(search, g)) continuity_found = MFP_CONTINUITY_DISCONTINUITY;
  }
  if (continuity_found == MFP_CONTINUITY_DISCONTINUITY) return MFP_CONTINUITY_DISCONTINUITY;
  if (op == MFP_FLOOR || op == MFP_CEIL) return MFP_CONTINUITY_KINK;

  // If another condition masks the switch, continuity at this crossing is no evidence.
  EvaluateOnLine(search, walk, s + s * offsets[FLIPPED], MFP_ZERO, values[AFTER]);
  EvaluateOnLine(search, walk, s + s * offsets[FLIPPED], f, values[FLIPPED]);
  for (const MfpExpr *g = walk->order; g < walk->order + walk->count; g++)
    if (search->is_root[*g] && values[AFTER][*g] != values[FLIPPED][*g] &&
        !(isnan(values[AFTER][*g]) && isnan(values[FLIPPED][*g])))
      continuity_found = MFP_CONTINUITY_KINK;
  return continuity_found;
}

static PetscErrorCode ClassifySwitch(MfpPool pool, ContinuitySearch *search, MfpExpr f,
                                     MfpContinuity *continuity)
{
  MfpPool scratch;
  MfpWalk switch_walk;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, search->model->graph, 1, &f, IsVariable, nullptr, &switch_walk));
  for (int line = 0, crossing_count = 0; line < MAX_LINE_COUNT && crossing_count < MAX_CROSSING_COUNT;
       line++) {
    SampleLine(search, &switch_walk, line);
    const double s = FindCrossing(search, &switch_walk);
    if (isnan(s)) continue;
    SampleLine(search, &search->analysis->walk, line);
    const MfpContinuity continuity_found = ClassifyCrossing(search, f, s);
    *continuity = PetscMax(*continuity, continuity_found);
    crossing_count++;
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsSwitch(MfpModel model, const MfpNode *node, unsigned dependencies, bool has_logical_operands)
{
  // A state equals a given number with probability zero, unless it is clipped to it.
  if (node->op == MFP_EQUAL)
    return !has_logical_operands && ((dependencies & MFP_ON(MFP_CONTROL)) ||
                                     (model->states.is_bounded && !(node->depends & MFP_ON_OTHER)));
  return node->op == MFP_LESS || node->op == MFP_LESS_EQUAL || node->op == MFP_SIGN ||
         node->op == MFP_FLOOR || node->op == MFP_CEIL;
}

static void AnalyzeNode(ContinuitySearch *search, MfpExpr f)
{
  MfpContinuityAnalysis *analysis = search->analysis;
  const MfpNode *node = &search->model->graph->nodes[f];
  MfpContinuityNode *result = &analysis->nodes[analysis->walk.position[f]];
  bool has_logical_operands = true;

  result->dependencies = node->op == MFP_VARIABLE ? node->depends & ON_PATH : 0;
  for (int k = 0; k < node->operand_count; k++) {
    const MfpContinuityNode operand = analysis->nodes[analysis->walk.position[node->arg[k]]];
    result->dependencies |= operand.dependencies;
    has_logical_operands &= operand.is_logical;
    search->is_root[node->arg[k]] |= node->op > MFP_CONSTANT;
  }
  result->is_logical =
      f == MFP_ZERO || f == MFP_ONE || node->op == MFP_LESS || node->op == MFP_LESS_EQUAL ||
      node->op == MFP_EQUAL ||
      (has_logical_operands && (node->op == MFP_ADD || node->op == MFP_MULTIPLY || node->op == MFP_MIN ||
                                node->op == MFP_MAX || node->op == MFP_OTHER));
  if (result->dependencies &&
      (node->op == MFP_IF || IsSwitch(search->model, node, result->dependencies, has_logical_operands)))
    result->continuity = MFP_CONTINUITY_UNKNOWN;
}

PetscErrorCode MfpContinuityAnalyze(MfpPool pool, MfpModel model, MfpCoupling coupling, int count,
                                    const MfpExpr formulas[], MfpContinuityAnalysis *analysis)
{
  const MfpGraph *graph = model->graph;
  const MfpWalkStopPredicate stop = coupling == MFP_POPULATION_FROZEN ? MfpIsPopulationOperand : nullptr;
  const MfpWalk *walk = &analysis->walk;
  ContinuitySearch search = {model, analysis};

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, graph, count, formulas, stop, nullptr, &analysis->walk));
  PetscCall(MfpAllocate(pool, walk->count, &analysis->nodes));
  PetscCall(MfpAllocate(pool, graph->count, &search.is_root));
  PetscCall(MfpAllocate(pool, graph->count, &search.line_start));
  PetscCall(MfpAllocate(pool, graph->count, &search.line_end));
  for (int sample = 0; sample < SAMPLE_COUNT; sample++)
    PetscCall(MfpAllocate(pool, graph->count, &search.values[sample]));
  for (int k = 0; k < count; k++) search.is_root[formulas[k]] = true;
  for (int k = 0; k < walk->count; k++) {
    analysis->nodes[k].continuity = MFP_CONTINUITY_KINK;
    if (!stop || !stop(graph, walk->order[k], nullptr)) AnalyzeNode(&search, walk->order[k]);
  }
  for (int k = 0; k < walk->count; k++)
    if (analysis->nodes[k].continuity == MFP_CONTINUITY_UNKNOWN && graph->nodes[walk->order[k]].op != MFP_IF)
      PetscCall(ClassifySwitch(pool, &search, walk->order[k], &analysis->nodes[k].continuity));
  PetscFunctionReturn(PETSC_SUCCESS);
}

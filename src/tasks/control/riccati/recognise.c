#include "tasks/control/riccati/recognise.h"

#include "formula/calculus.h"

void MfpComputeDegrees(const MfpGraph *graph, const MfpWalk *walk, int count, const MfpExpr variables[],
                       int degrees[])
{
  for (int k = 0; k < walk->count; k++) degrees[k] = 0;
  for (int j = 0; j < count; j++)
    if (walk->position[variables[j]] >= 0) degrees[walk->position[variables[j]]] = 1;
  for (int k = 0; k < walk->count; k++) {
    const MfpNode *node = &graph->nodes[walk->order[k]];
    int operand_degrees[2] = {0, 0}, max_degree = 0;
    for (int j = 0; j < node->operand_count; j++) {
      const int degree = degrees[walk->position[node->arg[j]]];
      if (j < 2) operand_degrees[j] = degree;
      max_degree = PetscMax(max_degree, degree);
    }
    if (max_degree == 0) continue;
    switch (node->op) {
    case MFP_ADD:
    case MFP_SUBTRACT:
    case MFP_NEGATE:
    case MFP_OTHER:
    case MFP_MEAN:
    case MFP_PAIR: degrees[k] = max_degree; break;
    case MFP_MULTIPLY:
      degrees[k] = PetscMin(operand_degrees[0] + operand_degrees[1], MFP_NOT_QUADRATIC);
      break;
    case MFP_DIVIDE: degrees[k] = operand_degrees[1] == 0 ? max_degree : MFP_NOT_QUADRATIC; break;
    case MFP_IF: degrees[k] = operand_degrees[0] == 0 ? max_degree : MFP_NOT_QUADRATIC; break;
    default: degrees[k] = MFP_NOT_QUADRATIC;
    }
  }
}

static PetscErrorCode RaiseTermError(MfpModel model, const char *key, const char *name, MfpExpr term,
                                     const char *reason)
{
  const char *text;

  PetscFunctionBegin;
  PetscCall(MfpModelFormatExpression(model, term, &text));
  MfpRaiseError(model->comm, "the model is not linear-quadratic: in %s%s, %s %s", key, name, text, reason);
}

/// Raises an error for the innermost subexpression of f whose degree in the states and controls exceeds
/// `max_degree`.
static PetscErrorCode CheckDegree(MfpModel model, const char *key, const char *name, MfpExpr f,
                                  int max_degree)
{
  static const char *const reasons[] = {"makes the common noise depend on states or controls",
                                        "is not linear in the states and controls",
                                        "is not quadratic in the states and controls"};
  const int state_count = model->states.count, control_count = model->controls.count;
  MfpPool scratch;
  MfpWalk walk;
  MfpExpr *variables;
  int *degrees, k = 0;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(model->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, model->graph, 1, &f, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(scratch, walk.count, &degrees));
  PetscCall(MfpAllocate(scratch, state_count + control_count, &variables));
  PetscCall(PetscArraycpy(variables, model->states.variables, state_count));
  PetscCall(PetscArraycpy(variables + state_count, model->controls.variables, control_count));
  MfpComputeDegrees(model->graph, &walk, state_count + control_count, variables, degrees);
  while (k < walk.count && degrees[k] <= max_degree) k++;
  const MfpExpr term = k < walk.count ? walk.order[k] : MFP_ZERO;
  PetscCall(MfpPoolDestroy(&scratch));
  if (term != MFP_ZERO) PetscCall(RaiseTermError(model, key, name, term, reasons[max_degree]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckUnbounded(MfpModel model, const MfpVariableSet *unknowns)
{
  const MfpExpr minus_infinity = MfpConstant(model->graph, -INFINITY),
                plus_infinity = MfpConstant(model->graph, INFINITY);

  PetscFunctionBegin;
  for (int k = 0; k < unknowns->count; k++)
    MfpCheck(unknowns->lower[k] == minus_infinity && unknowns->upper[k] == plus_infinity, model->comm,
             "the model is not linear-quadratic: it has bounds.%s", unknowns->names[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A term of a pair's body: target(particle i) kernel(u, v) source(particle j).
typedef struct {
  MfpExpr target, kernel, source;
} ProductTerm;

/// A sum of terms. `count` is 0 if the formula is not separable.
typedef struct {
  int count;
  ProductTerm *terms;
} SeparatedSum;

enum { MAX_TERM_COUNT = 4096 };

static ProductTerm CombineTerms(MfpGraph *graph, MfpOp op, ProductTerm a, ProductTerm b)
{
  return (ProductTerm){MfpBinary(graph, op, a.target, b.target), MfpBinary(graph, op, a.kernel, b.kernel),
                       MfpBinary(graph, op, a.source, b.source)};
}

/// Separates an operation whose operands are separated.
static PetscErrorCode SeparateOperation(MfpPool pool, MfpGraph *graph, MfpOp op, SeparatedSum a,
                                        SeparatedSum b, SeparatedSum *result)
{
  const bool is_sum = op == MFP_ADD || op == MFP_SUBTRACT,
             is_product = op == MFP_MULTIPLY || (op == MFP_DIVIDE && b.count == 1);
  const int count = is_sum ? a.count + b.count : a.count * b.count;

  PetscFunctionBegin;
  if (!(is_sum || is_product) || a.count == 0 || b.count == 0 || count > MAX_TERM_COUNT)
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(pool, result->count = count, &result->terms));
  for (int k = 0; k < count; k++) {
    ProductTerm *term = &result->terms[k];
    if (is_product) *term = CombineTerms(graph, op, a.terms[k / b.count], b.terms[k % b.count]);
    else *term = k < a.count ? a.terms[k] : b.terms[k - a.count];
    if (op == MFP_SUBTRACT && k >= a.count) term->target = MfpUnary(graph, MFP_NEGATE, term->target);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Rewrites a pair whose body is a sum of terms as the sum of target mean(kernel, source).
static PetscErrorCode SeparatePair(MfpPool pool, MfpModel model, const char *key, const char *name,
                                   MfpExpr pair, MfpExpr *means)
{
  const unsigned label_mask = MFP_ON(MFP_LABEL) | MFP_VARIES | MFP_ON_OTHER;
  MfpGraph *graph = model->graph;
  const MfpExpr body = graph->nodes[pair].arg[0];
  ProductTerm minus_one = {MfpConstant(graph, -1), MFP_ONE, MFP_ONE}, *single;
  MfpWalk walk;
  SeparatedSum *parts;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, graph, 1, &body, MfpIsPairOperand, nullptr, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &parts));
  PetscCall(MfpAllocate(pool, walk.count, &single));
  for (int k = 0; k < walk.count; k++) {
    const MfpExpr f = walk.order[k];
    const MfpNode node = graph->nodes[f];
    if (!(node.depends & MFP_ON_OTHER)) single[k] = (ProductTerm){f, MFP_ONE, MFP_ONE};
    else if (node.op == MFP_OTHER) single[k] = (ProductTerm){MFP_ONE, MFP_ONE, node.arg[0]};
    else if (!(node.depends & ~label_mask)) single[k] = (ProductTerm){MFP_ONE, f, MFP_ONE};
    if (single[k].target != MFP_ZERO) {
      parts[k] = (SeparatedSum){1, &single[k]};
      continue;
    }
    const bool is_negation = node.op == MFP_NEGATE;
    if (is_negation || node.operand_count == 2)
      PetscCall(SeparateOperation(
          pool, graph, is_negation ? MFP_MULTIPLY : node.op, parts[walk.position[node.arg[0]]],
          is_negation ? (SeparatedSum){1, &minus_one} : parts[walk.position[node.arg[1]]], &parts[k]));
    if (parts[k].count == 0)
      PetscCall(
          RaiseTermError(model, key, name, f, "is not a sum of a graphon times values of each particle"));
  }
  *means = MFP_ZERO;
  for (const ProductTerm *term = parts[walk.count - 1].terms;
       term < parts[walk.count - 1].terms + parts[walk.count - 1].count; term++)
    *means = MfpAdd(graph, *means,
                    MfpMultiply(graph, term->target, MfpMean(graph, term->kernel, false, term->source)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Checks the formula of `key` `name`, and rewrites its pairs, the innermost first.
static PetscErrorCode CheckAndRewrite(MfpModel model, const char *key, const char *name, int max_degree,
                                      MfpExpr f, MfpExpr *rewritten)
{
  PetscFunctionBegin;
  PetscCall(CheckDegree(model, key, name, f, max_degree));
  for (bool found = MfpDepends(model->graph, f, MFP_ON_POPULATION); found;) {
    MfpPool scratch;
    MfpWalk walk;
    MfpExpr means;
    int k = 0;
    PetscCall(MfpPoolCreate(model->pool, &scratch));
    PetscCall(MfpGraphWalk(scratch, model->graph, 1, &f, nullptr, nullptr, &walk));
    while (k < walk.count && model->graph->nodes[walk.order[k]].op != MFP_PAIR) k++;
    if ((found = k < walk.count)) {
      PetscCall(SeparatePair(scratch, model, key, name, walk.order[k], &means));
      PetscCall(MfpSubstitute(model->graph, MFP_POPULATION_COUPLED, 1, &walk.order[k], &means, 1, &f, &f));
    }
    PetscCall(MfpPoolDestroy(&scratch));
  }
  *rewritten = f;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddJumpMoments(MfpModel model, MfpExpr drift[], MfpExpr variances[])
{
  constexpr unsigned supported_mask = MFP_ON_TIME_AND_LABEL | MFP_ON(MFP_NORMAL) | MFP_ON(MFP_UNIFORM);
  MfpGraph *graph = model->graph;

  PetscFunctionBegin;
  for (int k = 0; k < model->jump_count; k++) {
    const MfpJump jump = model->jumps[k];
    const char *name = model->states.names[jump.state];
    if (MfpDepends(graph, jump.rate, ~(unsigned)MFP_ON_TIME_AND_LABEL))
      PetscCall(
          RaiseTermError(model, "rate.", name, jump.rate, "depends on more than the time and the label"));
    if (MfpDepends(graph, jump.size, ~supported_mask))
      PetscCall(
          RaiseTermError(model, "jump.", name, jump.size,
                         "depends on more than the time, the label and the particle's own random numbers"));
    drift[jump.state] = MfpAdd(graph, drift[jump.state],
                               MfpMultiply(graph, jump.rate, MfpGetJumpMomentVariable(model, k, 1)));
    variances[jump.state] = MfpAdd(graph, variances[jump.state],
                                   MfpMultiply(graph, jump.rate, MfpGetJumpMomentVariable(model, k, 2)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void ClassifyProblem(MfpModel model, MfpLinearQuadratic *problem)
{
  const MfpGraph *graph = model->graph;
  unsigned depends = 0;

  for (int k = 0; k < problem->walk.count; k++) depends |= graph->nodes[problem->walk.order[k]].depends;
  for (int k = 0; k < model->jump_count; k++) depends |= graph->nodes[model->jumps[k].size].depends;
  problem->coupled = depends & MFP_ON_POPULATION;
  problem->autonomous = !(depends & MFP_ON(MFP_TIME));
  problem->has_additive_noise = !model->has_common_noise;
  for (int k = 0; k < model->diffusion_count; k++)
    problem->has_additive_noise &=
        !MfpDepends(graph, problem->diffusion_coefficients[k], MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL));
}

PetscErrorCode MfpRecogniseLinearQuadratic(MfpPool pool, MfpModel model, MfpLinearQuadratic *problem)
{
  const int state_count = model->states.count, count = 2 * state_count + model->diffusion_count + 2;
  MfpExpr *formulas;

  PetscFunctionBegin;
  PetscCall(CheckUnbounded(model, &model->states));
  PetscCall(CheckUnbounded(model, &model->controls));
  MfpCheck(!model->finite_state_count, model->comm,
           "the model is not linear-quadratic: it has a finite state");
  MfpCheck(!model->aggregate_count, model->comm,
           "the model is not linear-quadratic: it has density(), exit_rate() or root()");
  PetscCall(MfpAllocate(pool, count, &formulas));
  problem->drift = formulas;
  problem->jump_variances = formulas + state_count;
  problem->diffusion_coefficients = problem->jump_variances + state_count;
  for (int k = 0; k < state_count; k++)
    PetscCall(
        CheckAndRewrite(model, "drift.", model->states.names[k], 1, model->drift[k], &problem->drift[k]));
  for (int k = 0; k < model->diffusion_count; k++) {
    const MfpDiffusionCoefficient *loading = &model->diffusions[k];
    PetscCall(CheckAndRewrite(model, "diffusion.", model->states.names[loading->state],
                              loading->source < state_count ? 1 : 0, loading->value,
                              &problem->diffusion_coefficients[k]));
  }
  PetscCall(CheckAndRewrite(model, "running_cost", "", 2, model->running_cost, &formulas[count - 2]));
  PetscCall(CheckAndRewrite(model, "terminal_cost", "", 2, model->terminal_cost, &formulas[count - 1]));
  problem->running_cost = formulas[count - 2];
  problem->terminal_cost = formulas[count - 1];
  PetscCall(AddJumpMoments(model, problem->drift, problem->jump_variances));
  PetscCall(MfpGraphWalk(pool, model->graph, count, formulas, nullptr, nullptr, &problem->walk));
  ClassifyProblem(model, problem);
  MfpCheck(problem->autonomous || !MfpModelIsStationary(model), model->comm,
           "model.horizon = inf needs equations that do not depend on t");
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/operator/sampler.h"

#include "formula/calculus.h"
#include "formula/random_base.h"

static PetscErrorCode GetFormula(MfpModel model, const char *key, const char *example, const MfpEntry **entry)
{
  PetscFunctionBegin;
  *entry = MfpDeckGetEntry(model->deck, key);
  if (!*entry || !*(*entry)->value)
    PetscCall(
        MfpDeckRaiseError(model->deck, key, "operator learning needs this formula, such as %s", example));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reads one formula for a single state or vector of states, and otherwise one for each component.
static PetscErrorCode ReadTransport(MfpSampler *sampler, MfpSampling sampling)
{
  MfpModel model = sampler->model;
  MfpScope *scope = model->scope;
  const int state_count = model->states.count,
            formula_count = model->settings.states.count == 1 ? 1 : state_count;
  const MfpEntry *entry;
  MfpValue *parts;

  PetscFunctionBegin;
  PetscCall(GetFormula(model, "operator.transport", "u*y", &entry));
  PetscCall(
      MfpScopeDeclare(scope, entry, MfpScopeHasName(scope, "y") ? "base" : "y", MFP_EXTRA, 0, state_count));
  PetscCall(MfpAllocate(sampler->pool, formula_count, &parts));
  scope->use_common_samples = sampling == MFP_SAMPLING_RANDOM_TRANSPORT;
  PetscCall(MfpScopeParse(scope, entry, MFP_ON(MFP_LABEL) | MFP_ON(MFP_EXTRA) | MFP_VARIES | MFP_ON_DRAWS,
                          state_count / formula_count, formula_count, parts));
  scope->use_common_samples = false;
  PetscCall(MfpAllocate(sampler->pool, state_count, &sampler->transport));
  for (int s = 0; s < state_count; s++)
    sampler->transport[s] = formula_count == 1 ? parts->items[s] : parts[s].items[0];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Gives each component of Y an independent random law.
static PetscErrorCode RandomiseBase(MfpSampler *sampler)
{
  MfpModel model = sampler->model;
  const int state_count = model->states.count;
  MfpExpr *levels, *quantiles;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(sampler->pool, state_count, &levels));
  PetscCall(MfpAllocate(sampler->pool, state_count, &quantiles));
  for (int s = 0; s < state_count; s++) {
    levels[s] = MfpVariable(model->graph, MFP_EXTRA, s);
    quantiles[s] = MfpRandomBaseBuildQuantile(model->scope, levels[s]);
  }
  PetscCall(MfpSubstitute(model->graph, MFP_POPULATION_COUPLED, state_count, levels, quantiles, state_count,
                          sampler->transport, sampler->transport));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSamplerRead(MfpModel model, MfpSampling sampling, MfpSampler *sampler)
{
  const MfpEntry *entry;
  bool is_random = false;

  PetscFunctionBegin;
  *sampler = (MfpSampler){.pool = model->pool, .model = model};
  PetscCall(ReadTransport(sampler, sampling));
  if (sampling == MFP_SAMPLING_RANDOM_BASE) PetscCall(RandomiseBase(sampler));
  for (int s = 0; s < model->states.count; s++)
    is_random |= MfpDepends(model->graph, sampler->transport[s],
                            MFP_ON(MFP_COMMON_NORMAL) | MFP_ON(MFP_COMMON_UNIFORM));
  if (!is_random)
    PetscCall(MfpDeckRaiseError(model->deck, "operator.transport",
                                "every law would be the same: use %s in it",
                                sampling == MFP_SAMPLING_RANDOM_BASE ? "y" : "normal() or uniform()"));
  PetscCall(GetFormula(model, "operator.target", "x - mean(G, x)", &entry));
  PetscCall(MfpScopeParse(model->scope, entry, MFP_ON_PARTICLE & ~MFP_ON(MFP_TIME), 0, 1, &sampler->target));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Uses the golden ratio and square roots of primes, which are linearly independent over the rationals.
static void ChooseStrides(int count, double *strides)
{
  strides[0] = (sqrt(5) - 1) / 2;
  for (int found = 1, n = 2; found < count; n++) {
    bool prime = n != 5;
    for (int divisor = 2; divisor * divisor <= n; divisor++) prime &= n % divisor != 0;
    if (prime) strides[found++] = fmod(sqrt(n), 1);
  }
}

PetscErrorCode MfpSamplerSetUp(MfpSampler *sampler, MPI_Comm comm, int64_t seed)
{
  MfpModel model = sampler->model;
  MfpPool pool = sampler->pool;
  const int state_count = model->states.count;
  MfpEvaluatorPlan plan = {
      .labels = &sampler->labels, .population_count = 1, .extra_count = state_count, .output_count = 1};

  PetscFunctionBegin;
  sampler->seed = seed;
  PetscCall(MfpLabelsCreate(pool, comm, &model->strata, model->settings.particle_count, 1, &sampler->labels));
  const int64_t local_count = sampler->labels.local.count;
  PetscCall(MfpAllocate(pool, state_count, &sampler->strides));
  PetscCall(MfpAllocate(pool, state_count * local_count, &sampler->levels));
  PetscCall(MfpAllocate(pool, state_count * local_count, &sampler->states));
  PetscCall(MfpAllocate(pool, sampler->target.width * local_count, &sampler->values));
  ChooseStrides(state_count, sampler->strides);
  plan.outputs = &(MfpOutput){state_count, sampler->transport};
  PetscCall(MfpEvaluatorCreate(pool, model, &plan, &sampler->transport_evaluator));
  plan.outputs = &(MfpOutput){sampler->target.width, sampler->target.items};
  PetscCall(MfpEvaluatorCreate(pool, model, &plan, &sampler->target_evaluator));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets levels [range.count] to frac(shift + i stride) for i in `range`, computed in 32-bit fixed point.
static void FillLattice(double shift, double stride, MfpRange range, double *levels)
{
  const uint32_t step = (uint32_t)(stride * 0x1p32);
  const uint32_t start = (uint32_t)(shift * 0x1p32) + step * (uint32_t)range.first;

#pragma omp simd
  for (int64_t i = 0; i < range.count; i++)
    levels[i] = ((int32_t)((start + step * (uint32_t)i) >> 1) + 0.5) * 0x1p-31;
}

PetscErrorCode MfpSamplerSampleLaw(MfpSampler *sampler, uint32_t iteration, int64_t law)
{
  const MfpRange local_range = sampler->labels.local;
  MfpRandomStream stream = {(uint32_t)sampler->seed, MFP_DRAW_LABELS, iteration, (uint32_t)law};
  MfpInputs inputs = {.arrays = {[MFP_EXTRA] = sampler->levels, [MFP_STATE] = sampler->states}};

  PetscFunctionBegin;
  for (int s = 0; s < sampler->model->states.count; s++) {
    double shift;
    MFP_SIMD(MfpRandomUniform)(stream, s, 1, &shift);
    FillLattice(shift, sampler->strides[s], local_range, sampler->levels + s * local_range.count);
  }
  stream.purpose = MFP_DRAW_INITIAL;
  inputs.stream = stream;
  PetscCall(MfpEvaluatorRun(sampler->transport_evaluator, &inputs, &sampler->states));
  PetscCall(MfpEvaluatorRun(sampler->target_evaluator, &inputs, &sampler->values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

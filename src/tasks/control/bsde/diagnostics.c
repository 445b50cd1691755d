#include "tasks/control/bsde/diagnostics.h"

#include "tasks/control/deep_graphon/scale_estimation.h"

/// The largest amplification of an error in Y at any particle: with a single segment, and in each of several.
static const double max_single_segment_growth = 8, max_segment_growth = 2;

/// The largest scaled norm of Y before training.
static const double max_costate_norm = 3;

enum { DAMPING_CANDIDATE_COUNT = 10 };

/// With fewer particles, a network could fit only the training labels and appear converged.
enum { MIN_PARTICLE_COUNT = 128 };

/// The error of the cost is about the square of the residual.
static const double fixed_point_tolerance = 1e-3;

static PetscErrorCode StartDiagnosticSystem(MfpPool pool, const MfpFbsde *fbsde, const MfpLearnerPlan *plan,
                                            MfpSystem *system)
{
  const MfpLearnerPlan reduced = MfpLearnerReducePlan(plan);
  const MfpRange local_range = MfpPartitionRange(reduced.batch_size, reduced.process_grid->batch_rank_count,
                                                 reduced.process_grid->batch_rank);

  PetscFunctionBegin;
  PetscCall(MfpFbsdeCreateSystem(
      pool, fbsde,
      (MfpSystemPlan){.comm = reduced.process_grid->particle_comm,
                      .population_count = (int)local_range.count,
                      .particle_count = PetscMax(reduced.particle_count, MIN_PARTICLE_COUNT),
                      .seed = reduced.seed,
                      .antithetic = reduced.reduce_variance},
      system));
  PetscCall(MfpSystemStart(*system, MFP_SCALE_ESTIMATION_ITERATION, local_range.first, false));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns state k of one population's local particles.
static double *GetStateComponent(MfpSystem system, int population, int k)
{
  return MfpSystemGetStates(system) +
         ((int64_t)population * system->model->states.count + k) * system->labels.local.count;
}

/// Perturbs the costates, with a positive bias so that their means change too.
static PetscErrorCode PerturbCostates(MfpPool pool, const MfpFbsde *fbsde, MfpSystem system)
{
  const MfpScaling scaling = fbsde->nets[0]->output_scaling;
  MfpRandomStream stream = system->stream;
  double *samples;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, system->labels.local.count, &samples));
  stream.iteration++;
  for (int k = 0; k < scaling.component_count; k++) {
    stream.component = k;
    MfpSampleParticleNoise(&system->labels, stream, MFP_NORMAL, 0, system->labels.local.count, samples);
    for (int p = 0; p < system->plan.population_count; p++)
      for (int64_t i = 0; i < system->labels.local.count; i++)
        GetStateComponent(system, p, scaling.component_count + k)[i] +=
            1e-3 * scaling.scale[k] * (samples[i] > -0.5 ? 1 : -1);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the maximum scaled distance between the two systems, over all particles, states and costates.
static PetscErrorCode MeasureDistance(const MfpFbsde *fbsde, MPI_Comm world, const MfpSystem systems[2],
                                      double *distance)
{
  const MfpScaling states = fbsde->nets[0]->state_scaling, costates = fbsde->nets[0]->output_scaling;

  *distance = 0;
  for (int p = 0; p < systems[0]->plan.population_count; p++)
    for (int k = 0; k < 2 * states.component_count; k++) {
      const double *reference = GetStateComponent(systems[0], p, k),
                   *perturbed = GetStateComponent(systems[1], p, k);
      const double scale =
          k < states.component_count ? states.scale[k] : costates.scale[k - states.component_count];
      for (int64_t i = 0; i < systems[0]->labels.local.count; i++)
        *distance =
            fmax(*distance, isfinite(reference[i] - perturbed[i]) ? fabs(reference[i] - perturbed[i]) / scale
                                                                  : INFINITY);
    }
  return MfpAllreduceMax(world, 1, distance);
}

/// Chooses the step count of a segment from the growth of a perturbation with a single segment.
static PetscErrorCode MeasureGrowth(const MfpFbsde *fbsde, const MfpLearnerPlan *plan,
                                    int64_t *segment_step_count)
{
  const int64_t step_count = fbsde->model->settings.step_count;
  MfpPool pool;
  MfpSystem systems[2];
  double initial_distance = 0, distance = 0;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(fbsde->model->pool, &pool));
  for (int k = 0; k < 2; k++) PetscCall(StartDiagnosticSystem(pool, fbsde, plan, &systems[k]));
  *segment_step_count = 1;
  for (int64_t step = 0; step < step_count && distance <= max_single_segment_growth * initial_distance;
       step++) {
    for (int k = 0; k < 2; k++) PetscCall(MfpSystemStep(systems[k]));
    if (step == 0) PetscCall(PerturbCostates(pool, fbsde, systems[1]));
    PetscCall(MeasureDistance(fbsde, plan->process_grid->world, systems, &distance));
    if (step == 0) initial_distance = distance;
    if (*segment_step_count == step - 1 && distance <= max_segment_growth * initial_distance)
      ++*segment_step_count;
  }
  if (distance <= max_single_segment_growth * initial_distance) *segment_step_count = step_count;
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeChooseDamping(MfpFbsde *fbsde, const MfpLearnerPlan *plan)
{
  MfpFbsde candidate = *fbsde;
  MfpFbsdeDiagnostics diagnostics;
  double min_residual = INFINITY;

  PetscFunctionBegin;
  candidate.segment_count = fbsde->model->settings.step_count;
  for (int k = 0; k < DAMPING_CANDIDATE_COUNT && fbsde->hamiltonian.has_controls_in_means; k++) {
    candidate.damping = PetscPowRealInt(0.8, k);
    PetscCall(MfpFbsdeComputeDiagnostics(&candidate, plan, &diagnostics));
    const double residual = diagnostics.residuals[MFP_MAX_FIXED_POINT_ITERATIONS / 2];
    if (!(residual < min_residual)) continue;
    min_residual = residual;
    fbsde->damping = candidate.damping;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeChooseSegments(MfpFbsde *fbsde, const MfpLearnerPlan *plan)
{
  MfpFbsdeDiagnostics diagnostics;
  int64_t segment_step_count;

  PetscFunctionBegin;
  fbsde->segment_count = 1;
  PetscCall(MeasureGrowth(fbsde, plan, &segment_step_count));
  for (; segment_step_count >= 1; segment_step_count /= 2) {
    fbsde->segment_count = (fbsde->model->settings.step_count + segment_step_count - 1) / segment_step_count;
    PetscCall(MfpFbsdeComputeDiagnostics(fbsde, plan, &diagnostics));
    // A new segment resets Y but not X, which can still diverge. One-step segments need no iteration for p.
    if ((fbsde->segment_count == 1 || diagnostics.costate_norm <= max_costate_norm) &&
        MfpFbsdeGetMinResidual(&diagnostics) <= 10 * fixed_point_tolerance)
      break;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeComputeDiagnostics(const MfpFbsde *fbsde, const MfpLearnerPlan *plan,
                                          MfpFbsdeDiagnostics *diagnostics)
{
  enum { FINAL_SQUARED_NORM = MFP_FBSDE_DIAGNOSTIC_COUNT, LOSS, SUM_COUNT };
  const double step_count = (double)fbsde->model->settings.step_count,
               batch_size = (double)MfpLearnerReducePlan(plan).batch_size;
  MfpExpr formulas[MFP_FBSDE_DIAGNOSTIC_COUNT];
  double *partial_sums, sums[SUM_COUNT] = {0};
  MfpPool pool;
  MfpSystem system;
  MfpEvaluator observer;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(fbsde->model->pool, &pool));
  PetscCall(StartDiagnosticSystem(pool, fbsde, plan, &system));
  const int count = system->plan.population_count * MFP_FBSDE_DIAGNOSTIC_COUNT;
  PetscCall(MfpFbsdeBuildDiagnostics(pool, fbsde, formulas));
  PetscCall(MfpSystemCreateObserver(
      system, 1, &(MfpOutput){MFP_FBSDE_DIAGNOSTIC_COUNT, formulas, MFP_OUTPUT_SUMMED}, &observer));
  PetscCall(MfpAllocate(pool, count, &partial_sums));
  while (!MfpSystemIsFinished(system)) {
    PetscCall(PetscArrayzero(partial_sums, count));
    PetscCall(MfpSystemObserve(system, observer, &partial_sums));
    for (int k = 0; k < count; k++)
      sums[k % MFP_FBSDE_DIAGNOSTIC_COUNT] += partial_sums[k] / (batch_size * step_count);
    PetscCall(MfpSystemStep(system));
  }
  for (int p = 0; p < system->plan.population_count; p++) {
    sums[FINAL_SQUARED_NORM] +=
        partial_sums[p * MFP_FBSDE_DIAGNOSTIC_COUNT + MFP_FBSDE_SQUARED_NORM] / batch_size;
    sums[LOSS] += system->cost[p] / batch_size;
  }
  PetscCall(MfpAllreduceSum(plan->process_grid->world, SUM_COUNT, sums));
  diagnostics->costate_norm = sqrt(fmax(sums[MFP_FBSDE_SQUARED_NORM], sums[FINAL_SQUARED_NORM]));
  diagnostics->mismatch = sums[LOSS] == 0 ? 0 : sqrt(sums[LOSS]) / diagnostics->costate_norm;
  diagnostics->concave_fraction = sums[MFP_FBSDE_CONCAVE];
  for (int k = 0; k <= MFP_MAX_FIXED_POINT_ITERATIONS; k++)
    diagnostics->residuals[k] =
        sqrt(sums[MFP_FBSDE_RESIDUALS + k]) / (fbsde->damping * fmax(1, diagnostics->costate_norm));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

int MfpFbsdeChooseIterationCount(const MfpFbsdeDiagnostics *diagnostics)
{
  int best = 0;

  for (int k = 1;
       k <= MFP_MAX_FIXED_POINT_ITERATIONS && !(diagnostics->residuals[best] <= fixed_point_tolerance); k++)
    if (!(diagnostics->residuals[k] >= diagnostics->residuals[best]) && !isnan(diagnostics->residuals[k]))
      best = k;
  return best;
}

/// ARKODE's L-stable implicit method integrates the drift of the whole population with Newton and GMRES; the
/// per-particle Jacobians are the preconditioner.
///
/// The two reductions that ARKODE uses are extended over the ranks.
#include "particles/splitting.h"

#include <arkode/arkode_arkstep.h>
#include <math.h>

#include <sunlinsol/sunlinsol_spgmr.h>

#include "base/ranks.h"
#include "particles/ode_vector.h"

enum { KRYLOV_DIMENSION = 12, MAX_INNER_STEP_COUNT = 100000 };

struct MfpStiffIntegrator_ {
  MfpStiffProblem problem;
  int block_size;
  int64_t row_count; ///< The population count times the component count.
  int64_t length;  ///< Of the states. The vectors have one more entry, which is zero, so that none is empty.
  double *factors; ///< [row_count][block_size][particles] LU of I - gamma J, with inverted pivots.
  double *scales;  ///< [components]
  SUNContext context;
  N_Vector states, absolute_tolerances;
  SUNLinearSolver solver;
  void *arkode;
};

/// The communicator of the integrator that is running. A vector operation has no argument that could carry
/// it.
static thread_local MPI_Comm reduction_comm;

/// Computes max |x w|. An RMS norm would hide one stiff particle among a million others.
static sunrealtype ComputeWeightedMaxNorm(N_Vector x, N_Vector weights)
{
  const double *values = N_VGetArrayPointer(x), *w = N_VGetArrayPointer(weights);
  const int64_t length = N_VGetLength(x);
  double norm = 0, sum = 0;

#pragma omp simd reduction(max : norm) reduction(+ : sum)
  for (int64_t i = 0; i < length; i++) {
    norm = PetscMax(norm, fabs(values[i] * w[i]));
    sum += values[i];
  }
  if (isnan(sum)) norm = INFINITY;
  return MfpAllreduceMax(reduction_comm, 1, &norm) ? INFINITY : norm;
}

static sunrealtype ComputeDotProduct(N_Vector x, N_Vector y)
{
  const double *a = N_VGetArrayPointer(x), *b = N_VGetArrayPointer(y);
  const int64_t length = N_VGetLength(x);
  double sum = 0;

#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < length; i++) sum += a[i] * b[i];
  return MfpAllreduceSum(reduction_comm, 1, &sum) ? NAN : sum;
}

static int EvaluateDrift(sunrealtype time, N_Vector state, N_Vector drift, void *context)
{
  MfpStiffIntegrator self = context;
  double *drifts = N_VGetArrayPointer(drift);

  drifts[self->length] = 0;
  return self->problem.evaluate_drift(self->problem.context, time, N_VGetArrayPointer(state), drifts) ? -1
                                                                                                      : 0;
}

/// Returns entry (row, column) of a block's matrix, for every particle.
static double *GetFactorEntry(MfpStiffIntegrator self, int64_t first_row, int row, int column)
{
  return self->factors + ((first_row + row) * self->block_size + column) * self->problem.particle_count;
}

/// Computes y -= a x, or y *= a if x is nullptr, for every particle.
static void EliminateEntry(MfpStiffIntegrator self, const double *a, const double *x, double *y)
{
  const int64_t count = self->problem.particle_count;
  if (x)
    for (int64_t i = 0; i < count; i++) y[i] -= a[i] * x[i];
  else
    for (int64_t i = 0; i < count; i++) y[i] *= a[i];
}

/// LU without pivoting. A pivot near zero is replaced by one, which only weakens the preconditioner.
static void FactorBlock(MfpStiffIntegrator self, int64_t first, double gamma)
{
  const int64_t count = self->problem.particle_count;
  for (int row = 0; row < self->block_size; row++)
    for (int column = 0; column < self->block_size; column++) {
      double *entry = GetFactorEntry(self, first, row, column);
      for (int64_t i = 0; i < count; i++)
        entry[i] = (row == column) - (isfinite(entry[i]) ? gamma * entry[i] : 0);
    }
  for (int k = 0; k < self->block_size; k++) {
    double *pivot = GetFactorEntry(self, first, k, k);
    for (int64_t i = 0; i < count; i++) pivot[i] = fabs(pivot[i]) > 1e-3 ? 1 / pivot[i] : 1;
    for (int row = k + 1; row < self->block_size; row++) {
      EliminateEntry(self, pivot, nullptr, GetFactorEntry(self, first, row, k));
      for (int column = k + 1; column < self->block_size; column++)
        EliminateEntry(self, GetFactorEntry(self, first, row, k), GetFactorEntry(self, first, k, column),
                       GetFactorEntry(self, first, row, column));
    }
  }
}

static int SetUpPreconditioner(sunrealtype time, N_Vector state, N_Vector drift, sunbooleantype may_reuse,
                               sunbooleantype *updated, sunrealtype gamma, void *context)
{
  MfpStiffIntegrator self = context;
  (void)drift, (void)may_reuse;
  if (self->problem.evaluate_jacobian(self->problem.context, time, N_VGetArrayPointer(state), self->factors))
    return -1;
  for (int64_t first = 0; first < self->row_count; first += self->block_size) FactorBlock(self, first, gamma);
  *updated = SUNTRUE;
  return 0;
}

static int ApplyPreconditioner(sunrealtype time, N_Vector state, N_Vector drift, N_Vector residual,
                               N_Vector solution, sunrealtype gamma, sunrealtype tolerance, int side,
                               void *context)
{
  MfpStiffIntegrator self = context;
  const int64_t count = self->problem.particle_count;
  (void)time, (void)state, (void)drift, (void)gamma, (void)tolerance, (void)side;
  N_VScale(1, residual, solution);
  for (int64_t first = 0; first < self->row_count; first += self->block_size) {
    double *z = N_VGetArrayPointer(solution) + first * count;
    for (int row = 0; row < self->block_size; row++)
      for (int k = 0; k < row; k++)
        EliminateEntry(self, GetFactorEntry(self, first, row, k), z + k * count, z + row * count);
    for (int row = self->block_size - 1; row >= 0; row--) {
      for (int k = row + 1; k < self->block_size; k++)
        EliminateEntry(self, GetFactorEntry(self, first, row, k), z + k * count, z + row * count);
      EliminateEntry(self, GetFactorEntry(self, first, row, row), nullptr, z + row * count);
    }
  }
  return 0;
}

/// Scales each component by its largest entry. An all-zero component uses the largest other scale, or one.
static PetscErrorCode SetTolerances(MfpStiffIntegrator self, const double *x)
{
  const int component_count = self->problem.component_count;
  const int64_t count = self->problem.particle_count;
  double *absolute_tolerances = N_VGetArrayPointer(self->absolute_tolerances), max_scale = 0;

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(self->scales, component_count));
  for (int64_t row = 0; row < self->row_count; row++) {
    double *scale = &self->scales[row % component_count];
    for (int64_t i = 0; i < count; i++) *scale = PetscMax(*scale, fabs(x[row * count + i]));
  }
  PetscCall(MfpAllreduceMax(self->problem.comm, component_count, self->scales));
  for (int k = 0; k < component_count; k++) max_scale = PetscMax(max_scale, self->scales[k]);
  for (int64_t row = 0; row < self->row_count; row++) {
    const double scale = self->scales[row % component_count] > 0 ? self->scales[row % component_count]
                         : max_scale > 0                         ? max_scale
                                                                 : 1;
    for (int64_t i = 0; i < count; i++)
      absolute_tolerances[row * count + i] = self->problem.tolerance * PetscMax(scale, 1e-100);
  }
  absolute_tolerances[self->length] = 1;
  MfpCallSundials(ARKodeSVtolerances(self->arkode, self->problem.tolerance, self->absolute_tolerances));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reinitializes ARKODE on every call, so that a resumed run takes the same inner steps as an uninterrupted
/// one.
PetscErrorCode MfpStiffIntegratorAdvance(MfpStiffIntegrator self, double from, double to, double *states)
{
  sunrealtype reached = from;

  PetscFunctionBegin;
  reduction_comm = self->problem.comm;
  PetscCall(PetscArraycpy(N_VGetArrayPointer(self->states), states, self->length));
  MfpCallSundials(ARKStepReInit(self->arkode, nullptr, EvaluateDrift, from, self->states));
  PetscCall(SetTolerances(self, states));
  MfpCallSundials(ARKodeSetInitStep(self->arkode, to - from));
  MfpCallSundials(ARKodeSetStopTime(self->arkode, to));
  const int flag = ARKodeEvolve(self->arkode, to, self->states, &reached, ARK_NORMAL);
  MfpCheck(
      flag >= 0, self->problem.comm,
      "ARKODE cannot follow the drift beyond t = %.6g (flag %d): a state diverges, or the drift is undefined "
      "or discontinuous there",
      reached, flag);
  PetscCall(PetscArraycpy(states, N_VGetArrayPointer(self->states), self->length));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReleaseIntegrator(void *context)
{
  MfpStiffIntegrator self = context;

  ARKodeFree(&self->arkode);
  SUNLinSolFree(self->solver);
  N_VDestroy(self->states);
  N_VDestroy(self->absolute_tolerances);
  SUNContext_Free(&self->context);
  return PETSC_SUCCESS;
}

static PetscErrorCode CreateSolvers(MfpPool pool, MfpStiffIntegrator self)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, self->length * self->block_size, &self->factors));
  PetscCall(MfpAllocate(pool, self->problem.component_count, &self->scales));
  constexpr double vector_count = 30; // of ARKODE's stages, its Newton iteration and the Krylov basis
  PetscCall(MfpPoolDeclareMemory(pool, vector_count * sizeof(double) * (double)self->length,
                                 MFP_MEMORY_PERSISTENT));
  MfpCallSundials(SUNContext_Create(MFP_SUNDIALS_NO_COMM, &self->context));
  PetscCall(MfpPoolDefer(pool, ReleaseIntegrator, self));
  self->states = N_VNew_Serial(self->length + 1, self->context);
  self->absolute_tolerances = N_VNew_Serial(self->length + 1, self->context);
  PetscCheck(self->states && self->absolute_tolerances, PETSC_COMM_SELF, PETSC_ERR_MEM,
             "could not create ARKODE's vectors");
  MfpOdeVectorAccelerate(self->states);
  N_VConst(0, self->states);
  self->states->ops->nvwrmsnorm = ComputeWeightedMaxNorm;
  self->states->ops->nvdotprod = ComputeDotProduct;
  self->arkode = ARKStepCreate(nullptr, EvaluateDrift, 0, self->states, self->context);
  self->solver = SUNLinSol_SPGMR(self->states, SUN_PREC_LEFT, KRYLOV_DIMENSION, self->context);
  PetscCheck(self->arkode && self->solver, PETSC_COMM_SELF, PETSC_ERR_MEM, "could not create ARKODE");
  MfpCallSundials(MfpSilenceArkode(self->context, self->arkode));
  MfpCallSundials(ARKodeSetUserData(self->arkode, self));
  // The fast transient after a noise increment needs far fewer steps with this table than with the default.
  MfpCallSundials(ARKStepSetTableNum(self->arkode, ARKODE_ESDIRK436L2SA_6_3_4, ARKODE_ERK_NONE));
  MfpCallSundials(ARKodeSetMaxNumSteps(self->arkode, MAX_INNER_STEP_COUNT));
  MfpCallSundials(ARKodeSetMaxErrTestFails(self->arkode, 30));
  MfpCallSundials(ARKodeSetMaxConvFails(self->arkode, 30));
  MfpCallSundials(ARKodeSetLinearSolver(self->arkode, self->solver, nullptr));
  MfpCallSundials(ARKodeSetPreconditioner(self->arkode, SetUpPreconditioner, ApplyPreconditioner));
  MfpCallSundials(ARKodeSetLSNormFactor(self->arkode, 1));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpStiffIntegratorCreate(MfpPool pool, const MfpStiffProblem *problem,
                                        MfpStiffIntegrator *created)
{
  const int64_t row_count = (int64_t)problem->population_count * problem->component_count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  **created =
      (struct MfpStiffIntegrator_){.problem = *problem,
                                   .block_size = MfpStiffIntegratorGetBlockSize(problem->component_count),
                                   .row_count = row_count,
                                   .length = row_count * problem->particle_count};
  PetscCall(MfpSynchronizeError(problem->comm, CreateSolvers(pool, *created)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

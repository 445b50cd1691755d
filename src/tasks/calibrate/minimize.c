/// The gradient is exact, from the adjoint. The Gauss-Newton Hessian only shapes the steps, so it comes from
/// differences on a fraction of the particles. A model without an adjoint takes both from differences on all
/// particles.
#include "tasks/calibrate/minimize.h"

#include <petsctao.h>

#include "base/log.h"
#include "io/store/checkpoint.h"

enum { MAX_ITERATION_COUNT = 100, HESSIAN_PARTICLE_DIVISOR = 8, MIN_HESSIAN_PARTICLE_COUNT = 512 };

/// TAO's variables are the parameters over their scales. Every rank runs the same sequential solver.
typedef struct {
  MfpRun run;
  const MfpFitProblem *problem;
  double *accepted_values; ///< [parameters]
  int64_t *iteration_count;
  double previous_loss;
  double *values, *residuals;
  double *jacobian,
      *jacobian_values; ///< [parameters][data], and the values [parameters] at which it was computed.
} FitMinimizer;

static PetscErrorCode GetPoint(FitMinimizer *self, Vec variables, MfpFitPoint *point)
{
  const MfpFitProblem *problem = self->problem;
  const double *x;

  PetscFunctionBegin;
  PetscCall(VecGetArrayRead(variables, &x));
  for (int k = 0; k < problem->model->parameter_count; k++)
    self->values[k] = PetscClipInterval(x[k] * problem->scales[k], problem->model->parameters[k].lower,
                                        problem->model->parameters[k].upper);
  PetscCall(VecRestoreArrayRead(variables, &x));
  *point = (MfpFitPoint){.values = self->values, .particle_count = problem->plan.particle_count};
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode UpdateJacobian(FitMinimizer *self, MfpFitPoint point)
{
  const MfpFitProblem *problem = self->problem;
  const int count = problem->model->parameter_count;
  const int64_t min_count =
      PetscMax(MIN_HESSIAN_PARTICLE_COUNT, 2 * (int64_t)problem->model->strata.cell_count);
  int equal_count = 0;

  PetscFunctionBegin;
  for (int k = 0; k < count; k++) equal_count += self->jacobian_values[k] == point.values[k];
  if (equal_count == count) PetscFunctionReturn(PETSC_SUCCESS);
  if (problem->has_adjoint)
    point.particle_count =
        PetscMin(point.particle_count, PetscMax(point.particle_count / HESSIAN_PARTICLE_DIVISOR, min_count));
  PetscCall(MfpFitComputeJacobian(problem, point, self->jacobian));
  PetscCall(PetscArraycpy(self->jacobian_values, point.values, count));
  for (int64_t i = 0; i < count * problem->series.count; i++)
    if (!isfinite(self->jacobian[i])) self->jacobian[i] = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// An undefined loss is replaced by a huge one, which shrinks the trust region.
static PetscErrorCode EvaluateLoss([[maybe_unused]] Tao tao, Vec variables, PetscReal *loss, void *context)
{
  FitMinimizer *self = context;
  MfpFitPoint point;

  PetscFunctionBegin;
  PetscCall(GetPoint(self, variables, &point));
  PetscCall(MfpFitComputeResiduals(self->problem, point, self->residuals, nullptr));
  *loss = fmin(MfpFitComputeDotProduct(self->problem, self->residuals, self->residuals) / 2, 1e300);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateGradient([[maybe_unused]] Tao tao, Vec variables, Vec gradient, void *context)
{
  FitMinimizer *self = context;
  const MfpFitProblem *problem = self->problem;
  MfpFitPoint point;
  double *g;

  PetscFunctionBegin;
  PetscCall(GetPoint(self, variables, &point));
  PetscCall(VecGetArray(gradient, &g));
  PetscCall(MfpFitComputeResiduals(problem, point, self->residuals, problem->has_adjoint ? g : nullptr));
  if (!problem->has_adjoint) PetscCall(UpdateJacobian(self, point));
  for (int k = 0; k < problem->model->parameter_count; k++) {
    if (!problem->has_adjoint)
      g[k] = MfpFitComputeDotProduct(problem, self->jacobian + k * problem->series.count, self->residuals);
    MfpCheck(isfinite(g[k]), self->run->comm,
             "the fitted observables or their derivatives are not finite at %s = %g",
             problem->model->parameters[k].name, point.values[k]);
    g[k] *= problem->scales[k];
  }
  PetscCall(VecRestoreArray(gradient, &g));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateHessian([[maybe_unused]] Tao tao, Vec variables, Mat hessian,
                                      [[maybe_unused]] Mat preconditioner, void *context)
{
  FitMinimizer *self = context;
  const MfpFitProblem *problem = self->problem;
  const int count = problem->model->parameter_count;
  MfpFitPoint point;

  PetscFunctionBegin;
  PetscCall(GetPoint(self, variables, &point));
  PetscCall(UpdateJacobian(self, point));
  for (int j = 0; j < count; j++)
    for (int k = 0; k < count; k++) {
      const double product = MfpFitComputeDotProduct(problem, self->jacobian + j * problem->series.count,
                                                     self->jacobian + k * problem->series.count);
      PetscCall(MatSetValue(hessian, j, k, problem->scales[j] * problem->scales[k] * product, INSERT_VALUES));
    }
  PetscCall(MatAssemblyBegin(hessian, MAT_FINAL_ASSEMBLY));
  PetscCall(MatAssemblyEnd(hessian, MAT_FINAL_ASSEMBLY));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Accepts TAO's iterate, and ends the solve once the loss or the parameters stop changing.
static PetscErrorCode TestConvergence(Tao tao, void *context)
{
  FitMinimizer *self = context;
  const MfpFitProblem *problem = self->problem;
  const double tolerance = problem->is_smooth ? 1e-6 : 1e-3;
  double loss, gradient_norm, change = 0;
  MfpFitPoint point;
  PetscInt iteration;
  Vec variables;

  PetscFunctionBegin;
  PetscCall(TaoGetSolutionStatus(tao, &iteration, &loss, &gradient_norm, nullptr, nullptr, nullptr));
  PetscCall(TaoGetSolution(tao, &variables));
  PetscCall(GetPoint(self, variables, &point));
  for (int k = 0; k < problem->model->parameter_count; k++) {
    change = fmax(change, fabs(point.values[k] - self->accepted_values[k]) /
                              fmax(fabs(point.values[k]), tolerance * problem->scales[k]));
    self->accepted_values[k] = point.values[k];
  }
  const bool has_stalled =
      iteration > 0 && (change < tolerance || self->previous_loss - loss < tolerance * loss);
  self->previous_loss = loss;
  *self->iteration_count += iteration > 0;
  MfpLog(self->run->comm, "iteration %3" PRId64 "  weighted RMS residual %.6g", *self->iteration_count,
         sqrt(2 * loss / (double)problem->series.count));
  const bool is_done = has_stalled || gradient_norm == 0 || iteration >= MAX_ITERATION_COUNT;
  if (iteration > 0 && !is_done) PetscCall(MfpCheckpointPoll(self->run));
  if (is_done || self->run->stopped) PetscCall(TaoSetConvergedReason(tao, TAO_CONVERGED_USER));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Creates the vectors of the start, the lower bounds and the upper bounds.
static PetscErrorCode CreateVectors(MfpPool pool, const FitMinimizer *self, Vec vectors[3])
{
  MfpModel model = self->problem->model;

  PetscFunctionBegin;
  for (int j = 0; j < 3; j++) {
    double *entries;
    PetscCall(MfpAllocate(pool, model->parameter_count, &entries));
    for (int k = 0; k < model->parameter_count; k++) {
      const double values[] = {self->accepted_values[k], model->parameters[k].lower,
                               model->parameters[k].upper};
      entries[k] = PetscClipInterval(values[j] / self->problem->scales[k], PETSC_NINFINITY, PETSC_INFINITY);
    }
    PetscCall(VecCreateSeqWithArray(PETSC_COMM_SELF, 1, model->parameter_count, entries, &vectors[j]));
    PetscCall(MfpPoolAdopt(pool, vectors[j]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DestroyOptions(void *options)
{
  return PetscOptionsDestroy(&(PetscOptions){options});
}

static PetscErrorCode CreateSolver(MfpPool pool, FitMinimizer *self, Tao *tao)
{
  const int count = self->problem->model->parameter_count;
  PetscOptions options;
  Vec vectors[3];
  Mat hessian;

  PetscFunctionBegin;
  PetscCall(CreateVectors(pool, self, vectors));
  PetscCall(MatCreateSeqAIJ(PETSC_COMM_SELF, count, count, count, nullptr, &hessian));
  PetscCall(MfpPoolAdopt(pool, hessian));
  PetscCall(PetscOptionsCreate(&options));
  PetscCall(MfpPoolDefer(pool, DestroyOptions, options));
  PetscCall(PetscOptionsInsertString(options, "-tao_bnk_init_type constant -tao_trust0 1"));
  PetscCall(PetscOptionsSetValue(options, "-tao_bnk_min_radius", self->problem->is_smooth ? "1e-6" : "1e-3"));
  PetscCall(TaoCreate(PETSC_COMM_SELF, tao));
  PetscCall(MfpPoolAdopt(pool, *tao));
  PetscCall(PetscObjectSetOptions((PetscObject)*tao, options));
  PetscCall(TaoSetType(*tao, TAOBNTR));
  PetscCall(TaoSetSolution(*tao, vectors[0]));
  PetscCall(TaoSetVariableBounds(*tao, vectors[1], vectors[2]));
  PetscCall(TaoSetObjective(*tao, EvaluateLoss, self));
  PetscCall(TaoSetGradient(*tao, nullptr, EvaluateGradient, self));
  PetscCall(TaoSetHessian(*tao, hessian, hessian, EvaluateHessian, self));
  PetscCall(TaoSetFromOptions(*tao));
  PetscCall(TaoSetConvergenceTest(*tao, TestConvergence, self));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFitMinimize(MfpRun run, const MfpFitProblem *problem, double values[],
                              int64_t *iteration_count)
{
  const int count = problem->model->parameter_count;
  FitMinimizer self = {
      .run = run, .problem = problem, .accepted_values = values, .iteration_count = iteration_count};
  MfpPool scratch;
  Tao tao;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &scratch));
  PetscCall(MfpAllocate(scratch, count, &self.values));
  PetscCall(MfpAllocate(scratch, count, &self.jacobian_values));
  PetscCall(MfpAllocate(scratch, problem->series.count, &self.residuals));
  PetscCall(MfpAllocate(scratch, count * problem->series.count, &self.jacobian));
  self.jacobian_values[0] = NAN;
  PetscCall(CreateSolver(scratch, &self, &tao));
  PetscCall(TaoSolve(tao));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

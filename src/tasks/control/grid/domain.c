#include "tasks/control/grid/domain.h"

#include "tasks/control/grid/population.h"

enum { MAX_ROUND_COUNT = 24, MAX_SHRINK_COUNT = 6 };

static constexpr double preliminary_tolerance = 0.02;

/// Fractions of the visited width: the margin of the mesh, and the distance within which it extends to a
/// bound.
static constexpr double margin_fraction = 0.08;
static constexpr double snap_fraction = 0.25;

/// The probability beyond each end of a stationary law's support.
static constexpr double tail_probability = 1e-7;

int MfpGridGetDefaultNodeCount(const MfpGridProblem *problem)
{
  // Without noise there is no length to resolve, so expensive problems leave that to refinement.
  if (problem->model->diffusion_count == 0 && (problem->is_bang_bang || problem->dimension == 2)) return 12;
  return problem->dimension == 2 ? 20 : problem->is_stationary ? 96 : 48;
}

/// Moves the limits so that up to two bounds or thresholds of discontinuities lie on cell edges, where they
/// cost the midpoint rule no accuracy. They stay there when the cells are halved.
static void AlignCells(const MfpGridAxis *axis, MfpGridAxisMesh *mesh)
{
  double anchors[2 + MFP_GRID_MAX_THRESHOLD_COUNT], spacing = MfpGridGetSpacing(mesh);
  int count = 0;

  for (int side = 0; side < 2; side++)
    if (mesh->limits[side] == axis->limits[side]) anchors[count++] = axis->limits[side];
  const int bound_count = count;
  for (int k = 0; k < axis->threshold_count; k++)
    if (axis->thresholds[k] > mesh->limits[0] && axis->thresholds[k] < mesh->limits[1] &&
        (count == 0 || fabs(axis->thresholds[k] - anchors[0]) > spacing / 2))
      anchors[count++] = axis->thresholds[k];
  if (count == bound_count || bound_count == 2 || mesh->is_logarithmic) return;
  if (count > 1) spacing = fabs(anchors[1] - anchors[0]) / round(fabs(anchors[1] - anchors[0]) / spacing);
  const double below = ceil((anchors[0] - mesh->limits[0]) / spacing - 1e-9),
               above = ceil((mesh->limits[1] - anchors[0]) / spacing - 1e-9);
  mesh->limits[0] = anchors[0] - below * spacing;
  mesh->limits[1] = anchors[0] + above * spacing;
  mesh->node_count = (int)(below + above);
}

/// Returns the mesh of an axis that covers `visited`, with a margin of `margin` times its width.
static MfpGridAxisMesh CoverInterval(const MfpGridDomain *domain, const MfpGridProblem *problem, int index,
                                     const double visited[2], double margin, int node_count)
{
  const MfpGridAxis *axis = &problem->axes[index];
  MfpGridAxisMesh mesh = {.node_count = node_count, .limits = {axis->limits[0], axis->limits[1]}};
  bool has_density = false;

  for (int k = 0; k < problem->fields.count; k++)
    has_density |= problem->fields.items[k].kind == MFP_GRID_FIELD_DENSITY;
  mesh.is_logarithmic = axis->has_multiplicative_noise && !axis->is_periodic && !has_density &&
                        domain->reachable.limits[index][0] > 0 && visited[0] > 0 &&
                        visited[1] > 4 * visited[0];
  mesh.noise_scale = domain->noise_scales[index][mesh.is_logarithmic];
  mesh.has_end_nodes = axis->variance == MFP_ZERO && !axis->is_periodic && !axis->has_discontinuity &&
                       !has_density && !problem->is_stationary && !MfpGridIsExit(axis, 0) &&
                       !MfpGridIsExit(axis, 1);
  if (axis->is_periodic) return mesh;
  const double width = MfpGridTransformState(&mesh, visited[1]) - MfpGridTransformState(&mesh, visited[0]);
  const double min_width = 1e-6 * fmax(fabs(visited[0]), fabs(visited[1]));
  for (int side = 0; side < 2;
       side++) { // The samples miss much of the tail of jumps, so those get a wider margin.
    const double sign = side ? 1 : -1,
                 edge = PetscClipInterval(visited[side], axis->limits[0], axis->limits[1]);
    const double distance = width > min_width
                                ? margin * width * (axis->has_jumps && !problem->is_stationary ? 4 : 1)
                            : min_width > 0 ? 1e4 * min_width
                                            : 0.01;
    double limit = mesh.is_logarithmic ? edge * exp(sign * distance) : edge + sign * distance;
    if (width > min_width && sign * (limit - domain->reachable.limits[index][side]) > 0)
      limit = sign * fmax(sign * edge, sign * domain->reachable.limits[index][side]);
    const bool snaps =
        sign * (axis->limits[side] - limit) <= (mesh.is_logarithmic ? 0 : snap_fraction * width);
    if (!snaps) mesh.limits[side] = limit;
  }
  if (!(mesh.limits[1] > mesh.limits[0])) mesh.limits[1] = mesh.limits[0] + 1e-3 * (1 + fabs(mesh.limits[0]));
  // With cells as small as a step's noise the scheme is monotone, and it resolves the crossings of a bound.
  const bool has_layer = MfpGridIsExit(axis, 0) || MfpGridIsExit(axis, 1) || axis->has_discontinuity;
  const double max_factor = (has_layer ? 8 : 2.5) / PetscSqr(problem->dimension);
  if (mesh.noise_scale > 0 && max_factor > 1)
    mesh.node_count =
        (int)(node_count *
              PetscClipInterval(MfpGridGetSpacing(&mesh) / (1.15 * mesh.noise_scale), 1, max_factor));
  AlignCells(axis, &mesh);
  return mesh;
}

static MfpGridMesh CoverBox(const MfpGridDomain *domain, const MfpGridMesh *like, const MfpGridBox *box,
                            double margin, int node_count)
{
  MfpGridMesh mesh = {
      .problem = like->problem, .labels = like->labels, .axes = {{.node_count = 1}, {.node_count = 1}}};

  for (int k = 0; k < mesh.problem->dimension; k++)
    mesh.axes[k] = CoverInterval(domain, mesh.problem, k, box->limits[k], margin, node_count);
  return mesh;
}

/// Returns whether `box` goes beyond the mesh by more than `cell_count` cells, other than at a bound.
static bool ExceedsMesh(const MfpGridMesh *mesh, const MfpGridBox *box, double cell_count)
{
  for (int k = 0; k < mesh->problem->dimension; k++) {
    const MfpGridAxisMesh *axis = &mesh->axes[k];
    const double *bounds = mesh->problem->axes[k].limits;
    if (axis->limits[0] > bounds[0] && box->limits[k][0] < MfpGridGetState(axis, -0.5 - cell_count))
      return true;
    if (axis->limits[1] < bounds[1] &&
        box->limits[k][1] > MfpGridGetState(axis, axis->node_count - 0.5 + cell_count))
      return true;
  }
  return false;
}

static bool IsMuchNarrower(const MfpGridMesh *narrow, const MfpGridMesh *wide)
{
  for (int k = 0; k < wide->problem->dimension; k++) {
    const MfpGridAxisMesh *axis = &wide->axes[k];
    const double *limits = narrow->axes[k].limits;
    if (narrow->axes[k].is_logarithmic && !axis->is_logarithmic) return true;
    if (MfpGridTransformState(axis, limits[1]) - MfpGridTransformState(axis, limits[0]) <
        0.65 * axis->node_count * MfpGridGetSpacing(axis))
      return true;
  }
  return false;
}

static void MergeMesh(MfpGridBox *box, const MfpGridMesh *mesh)
{
  for (int k = 0; k < mesh->problem->dimension; k++) {
    box->limits[k][0] = fmin(box->limits[k][0], mesh->axes[k].limits[0]);
    box->limits[k][1] = fmax(box->limits[k][1], mesh->axes[k].limits[1]);
  }
}

/// Collective. Samples paths, and adds what they reach to the domain. An exploration goes up to `max_cost`;
/// NAN means none.
static PetscErrorCode SamplePaths(MfpGridDomain *domain, const MfpGridSystem *system, bool is_neutral,
                                  double max_cost, MfpGridPaths *paths)
{
  MfpGridPathPlan plan = domain->plan;

  PetscFunctionBegin;
  plan.is_neutral = is_neutral;
  plan.explores = !isnan(max_cost);
  plan.max_cost = max_cost;
  PetscCall(MfpGridSamplePaths(system, &plan, paths));
  MfpGridBoxMerge(&domain->reachable, &paths->reachable);
  for (int k = 0; k < system->problem->dimension && plan.explores;
       k++) { // Free leverage would reach any magnitude.
    const double *limits = system->mesh.axes[k].limits;
    for (int side = 0; side < 2 && system->problem->axes[k].has_multiplicative_noise && limits[0] > 0; side++)
      paths->visited.limits[k][side] =
          PetscClipInterval(paths->visited.limits[k][side], limits[0] / 30, limits[1] * 30);
  }
  if (!plan.explores) memcpy(domain->noise_scales, paths->noise_scales, sizeof domain->noise_scales);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Sets `box` to the states that neutral controls visit, and those that others reach at up to
/// twice that cost.
static PetscErrorCode GuessBox(MfpGridSequence *sequence, const MfpGridMesh *like, MfpGridDomain *domain,
                               MfpGridBox *box)
{
  MfpGridSystem *system;
  MfpGridPaths neutral, explored;

  PetscFunctionBegin;
  domain->reachable = *box;
  for (int k = 0; k < like->problem->dimension; k++)
    domain->plan.is_positive[k] = like->problem->axes[k].vanishes_at_zero && box->limits[k][0] > 0;
  const MfpGridMesh mesh = CoverBox(domain, like, box, 0, 8);
  PetscCall(MfpGridSystemCreate(sequence->pool, &mesh, sequence->work, &system));
  PetscCall(MfpGridInitialiseFields(system));
  PetscCall(SamplePaths(domain, system, true, NAN, &neutral));
  PetscCall(SamplePaths(domain, system, true, neutral.cost + neutral.gross_cost, &explored));
  MfpGridBoxMerge(box, &neutral.visited);
  for (int k = 0; k < like->problem->dimension; k++) { // A large penalty makes almost any state affordable.
    const double *limits = box->limits[k], width = limits[1] - limits[0];
    for (int side = 0; side < 2 && neutral.noise_scales[k][0] > 0; side++)
      explored.visited.limits[k][side] =
          PetscClipInterval(explored.visited.limits[k][side], limits[0] - width / 2, limits[1] + width / 2);
  }
  MfpGridBoxMerge(box, &explored.visited);
  PetscCall(MfpPoolDestroy(&(MfpPool){system->pool}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Computes the best response on a mesh of all states that are affordable at five times the
/// solution's cost. If it leaves the solution's mesh, sets `box` to the union of both regions, and sets
/// `has_moved`.
static PetscErrorCode LookElsewhere(MfpGridSequence *sequence, MfpGridDomain *domain,
                                    const MfpGridPaths *paths, MfpGridBox *box, bool *has_moved)
{
  const MfpGridMesh *mesh = &sequence->system->mesh;
  MfpGridPaths explored;
  MfpGridSystem *wide;
  double value;

  PetscFunctionBegin;
  *has_moved = false;
  PetscCall(SamplePaths(domain, sequence->system, false, paths->cost + 4 * paths->gross_cost, &explored));
  if (!ExceedsMesh(mesh, &explored.visited, 2)) PetscFunctionReturn(PETSC_SUCCESS);
  MergeMesh(&explored.visited, mesh);
  const MfpGridMesh wide_mesh = CoverBox(domain, mesh, &explored.visited, 0,
                                         mesh->problem->dimension == 2 ? 32
                                         : mesh->labels->count > 32    ? 64
                                                                       : 160);
  PetscCall(MfpGridSystemCreate(sequence->pool, &wide_mesh, sequence->work, &wide));
  PetscCall(MfpGridSystemTransfer(sequence->system, wide));
  MfpGridResponsePlan response = {
      .fields = wide->fields, .controls = wide->controls, .search.is_global = true};
  PetscCall(MfpGridGetScheme(mesh->problem)->respond(wide, &response, &value));
  if (isfinite(value)) {
    MfpGridDomain copy = *domain;
    PetscCall(SamplePaths(&copy, wide, false, NAN, &explored));
    *has_moved = ExceedsMesh(mesh, &explored.visited, 0.1 * mesh->axes[0].node_count);
    MfpGridBoxMerge(box, &explored.visited);
  }
  PetscCall(MfpPoolDestroy(&(MfpPool){wide->pool}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Sets `box` to the support of the stationary law. Where that reaches an end of the mesh, it
/// goes one width beyond.
static PetscErrorCode FindSupport(const MfpGridSystem *system, MfpGridBox *box)
{
  double *marginal;

  PetscFunctionBegin;
  for (int k = 0; k < system->problem->dimension; k++) {
    const MfpGridAxisMesh *axis = &system->mesh.axes[k];
    const int count = axis->node_count, stride = k == 0 ? system->mesh.axes[1].node_count : 1;
    int tail_counts[2] = {};
    PetscCall(MfpAllocate(system->pool, count, &marginal));
    for (int64_t point = 0; point < system->point_count; point++)
      marginal[point / stride % count] += system->point_weights[point] * fabs(system->masses[point]);
    PetscCall(MfpAllreduceSum(system->mesh.labels->comm, count, marginal));
    for (int side = 0; side < 2; side++) {
      double tail = 0;
      while (tail_counts[side] < count / 2 + 2 * count / 5 &&
             (tail += marginal[side ? count - 1 - tail_counts[side] : tail_counts[side]]) < tail_probability)
        tail_counts[side]++;
      const double distance = tail_counts[side] == 0 ? -count : tail_counts[side] - 1;
      const double state = MfpGridGetState(axis, side ? count - 0.5 - distance : distance - 0.5);
      box->limits[k][side] =
          PetscClipInterval(state, system->problem->axes[k].limits[0], system->problem->axes[k].limits[1]);
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Widens the initial box of a stationary problem to the bounds, or by several times its size.
static void GuessStationaryBox(const MfpGridProblem *problem, MfpGridDomain *domain, MfpGridBox *box)
{
  for (int k = 0; k < problem->dimension; k++) {
    const MfpGridAxis *axis = &problem->axes[k];
    double *limits = box->limits[k];
    const double distance = 4 * fmax((limits[1] - limits[0]) / 2, fmax(1, fabs(limits[0] + limits[1]) / 4));
    domain->reachable.limits[k][0] = axis->vanishes_at_zero && limits[0] > 0 ? 0 : -INFINITY;
    domain->reachable.limits[k][1] = INFINITY;
    limits[0] = fmax(limits[0] - distance, fmax(axis->limits[0], domain->reachable.limits[k][0]));
    limits[1] = fmin(limits[1] + distance, axis->limits[1]);
  }
}

PetscErrorCode MfpGridChooseDomain(MfpGridSequence *sequence, MfpGridLabels *labels, int node_count,
                                   MfpGridDomain *domain)
{
  const MfpGridProblem *problem = sequence->problem;
  MfpGridMesh mesh = {.problem = problem, .labels = labels};
  MfpGridBox initial_box, box;
  bool has_looked_elsewhere = problem->is_stationary;
  const char *description;

  PetscFunctionBegin;
  *domain = (MfpGridDomain){};
  PetscCall(MfpGridFindInitialBox(sequence->pool, problem, labels, &initial_box));
  box = initial_box;
  if (problem->is_stationary) GuessStationaryBox(problem, domain, &box);
  else if (problem->dimension > 0) PetscCall(GuessBox(sequence, &mesh, domain, &box));
  mesh = CoverBox(domain, &mesh, &box, margin_fraction, node_count);
  for (int round = 0, shrink_count = 0; round < MAX_ROUND_COUNT; round++) {
    MfpGridPaths paths;
    PetscCall(MfpGridSequenceSolve(sequence, &mesh, preliminary_tolerance, true));
    if (problem->dimension == 0) PetscFunctionReturn(PETSC_SUCCESS);
    if (problem->is_stationary) {
      PetscCall(FindSupport(sequence->system, &box));
      for (int k = 0; k < problem->dimension; k++)
        box.limits[k][0] = fmax(box.limits[k][0], domain->reachable.limits[k][0]);
    } else {
      PetscCall(SamplePaths(domain, sequence->system, false, NAN, &paths));
      box = paths.visited;
      MfpGridBoxMerge(&box, &initial_box);
    }
    const MfpGridMesh fitted = CoverBox(domain, &mesh, &box, margin_fraction, node_count);
    if (ExceedsMesh(&mesh, &box, 0.5)) {
      if (shrink_count > 1) MergeMesh(&box, &mesh); // This ends a cycle between two regions.
      mesh = CoverBox(domain, &mesh, &box, 2 * margin_fraction, node_count);
    } else if (IsMuchNarrower(&fitted, &mesh) && shrink_count++ < MAX_SHRINK_COUNT) {
      mesh = fitted;
    } else {
      bool has_moved = false;
      if (!has_looked_elsewhere) PetscCall(LookElsewhere(sequence, domain, &paths, &box, &has_moved));
      if (!has_moved) PetscFunctionReturn(PETSC_SUCCESS);
      has_looked_elsewhere = true;
      mesh = CoverBox(domain, &mesh, &box, margin_fraction, node_count = 2 * node_count);
    }
  }
  PetscCall(MfpGridDescribeMesh(sequence->pool, &sequence->system->mesh, &description));
  MfpRaiseError(problem->model->comm, "the states keep leaving the grid (%s): %s", description,
                problem->is_stationary
                    ? "there is no stationary law"
                    : "the cost has no minimum, or the time step is unstable and model.steps must rise");
}

PetscErrorCode MfpGridExtendDomain(MfpGridDomain *domain, const MfpGridSystem *system, MfpGridMesh *mesh,
                                   bool *is_extended)
{
  MfpGridPaths paths;

  PetscFunctionBegin;
  *is_extended = false;
  if (system->problem->dimension == 0 || system->problem->is_stationary) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(SamplePaths(domain, system, false, NAN, &paths));
  *is_extended = ExceedsMesh(&system->mesh, &paths.visited, 0.05 * system->mesh.axes[0].node_count);
  if (!*is_extended) PetscFunctionReturn(PETSC_SUCCESS);
  MergeMesh(&paths.visited, &system->mesh);
  *mesh = system->mesh;
  for (int k = 0; k < system->problem->dimension; k++) {
    const MfpGridAxisMesh *axis = &system->mesh.axes[k];
    const double *limits = paths.visited.limits[k];
    const double growth = (MfpGridTransformState(axis, limits[1]) - MfpGridTransformState(axis, limits[0])) /
                          (axis->node_count * MfpGridGetSpacing(axis));
    mesh->axes[k] = CoverInterval(domain, system->problem, k, limits, margin_fraction,
                                  (int)(axis->node_count * (growth < 3 ? growth : 3)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Writes the costs to the summary, and the solution to results.h5.
#include "base/log.h"
#include "tasks/control/riccati/solution.h"

PetscErrorCode MfpRiccatiComputeCosts(MfpRiccati riccati, double *continuous_cost, double *discrete_cost)
{
  *continuous_cost = riccati->continuous_cost;
  *discrete_cost = riccati->discrete_cost;
  return PETSC_SUCCESS;
}

/// Writes the local rows of a map at `time_count` times. A part whose name is nullptr is omitted.
static PetscErrorCode WriteParts(MfpPool scratch, MfpFile file, const char *const names[3],
                                 const char *row_axis, MfpAffine map, int64_t time_count,
                                 const double *entries, int64_t time_stride, const int64_t *time_indices)
{
  const MfpPoints *points = map.points;
  const int64_t width = MfpAffineGetWidth(map), local_row_count = points->local_range.count * map.row_count;
  const int64_t first[3] = {0, map.column_count, map.column_count + 1},
                count[3] = {map.column_count, 1, width - map.column_count - 1};
  static const char *const axes[3] = {",state", "", ",other label,state"};

  PetscFunctionBegin;
  for (int part = 0; part < 3; part++) {
    if (!names[part] || count[part] == 0) continue;
    MfpSlab slab = {.dimension_count = part == 0   ? 4
                                       : part == 1 ? 3
                                                   : 5,
                    .shape = {time_count, points->count, map.row_count,
                              part == 2 ? points->count : map.column_count, map.column_count}};
    double *values;
    slab.replicated = points->comm == PETSC_COMM_SELF;
    for (int k = 0; k < slab.dimension_count; k++)
      slab.box[k] = k == 1 ? points->local_range : (MfpRange){0, slab.shape[k]};
    PetscCall(MfpFormatString(scratch, &slab.axes, "time,label,%s%s", row_axis, axes[part]));
    PetscCall(MfpAllocate(scratch, time_count * local_row_count * count[part], &values));
    for (int64_t row = 0; row < time_count * local_row_count; row++) {
      const double *source =
          entries +
          (time_indices ? time_indices[row / local_row_count] : row / local_row_count) * time_stride +
          row % local_row_count * width + first[part];
      for (int64_t k = 0; k < count[part]; k++)
        values[row * count[part] + k] = source[k] / (part == 2 ? points->weight[k / map.column_count] : 1);
    }
    PetscCall(MfpFileWrite(file, names[part], slab, values));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteTimes(MfpPool scratch, MfpRiccati riccati, MfpFile file, const char *name,
                                 int64_t count, const int64_t *steps)
{
  double *times;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(scratch, count, &times));
  for (int64_t k = 0; k < count; k++) times[k] = MfpRiccatiGetTime(riccati, steps ? steps[k] : k);
  PetscCall(MfpFileWrite(file, name, MFP_REPLICATED(MFP_FLOAT64, "time", count), times));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteSolution(MfpPool scratch, MfpRiccati riccati, MfpFile file)
{
  const MfpPoints *points = &riccati->points;
  const MfpAffine costate = riccati->costate_shape, gain = riccati->gain_shape;
  const int64_t step_count = riccati->step_count,
                gain_stride = MfpRiccatiGetGain(riccati, 1) - riccati->gains;
  const double *local_gains = MfpRiccatiViewGain(riccati, 0).entries;

  PetscFunctionBegin;
  PetscCall(
      MfpFileWrite(file, "riccati/labels", MFP_REPLICATED(MFP_FLOAT64, "label", points->count), points->u));
  PetscCall(MfpFileWrite(file, "riccati/weights", MFP_REPLICATED(MFP_FLOAT64, "label", points->count),
                         points->weight));
  PetscCall(MfpFileWrite(file, "riccati/edges",
                         MFP_REPLICATED(MFP_FLOAT64, "edge", points->mesh.cell_count + 1),
                         points->mesh.edge));
  PetscCall(WriteTimes(scratch, riccati, file, "riccati/time", riccati->output_count, riccati->output_steps));
  PetscCall(WriteParts(scratch, file, (const char *[]){"riccati/K", "riccati/Lambda", "riccati/Kbar"},
                       "state", costate, riccati->output_count, riccati->output_costates,
                       MfpAffineGetLength(costate), nullptr));
  PetscCall(WriteTimes(scratch, riccati, file, "riccati/gains/time", step_count, nullptr));
  PetscCall(WriteParts(scratch, file, (const char *[]){"riccati/gains/S", "riccati/gains/Gamma", nullptr},
                       "control", gain, step_count, local_gains, gain_stride, nullptr));
  PetscCall(WriteParts(scratch, file, (const char *[]){nullptr, nullptr, "riccati/gains/Sbar"}, "control",
                       gain, PetscMax(1, riccati->output_count - 1), local_gains, gain_stride,
                       riccati->output_steps));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiReport(MfpRiccati riccati, MfpRun run, MfpFile results)
{
  MfpPool scratch;

  PetscFunctionBegin;
  if (isnan(riccati->discrete_cost)) {
    MfpLog(run->comm,
           "no riccati_cost: the initial law is random, contains a mean, or has too many random variables");
  } else {
    PetscCall(MfpRunReportReal(run, nullptr, "riccati_cost", riccati->continuous_cost));
    if (!MfpModelIsStationary(riccati->model))
      PetscCall(MfpRunReportReal(run, nullptr, "riccati_discrete_cost", riccati->discrete_cost));
  }
  PetscCall(MfpRunReportReal(run, nullptr, "riccati_seconds", riccati->seconds));
  PetscCall(MfpPoolCreate(riccati->pool, &scratch));
  PetscCall(WriteSolution(scratch, riccati, results));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

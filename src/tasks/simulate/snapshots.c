#include "tasks/simulate/snapshots.h"

#include <sys/stat.h>

#include "base/phase.h"
#include "io/store/disk.h"
#include "particles/recorder.h"

#define FILE_NAME "snapshots/%04" PRId64 ".h5"

/// ParaView lists every attribute, so a long vector shows only its first components.
enum { MAX_ATTRIBUTE_COUNT = 32 };

static double GetSnapshotTime(const MfpSnapshots *snapshots, int64_t index)
{
  const int64_t step_count = MfpSystemGetStepCount(snapshots->system);
  return MfpSystemGetTime(
      snapshots->system,
      snapshots->count == 1 ? step_count : MfpGetStepOfRecord(index, snapshots->count - 1, step_count));
}

static void PrintAttribute(FILE *stream, int64_t index, int64_t particle_count, const char *name,
                           const char *group, const char *dataset)
{
  fprintf(stream,
          "        <Attribute Name=\"%s\" Center=\"Node\">\n"
          "          <DataItem Format=\"HDF\" Precision=\"8\" Dimensions=\"%" PRId64 "\">" FILE_NAME
          ":/%s%s</DataItem>\n"
          "        </Attribute>\n",
          name, particle_count, index, group, dataset);
}

/// The parser admits no XML metacharacter in a name.
static PetscErrorCode PrintIndex(FILE *stream, void *context)
{
  const MfpSnapshots *snapshots = context;
  const MfpVariableSet *states = &snapshots->system->model->states;
  const int64_t particle_count = snapshots->system->labels.global_count;

  fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Xdmf Version=\"2.0\">\n  <Domain>\n"
        "    <Grid Name=\"particles\" GridType=\"Collection\" CollectionType=\"Temporal\">\n",
        stream);
  for (int64_t index = 0; index < snapshots->written_count; index++) {
    fprintf(stream,
            "      <Grid Name=\"particles\">\n"
            "        <Time Value=\"%.17g\"/>\n"
            "        <Topology TopologyType=\"Polyvertex\" NumberOfElements=\"%" PRId64
            "\" NodesPerElement=\"1\"/>\n"
            "        <Geometry GeometryType=\"XYZ\">\n"
            "          <DataItem Format=\"HDF\" Precision=\"4\" Dimensions=\"%" PRId64 " 3\">" FILE_NAME
            ":/points</DataItem>\n"
            "        </Geometry>\n",
            GetSnapshotTime(snapshots, index), particle_count, particle_count, index);
    PrintAttribute(stream, index, particle_count, "u", "", "labels");
    for (int k = 0; k < PetscMin(states->count, MAX_ATTRIBUTE_COUNT); k++)
      PrintAttribute(stream, index, particle_count, states->names[k], "states/", states->names[k]);
    fputs("      </Grid>\n", stream);
  }
  fputs("    </Grid>\n  </Domain>\n</Xdmf>\n", stream);
  return PETSC_SUCCESS;
}

/// Returns the range of particles that this rank writes.
static MfpRange GetWriteRange(const MfpSnapshots *snapshots)
{
  return snapshots->has_first_population ? snapshots->system->labels.local : (MfpRange){0, 0};
}

/// Writes the coordinates for ParaView: (u, x, 0) for one state, the first state if it is a vector, and
/// otherwise the first two states and u.
static PetscErrorCode WritePoints(const MfpSnapshots *snapshots, MfpFile file)
{
  MfpSystem system = snapshots->system;
  const MfpVariableSet *states = &system->model->states;
  const MfpRange rows = GetWriteRange(snapshots);
  const MfpSlab slab = {
      MFP_FLOAT32, 2, {system->labels.global_count, 3}, {rows, {0, 3}}, .axes = "particle,axis"};
  const double *x = MfpSystemGetStates(system), *axes[3] = {system->labels.u, x, nullptr};
  float *points = snapshots->points;

  PetscFunctionBegin;
  if (states->count > 1) {
    axes[0] = x, axes[1] = x + rows.count;
    if (!strstr(states->names[1], "[1]")) axes[2] = system->labels.u;
    else if (states->count > 2 && strstr(states->names[2], "[2]")) axes[2] = x + 2 * rows.count;
  }
  for (int64_t i = 0; i < rows.count; i++)
    for (int axis = 0; axis < 3; axis++) points[3 * i + axis] = axes[axis] ? (float)axes[axis][i] : 0;
  PetscCall(MfpFileWrite(file, "points", slab, points));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateDirectory(const char *path)
{
  PetscFunctionBegin;
  MfpCheckSystem(mkdir(path, 0777) == 0 || errno == EEXIST, "create", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteSnapshot(MfpPool pool, const MfpSnapshots *snapshots, int64_t index)
{
  MfpSystem system = snapshots->system;
  const MfpLabels *labels = &system->labels;
  const MfpSlab column = {
      MFP_FLOAT64, 1, {labels->global_count}, {GetWriteRange(snapshots)}, .axes = "particle"};
  const double time = GetSnapshotTime(snapshots, index);
  const char *name;
  MfpFile file;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(pool, &name, "%s/snapshots", snapshots->run->settings.output));
  MfpCallOnRoot(snapshots->run->comm, CreateDirectory(name));
  PetscCall(MfpFormatString(pool, &name, FILE_NAME, index));
  PetscCall(MfpRunCreateFile(snapshots->run, name, &file));
  PetscCall(MfpFileWrite(file, "time", MFP_SCALAR(MFP_FLOAT64), &time));
  PetscCall(MfpFileWrite(file, "labels", column, labels->u));
  PetscCall(MfpFileWrite(file, "weights", column, labels->weight));
  for (int k = 0; k < system->model->states.count; k++) {
    PetscCall(MfpFormatString(pool, &name, "states/%s", system->model->states.names[k]));
    PetscCall(
        MfpFileWrite(file, name, column, MfpSystemGetStates(system) + k * GetWriteRange(snapshots).count));
  }
  PetscCall(WritePoints(snapshots, file));
  PetscCall(MfpFileClose(&file));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSnapshotsWriteIndex(MfpSnapshots *snapshots)
{
  const int64_t step_index = MfpSystemGetStepIndex(snapshots->system),
                step_count = MfpSystemGetStepCount(snapshots->system);

  PetscFunctionBegin;
  // A resumed run has files that this process did not write.
  while (snapshots->count > 1 && snapshots->written_count < snapshots->count &&
         MfpGetStepOfRecord(snapshots->written_count, snapshots->count - 1, step_count) <= step_index)
    snapshots->written_count++;
  if (snapshots->written_count)
    PetscCall(MfpRunWriteText(snapshots->run, "snapshots.xdmf", PrintIndex, snapshots));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSnapshotsWriteIfDue(MfpSnapshots *snapshots)
{
  const int64_t step_index = MfpSystemGetStepIndex(snapshots->system),
                step_count = MfpSystemGetStepCount(snapshots->system);
  const int64_t index = snapshots->count > 1
                            ? MfpGetRecordOfStep(step_index, snapshots->count - 1, step_count)
                        : snapshots->count && step_index == step_count ? 0
                                                                       : -1;
  MfpPool scratch;

  PetscFunctionBegin;
  if (index < 0) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_OUTPUT);
  PetscCall(MfpPoolCreate(snapshots->run->pool, &scratch));
  PetscCall(WriteSnapshot(scratch, snapshots, index));
  PetscCall(MfpPoolDestroy(&scratch));
  snapshots->written_count = index + 1;
  // Rewriting the index only when the count doubles keeps the total output linear.
  if (!(snapshots->written_count & index)) PetscCall(MfpSnapshotsWriteIndex(snapshots));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

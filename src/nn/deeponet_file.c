/// Saves and loads the shape and the scalings of a DeepONetCyl, with one list of datasets for both
/// directions.
#include "nn/deeponet_private.h"

typedef struct {
  MfpFile file;
  const char *group;
  bool is_writing;
} DeepOnetArchive;

static PetscErrorCode TransferDataset(DeepOnetArchive archive, const char *name, MfpSlab slab, void *values)
{
  char path[256];

  PetscFunctionBegin;
  if (slab.dimension_count && !slab.shape[0]) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(PetscSNPrintf(path, sizeof path, "%s/%s", archive.group, name));
  if (archive.is_writing) PetscCall(MfpFileWrite(archive.file, path, slab, values));
  else PetscCall(MfpFileRead(archive.file, path, slab, values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferShape(DeepOnetArchive archive, MfpDeepOnetShape *shape)
{
  MfpDeepOnetSettings *settings = &shape->settings;
  int64_t states = shape->state_count, outputs = shape->output_count, features = settings->features;
  int64_t skip = settings->skip;
  const struct {
    const char *name;
    int64_t *value, min_value, max_value;
  } counts[] = {{"states", &states, 1, 1 << 20},
                {"outputs", &outputs, 1, 1 << 20},
                {"features", &features, 0, MFP_FEATURES_LEARNED},
                {"skip", &skip, 0, 1},
                {"moments", &settings->moment_count, 0, 64},
                {"label_modes", &settings->label_mode_count, 1, 32},
                {"rank", &settings->rank, 1, 1024},
                {"width", &settings->width, 1, 4096},
                {"depth", &settings->depth, 1, MFP_MAX_LAYERS - 1},
                {"time_scales", &settings->time_scale_count, 0, MFP_MAX_TIME_SCALES},
                {"jump_count", &shape->discontinuity_count, 0, 1 << 28}};

  PetscFunctionBegin;
  for (size_t i = 0; i < PETSC_STATIC_ARRAY_LENGTH(counts); i++) {
    PetscCall(TransferDataset(archive, counts[i].name, MFP_SCALAR(MFP_INT64), counts[i].value));
    MfpCheck(*counts[i].value >= counts[i].min_value && *counts[i].value <= counts[i].max_value,
             MPI_COMM_WORLD, "the saved network is damaged: %s/%s is %" PRId64, archive.group, counts[i].name,
             *counts[i].value);
  }
  PetscCall(TransferDataset(archive, "horizon", MFP_SCALAR(MFP_FLOAT64), &shape->horizon));
  shape->state_count = (int)states;
  shape->output_count = (int)outputs;
  settings->features = (int)features;
  settings->skip = skip;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TransferScalings(DeepOnetArchive archive, MfpDeepOnet net)
{
  const MfpSlab states = MFP_REPLICATED(MFP_FLOAT64, "state", net->shape.state_count);
  const MfpSlab outputs = MFP_REPLICATED(MFP_FLOAT64, "output", net->shape.output_count);
  const MfpSlab features = MFP_REPLICATED(MFP_FLOAT64, "feature", net->feature_count);
  const MfpSlab factor =
      MFP_REPLICATED(MFP_FLOAT64, "feature,place", net->feature_count, net->layers->group_size);

  PetscFunctionBegin;
  PetscCall(TransferDataset(archive, "state_shift", states, net->state_scaling.shift));
  PetscCall(TransferDataset(archive, "state_scale", states, net->state_scaling.scale));
  PetscCall(TransferDataset(archive, "output_shift", outputs, net->output_scaling.shift));
  PetscCall(TransferDataset(archive, "output_scale", outputs, net->output_scaling.scale));
  PetscCall(TransferDataset(archive, "feature_centre", features, net->layers->center));
  PetscCall(TransferDataset(archive, "feature_factor", factor, net->layers->factor));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetSave(MfpDeepOnet net, MfpFile file)
{
  const DeepOnetArchive archive = {file, net->name, true};
  MfpDeepOnetShape shape = net->shape;

  PetscFunctionBegin;
  PetscCall(TransferShape(archive, &shape));
  PetscCall(TransferDataset(archive, "jumps", MFP_REPLICATED(MFP_FLOAT64, "jump", shape.discontinuity_count),
                            (void *)shape.discontinuities));
  PetscCall(TransferScalings(archive, net));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetLoad(MfpParameters parameters, const char *name, MfpFile file, MfpDeepOnet *net)
{
  const DeepOnetArchive archive = {file, name, false};
  MfpDeepOnetShape shape = {0};
  double *discontinuities;

  PetscFunctionBegin;
  PetscCall(TransferShape(archive, &shape));
  PetscCall(MfpAllocate(parameters->pool, shape.discontinuity_count, &discontinuities));
  PetscCall(TransferDataset(archive, "jumps", MFP_REPLICATED(MFP_FLOAT64, "jump", shape.discontinuity_count),
                            discontinuities));
  shape.discontinuities = discontinuities;
  PetscCall(MfpDeepOnetCreate(parameters, name, shape, net));
  PetscCall(TransferScalings(archive, *net));
  PetscFunctionReturn(PETSC_SUCCESS);
}

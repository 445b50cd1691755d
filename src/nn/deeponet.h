/// DeepONetCyl, a network of one particle and of the labelled law mu of its population:
///
///     y(t, u, x, mu) = sum_k trunk_k(t, u, x) branch_k(t, Phi(mu)) + gain(t, u, x, mu) x,
///
/// where Phi(mu) = <phi, mu> are cylindrical features and the skip's gains are further outputs of the same
/// sum. Calls take one population's particles on this rank. None communicates: the caller sums
/// the features, and their adjoint, over the population's ranks. `v_bar` means dLoss/dv.
#pragma once

#include "kernels/features.h"
#include "nn/trunk.h"

enum { MFP_MAX_TIME_SCALES = 8 };

/// The network keys that all tasks share. MFP_AUTO selects the default of the task.
typedef struct {
  int features;
  int64_t moment_count, label_mode_count, rank, width, depth, time_scale_count;
  bool skip;
} MfpDeepOnetSettings;

/// Rows of a key table, for the MfpDeepOnetSettings that is `member` of `Settings`.
// clang-format off
#define MFP_DEEPONET_KEYS(Settings, member)                                                               \
  {MFP_KEY("features", Settings, member.features, CHOICE), "auto",                                          \
   "what the network sees of a law: means of |x|^j + u^j, of label polynomials times powers of x, or of " \
   "a learned function", .choices = "moments|mixed|learned"},                                             \
  {MFP_KEY("moments", Settings, member.moment_count, INTEGER), "auto",                                          \
   "highest power of x in the features, or the number of learned ones; 0 hides the law", 0, 64},          \
  {MFP_KEY("label_modes", Settings, member.label_mode_count, INTEGER), "4",                                         \
   "label polynomials in the mixed features", 1, 32},                                                     \
  {MFP_KEY("rank", Settings, member.rank, INTEGER), "auto",                                             \
   "terms in the sum of trunk times branch", 1, 1024},                                                    \
  {MFP_KEY("width", Settings, member.width, INTEGER), "32", "units in each hidden layer", 1, 4096},      \
  {MFP_KEY("depth", Settings, member.depth, INTEGER), "auto",                                            \
   "hidden layers of the trunk, and of the branch", 1, MFP_MAX_LAYERS - 1},                               \
  {MFP_KEY("time_scales", Settings, member.time_scale_count, INTEGER), "3",                                         \
   "pairs of further inputs that resolve ever thinner layers at the first and last times", 0,             \
   MFP_MAX_TIME_SCALES},                                                                                  \
  {MFP_KEY("skip", Settings, member.skip, BOOLEAN), "true",                                             \
   "add a term linear in the state, with learned gains"}
// clang-format on

/// Replaces each MFP_AUTO in `settings` by its value in `defaults`, and records it in the deck's [section].
PetscErrorCode MfpDeepOnetSettingsResolve(MfpDeck deck, const char *section,
                                          const MfpDeepOnetSettings *defaults, MfpDeepOnetSettings *settings);

typedef struct {
  MfpDeepOnetSettings settings; ///< without MFP_AUTO
  int state_count, output_count;
  double horizon; ///< t is in [0, horizon]; 0 if the network has no time input
  /// The labels at which y may be discontinuous, increasing and inside (0, 1). They divide the labels into
  /// cells, and the trunk has a learned bias for each cell.
  int64_t discontinuity_count;
  const double *discontinuities;
} MfpDeepOnetShape;

typedef struct MfpDeepOnet_ {
  MfpDeepOnetShape shape;
  const char *name;
  int feature_count;                        ///< the length of Phi
  MfpScaling state_scaling, output_scaling; ///< the identity, until the caller sets them
  struct MfpDeepOnetLayers *layers;
} *MfpDeepOnet;

/// Adds the network's blocks to `parameters`, which are not yet set up. Initially y = output_scaling.shift.
PetscErrorCode MfpDeepOnetCreate(MfpParameters parameters, const char *name, MfpDeepOnetShape shape,
                                 MfpDeepOnet *created);

/// Collective. Fits the transform that makes the branch's features centered and uncorrelated, with unit
/// variance, over all ranks' samples [sample_count][feature_count]. Variation well below `resolution` is not
/// amplified.
PetscErrorCode MfpDeepOnetFitWhitening(MfpDeepOnet net, MPI_Comm comm, int64_t sample_count,
                                       const double *samples, double resolution);

/// Copies the scalings and the whitening between networks of one shape.
PetscErrorCode MfpDeepOnetCopyScalings(MfpDeepOnet source, MfpDeepOnet destination);

/// Returns the length of MfpParticleView.tape.
int64_t MfpDeepOnetGetTapeLength(MfpDeepOnet net, int64_t particle_count);

/// Sets features [feature_count] to this rank's partial sum of Phi.
PetscErrorCode MfpDeepOnetComputeFeatures(MfpDeepOnet net, MfpParticleView particles, double *features);

/// Takes features_bar summed over the ranks. Adds into the gradient, and into states_bar unless it is
/// nullptr.
PetscErrorCode MfpDeepOnetComputeFeaturesAdjoint(MfpDeepOnet net, MfpParticleView particles,
                                                 const double *features_bar, double *states_bar);

/// Computes y [output_count][particles.count] from the features summed over the ranks.
PetscErrorCode MfpDeepOnetApply(MfpDeepOnet net, MfpParticleView particles, double time,
                                const double *features, double *y);

/// Adds into the gradient, into states_bar unless it is nullptr, and this rank's terms into features_bar.
PetscErrorCode MfpDeepOnetApplyAdjoint(MfpDeepOnet net, MfpParticleView particles, double time,
                                       const double *features, const double *y_bar, double *states_bar,
                                       double *features_bar);

/// Collective. Writes the shape and the scalings under the network's name; MfpParametersSave writes the rest.
PetscErrorCode MfpDeepOnetSave(MfpDeepOnet net, MfpFile file);

/// Collective. MfpDeepOnetCreate with a saved shape and scalings; set up and load the parameters next.
PetscErrorCode MfpDeepOnetLoad(MfpParameters parameters, const char *name, MfpFile file, MfpDeepOnet *net);

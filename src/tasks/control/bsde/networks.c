#include "tasks/control/bsde/networks.h"

static const char *const network_names[] = {"costate", "costate_loadings"};

static int GetOutputCount(const MfpFbsde *fbsde, int net)
{
  return net == 0 ? fbsde->model->states.count : fbsde->hamiltonian.z_count;
}

static PetscErrorCode AllocateParameters(MfpPool pool, MfpFbsde *fbsde)
{
  PetscFunctionBegin;
  fbsde->net_count = fbsde->hamiltonian.z_count ? 2 : 1;
  PetscCall(MfpParametersCreate(pool, &fbsde->parameters));
  PetscCall(MfpScalingCreate(pool, fbsde->model->controls.count, &fbsde->control_scaling));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeCreateNetworks(MfpPool pool, const MfpDeepOnetSettings *settings, int64_t seed,
                                      MfpFbsde *fbsde)
{
  PetscFunctionBegin;
  PetscCall(AllocateParameters(pool, fbsde));
  for (int k = 0; k < fbsde->net_count; k++)
    PetscCall(MfpDeepOnetCreate(fbsde->parameters, network_names[k],
                                MfpFeedbackGetShape(fbsde->model, settings, GetOutputCount(fbsde, k)),
                                &fbsde->nets[k]));
  PetscCall(MfpParametersSetUp(fbsde->parameters, seed));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeSave(const MfpFbsde *fbsde, MfpFile file)
{
  const MfpSlab controls = MFP_REPLICATED(MFP_FLOAT64, "control", fbsde->control_scaling.component_count);

  PetscFunctionBegin;
  for (int k = 0; k < fbsde->net_count; k++) PetscCall(MfpDeepOnetSave(fbsde->nets[k], file));
  PetscCall(MfpParametersSave(fbsde->parameters, file, "parameters"));
  PetscCall(MfpFileWrite(file, "fbsde/control_shift", controls, fbsde->control_scaling.shift));
  PetscCall(MfpFileWrite(file, "fbsde/control_scale", controls, fbsde->control_scaling.scale));
  PetscCall(MfpFileWrite(file, "fbsde/damping", MFP_SCALAR(MFP_FLOAT64), &fbsde->damping));
  PetscCall(MfpFileWrite(file, "fbsde/segments", MFP_SCALAR(MFP_INT64), &fbsde->segment_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeLoad(MfpPool pool, MfpFile file, MfpFbsde *fbsde)
{
  MfpModel model = fbsde->model;
  const MfpSlab controls = MFP_REPLICATED(MFP_FLOAT64, "control", model->controls.count);
  MfpSlab saved;

  PetscFunctionBegin;
  PetscCall(MfpFileGetShape(file, "fbsde/control_shift", &saved));
  if (saved.dimension_count < 0)
    PetscCall(MfpDeckRaiseError(model->deck, "run.load",
                                "the saved model has no costate networks; it was not trained by deep_bsde"));
  PetscCall(AllocateParameters(pool, fbsde));
  for (int k = 0; k < fbsde->net_count; k++) {
    PetscCall(MfpDeepOnetLoad(fbsde->parameters, network_names[k], file, &fbsde->nets[k]));
    const MfpDeepOnetShape *shape = &fbsde->nets[k]->shape;
    if (shape->state_count != model->states.count || shape->output_count != GetOutputCount(fbsde, k) ||
        shape->horizon != model->settings.horizon || saved.shape[0] != model->controls.count)
      PetscCall(MfpDeckRaiseError(
          model->deck, "run.load",
          "the saved costate is for a model with other states, controls, noise or horizon: %d states, "
          "%" PRId64 " controls, %d outputs and horizon %.9g, expected %d, %d, %d and %.9g",
          shape->state_count, saved.shape[0], shape->output_count, shape->horizon, model->states.count,
          model->controls.count, GetOutputCount(fbsde, k), model->settings.horizon));
  }
  PetscCall(MfpParametersSetUp(fbsde->parameters, 0));
  PetscCall(MfpParametersLoad(fbsde->parameters, file, "parameters"));
  PetscCall(MfpFileRead(file, "fbsde/control_shift", controls, fbsde->control_scaling.shift));
  PetscCall(MfpFileRead(file, "fbsde/control_scale", controls, fbsde->control_scaling.scale));
  PetscCall(MfpFileRead(file, "fbsde/damping", MFP_SCALAR(MFP_FLOAT64), &fbsde->damping));
  PetscCall(MfpFileRead(file, "fbsde/segments", MFP_SCALAR(MFP_INT64), &fbsde->segment_count));
  MfpCheck(fbsde->segment_count >= 1, model->comm, "the saved model is damaged: it has no segments");
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// One network, with the offsets of its features and outputs in the concatenated arrays.
typedef struct {
  MfpFeedbackContext context;
  MfpPolicy policy;
  int first_feature, first_output;
} NetworkPolicy;

typedef struct {
  int64_t segment_step_count;
  NetworkPolicy members[2], *end;
} FbsdePolicyContext;

/// Returns the index of the first network that is evaluated in the view's step.
static int GetFirstActiveNetwork(const FbsdePolicyContext *networks, const MfpPolicyView *view)
{
  return view->step.index % networks->segment_step_count == 0 ? 0 : 1;
}

static PetscErrorCode ComputeFeatures(void *context, const MfpPolicyView *view, double *features)
{
  FbsdePolicyContext *networks = context;

  PetscFunctionBegin;
  for (NetworkPolicy *member = networks->members + GetFirstActiveNetwork(networks, view);
       member < networks->end; member++)
    PetscCall(member->policy.compute_features(&member->context, view, features + member->first_feature));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeFeaturesAdjoint(void *context, const MfpPolicyView *view,
                                             const double *features_bar, double *states_bar)
{
  FbsdePolicyContext *networks = context;

  PetscFunctionBegin;
  for (NetworkPolicy *member = networks->members + GetFirstActiveNetwork(networks, view);
       member < networks->end; member++)
    PetscCall(member->policy.compute_features_adjoint(&member->context, view,
                                                      features_bar + member->first_feature, states_bar));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  FbsdePolicyContext *networks = context;

  PetscFunctionBegin;
  for (NetworkPolicy *member = networks->members + GetFirstActiveNetwork(networks, view);
       member < networks->end; member++)
    PetscCall(member->policy.evaluate_policy(&member->context, view, features + member->first_feature,
                                             controls + member->first_output * view->count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicyAdjoint(void *context, const MfpPolicyView *view, const double *features,
                                            const double *controls_bar, double *states_bar,
                                            double *features_bar)
{
  FbsdePolicyContext *networks = context;

  PetscFunctionBegin;
  for (NetworkPolicy *member = networks->members + GetFirstActiveNetwork(networks, view);
       member < networks->end; member++)
    PetscCall(member->policy.evaluate_policy_adjoint(&member->context, view, features + member->first_feature,
                                                     controls_bar + member->first_output * view->count,
                                                     states_bar, features_bar + member->first_feature));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeCreatePolicy(MfpPool pool, const MfpFbsde *fbsde, MfpPolicy *policy)
{
  FbsdePolicyContext *networks;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &networks));
  networks->segment_step_count = MfpFbsdeGetSegmentStepCount(fbsde);
  networks->end = networks->members + fbsde->net_count;
  *policy = (MfpPolicy){.context = networks,
                        .compute_features = ComputeFeatures,
                        .evaluate_policy = EvaluatePolicy,
                        .evaluate_policy_adjoint = EvaluatePolicyAdjoint,
                        .compute_features_adjoint = ComputeFeaturesAdjoint,
                        .uses_buffers = true};
  for (int k = 0; k < fbsde->net_count; k++) {
    NetworkPolicy *member = &networks->members[k];
    member->policy = MfpFeedbackGetPolicy(
        &(MfpFeedback){.parameters = fbsde->parameters, .net = fbsde->nets[k]}, &member->context);
    member->first_feature = policy->feature_count;
    member->first_output = k * GetOutputCount(fbsde, 0);
    policy->feature_count += member->policy.feature_count;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeReserveTape(MfpSystem system)
{
  FbsdePolicyContext *networks = system->plan.policy->context;

  // The network of p is evaluated too rarely to benefit from a tape.
  return networks->end > networks->members + 1 ? MfpFeedbackReserveTape(&networks->members[1].context, system)
                                               : PETSC_SUCCESS;
}

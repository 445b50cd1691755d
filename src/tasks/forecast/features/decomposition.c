#include "tasks/forecast/features/decomposition.h"

// The columns are: six levels, two mean-reverting levels, three levels with half the drift (the Theta method)
// and five damped trends; then four nearly undamped trends, which need more evidence, and four mean-reverting
// levels.
// clang-format off
const MfpSmootherBank mfp_smoother_bank = {
  .level_rate =     {0.02F, 0.06F, 0.15F, 0.15F, 0.4F, 1,  0.02F, 0.08F,  0.12F, 0.35F, 0.9F,  0.15F, 0.3F,  0.6F,  1,    1,
                     0.08F,  0.25F,  0.4F,  0.6F,   0.005F, 0.03F, 0.15F, 0.1F},
  .trend_rate =     {0,     0,     0,     0,     0,    0,  0,     0,      0,     0,     0,     0.01F, 0.04F, 0.02F, 0.1F, 0.5F,
                     0.002F, 0.025F, 0.06F, 0.15F,  0,      0,     0,     0},
  .damping =        {1,     1,     1,     1,     1,    1,  1,     1,      1,     1,     1,     1,     0.98F, 0.99F, 0.93F, 0.75F,
                     1,      1,      1,     0.97F,  1,      1,     1,     1},
  .persistence =    {0,     0,     0,     0,     0,    0,  0.9F,  0.55F,  0,     0,     0,     0,     0,     0,     0,    0,
                     0,      0,      0,     0,      0.75F,  0.3F,  0.8F,  0.7F},
  .initial_trend =  {0,     0,     0,     0,     0,    0,  0,     0,      0.5F,  0.5F,  0.5F,  1,     1,     1,     1,    1,
                     1,      1,      1,     1,      0,      0,     0,     1},
  .follows_shifts = {0,     1,     0,     1,     1,    0,  0,     1,      1,     1,     0,     1,     1,     1,     0,    0,
                     1,      0,      0,     0,      0,      1,     0,     0},
  .log_prior =      {[16] = -1.5F, -1.5F, -1.5F, -1.5F}};
// clang-format on

PetscErrorCode MfpDecompositionCreate(MfpPool pool, const MfpFeatureLayout *layout,
                                      MfpDecomposition *decomposition)
{
  const MfpFeatureConfig *config = &layout->config;
  const int64_t lead_count = layout->data->horizon + 1;
  const int64_t regressor_count = PetscMin(layout->known_column_count, MFP_MAX_REGRESSOR_COUNT);

  PetscFunctionBegin;
  *decomposition = (MfpDecomposition){.layout = layout};
  PetscCall(MfpAllocate(pool, lead_count * MFP_SMOOTHER_COUNT, &decomposition->trend_factors));
  PetscCall(MfpAllocate(pool, lead_count * MFP_SMOOTHER_COUNT, &decomposition->residual_factors));
  PetscCall(MfpAllocate(pool, config->context, &decomposition->adjusted));
  PetscCall(MfpAllocate(pool, config->context, &decomposition->deviations));
  PetscCall(MfpAllocate(pool, (regressor_count + 1) * config->context, &decomposition->regressors));
  PetscCall(MfpAllocate(pool, config->periods[0] + 1, &decomposition->dispersions));
  for (int k = 0; k < config->period_count; k++)
    PetscCall(MfpAllocate(pool, config->periods[k], &decomposition->profiles[k]));
  for (int s = 0; s < MFP_SMOOTHER_COUNT; s++) {
    float trend_factor = 0, residual_factor = 1;
    for (int64_t lead = 0; lead < lead_count; lead++) {
      decomposition->trend_factors[lead * MFP_SMOOTHER_COUNT + s] = trend_factor;
      decomposition->residual_factors[lead * MFP_SMOOTHER_COUNT + s] = residual_factor;
      trend_factor = mfp_smoother_bank.damping[s] * (1 + trend_factor);
      residual_factor = residual_factor > 1e-9F ? residual_factor * mfp_smoother_bank.persistence[s] : 0;
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

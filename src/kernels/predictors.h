/// The parts of a step of the mean-field predictors that take one predictor, or one forecast, at a time. A
/// row is a local predictor of a microbatch. Particle arrays are [population][component][local predictor],
/// and `v_bar` means dLoss/dv.
#ifndef MFP_JIT
#pragma once

#include "kernels/random.h"
#include "kernels/real.h"
#endif

typedef enum { MFP_HEAD_DRIFT, MFP_HEAD_WEIGHT, MFP_HEAD_COUPLING, MFP_HEAD_COUNT } MfpAgentHead;

typedef enum {
  MFP_PREDICTORS_LOAD_INPUT,
  MFP_PREDICTORS_STORE_OUTPUTS,
  MFP_PREDICTORS_FIND_MAX_LOGIT, ///< of a forecast
  MFP_PREDICTORS_SUM_FORECAST,   ///< of a forecast
  MFP_PREDICTORS_FORECAST_ADJOINT,
  MFP_PREDICTORS_STORE_OUTPUTS_ADJOINT,
  MFP_PREDICTORS_LOAD_INPUT_ADJOINT
} MfpPredictorsStage;

typedef struct {
  MfpPredictorsStage stage;
  int first, count; ///< the rows that the agent's tensors hold; or the forecasts, as [population][time]
  int local_count, channel_count, input_count, step_count;
  int coupling_count; ///< the outputs g and H; 0 without a graphon
  int step_index;
  int64_t row_capacity, first_predictor, predictor_count;
  double noise_scale;
  MfpRandomStream stream; ///< of the first population's noise
  double *times;          ///< [step_count + 1]
  double *extras;         ///< the label, and the time from which the predictor is active
  MfpReal *inputs;        ///< [population][step][input]
  double *noise;          ///< [row - first][channel] on the host; a device samples it in place
  double *trajectory;     ///< [step_count + 1] particle arrays of the states
  double *logits;         ///< [step_count][row_capacity]
  double *couplings;      ///< [step_count] particle arrays of g and H
  double *max_logits;     ///< [forecast]
  double
      *forecast_sums; ///< [forecast][channel_count + 1] the sums of exp(w - max w) X, and of exp(w - max w)
  double *forecasts_bar;   ///< [forecast][channel]
  double *gradient_scales; ///< [population] the sum over time of the norms of forecasts_bar
  double *next_bar, *state_bar, *logits_bar, *couplings_bar; ///< of this step
  MfpReal *input, *input_bar, *outputs[MFP_HEAD_COUNT], *outputs_bar[MFP_HEAD_COUNT];
} MfpPredictorsStep;

/// The agent's input is clipped to this many standard deviations. H and the graphon each grow linearly with
/// the input, so their product could otherwise take a distant predictor to infinity in a few steps.
#define MFP_AGENT_INPUT_BOUND 30

/// The two safeguards of training, in units of a population's gradient scale.
#define MFP_STRENGTH_PENALTY_WEIGHT 4
#define MFP_MAX_COSTATE_GROWTH 4

/// Returns the index of a row's first component in a particle array. Components are local_count apart.
MFP_FUNCTION int64_t MfpPredictorsGetIndex(const MfpPredictorsStep *s, int row, int component_count)
{
  return (int64_t)(row / s->local_count) * s->local_count * (component_count - 1) + row;
}

MFP_FUNCTION double *MfpPredictorsGetState(const MfpPredictorsStep *s, int row, int time_index)
{
  return s->trajectory + time_index * s->row_capacity * s->channel_count +
         MfpPredictorsGetIndex(s, row, s->channel_count);
}

MFP_FUNCTION double *MfpPredictorsGetCouplings(const MfpPredictorsStep *s, int row, int step_index)
{
  return s->couplings + step_index * s->row_capacity * s->coupling_count +
         MfpPredictorsGetIndex(s, row, s->coupling_count);
}

MFP_FUNCTION bool MfpPredictorIsActive(const MfpPredictorsStep *s, int row, int time_index)
{
  return s->extras[MfpPredictorsGetIndex(s, row, 2) + s->local_count] <= s->times[time_index];
}

/// The forecast at the end of a step uses the logits of that step, and the first forecast those of the first
/// step.
MFP_FUNCTION double MfpPredictorsGetLogit(const MfpPredictorsStep *s, int row, int time_index)
{
  return s->logits[(time_index > 0 ? time_index - 1 : 0) * s->row_capacity + row];
}

MFP_FUNCTION int64_t MfpPredictorsGetForecastIndex(const MfpPredictorsStep *s, int row, int time_index)
{
  return (int64_t)(row / s->local_count) * (s->step_count + 1) + time_index;
}

/// Returns exp(w - max w), or 0 for an inactive predictor.
MFP_FUNCTION double MfpPredictorsGetWeight(const MfpPredictorsStep *s, int row, int time_index)
{
  if (!MfpPredictorIsActive(s, row, time_index)) return 0;
  return exp(MfpPredictorsGetLogit(s, row, time_index) -
             s->max_logits[MfpPredictorsGetForecastIndex(s, row, time_index)]);
}

MFP_FUNCTION int64_t MfpPredictorsGetTensorOffset(const MfpPredictorsStep *s, int row, int column_count)
{
  return (int64_t)(row - s->first) * MfpGetPaddedWidth(column_count);
}

MFP_FUNCTION void MfpPredictorsLoadInput(const MfpPredictorsStep *s, int row)
{
  const double *x = MfpPredictorsGetState(s, row, s->step_index), bound = MFP_AGENT_INPUT_BOUND;
  const int64_t first_input =
      ((int64_t)(row / s->local_count) * s->step_count + s->step_index) * s->input_count;
  MfpReal *input = s->input + MfpPredictorsGetTensorOffset(s, row, s->channel_count + 1 + s->input_count);

  for (int c = 0; c < s->channel_count; c++, x += s->local_count)
    *input++ = (MfpReal)(*x > bound ? bound : *x < -bound ? -bound : *x);
  *input++ = (MfpReal)s->times[s->step_index];
  for (int k = 0; k < s->input_count; k++) input[k] = s->inputs[first_input + k];
}

MFP_FUNCTION void MfpPredictorsLoadInputAdjoint(const MfpPredictorsStep *s, int row)
{
  const double *x = MfpPredictorsGetState(s, row, s->step_index);
  const MfpReal *input_bar =
      s->input_bar + MfpPredictorsGetTensorOffset(s, row, s->channel_count + 1 + s->input_count);
  double *x_bar = s->state_bar + MfpPredictorsGetIndex(s, row, s->channel_count);

  for (int64_t c = 0; c < s->channel_count; c++)
    if (fabs(x[c * s->local_count]) <= MFP_AGENT_INPUT_BOUND) x_bar[c * s->local_count] += input_bar[c];
}

MFP_FUNCTION double MfpPredictorsGetNoise(const MfpPredictorsStep *s, int row, int64_t channel)
{
  if (s->noise_scale == 0) return 0;
#ifdef MFP_JIT
  MfpRandomStream stream = s->stream;
  stream.sample += row / s->local_count;
  return s->noise_scale *
         MfpSampleNormal(stream, (s->first_predictor + row % s->local_count) * s->channel_count + channel);
#else
  return s->noise[(int64_t)(row - s->first) * s->channel_count + channel];
#endif
}

/// Sets the next state without the interaction, and stores the other outputs of the agent.
MFP_FUNCTION void MfpPredictorsStoreOutputs(const MfpPredictorsStep *s, int row)
{
  const int k = s->step_index;
  const bool is_active = MfpPredictorIsActive(s, row, k);
  const double *x = MfpPredictorsGetState(s, row, k), step_size = s->times[k + 1] - s->times[k];
  const MfpReal *drift = s->outputs[MFP_HEAD_DRIFT] + MfpPredictorsGetTensorOffset(s, row, s->channel_count);
  double *next = MfpPredictorsGetState(s, row, k + 1);

  for (int64_t c = 0; c < s->channel_count; c++)
    next[c * s->local_count] =
        x[c * s->local_count] + (is_active ? step_size * drift[c] + MfpPredictorsGetNoise(s, row, c) : 0);
  s->logits[k * s->row_capacity + row] = s->outputs[MFP_HEAD_WEIGHT][MfpPredictorsGetTensorOffset(s, row, 1)];
  for (int64_t m = 0; m < s->coupling_count; m++)
    MfpPredictorsGetCouplings(s, row, k)[m * s->local_count] =
        s->outputs[MFP_HEAD_COUPLING][MfpPredictorsGetTensorOffset(s, row, s->coupling_count) + m];
}

/// Adds the gradient of a penalty on an interaction that is too strong for an explicit step. The loss hardly
/// depends on the strength a = |H| sum(c) of predictors that are close together or have no weight, so Adam
/// lets it drift until the step is unstable and the gradient explodes. The penalty is log(a / limit)^2 / 2
/// above the limit, in units of the population's gradient scale, and zero below it.
MFP_FUNCTION void MfpPredictorsPenalizeStrength(const MfpPredictorsStep *s, int row, double step_size,
                                                MfpReal *outputs_bar)
{
  const int64_t term_count = s->coupling_count - 1;
  const double *g = MfpPredictorsGetCouplings(s, row, s->step_index), h = g[term_count * s->local_count];
  const double limit = fmax(10, 0.5 / step_size);
  double sum = 0;

  for (int64_t m = 0; m < term_count; m++) sum += fmax(g[m * s->local_count], 0);
  if (fabs(h) * (sum + (double)term_count) <= limit)
    return; // an upper bound of a, which needs no exponential
  for (int64_t m = 0; m < term_count; m++) sum += log1p(exp(-fabs(g[m * s->local_count])));
  if (fabs(h) * sum <= limit) return;
  const double bar = MFP_STRENGTH_PENALTY_WEIGHT * s->gradient_scales[row / s->local_count] * step_size /
                     (double)s->predictor_count * log(fabs(h) * sum / limit);
  outputs_bar[term_count] += (MfpReal)(bar / h);
  for (int64_t m = 0; m < term_count; m++)
    outputs_bar[m] += (MfpReal)(bar / sum / (1 + exp(-g[m * s->local_count])));
}

MFP_FUNCTION void MfpPredictorsStoreOutputsAdjoint(const MfpPredictorsStep *s, int row)
{
  const int k = s->step_index;
  const double step_size = MfpPredictorIsActive(s, row, k) ? s->times[k + 1] - s->times[k] : 0;
  const double *next_bar = s->next_bar + MfpPredictorsGetIndex(s, row, s->channel_count);
  MfpReal *drift_bar =
      s->outputs_bar[MFP_HEAD_DRIFT] + MfpPredictorsGetTensorOffset(s, row, s->channel_count);

  for (int64_t c = 0; c < s->channel_count; c++)
    drift_bar[c] = (MfpReal)(step_size * next_bar[c * s->local_count]);
  s->outputs_bar[MFP_HEAD_WEIGHT][MfpPredictorsGetTensorOffset(s, row, 1)] = (MfpReal)s->logits_bar[row];
  if (!s->coupling_count) return;
  MfpReal *outputs_bar =
      s->outputs_bar[MFP_HEAD_COUPLING] + MfpPredictorsGetTensorOffset(s, row, s->coupling_count);
  for (int64_t m = 0; m < s->coupling_count; m++)
    outputs_bar[m] =
        (MfpReal)s->couplings_bar[MfpPredictorsGetIndex(s, row, s->coupling_count) + m * s->local_count];
  if (step_size > 0) MfpPredictorsPenalizeStrength(s, row, step_size, outputs_bar);
}

MFP_FUNCTION void MfpPredictorsFindMaxLogit(const MfpPredictorsStep *s, int forecast)
{
  const int first_row = forecast / (s->step_count + 1) * s->local_count,
            time_index = forecast % (s->step_count + 1);
  double max_logit = -1e300;

  for (int row = first_row; row < first_row + s->local_count; row++)
    if (MfpPredictorIsActive(s, row, time_index))
      max_logit = fmax(max_logit, MfpPredictorsGetLogit(s, row, time_index));
  s->max_logits[forecast] = max_logit;
}

MFP_FUNCTION void MfpPredictorsSumForecast(const MfpPredictorsStep *s, int forecast)
{
  const int first_row = forecast / (s->step_count + 1) * s->local_count,
            time_index = forecast % (s->step_count + 1);
  double *sums = s->forecast_sums + (int64_t)forecast * (s->channel_count + 1);

  for (int c = 0; c <= s->channel_count; c++) sums[c] = 0;
  for (int row = first_row; row < first_row + s->local_count; row++) {
    const double weight = MfpPredictorsGetWeight(s, row, time_index),
                 *x = MfpPredictorsGetState(s, row, time_index);
    for (int64_t c = 0; c < s->channel_count; c++) sums[c] += weight * x[c * s->local_count];
    sums[s->channel_count] += weight;
  }
}

/// Adds the derivative through one forecast into the particle array x_bar, and returns that by the row's
/// logit.
MFP_FUNCTION double MfpPredictorsAddForecastAdjoint(const MfpPredictorsStep *s, int row, int time_index,
                                                    double *x_bar)
{
  const int64_t forecast = MfpPredictorsGetForecastIndex(s, row, time_index);
  const double *sums = s->forecast_sums + forecast * (s->channel_count + 1),
               *x = MfpPredictorsGetState(s, row, time_index);
  const double *forecast_bar = s->forecasts_bar + forecast * s->channel_count;
  const double normalization = sums[s->channel_count] > 0 ? 1 / sums[s->channel_count] : 0;
  const double weight = MfpPredictorsGetWeight(s, row, time_index) * normalization;
  double dot = 0;

  x_bar += MfpPredictorsGetIndex(s, row, s->channel_count);
  for (int64_t c = 0; c < s->channel_count; c++) {
    x_bar[c * s->local_count] += weight * forecast_bar[c];
    dot += (x[c * s->local_count] - sums[c] * normalization) * forecast_bar[c];
  }
  return weight * dot;
}

/// Completes next_bar, and starts state_bar and logits_bar. Without expansion by the dynamics, a costate's
/// norm is at most the gradient scale. One far above it is clipped, so that a chaotic population cannot
/// dominate its batch.
MFP_FUNCTION void MfpPredictorsBeginStepAdjoint(const MfpPredictorsStep *s, int row)
{
  const int64_t first = MfpPredictorsGetIndex(s, row, s->channel_count),
                end = first + (int64_t)s->channel_count * s->local_count;
  const double limit = MFP_MAX_COSTATE_GROWTH * s->gradient_scales[row / s->local_count];
  double square = 0;

  s->logits_bar[row] = MfpPredictorsAddForecastAdjoint(s, row, s->step_index + 1, s->next_bar);
  for (int64_t i = first; i < end; i += s->local_count) square += s->next_bar[i] * s->next_bar[i];
  const double factor = square > limit * limit ? limit / sqrt(square) : 1;
  for (int64_t i = first; i < end; i += s->local_count) s->state_bar[i] = s->next_bar[i] *= factor;
  if (s->step_index == 0) s->logits_bar[row] += MfpPredictorsAddForecastAdjoint(s, row, 0, s->state_bar);
}

MFP_FUNCTION void MfpPredictorsRunStage(const MfpPredictorsStep *s, MfpPredictorsStage stage, int index)
{
  switch (stage) {
  case MFP_PREDICTORS_LOAD_INPUT: MfpPredictorsLoadInput(s, index); break;
  case MFP_PREDICTORS_STORE_OUTPUTS: MfpPredictorsStoreOutputs(s, index); break;
  case MFP_PREDICTORS_FIND_MAX_LOGIT: MfpPredictorsFindMaxLogit(s, index); break;
  case MFP_PREDICTORS_SUM_FORECAST: MfpPredictorsSumForecast(s, index); break;
  case MFP_PREDICTORS_FORECAST_ADJOINT: MfpPredictorsBeginStepAdjoint(s, index); break;
  case MFP_PREDICTORS_STORE_OUTPUTS_ADJOINT: MfpPredictorsStoreOutputsAdjoint(s, index); break;
  case MFP_PREDICTORS_LOAD_INPUT_ADJOINT: MfpPredictorsLoadInputAdjoint(s, index); break;
  }
}

#ifdef MFP_JIT
MFP_KERNEL(RunPredictorsStage, MfpPredictorsStep)
{
  MFP_FOR_EACH_INDEX (i, arguments.count)
    MfpPredictorsRunStage(&arguments, arguments.stage, arguments.first + (int)i);
}
#endif

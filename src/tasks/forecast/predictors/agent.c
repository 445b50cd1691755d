#include "tasks/forecast/predictors/agent.h"

#include "backend/backend.h"
#include "tasks/forecast/predictors/interaction.h"

static MfpMlpShape GetTwoLayerShape(int input_count, int width, int output_count, double output_gain)
{
  return (MfpMlpShape){.input_count = input_count,
                       .width = width,
                       .output_count = output_count,
                       .depth = 1,
                       .activation = MFP_ACTIVATION_SWISH,
                       .gain = 1,
                       .output_gain = output_gain};
}

static PetscErrorCode CreateModulation(MfpParameters parameters, const MfpPredictorsShape *shape,
                                       MfpAgent *agent)
{
  constexpr double gain = 0.3;
  const MfpMlpShape label = {.input_count = 1 + 2 * shape->label_frequency_count,
                             .width = shape->width,
                             .depth = 2,
                             .activation = MFP_ACTIVATION_SWISH,
                             .gain = 1.5};

  PetscFunctionBegin;
  PetscCall(MfpMlpCreate(parameters, "agent.label", label, &agent->label));
  PetscCall(MfpAllocate(parameters->pool, 2 * shape->block_count, &agent->modulation));
  if (shape->condition_count)
    PetscCall(MfpAllocate(parameters->pool, 2 * shape->block_count, &agent->condition));
  for (int k = 0; k < 2 * shape->block_count; k++) {
    const char *name;
    PetscCall(MfpFormatString(parameters->pool, &name, "agent.%s%d", k % 2 ? "shift" : "scale", k / 2));
    PetscCall(MfpLinearCreate(parameters, name, shape->width, shape->width, gain, &agent->modulation[k]));
    if (!shape->condition_count) continue;
    PetscCall(MfpParametersAddBlock(parameters, name, "condition", shape->condition_count, shape->width,
                                    gain / sqrt(shape->condition_count), &agent->condition[k].weight));
    agent->condition[k].weight->is_weight_matrix = true;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAgentCreate(MfpParameters parameters, const MfpPredictorsShape *shape, MfpAgent *agent)
{
  const int width = shape->width, term_count = MfpCouplingGetTermCount(shape->graphon);
  const char *const head_names[] = {"agent.drift", "agent.weight", "agent.graphon"};
  const MfpMlpShape embed = GetTwoLayerShape(shape->channel_count + 1 + shape->input_count, width, width, 1);
  const MfpMlpShape heads[] = {GetTwoLayerShape(width, width, shape->channel_count, shape->drift_gain),
                               GetTwoLayerShape(width, width, 1, 0.3),
                               GetTwoLayerShape(width, width, term_count + 1, shape->drift_gain)};

  PetscFunctionBegin;
  *agent = (MfpAgent){.block_count = shape->block_count,
                      .head_count = term_count ? MFP_HEAD_COUNT : MFP_HEAD_COUPLING};
  PetscCall(MfpMlpCreate(parameters, "agent.embed", embed, &agent->embed));
  PetscCall(CreateModulation(parameters, shape, agent));
  PetscCall(MfpAllocate(parameters->pool, shape->block_count, &agent->blocks));
  for (int k = 0; k < shape->block_count; k++) {
    const char *name;
    PetscCall(MfpFormatString(parameters->pool, &name, "agent.block%d", k));
    PetscCall(MfpMlpCreate(parameters, name, GetTwoLayerShape(width, width, width, 0.5), &agent->blocks[k]));
  }
  for (int head = 0; head < agent->head_count; head++)
    PetscCall(MfpMlpCreate(parameters, head_names[head], heads[head], &agent->heads[head]));
  // The softmax ignores a common bias, so its gradient is rounding noise, which Adam would amplify to steps
  // that depend on the rank count. The block stays in the model's file.
  agent->heads[MFP_HEAD_WEIGHT].layers[1].bias = nullptr;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void RecordModulation(const MfpAgent *agent, int local_count, MfpAgentTapes *tapes)
{
  tapes->labels = MfpTapeAddInput(tapes->modulation_tape, local_count, agent->label.shape.input_count, false);
  if (agent->condition)
    tapes->conditions = MfpTapeAddInput(tapes->modulation_tape, 1, agent->condition->weight->row_count, true);
  MfpTensor hidden = MfpTapeAddMlp(tapes->labels, &agent->label, nullptr);
  for (int k = 0; k < tapes->modulation_count; k++) {
    MfpTensor value = MfpTapeAddLinear(hidden, agent->modulation[k], (MfpLinearOptions){});
    if (agent->condition)
      value = MfpTapeAddSum(value,
                            MfpTapeAddLinear(tapes->conditions, agent->condition[k], (MfpLinearOptions){}));
    MfpTapeMarkOutput(tapes->modulation[k] = value);
  }
}

static void RecordStep(const MfpAgent *agent, MfpAgentTapes *tapes)
{
  MfpTensor *modulation = tapes->step_modulation;

  tapes->input = MfpTapeAddInput(tapes->step_tape, 1, agent->embed.shape.input_count, true);
  for (int k = 0; k < tapes->modulation_count; k++)
    modulation[k] = MfpTapeAddExternal(tapes->step_tape, 1, agent->embed.shape.width, false);
  MfpTensor z = MfpTapeAddMlp(tapes->input, &agent->embed, nullptr);
  for (int k = 0; k < agent->block_count; k++, modulation += 2)
    z = MfpTapeAddMlp(MfpTapeAddNormalization(z, modulation[0], modulation[1]), &agent->blocks[k], z);
  for (int head = 0; head < agent->head_count; head++)
    MfpTapeMarkOutput(tapes->outputs[head] = MfpTapeAddMlp(z, &agent->heads[head], nullptr));
}

PetscErrorCode MfpAgentRecordTapes(MfpPool pool, const MfpAgent *agent, int local_count, MfpAgentTapes *tapes)
{
  PetscFunctionBegin;
  *tapes = (MfpAgentTapes){.modulation_count = 2 * agent->block_count};
  PetscCall(MfpAllocate(pool, tapes->modulation_count, &tapes->modulation));
  PetscCall(MfpAllocate(pool, tapes->modulation_count, &tapes->step_modulation));
  PetscCall(MfpTapeCreate(pool, &tapes->modulation_tape));
  PetscCall(MfpTapeCreate(pool, &tapes->step_tape));
  MfpTapeSetResident(tapes->modulation_tape);
  MfpTapeSetResident(tapes->step_tape);
  RecordModulation(agent, local_count, tapes);
  RecordStep(agent, tapes);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAgentModulate(const MfpAgentTapes *tapes, int population_count, const double *labels,
                                int64_t label_stride, const MfpReal *conditions)
{
  const int64_t local_count = tapes->labels->row_count, row_count = population_count * local_count;
  MfpReal *input = MfpGetHostArray(tapes->labels->values, row_count * tapes->labels->stride, MFP_READ_WRITE);

  PetscFunctionBegin;
  for (int64_t row = 0; row < row_count; row++, input += tapes->labels->stride) {
    const double u = labels[row / local_count * label_stride + row % local_count];
    input[0] = (MfpReal)u;
    for (int k = 1; k < tapes->labels->column_count; k += 2) {
      input[k] = (MfpReal)sin(ldexp(M_PI, k / 2) * u);
      input[k + 1] = (MfpReal)cos(ldexp(M_PI, k / 2) * u);
    }
  }
  if (tapes->conditions) {
    const int64_t length = (int64_t)population_count * tapes->conditions->stride;
    PetscCall(
        PetscArraycpy(MfpGetHostArray(tapes->conditions->values, length, MFP_WRITE), conditions, length));
  }
  PetscCall(MfpTapeRunForward(tapes->modulation_tape, (MfpTapeRun){.sample_count = population_count}));
  for (int k = 0; k < tapes->modulation_count; k++)
    PetscCall(MfpGetTensorOperations()->zero(row_count * tapes->modulation[k]->stride,
                                             tapes->modulation[k]->gradient));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAgentModulateAdjoint(const MfpAgentTapes *tapes, int population_count,
                                       MfpReal *conditions_bar)
{
  PetscFunctionBegin;
  PetscCall(MfpTapeRunBackward(tapes->modulation_tape));
  if (!conditions_bar || !tapes->conditions) PetscFunctionReturn(PETSC_SUCCESS);
  const int64_t length = (int64_t)population_count * tapes->conditions->stride;
  memcpy(conditions_bar, MfpGetHostArray(tapes->conditions->gradient, length, MFP_READ),
         length * sizeof(MfpReal));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpAgentSelectRows(const MfpAgentTapes *tapes, int64_t first_row)
{
  for (int k = 0; k < tapes->modulation_count; k++) {
    tapes->step_modulation[k]->values =
        tapes->modulation[k]->values + first_row * tapes->modulation[k]->stride;
    tapes->step_modulation[k]->gradient =
        tapes->modulation[k]->gradient + first_row * tapes->modulation[k]->stride;
  }
}

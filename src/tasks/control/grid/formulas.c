#include "tasks/control/grid/formulas.h"

struct MfpGridFormulas_ {
  MfpProgram program;
  int input_count, output_count;
  int *slots;            ///< [input_count]
  const double **inputs; ///< [input_count] work array
  double **outputs;      ///< [output_count] work array
};

static int GetSlot(const MfpGridProblem *problem, const MfpNode *variable)
{
  switch (variable->role) {
  case MFP_TIME: return MFP_GRID_SLOT_TIME;
  case MFP_LABEL: return MFP_GRID_SLOT_LABEL;
  case MFP_STATE: return MFP_GRID_SLOT_FIRST_STATE + variable->index;
  case MFP_CONTROL: return MfpGridGetControlSlot(problem, variable->index);
  case MFP_EXTRA: return MfpGridGetExtraSlot(problem, variable->index);
  default: return -1;
  }
}

PetscErrorCode MfpGridFormulasCreate(MfpPool pool, const MfpGridProblem *problem, int count,
                                     const MfpExpr formulas[], MfpGridFormulas *created)
{
  const MfpGraph *graph = problem->graph;
  MfpExpr *variables;
  MfpPool scratch;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  MfpGridFormulas compiled = *created;
  compiled->output_count = count;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, count, formulas, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(scratch, walk.count, &variables));
  for (int k = 0; k < walk.count; k++)
    if (graph->nodes[walk.order[k]].op == MFP_VARIABLE) variables[compiled->input_count++] = walk.order[k];
  PetscCall(MfpAllocate(pool, compiled->input_count, &compiled->slots));
  PetscCall(MfpAllocate(pool, compiled->input_count, &compiled->inputs));
  PetscCall(MfpAllocate(pool, count, &compiled->outputs));
  for (int k = 0; k < compiled->input_count; k++) {
    compiled->slots[k] = GetSlot(problem, &graph->nodes[variables[k]]);
    MfpCheck(compiled->slots[k] >= 0, graph->comm,
             "the grid takes random samples only in initial laws, jumps and resets");
  }
  const MfpProgramSignature signature = {
      .input_count = compiled->input_count, .inputs = variables, .output_count = count, .outputs = formulas};
  PetscCall(MfpProgramCreate(pool, graph, &signature, &compiled->program));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridFormulasRun(MfpGridFormulas formulas, double *const slots[], int64_t first, int64_t point_count,
                        double *outputs, int64_t stride)
{
  for (int k = 0; k < formulas->input_count; k++)
    formulas->inputs[k] = slots[formulas->slots[k]] + (formulas->slots[k] == MFP_GRID_SLOT_TIME ? 0 : first);
  for (int k = 0; k < formulas->output_count; k++) formulas->outputs[k] = outputs + k * stride;
  MfpProgramRun(formulas->program, point_count, formulas->inputs, formulas->outputs);
}

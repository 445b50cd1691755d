/// libFuzzer target: any text is either rejected as an input error, or formatted, differentiated twice and
/// evaluated. The lines after the first define the abbreviations a, b, c and d.
#include <stdlib.h>
#include <string.h>

#include "support/toy_formula.h"

enum { ABBREVIATION_COUNT = 4, PARTICLE_COUNT = 11 };

int LLVMFuzzerInitialize(__attribute__((unused)) int *argc, __attribute__((unused)) char ***argv)
{
  PetscCall(PetscOptionsSetValue(nullptr, "-no_signal_handler", nullptr));
  PetscCall(PetscInitializeNoArguments());
  return MfpErrorBeginCapture();
}

static PetscErrorCode ParseAndEvaluate(MfpPool pool, char *text)
{
  static const double x[PARTICLE_COUNT] = {0, 1, -1, 0.5, 1e300, -1e-300, INFINITY, NAN, 2, 3, 4};
  const char *const names[ABBREVIATION_COUNT] = {"a", "b", "c", "d"}, *formula = strsep(&text, "\n"),
                    *formatted;
  MfpEntry entries[ABBREVIATION_COUNT];
  MfpExpr f, gradient[TOY_STATES];
  double values[PARTICLE_COUNT];
  ToyScope toy;

  PetscFunctionBegin;
  PetscCall(ToyScopeCreate(pool, &toy));
  for (int k = 0; k < ABBREVIATION_COUNT && text; k++) {
    entries[k] = (MfpEntry){names[k], strsep(&text, "\n"), "toy.in", ".", 1, 1};
    PetscCall(MfpScopeDefine(toy.scope, &entries[k], k ? ~0U : MFP_ON_GRAPHON));
  }
  PetscCall(ToyParse(&toy, formula, &f));
  for (int order = 0; order <= 2; order++, f = gradient[0]) {
    PetscCall(MfpScopeFormatExpression(toy.scope, f, &formatted));
    if (!MfpDepends(toy.graph, f, MFP_ON_POPULATION))
      PetscCall(ToyEvaluate(&toy, f, PARTICLE_COUNT, (const double *[]){x, x, x, x, x}, values));
    PetscCall(MfpDifferentiate(toy.graph, MFP_POPULATION_COUPLED, 1, &f, nullptr, TOY_STATES, toy.inputs,
                               gradient));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
  char *text = strndup((const char *)bytes, size);
  MfpPool pool;

  if (!text || MfpPoolCreate(nullptr, &pool)) abort();
  const PetscErrorCode error_code = ParseAndEvaluate(pool, text);
  if ((error_code && error_code != PETSC_ERR_USER_INPUT) || MfpPoolDestroy(&pool)) abort();
  free(text);
  return 0;
}

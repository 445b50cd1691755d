/// libFuzzer target: any bytes are refused as a user's mistake, or resolve to a deck that means the same.
#include <stdlib.h>

#include "support/toy_deck.h"

int LLVMFuzzerInitialize(__attribute__((unused)) int *argc, __attribute__((unused)) char ***argv)
{
  setenv("OMPI_MCA_opal_signal", "", true); // or libFuzzer never sees the crash
  PetscCall(PetscOptionsSetValue(nullptr, "-no_signal_handler", nullptr));
  PetscCall(PetscInitializeNoArguments());
  return MfpErrorBeginCapture();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
  bool accepted;
  if (!ToyDeckIsSound((const char *)bytes, size, &accepted)) abort();
  return 0;
}

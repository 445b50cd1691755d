/// libFuzzer target for every reader of text. The first byte chooses the format and the keys. Give the corpus
/// directory by its absolute path; with MFP_FUZZ_SEEDS set to that path, the samples are first written there.
#include "support/scratch_data.h"

int LLVMFuzzerInitialize(__attribute__((unused)) int *argc, __attribute__((unused)) char ***argv)
{
  for (int sample_index = 0; getenv("MFP_FUZZ_SEEDS") && sample_index < READER_SAMPLE_COUNT; sample_index++) {
    char path[PETSC_MAX_PATH_LEN], text[256];
    snprintf(path, sizeof path, "%s/sample%d", getenv("MFP_FUZZ_SEEDS"), sample_index);
    WriteBytes(
        path, text,
        (size_t)snprintf(text, sizeof text, "%c%s", sample_index, reader_samples[sample_index].sample));
  }
  PetscCall(PetscOptionsSetValue(nullptr, "-no_signal_handler", nullptr));
  PetscCall(PetscInitializeNoArguments());
  return MfpErrorBeginCapture();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
  bool is_accepted;
  if (size && !IsReadResultValid(bytes[0] % READER_SAMPLE_COUNT, bytes + 1, size - 1, &is_accepted)) abort();
  return 0;
}

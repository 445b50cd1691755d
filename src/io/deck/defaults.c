#include "io/deck/defaults.h"

#include "io/deck/private.h"

struct MfpDeckSnapshot_ {
  MfpSectionSettings *sections; ///< [section_count], with copies of their settings
  uint64_t input_hash;
};

void MfpDeckReplaceDefault(MfpDeck deck, const char *key, const char *value)
{
  MfpSetting *setting = MfpDeckFindSetting(deck, key, nullptr);

  if (!setting || setting->source != MFP_FROM_DEFAULT) return;
  setting->entry.value = value;
  setting->parsed = false;
  setting->has_replaced_default = true;
}

PetscErrorCode MfpDeckSaveSnapshot(MfpDeck deck, MfpDeckSnapshot *snapshot)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(deck->pool, 1, snapshot));
  PetscCall(MfpAllocate(deck->pool, deck->section_count, &(*snapshot)->sections));
  (*snapshot)->input_hash = deck->input_hash;
  for (int k = 0; k < deck->section_count; k++) {
    MfpSectionSettings *copy = &(*snapshot)->sections[k];
    *copy = deck->sections[k];
    PetscCall(MfpAllocate(deck->pool, copy->setting_count, &copy->settings));
    PetscCall(PetscArraycpy(copy->settings, deck->sections[k].settings, copy->setting_count));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpDeckRestoreSnapshot(MfpDeck deck, MfpDeckSnapshot snapshot)
{
  deck->input_hash = snapshot->input_hash;
  for (int k = 0; k < deck->section_count; k++) {
    const MfpSectionSettings *copy = &snapshot->sections[k];
    MfpSectionSettings *section = &deck->sections[k];
    section->used = copy->used;
    section->setting_count = copy->setting_count;
    for (int s = 0; s < copy->setting_count; s++) section->settings[s] = copy->settings[s];
  }
}

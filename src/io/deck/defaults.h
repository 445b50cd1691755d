/// Temporary replacement of a deck's defaults.
#pragma once

#include "io/deck/deck.h"

/// Unless the user set "section.key", gives it `value`, as if they had. A key that the deck lacks is ignored.
void MfpDeckReplaceDefault(MfpDeck deck, const char *key, const char *value);

typedef struct MfpDeckSnapshot_ *MfpDeckSnapshot;

/// Saves the state of all settings, which MfpDeckRestoreSnapshot returns to.
PetscErrorCode MfpDeckSaveSnapshot(MfpDeck deck, MfpDeckSnapshot *snapshot);
void MfpDeckRestoreSnapshot(MfpDeck deck, MfpDeckSnapshot snapshot);

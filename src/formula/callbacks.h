/// The registry of the user program's callbacks.
#pragma once

#include "mfp/callbacks.h"

/// Returns the callback named name[0, length), or nullptr.
const MfpCallback *MfpCallbackFind(const char *name, int length);

/// Compiles generated C with the host's compiler, $MFP_CC or cc, and loads it.
#pragma once

#include "backend/cache/cache.h"

/// Returns the dlopen handle of entry->source, compiled with the nullptr-terminated `flags`, or nullptr with
/// entry->failure set. Sets the entry's other fields. Modules are never unloaded.
void *MfpNativeLoadModule(MfpCacheEntry *entry, const char *const flags[]);

/// The functions of formulas that add to the model: density(), exit_rate(), root() and parameter(). Private
/// to src/model.
#pragma once

#include "formula/parser.h"

/// Implements MfpScope.parse_custom_call; the scope's context is the model.
PetscErrorCode MfpModelParseCall(MfpParser *parser, MfpParsedCall *call, MfpValue *value);

/// Parses the first argument of each root(). It may refer to the root, so call this after all other formulas.
PetscErrorCode MfpModelParseRootConditions(MfpScope *scope);

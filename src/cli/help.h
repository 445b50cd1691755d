#pragma once

#include "base/error.h"

/// Prints --help: the usage, or else one section, "all" sections or the "markdown" reference page.
PetscErrorCode MfpHelpPrint(MPI_Comm comm, const char *topic);

/// ARKODE's vectors are SUNDIALS' serial ones, which every build has. Their arithmetic is replaced by vector
/// code, which is several times as fast as that of Debian's library.
#pragma once

#include <nvector/nvector_serial.h>

/// Replaces the linear operations of a serial vector, and so of its clones.
void MfpOdeVectorAccelerate(N_Vector vector);

/// Logging. Only rank 0 of the communicator prints; no function here is collective.
#pragma once

#include "base/pool.h"

/// Prints one line and appends the newline.
void MfpLog(MPI_Comm comm, const char *format, ...) __attribute__((format(printf, 2, 3)));

/// In quiet mode, lines are written to the log file only. Returns the previous setting.
bool MfpLogSetQuiet(bool enable);

/// Also appends every subsequent line to the file at `path`, until `pool` is destroyed.
PetscErrorCode MfpLogToFile(MfpPool pool, MPI_Comm comm, const char *path);

/// Shows a status `line`: on a terminal until the next line overwrites it. It enters the log file, or a
/// redirected standard output, only if it is `persistent`. Call it on one rank.
void MfpLogStatus(const char *line, bool persistent);

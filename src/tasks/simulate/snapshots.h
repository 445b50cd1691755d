/// Snapshot files of all particles of the first population, one for each time, and their XDMF index.
#pragma once

#include "io/store/run.h"
#include "particles/system.h"

typedef struct {
  MfpRun run;
  MfpSystem system;
  int64_t count;             ///< Over the whole run.
  bool has_first_population; ///< This rank's system holds the first population.
  int64_t written_count;
  float *points; ///< [local particle count][3] scratch
} MfpSnapshots;

/// Collective. Call it at the start and after every step; it writes a snapshot if one is due.
PetscErrorCode MfpSnapshotsWriteIfDue(MfpSnapshots *snapshots);

/// Collective. Writes the index of the snapshots so far. Call it when the run ends or stops.
PetscErrorCode MfpSnapshotsWriteIndex(MfpSnapshots *snapshots);

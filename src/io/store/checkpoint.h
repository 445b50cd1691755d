/// Checkpoints. After MfpRunBegin, each stage of a task registers the arrays that it needs to resume; every
/// checkpoint contains all arrays registered so far. Checkpoints do not depend on the rank count.
#pragma once

#include "io/store/run.h"

/// Collective. Registers `values`, which must stay valid until the run ends. If the run resumes from a
/// checkpoint that contains `name`, loads the values and sets `restored`, which may be nullptr. The first
/// dimension of a replicated array may differ from the stored one, as in an extended run; the common rows are
/// loaded. A stage that follows training must also register which model it used, since training may be
/// extended.
PetscErrorCode MfpCheckpointRegisterArray(MfpRun run, const char *name, MfpSlab slab, void *values,
                                          bool *restored);

/// Collective. Registers the array as `group`/`name`.
PetscErrorCode MfpCheckpointRegisterGroupArray(MfpRun run, const char *group, const char *name, MfpSlab slab,
                                               void *values);

/// Collective. Call it wherever the registered arrays are consistent; it is rate-limited and rarely
/// communicates. Writes a checkpoint if one is due. On a stop request, writes one and sets run->stopped.
PetscErrorCode MfpCheckpointPoll(MfpRun run);

/// Each poll calls MPI_Pcontrol with this level, so that a profiler can delimit units of work.
enum { MFP_PCONTROL_POLL_LEVEL = 7 };

/// Collective. Writes a checkpoint now, for example at the end of work that a later run may extend.
PetscErrorCode MfpCheckpointWrite(MfpRun run);

/// A run: its deck, its output directory and its output files. A task proceeds as follows.
///
///     read settings and data, allocate     nothing is written yet
///     MfpRunBegin                          return immediately unless `proceed` is set
///     work                                 with io/store/checkpoint.h, until done or `stopped`
///     MfpRunCreateFile, MfpRunReport*      summary.json is written when the task returns
#pragma once

#include "io/store/file.h"

typedef enum {
  MFP_TASK_FORECAST,
  MFP_TASK_CONTROL,
  MFP_TASK_SIMULATE,
  MFP_TASK_OPERATOR,
  MFP_TASK_CALIBRATE
} MfpTask;
typedef enum { MFP_MODE_TRAIN, MFP_MODE_EVALUATE, MFP_MODE_PREDICT, MFP_MODE_BACKTEST } MfpMode;

typedef struct {
  int task, mode, device;
  const char *load, *output; ///< `output` is nullptr if the outputs stay in memory
  int64_t seed, ranks_per_population;
  double wall_limit, checkpoint_every;
} MfpRunSettings;

extern const MfpSection mfp_run_section;

typedef struct MfpRun_ {
  MPI_Comm comm;
  MfpPool pool;
  MfpDeck deck;
  MfpRunSettings settings;
  bool check_only;        ///< --check: describe the run, and skip expensive work before MfpRunBegin
  bool stopped;           ///< a stop was requested, and the task must return
  MfpFile model;          ///< run.load, open for reading; nullptr if it is not set
  const char *model_deck; ///< the resolved deck stored in `model`, for MfpDeckInheritSection
  const struct MfpInputTable *input_table; ///< replaces data.path if it is set on every rank; rank 0 reads it
  struct MfpRunState *state;
} *MfpRun;

/// Collective. Reads [run] from the deck at `path`, which may be nullptr, and opens run.load.
PetscErrorCode MfpRunCreate(MfpPool pool, MPI_Comm comm, MfpDeck deck, const char *path, bool check_only,
                            MfpRun *created);

/// Detaches the run from its output directory; call it before MfpRunExecute. The run then writes no file and
/// no checkpoint, and keeps its outputs for MfpRunVisitOutputs.
void MfpRunKeepOutputInMemory(MfpRun run);

/// Collective. Calls `task` while monitoring stop requests, and then writes and prints the summary. If the
/// task returns MFP_ERROR_STOPPED, sets run->stopped and succeeds.
PetscErrorCode MfpRunExecute(MfpRun run, PetscErrorCode (*task)(MfpRun));

typedef void (*MfpOutputVisitor)(void *context, const char *name, const void *bytes, int64_t byte_count);

/// After MfpRunKeepOutputInMemory, passes the contents of each output file to `visit`, on any rank.
void MfpRunVisitOutputs(MfpRun run, MfpOutputVisitor visit, void *context);

/// Collective. Fails early if `gib`, spread evenly over the ranks, exceeds a memory limit; the kernel would
/// overcommit, and later kill the job. `key` is the setting that the error cites. MfpRunBegin checks the
/// total that is allocated or declared with MfpPoolDeclareMemory.
PetscErrorCode MfpRunCheckMemory(MfpRun run, const char *key, double gib);

/// Collective. Locks the output directory, archives a different run's results or opens this run's checkpoint,
/// and writes resolved.in. `data_checksum` covers every input except the deck and run.load. `proceed` is
/// false under --check, which reports the memory estimate, and if the run is already finished.
PetscErrorCode MfpRunBegin(MfpRun run, uint64_t data_checksum, bool *proceed);

/// Collective. Creates an HDF5 output such as "results.h5", "model.h5" or "snapshots/0001.h5", with format
/// version and provenance.
PetscErrorCode MfpRunCreateFile(MfpRun run, const char *name, MfpFile *file);

/// Collective. Rank 0 writes a text file in the output directory atomically.
PetscErrorCode MfpRunWriteText(MfpRun run, const char *name, PetscErrorCode (*write)(FILE *, void *),
                               void *data);

/// Sets a scalar of the summary to rank 0's `value`. `group` is nullptr, or the name of a nested object such
/// as "observables".
PetscErrorCode MfpRunReportReal(MfpRun run, const char *group, const char *name, double value);
PetscErrorCode MfpRunReportInteger(MfpRun run, const char *group, const char *name, int64_t value);
PetscErrorCode MfpRunReportBoolean(MfpRun run, const char *group, const char *name, bool value);
PetscErrorCode MfpRunReportText(MfpRun run, const char *group, const char *name, const char *value);
